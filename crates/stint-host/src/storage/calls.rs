//! The calls of [`stint_wire::storage`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use stint_wire::host::{Condition, FreezeCause};
use stint_wire::storage::{Attachment, Item, Kind, Request};
use tokio::sync::Semaphore;

use super::snapshots::DISK;
use super::{check_id, clone_file, images, missing, volumes};
use crate::error::{self, Context, HostError, Result};
use crate::host::{FREEZE_TIMEOUT, Host, finished};
use crate::machine::Machine;
use crate::memory::{Subject, Unsealed};
use crate::sandbox::Turn;
use crate::wait;

/// One at a time, so that each can rely on the room that it has measured.
static FLATTENING: Semaphore = Semaphore::const_new(1);

impl Host {
    pub async fn storage(self: &Arc<Self>, request: Request) -> Result<Vec<Item>> {
        match request {
            Request::Snapshot { sandbox, snapshot, group, memory } => {
                if !self.machine.pool.snapshots.contains(check_id(&snapshot)?) {
                    self.snapshot(&sandbox, snapshot.clone(), group, memory).await?;
                }
                self.on_machine(move |machine| Ok(vec![machine.pool.snapshots.item(&snapshot)?])).await
            }
            Request::CreateVolume { volume, size_mib } => {
                self.on_machine(move |machine| Ok(vec![machine.create_volume(&volume, size_mib)?])).await
            }
            Request::Flatten { snapshot, image, max_mib, emulated } => {
                let _turn = FLATTENING.acquire().await;
                let id = self
                    .on_machine(move |machine| machine.flatten(&snapshot, &image, max_mib, emulated))
                    .await?;
                Ok(vec![images::item(&self.machine.data.path, &id).ok_or_else(|| missing("image", &id))?])
            }
            Request::Remove { kind, id } => {
                self.on_machine(move |machine| machine.remove(kind, &id)).await.map(|()| Vec::new())
            }
            Request::Inventory { group } => {
                self.on_machine(move |machine| machine.inventory(group.as_deref())).await
            }
        }
    }

    /// Has the writers of the volumes that a boot will copy write out what they hold. One that cannot is
    /// copied as it would be after a power cut.
    pub async fn flush_writers(self: &Arc<Self>, attachments: &[Attachment]) {
        let copies = attachments.iter().filter(|attachment| attachment.copy);
        for writer in copies.filter_map(|copy| self.machine.pool.volumes.writer(&copy.volume)) {
            let Ok(mut sandbox) = self.turn(&writer).await else { continue };
            let flushed = match subject_of(&sandbox) {
                Some(subject) if sandbox.record.condition == Condition::Running => {
                    // The watchdog must be able to freeze it meanwhile.
                    drop(sandbox);
                    wait::blocking(move || subject.flush_ahead()).await
                }
                _ => flush_still(&mut sandbox).await,
            };
            error::log(&writer, flushed);
        }
    }

    /// Waits until the volumes of a sandbox that was told to end are durable and free.
    pub async fn free_volumes(self: &Arc<Self>, id: &str) -> Result<()> {
        if self.machine.pool.volumes.held_by(id).is_empty() {
            return Ok(());
        }
        let id = id.to_owned();
        self.on_machine(move |machine| machine.pool.volumes.release(&id)).await
    }

    async fn snapshot(
        self: &Arc<Self>,
        id: &str,
        snapshot: String,
        group: String,
        memory: bool,
    ) -> Result<()> {
        let subject = subject_of(&self.turn(id).await?);
        let draft = self
            .on_machine(move |machine| {
                machine.require_room(0)?;
                // Most of the waiting for the disk is done while the sandbox runs on. If it has ended
                // meanwhile, there is nothing to flush.
                let _ = subject.map(|subject| subject.flush_ahead());
                machine.pool.drafts.directory()
            })
            .await?;

        // The sandbox runs on while it queues.
        let permit = if memory { self.dumps.acquire().await.ok() } else { None };
        let mut sandbox = self.turn(id).await?;
        let ran = sandbox.record.condition == Condition::Running;
        if ran {
            // With this cause only the grant holds it, so a host process that restarts lets it run again.
            sandbox.freeze(FreezeCause::WindowLapsed)?;
            if memory {
                error::log(id, sandbox.settle().await);
            }
        }
        let captured = self.capture(&mut sandbox, draft.path().to_owned(), memory).await;
        if ran {
            error::log(id, sandbox.follow_grant());
            if sandbox.record.condition != Condition::Running {
                self.announce(&mut sandbox);
            }
        }
        drop((sandbox, permit));
        self.on_machine(move |machine| {
            captured?.map_or(Ok(()), |memory| memory.seal(draft.path()))?;
            machine.pool.snapshots.publish(draft.path(), &snapshot, &group)
        })
        .await?;
        self.snapshot_taken.notify_one();
        Ok(())
    }

