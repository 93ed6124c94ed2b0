//! Saving a frozen sandbox, and waking a saved one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stint_wire::host::{Condition, Failure, Grant, Report};
use tokio::sync::Mutex;

use super::steps::Subject;
use super::store::Draft;
use crate::error::{self, HostError, Result};
use crate::host::{Host, finished};
use crate::record::Now;
use crate::sandbox::{Sandbox, Turn};
use crate::watchdog;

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
        Ok(report)
    }

    async fn save_frozen(self: &Arc<Self>, mut sandbox: Turn) -> Result<Turn> {
        let (Some(live), Condition::Frozen(_)) = (&sandbox.live, sandbox.record.condition) else {
            return Err(HostError::Failed("only a frozen sandbox can be saved".to_owned()));
        };
        let (id, subject, slot) =
            (sandbox.id.clone(), Subject::of(&live.running), Turn::mutex(&sandbox).clone());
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
    ) -> Result<Draft> {
        let _permit = self.dumps.acquire().await;
        self.on_machine(move |machine| {
            // Most of the waiting for the disk is done here, where a wake need not wait too.
            saving.is_wanted().and_then(|()| subject.flush())?;
            let dumping = saving.dumping.blocking_lock();
            saving.is_wanted()?;
            let (draft, spec) = machine.dump_with_disk(&id, &subject, &|| saving.is_wanted())?;
            drop(dumping);
            machine.make_durable(&draft, spec).map(|()| draft)
        })
        .await
    }

    async fn commit(self: &Arc<Self>, sandbox: &mut Turn, draft: Draft) -> Result<()> {
        let (id, mut record) = (sandbox.id.clone(), sandbox.record.clone());
        let cgroup = self.machine.cgroups.child(&id);
        sandbox.saved_bytes = self
            .on_machine(move |machine| {
                machine.commit_save(&id, &draft, record.clone())?;
                // Before the kill, or the next host process could adopt what is dying and drop the save.
                record.condition = Condition::Saved;
                error::log(&id, cgroup.save_record(&record));
                Ok(machine.saved.memory_bytes(&id))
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
                (sandbox.record, sandbox.saved_bytes) = (record, 0);
                watchdog::guard(self, sandbox, running);
                Ok(())
            }
            Err(HostError::Corrupt(problem)) => {
                tracing::error!(sandbox = sandbox.id, "{problem}");
                self.end(sandbox)?;
                let _ = finished(sandbox.cleanup.clone()).await;
                Err(HostError::Corrupt(format!("{problem}. The sandbox has stopped, and keeps its files")))
            }
            Err(error) => Err(error),
        }
    }
}

/// When memory runs short, tells the server of each sandbox that it could save.
pub async fn watch_memory(host: Arc<Host>) {
    let mut was_short = false;
    loop {
        tokio::time::sleep(MEASURING_INTERVAL).await;
        let measured = host.on_machine(|machine| machine.admission.measure_memory(&machine.cgroups)).await;
        let short = matches!(measured, Ok(true));
        error::log("", measured.map(drop));
        if short && !was_short {
            for slot in host.all() {
                let mut sandbox = slot.lock().await;
                if matches!(sandbox.record.condition, Condition::Frozen(_)) {
                    let _ = host.events.send(host.report(&mut sandbox));
                }
            }
        }
        was_short = short;
    }
}

fn overtaken() -> HostError {
    HostError::Failed("the sandbox was woken or stopped while it was being saved".to_owned())
}
