//! Unpacking a parcel into a draft, which takes its place only once the server has vouched for all of it.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Component, Path};
use std::sync::Arc;

use stint_wire::host::Condition;
use stint_wire::parcel::Subject;
use tempfile::TempDir;

use super::body::Receiver;
use super::{NETWORK, RECORD, accept, conclude, format};
use crate::capacity::Size;
use crate::disk::MIB;
use crate::error::{Context, HostError, Result};
use crate::host::{Host, finished};
use crate::machine::Machine;
use crate::memory::MEMORY;
use crate::record::Record;
use crate::storage::{DISK, check_id, clone_file, images};

/// A snapshot is billed by the host that took it, so copies are in no account's group.
const COPIES: &str = "copies";
const BYTES_PER_MEASUREMENT: u64 = 64 * MIB;

impl Host {
    pub async fn import(self: &Arc<Self>, subject: Subject, stream: tokio::net::UnixStream) {
        let Ok(stream) = accept(stream) else { return };
        let from = stream.clone();
        let outcome = match subject {
            Subject::Sandbox(id) => self.import_sandbox(id, from).await,
            Subject::Snapshot(id) => {
                self.on_machine(move |it| {
                    it.pool.snapshots.publish(it.receive_tree(&from)?.path(), &id, COPIES)
                })
                .await
            }
            Subject::Volume(id) => {
                self.on_machine(move |it| {
                    it.pool.volumes.replace(&id, &it.receive_tree(&from)?.path().join(DISK))
                })
                .await
            }
            Subject::Image(id) => self.on_machine(move |machine| machine.receive_image(&id, &from)).await,
        };
        conclude(stream, outcome).await;
    }

    async fn import_sandbox(self: &Arc<Self>, id: String, from: Arc<UnixStream>) -> Result<()> {
        check_id(&id)?;
        let draft = self.on_machine(move |machine| machine.receive_tree(&from)).await?;
        let record = Record::decode(&fs::read(draft.path().join(RECORD)).to("read the sandbox's record")?)?;
        // Whatever an earlier stay left is outdated.
        match self.destroy(&id).await {
            Ok(_) | Err(HostError::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        let mut sandbox = self.turn_or_new(&id, || Record::new(0, &record.boundary, 0)).await;
        let _ = finished(sandbox.cleanup.take()).await;
        match self.on_machine(move |machine| machine.install(&id, draft.path(), record)).await {
            Ok(record) => sandbox.record = record,
            Err(error) => {
                sandbox.record.condition = Condition::Destroyed;
                self.clean_up(&mut sandbox, None, None);
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Machine {
    fn unpack(&self, from: &UnixStream, create: impl FnMut(&str) -> Result<File>) -> Result<()> {
        let mut allowed = 0;
        let patrol = |written| {
            if written > allowed {
                allowed = written + self.require_room(0)?.min(BYTES_PER_MEASUREMENT);
            }
            Ok(())
        };
        format::unpack(Receiver::new(from), create, patrol)
    }

    /// The draft is durable.
    fn receive_tree(&self, from: &UnixStream) -> Result<TempDir> {
        let draft = self.pool.drafts.directory()?;
        self.unpack(from, |name| {
            let parts: Vec<_> = Path::new(name).components().collect();
            if !matches!(parts[..], [Component::Normal(_)] | [Component::Normal(_), Component::Normal(_)]) {
                return Err(HostError::Corrupt("a parcel names a file outside itself".to_owned()));
            }
            let path = draft.path().join(name);
            let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
            parent.and_then(|()| File::create_new(&path)).to("unpack a parcel")
        })?;
        self.pool.saved.flush().map(|()| draft)
    }

    fn receive_image(&self, id: &str, from: &UnixStream) -> Result<()> {
        let draft = images::draft(&self.data.path)?;
        self.unpack(from, |_| draft.reopen().to("unpack a parcel"))?;
        if images::publish(&self.data.path, draft)? == id {
            return Ok(());
        }
        Err(HostError::Corrupt("the image does not match its id".to_owned()))
    }

    /// Leaves the pool as a save or a stop on this host would have.
    fn install(&self, id: &str, draft: &Path, mut record: Record) -> Result<Record> {
        self.gateway.take_files_from(id, &draft.join(NETWORK))?;
        clone_file(&draft.join(DISK), &self.pool.path(id)).to("install the disk")?;
        self.pool.save_record(id, &record)?;
        let disk_mib = self.pool.size_mib(id)?;
        // Its empty blocks are not billed, and the pool learns of them from the template.
        self.pool.template(disk_mib)?;
        self.admission.adopt(id, Size { memory_mib: 0, disk_mib });
        if draft.join(MEMORY).exists() {
            self.pool.saved.commit(id, draft)?;
            record.condition = Condition::Saved;
        }
        self.pool.saved.flush().map(|()| record)
    }
}