    /// Fills a snapshot's draft from a sandbox that is not running.
    async fn capture(
        self: &Arc<Self>,
        sandbox: &mut Turn,
        draft: PathBuf,
        memory: bool,
    ) -> Result<Option<Unsealed>> {
        if sandbox.record.condition == Condition::Destroyed {
            return Err(HostError::NotFound(sandbox.id.clone()));
        }
        if memory {
            return self.capture_memory(sandbox, draft).await.map(Some);
        }
        finished(sandbox.cleanup.clone()).await.map_err(|failure| HostError::Failed(failure.message))?;
        flush_still(sandbox).await?;
        let id = sandbox.id.clone();
        self.on_machine(move |machine| machine.clone_disk(&id, &draft).map(|()| None)).await
    }
}

impl Machine {
    /// The filesystem is flushed beforehand, never frozen, so no crash can leave it so. The clone is of one instant,
    /// and its journal makes it whole when it is mounted.
    pub fn clone_disk(&self, id: &str, draft: &Path) -> Result<()> {
        clone_file(&self.pool.path(id), &draft.join(DISK)).to("clone the disk").map(drop)
    }

    /// Returns the room on disk, if that is more than `bytes`.
    pub fn require_room(&self, bytes: u64) -> Result<u64> {
        let room = self.admission.measure_disk_room(&self.cgroups, &self.pool)?;
        if room > bytes { Ok(room) } else { Err(no_room()) }
    }

    fn create_volume(&self, id: &str, mib: u32) -> Result<Item> {
        if self.pool.volumes.item(id).is_none() {
            self.require_room(volumes::empty_bytes(mib))?;
            self.pool.volumes.create(id, mib)?;
        }
        self.pool.volumes.item(id).ok_or_else(|| missing("volume", id))
    }

    fn remove(&self, kind: Kind, id: &str) -> Result<()> {
        match kind {
            Kind::Snapshot => self.pool.snapshots.remove(id),
            Kind::Volume => self.pool.volumes.remove(id),
            Kind::Image => images::remove(&self.data.path, id).map(|()| self.forget_image(id)),
        }
    }

    fn inventory(&self, group: Option<&str>) -> Result<Vec<Item>> {
        let mut items = self.pool.snapshots.items(group)?;
        if group.is_none() {
            items.extend(self.pool.volumes.items()?);
            items.extend(images::items(&self.data.path)?);
        }
        Ok(items)
    }
}

/// Writes out the files of a sandbox that is not running, if it has processes.
async fn flush_still(sandbox: &mut Turn) -> Result<()> {
    let Some(running) = sandbox.live.as_ref().map(|live| &live.running) else { return Ok(()) };
    let (id, cgroup, wired) = (sandbox.id.clone(), running.cgroup.clone(), running.wired);
    let subject = Subject::of(&id, running);
    if wired {
        // Its kernel has to run for this, which a save in progress would not expect.
        sandbox.interrupt_save().await;
    }
    sandbox.read_meters();
    let flushed = wait::blocking(move || {
        let frozen = || Ok((!cgroup.is_freezing()).then_some(()));
        error::log(&id, wait::until("every task to freeze", FREEZE_TIMEOUT, frozen));
        subject.flush()
    })
    .await;
    if wired {
        sandbox.forgive_cpu();
    }
    flushed
}

fn subject_of(sandbox: &Turn) -> Option<Subject> {
    sandbox.live.as_ref().map(|live| Subject::of(&sandbox.id, &live.running))
}

pub(super) fn no_room() -> HostError {
    HostError::NoCapacity(
        "the host's disk is nearly full; delete snapshots, volumes, images or sandboxes, or give the host \
         more (see total-disk-mib)"
            .to_owned(),
    )
}
