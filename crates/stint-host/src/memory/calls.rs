//! Saving a frozen sandbox, and waking a saved one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stint_wire::host::{Condition, Failure, Grant, Report};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::manifest::seal;
use super::steps::Subject;
use super::store::MEMORY;
use super::tasks::Obstacle;
use crate::error::{self, HostError, Result};
use crate::host::{Host, finished};
use crate::record::Now;
use crate::sandbox::{Sandbox, Turn};
use crate::{wait, watchdog};

const SETTLING_TRIES: u32 = 30;
const SETTLING_TIMEOUT: Duration = Duration::from_secs(1);
const MEASURING_INTERVAL: Duration = Duration::from_secs(1);

/// A save in progress. It does not hold the sandbox's turn, so that any other call can end it.
#[derive(Default)]
pub struct Saving {
    abandoned: AtomicBool,
    /// Held while the processes must not be thawed.
    dumping: Mutex<()>,
    /// Held from start to end.
    whole: Arc<Mutex<()>>,
}

impl Saving {
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::SeqCst);
    }

    fn is_wanted(&self) -> Result<()> {
        if self.abandoned.load(Ordering::SeqCst) { Err(overtaken()) } else { Ok(()) }
    }
}

impl Sandbox {
    /// For a sandbox that was running until just now: if it froze where it cannot be saved, lets it run on a little.
    pub async fn settle(&mut self) -> Result<()> {
        for tries_left in (0..SETTLING_TRIES).rev() {
            let (Some(live), Condition::Frozen(cause), None) =
                (&self.live, self.record.condition, &self.saving)
            else {
                break;
            };
            if live.running.wired {
                // The host's tasks are the boundary's own, and say nothing of the guest's.
                break;
            }
            let cgroup = live.running.cgroup.clone();
            let obstacle = wait::blocking(move || {
                wait::until("every task to freeze", SETTLING_TIMEOUT, || {
                    Ok((!cgroup.is_freezing()).then_some(()))
                })?;
                Obstacle::find(&cgroup)
            });
            if !matches!(obstacle.await, Ok(Some(Obstacle::Waiting(_)))) || tries_left == 0 {
                break;
            }
            self.thaw(self.record.grant)?;
            tokio::time::sleep(Duration::from_millis(1)).await;
            self.freeze(cause)?;
        }
        Ok(())
    }

    /// Ends any save in progress, and returns once the processes are left alone.
    pub async fn interrupt_save(&mut self) {
        if let Some(saving) = self.saving.take() {
            saving.abandon();
            drop(saving.dumping.lock().await);
            self.forgive_cpu();
        }
    }
}

impl Host {
    pub async fn save(self: &Arc<Self>, id: &str) -> Result<Report, Failure> {
        let mut sandbox = self.turn(id).await?;
        while let Some(earlier) = sandbox.saving.clone() {
            drop(sandbox);
            drop(earlier.whole.lock().await);
            sandbox = self.turn(id).await?;
        }
        if sandbox.record.condition != Condition::Saved {
            sandbox = self.save_frozen(sandbox).await?;
        }
        let (report, cleanup) = (self.report(&mut sandbox), sandbox.cleanup.clone());
        drop(sandbox);
        finished(cleanup).await?;
        self.measure_memory().await;
        Ok(report)
    }

    async fn measure_memory(self: &Arc<Self>) {
        error::log("", self.on_machine(|machine| machine.admission.measure_memory(&machine.cgroups)).await);
    }

    async fn save_frozen(self: &Arc<Self>, mut sandbox: Turn) -> Result<Turn> {
        let (Some(live), Condition::Frozen(_)) = (&sandbox.live, sandbox.record.condition) else {
            return Err(HostError::Failed("only a frozen sandbox can be saved".to_owned()));
        };
        let (id, subject, slot) =
            (sandbox.id.clone(), Subject::of(&sandbox.id, &live.running), Turn::mutex(&sandbox).clone());
        let saving = Arc::new(Saving::default());
        let _whole = saving.whole.clone().lock_owned().await;
        sandbox.read_meters();
        sandbox.saving = Some(saving.clone());
        drop(sandbox);

        let written = self.write_draft(id, subject, saving.clone()).await;
        let mut sandbox = slot.lock_owned().await;
        if saving.is_wanted().is_ok() {
            sandbox.interrupt_save().await;
            let renewed =
                sandbox.record.follows_grant() && sandbox.record.granted(Now::read()) == Condition::Running;
            if !renewed {
                return self.commit(&mut sandbox, written?).await.map(|()| sandbox);
            }
            sandbox.follow_grant()?;
            self.announce(&mut sandbox);
        }
        tokio::task::spawn_blocking(|| drop(written));
        Err(overtaken())
    }

    async fn write_draft(
        self: &Arc<Self>,
        id: String,
        subject: Subject,
        saving: Arc<Saving>,
    ) -> Result<TempDir> {
        let _permit = self.dumps.acquire().await;
        self.on_machine(move |machine| {
            // Most of the waiting for the disk is done here, where a wake need not wait too.
            saving.is_wanted().and_then(|()| subject.flush_ahead())?;
            let dumping = saving.dumping.blocking_lock();
            saving.is_wanted()?;
            let draft = machine.pool.drafts.directory()?;
            let label = machine.dump(&id, &subject, draft.path(), &|| saving.is_wanted())?;
            drop(dumping);
            seal(&draft.path().join(MEMORY), label)?;
            machine.pool.saved.flush().map(|()| draft)
        })
        .await
    }

    async fn commit(self: &Arc<Self>, sandbox: &mut Turn, draft: TempDir) -> Result<()> {
        let (id, mut record) = (sandbox.id.clone(), sandbox.record.clone());
        let cgroup = self.machine.cgroups.child(&id);
        self.on_machine(move |machine| {
            machine.commit_save(&id, draft.path(), record.clone())?;
            // Before the kill, or the next host process could adopt what is dying and drop the save.
            record.condition = Condition::Saved;
            error::log(&id, cgroup.save_record(&record));
            Ok(())
        })
        .await?;
        let running = sandbox.end(Condition::Saved)?;
        self.clean_up(sandbox, running, None);
        Ok(())
    }

    /// If the memory is beyond restoring, the sandbox ends. After any other failure it is still saved.
    pub async fn wake(self: &Arc<Self>, sandbox: &mut Turn, grant: Grant) -> Result<()> {
        let _ = finished(sandbox.cleanup.take()).await;
        let (id, mut saved) = (sandbox.id.clone(), sandbox.record.clone());
        saved.grant = grant;
        let permit = self.boots.acquire().await;
        let restored = self.on_machine(move |machine| machine.restore(&id, &saved)).await;
        drop(permit);
        match restored {
            Ok((running, record)) => {
                sandbox.record = record;
                watchdog::guard(self, sandbox, running);
                Ok(())
            }
            Err(HostError::Corrupt(problem)) => {
                tracing::error!(sandbox = sandbox.id, "{problem}");
                self.end(sandbox)?;
                let _ = finished(sandbox.cleanup.clone()).await;
                Err(HostError::Corrupt(problem))
            }
            Err(error) => Err(error),
        }
    }
}

pub async fn watch_memory(host: Arc<Host>) {
    loop {
        tokio::time::sleep(MEASURING_INTERVAL).await;
        host.measure_memory().await;
    }
}

fn overtaken() -> HostError {
    HostError::Failed("the sandbox was woken or stopped while it was being saved".to_owned())
}
