//! Making volumes, and letting sandboxes have them.

use stint_core::key::Key;
use stint_core::sandbox::Sandbox;
use stint_core::settings::Labels;
use stint_core::stored::{Content, Kind, NewStored, Stored};
use stint_core::volume::{Mount, MountMode};
use stint_core::{Code, Refusal, SandboxId, StoredId, Timestamp};
use stint_store::Tx;
use stint_wire::storage::{self, Attachment};

use crate::requests::detached;
use crate::stored::usable;
use crate::{Caller, Control};

pub(crate) fn attached(holder: SandboxId) -> Refusal {
    Refusal::new(Code::VolumeAttached, format!("The sandbox {holder} has that volume."))
        .hint(
            "Stop or delete that sandbox first. Any number can mount a read-only copy, with mode `snapshot`.",
        )
        .detail("holderId", holder.to_string())
}

pub(crate) fn moving() -> Refusal {
    Refusal::new(Code::Busy, "A volume of the sandbox is moving between hosts.").hint("Try again.")
}

pub(crate) fn attachments(sandbox: &Sandbox) -> Vec<Attachment> {
    let attachment = |mount: &Mount| Attachment {
        volume: mount.volume.to_string(),
        path: mount.path.clone(),
        copy: mount.mode == MountMode::Snapshot,
    };
    sandbox.volumes.iter().map(attachment).collect()
}

/// Checks that a sandbox about to boot may have its volumes. A restart goes without one that was deleted
/// meanwhile, or the sandbox's own files would be out of reach.
pub(crate) fn claim(tx: &Tx<'_>, key: &Key, sandbox: &mut Sandbox, now: Timestamp) -> Result<(), Refusal> {
    for mut mount in std::mem::take(&mut sandbox.volumes) {
        let volume = match usable(tx, key, Kind::Volume, mount.volume) {
            Err(refusal) if refusal.code == Code::VolumeNotFound && sandbox.boot > 1 => continue,
            found => found?,
        };
        sandbox.check_can_mount(&volume)?;
        match volume.placement.home {
            home if home == sandbox.placement.home => {}
            None => return Err(moving()),
            Some(_) => {
                return Err(Refusal::new(Code::Conflict, "The sandbox's volumes are on different hosts.")
                    .hint("Make volumes that go together with the same label `stint.host`."));
            }
        }
        if mount.mode == MountMode::Snapshot {
            mount.copy_bytes = volume.footprint_bytes();
        }
        let writes = |other: &Mount| other.volume == mount.volume && other.mode == MountMode::Rw;
        if writes(&mount) {
            let mut holders = tx.volume_holders(mount.volume)?.into_iter();
            if let Some(writer) = holders.find(|it| it.id != sandbox.id && it.volumes.iter().any(writes)) {
                return Err(attached(writer.id));
            }
            if sandbox.boundary.has_guest_kernel() && !volume.written_by_guest_kernel {
                let marked = Stored { written_by_guest_kernel: true, ..volume.clone() };
                tx.save_stored(Some(&volume), &marked, now)?;
            }
        }
        sandbox.volumes.push(mount);
    }
    Ok(())
}

impl Control {
    pub async fn create_volume(
        &self,
        caller: &Caller,
        size_mib: u32,
        name: Option<String>,
        labels: Labels,
    ) -> Result<Stored, Refusal> {
        let (control, caller, content) = (self.clone(), caller.clone(), Content::Volume { size_mib });
        detached(async move {
            let new = NewStored { content, name, labels, retention_days: None, expected_bytes: 0 };
            let making = control.begin_stored(&caller, new, None).await?;
            let volume = making.stored.id.to_string();
            let (making, item) = making.ask(storage::Request::CreateVolume { volume, size_mib }).await?;
            making.finish(item, caller.receipt).await
        })
        .await
    }

    /// The sandboxes that have each of these volumes, which the caller has been allowed to see.
    pub async fn volume_holders(&self, volumes: Vec<StoredId>) -> Result<Vec<Vec<Sandbox>>, Refusal> {
        self.store().read(move |tx| volumes.into_iter().map(|id| Ok(tx.volume_holders(id)?)).collect()).await
    }
}
