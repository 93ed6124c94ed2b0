//! Packing something as it is at one instant, from clones that nothing can change or remove.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use stint_wire::host::Condition;
use stint_wire::parcel::Subject;
use tempfile::TempDir;

use super::body::Sender;
use super::{NETWORK, RECORD, accept, conclude, format};
use crate::error::{Context, HostError, Result};
use crate::host::{Host, finished};
use crate::machine::Machine;
use crate::memory::{MEMORY, clone_saved};
use crate::storage::{DISK, clone_file, names_in, open_image};
use crate::wait::blocking;

impl Host {
    pub async fn export(self: &Arc<Self>, subject: Subject, stream: tokio::net::UnixStream) {
        let Ok(stream) = accept(stream) else { return };
        let to = stream.clone();
        let outcome = match subject {
            Subject::Sandbox(id) => match self.clone_sandbox(id).await {
                Ok(draft) => blocking(move || send_tree(draft.path(), &to)).await,
                Err(error) => Err(error),
            },
            Subject::Snapshot(id) => {
                self.on_machine(move |it| send_tree(it.clone_snapshot(&id)?.path(), &to)).await
            }
            Subject::Volume(id) => {
                self.on_machine(move |it| send_disk(it.pool.volumes.copy(&id)?, &to)).await
            }
            Subject::Image(id) => {
                self.on_machine(move |it| send_disk(open_image(&it.data.path, &id)?, &to)).await
            }
        };
        if outcome.is_err() {
            conclude(stream, outcome).await;
        }
    }

    async fn clone_sandbox(self: &Arc<Self>, id: String) -> Result<TempDir> {
        let sandbox = self.turn(&id).await?;
        let mut record = sandbox.record.clone();
        if !matches!(record.condition, Condition::Saved | Condition::Ended) {
            return Err(HostError::Failed("only a sandbox without processes can leave its host".to_owned()));
        }
        finished(sandbox.cleanup.clone()).await.map_err(|failure| HostError::Failed(failure.message))?;
        let is_saved = std::mem::replace(&mut record.condition, Condition::Ended) == Condition::Saved;
        self.on_machine(move |machine| {
            let draft = machine.pool.drafts.directory()?;
            if is_saved {
                clone_saved(&machine.pool.saved.path(&id), draft.path()).to("clone the saved sandbox")?;
            } else {
                machine.clone_disk(&id, draft.path())?;
            }
            fs::write(draft.path().join(RECORD), record.encode()?).to("copy the sandbox's record")?;
            machine.gateway.copy_files_to(&id, &draft.path().join(NETWORK))?;
            Ok(draft)
        })
        .await
    }
}

impl Machine {
    fn clone_snapshot(&self, id: &str) -> Result<TempDir> {
        let (source, draft) = (self.pool.snapshots.directory(id)?, self.pool.drafts.directory()?);
        if source.join(MEMORY).exists() {
            clone_saved(&source, draft.path())
        } else {
            clone_file(&source.join(DISK), &draft.path().join(DISK)).map(drop)
        }
        .to("clone the snapshot")?;
        // Had it been removed meanwhile, a part could pass for the whole.
        self.pool.snapshots.directory(id).map(|_| draft)
    }
}

/// The files of a directory, and of those directly in it.
fn send_tree(root: &Path, to: &UnixStream) -> Result<()> {
    let mut names = Vec::new();
    for name in names_in(root)? {
        if root.join(&name).is_dir() {
            names.extend(names_in(&root.join(&name))?.iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    send(names.into_iter().map(|name| File::open(root.join(&name)).map(|file| (name, file))), to)
}

fn send_disk(file: File, to: &UnixStream) -> Result<()> {
    send([Ok((DISK.to_owned(), file))], to)
}

fn send(files: impl IntoIterator<Item = io::Result<(String, File)>>, to: &UnixStream) -> Result<()> {
    format::pack(files, Sender(to))?.finish().to("send a parcel")
}
