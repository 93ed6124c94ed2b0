//! What the host does unasked: it freezes a sandbox at the end of its grant, or when it writes to a
//! disk that is nearly full, and notices when one ends.

use std::future::pending;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use stint_wire::host::{Condition, FreezeCause};
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::disk::MIB;
use crate::error::{self, Result};
use crate::host::Host;
use crate::machine::Running;
use crate::sandbox::{Live, Sandbox, Slot, Turn};
use crate::sys;

const RETRY: Duration = Duration::from_millis(100);

/// The disk is measured again before writes at this many bytes a millisecond could fill it.
const FASTEST_WRITING: u64 = 4 * MIB;
const SHORTEST_DISK_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_DISK_INTERVAL: Duration = Duration::from_secs(5);
/// While the disk is short, a sandbox that adds more than this is a writer.
const WRITER_BYTES: u64 = MIB;

/// Takes charge of a sandbox's processes, and enforces its grant from now on.
pub fn guard(host: &Arc<Host>, sandbox: &mut Turn, running: Running) {
    let (deadline, deadlines) = watch::channel(Some(Instant::now()));
    let pidfd = running.instance.pidfd.clone();
    sandbox.live = Some(Live { running, deadline, written_before_shortage: None });
    let followed = sandbox.follow_grant();
    error::log(&sandbox.id, followed);
    tokio::spawn(watch_over(host.clone(), Turn::mutex(sandbox).clone(), pidfd, deadlines));
}

/// Sleeps until the deadline or the sandbox's end. All deadlines share the runtime's one timer.
async fn watch_over(
    host: Arc<Host>,
    slot: Slot,
    pidfd: Arc<OwnedFd>,
    mut deadlines: watch::Receiver<Option<Instant>>,
) {
    let exit = sys::watch_readable(pidfd)
        .inspect_err(|error| tracing::error!(%error, "cannot watch for a sandbox's end"))
        .ok();
    loop {
        let deadline = *deadlines.borrow_and_update();
        let ended = tokio::select! {
            changed = deadlines.changed() => if changed.is_ok() { continue } else { return },
            _ = if_any(exit.as_ref().map(AsyncFd::readable)) => true,
            () = if_any(deadline.map(sleep_until)) => false,
        };
        let mut sandbox = slot.clone().lock_owned().await;
        if deadlines.has_changed().is_err() {
            // This boot was stopped while the watchdog waited for its turn.
            return;
        }
        let before = sandbox.record.condition;
        let outcome = if ended { host.end(&mut sandbox) } else { sandbox.follow_grant() };
        if sandbox.record.condition != before {
            host.announce(&mut sandbox);
        }
        if outcome.is_err() {
            error::log(&sandbox.id, outcome);
            drop(sandbox);
            sleep(RETRY).await;
        }
    }
}

async fn if_any<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// Measures the room on disk, more often as it shrinks, and freezes writers while there is none.
pub async fn watch_disk(host: Arc<Host>) {
    let mut was_short = false;
    loop {
        let room = host.on_machine(|it| it.admission.measure_disk_room(&it.cgroups, &it.pool)).await;
        let short = matches!(room, Ok(0));
        if short || was_short {
            for slot in host.all() {
                if let Ok(mut sandbox) = slot.try_lock() {
                    let outcome = check_writing(&host, &mut sandbox, short);
                    error::log(&sandbox.id, outcome);
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        was_short = short;
        let interval =
            room.as_ref().map_or(LONGEST_DISK_INTERVAL, |room| Duration::from_millis(room / FASTEST_WRITING));
        error::log("", room.map(drop));
        let _ = timeout(
            interval.clamp(SHORTEST_DISK_INTERVAL, LONGEST_DISK_INTERVAL),
            host.settings_changed.notified(),
        )
        .await;
    }
}

fn check_writing(host: &Host, sandbox: &mut Sandbox, short: bool) -> Result<()> {
    let Some(live) = &mut sandbox.live else { return Ok(()) };
    if !short || sandbox.record.condition != Condition::Running {
        live.written_before_shortage = None;
        return Ok(());
    }
    let written = host.machine.pool.bytes(&sandbox.id) + host.machine.pool.volumes.bytes_held_by(&sandbox.id);
    let before = *live.written_before_shortage.get_or_insert(written);
    if written + live.running.cgroup.unwritten_bytes()? > before + WRITER_BYTES {
        sandbox.freeze(FreezeCause::DiskPressure)?;
        host.announce(sandbox);
    }
    Ok(())
}
