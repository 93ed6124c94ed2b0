//! The memory half of snapshots: taking it, starting from it, and sharing its pages afterwards.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stint_wire::host::{Condition, Spec};
use tokio::time::{Instant, sleep};

use super::manifest::Label;
use super::steps::{Origin, Subject};
use super::store::MEMORY;
use super::{Memory, manifest, share};
use crate::error::{self, Context, HostError, Result, unless_absent};
use crate::host::{Host, finished};
use crate::machine::Machine;
use crate::sandbox::Turn;
use crate::storage::{DISK, SHARING_PENDING, clone_file};

/// A fork's snapshot is used and removed at once. Sharing would only push its pages out of the cache.
const QUIET_BEFORE_SHARING: Duration = Duration::from_secs(1);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(30);
const MOST_CANDIDATES: usize = 64;
const RETRY_SHARING: Duration = Duration::from_secs(60);

/// What is left to do to a snapshot's memory, once its sandbox may run again.
pub struct Unsealed(Option<Label>);

impl Unsealed {
    pub fn seal(self, draft: &Path) -> Result<()> {
        self.0.map_or(Ok(()), |label| manifest::seal(&draft.join(MEMORY), label))?;
        File::create(draft.join(SHARING_PENDING)).map(drop).to("write the snapshot")
    }
}

impl Host {
    /// Fills a snapshot's draft with the memory and the disk of a frozen or saved sandbox. The caller has
    /// a permit to dump.
    pub async fn capture_memory(self: &Arc<Self>, sandbox: &mut Turn, draft: PathBuf) -> Result<Unsealed> {
        sandbox.interrupt_save().await;
        let id = sandbox.id.clone();
        if sandbox.record.condition == Condition::Saved {
            let _ = finished(sandbox.cleanup.clone()).await;
            let clone = move |machine: &Machine| {
                clone_saved(&machine.pool.saved.path(&id), &draft).to("clone the saved sandbox")
            };
            return self.on_machine(clone).await.map(|()| Unsealed(None));
        }
        let subject = sandbox.live.as_ref().map(|live| Subject::of(&id, &live.running));
        let subject = subject
            .ok_or_else(|| HostError::Failed("a sandbox that has stopped has no memory".to_owned()))?;
        sandbox.read_meters();
        let dumped = self.on_machine(move |machine| machine.dump(&id, &subject, &draft, &|| Ok(()))).await;
        sandbox.forgive_cpu();
        dumped.map(|label| Unsealed(Some(label)))
    }
}

impl Machine {
    /// `None` unless the boot starts from a snapshot with memory.
    pub fn origin(&self, spec: &Spec) -> Result<Option<Origin>> {
        let (1, Some(snapshot)) = (spec.boot, &spec.from) else { return Ok(None) };
        let directory = self.pool.snapshots.directory(snapshot)?.join(MEMORY);
        if !directory.exists() {
            // It may just have been removed, and its disk alone must not be taken for it.
            return self.pool.snapshots.directory(snapshot).map(|_| None);
        }
        let memory = Memory::open(&directory, self.pool.drafts.directory()?);
        let memory = memory.or_else(|error| self.pool.snapshots.directory(snapshot).and(Err(error)))?;
        let source = memory.spec();
        if (&source.boundary, &source.image) != (&spec.boundary, &spec.image) || !spec.volumes.is_empty() {
            let problem =
                "a snapshot with memory needs the boundary and the image that it had, and no volumes";
            return Err(HostError::Failed(problem.to_owned()));
        }
        Ok(Some(Origin { memory, disk: None }))
    }

    /// The oldest snapshot whose pages are still to be shared, and those before it in its group, newest first.
    fn next_to_share(&self) -> Option<(String, Vec<PathBuf>)> {
        let snapshots = &self.pool.snapshots;
        snapshots.by_group().into_iter().find_map(|ids| {
            let next = ids.iter().position(|id| snapshots.path(id).join(SHARING_PENDING).exists())?;
            let older = ids[..next].iter().rev().map(|id| snapshots.path(id).join(MEMORY));
            Some((ids[next].clone(), older.filter(|it| it.exists()).take(MOST_CANDIDATES).collect()))
        })
    }

    /// `false` if there was nothing to share. A snapshot gets one try, since its pages are whole either way.
    fn share_next(&self) -> Result<bool> {
        let Some((id, mut older)) = self.next_to_share() else { return Ok(false) };
        let snapshot = self.pool.snapshots.path(&id);
        let source = manifest::source(&snapshot.join(MEMORY));
        older.sort_by_cached_key(|directory| manifest::source(directory) != source);
        if let Err(error) = share::share(&snapshot.join(MEMORY), &older)
            && snapshot.exists()
        {
            tracing::warn!(snapshot = id, "{}", error.explain());
        }
        self.pool.snapshots.remeasure(&id);
        unless_absent(fs::remove_file(snapshot.join(SHARING_PENDING)))
            .to("finish sharing pages")
            .map(|()| true)
    }
}

/// Shares one snapshot at a time, starting with those that an earlier host process left.
pub async fn share_pages(host: Arc<Host>) {
    let all_restores = host.restores.available_permits();
    loop {
        let patience = Instant::now() + LONGEST_WAIT_FOR_QUIET;
        sleep(QUIET_BEFORE_SHARING).await;
        loop {
            while host.restores.available_permits() < all_restores && Instant::now() < patience {
                sleep(QUIET_BEFORE_SHARING).await;
            }
            match host.on_machine(Machine::share_next).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(failure) => {
                    error::log("", Err(failure));
                    sleep(RETRY_SHARING).await;
                }
            }
        }
        host.snapshot_taken.notified().await;
    }
}

pub fn clone_saved(saved: &Path, draft: &Path) -> io::Result<()> {
    clone_file(&saved.join(DISK), &draft.join(DISK))?;
    fs::create_dir(draft.join(MEMORY))?;
    for entry in fs::read_dir(saved.join(MEMORY))? {
        let entry = entry?;
        let copy = clone_file(&entry.path(), &draft.join(MEMORY).join(entry.file_name()))?;
        copy.set_permissions(entry.metadata()?.permissions())?;
    }
    Ok(())
}
