//! Starting the host process, and starting it again when it dies.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use stint_control::{Host, HostError, LocalHost};
use stint_wire::host::Request;
use tokio::sync::oneshot;

use super::data_dir::{DataDir, HOST_LOCK, Log};

const LOG: &str = "host.log";
/// Adopting many sandboxes takes a while.
const START_TIME: Duration = Duration::from_secs(300);
const SHORTEST_BACK_OFF: Duration = Duration::from_millis(10);
/// A host process that lasts this long earns the shortest back-off again.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Always,
    Never,
}

struct Program {
    path: PathBuf,
    cache_dir: PathBuf,
}

/// Returns once a host process answers: one that was there, or a new one.
pub async fn ensure(data: &DataDir, host: &LocalHost, cache_dir: &Path, restart: Restart) -> Result<()> {
    let (report, failure) = oneshot::channel();
    if restart == Restart::Always || data.lock(HOST_LOCK, Duration::ZERO)?.is_some() {
        // Read now: once an upgrade has replaced the file, the kernel no longer gives its path.
        let (data, path) = (data.clone(), std::env::current_exe()?);
        let program = Program { path, cache_dir: std::path::absolute(cache_dir)? };
        thread::Builder::new()
            .name("host-keeper".to_owned())
            .spawn(move || keep(&data, &program, restart, report))?;
    }
    let answered = async {
        while let Err(HostError::Unreachable(_)) = host.call(Request::Inspect(Some(Vec::new()))).await {}
    };
    tokio::select! {
        Ok(failure) = failure => Err(failure),
        answered = tokio::time::timeout(START_TIME, answered) => {
            answered.with_context(|| format!("the host process does not answer; see {}", data.path.join(LOG).display()))
        }
    }
}

fn keep(data: &DataDir, program: &Program, restart: Restart, report: oneshot::Sender<anyhow::Error>) {
    let (mut report, mut back_off) = (Some(report), SHORTEST_BACK_OFF);
    loop {
        let began = Instant::now();
        let failure = run_when_absent(data, program).unwrap_or_else(|error| error);
        // Only a failure to start at all has anyone waiting for it.
        let unheard = match report.take() {
            Some(report) => report.send(failure).err(),
            None => Some(failure),
        };
        let (Some(failure), Restart::Always) = (unheard, restart) else { return };
        tracing::error!("{failure:#}");
        back_off = if began.elapsed() > LONGEST_BACK_OFF { SHORTEST_BACK_OFF } else { back_off * 2 };
        back_off = back_off.min(LONGEST_BACK_OFF);
        thread::sleep(back_off);
    }
}

/// Waits until there is no host process, runs one, and says how it ended.
fn run_when_absent(data: &DataDir, Program { path: program, cache_dir }: &Program) -> Result<anyhow::Error> {
    data.open(HOST_LOCK)?.lock_shared()?;
    let mut log = Log::open(data, LOG)?;
    // After an upgrade this is the new binary. After a removal, the one that is running.
    let mut command = if program.exists() { Command::new(program) } else { Command::new("/proc/self/exe") };
    command.arg("host-process").arg("--data-dir").arg(&data.path).current_dir("/");
    command.env(stint_host::CACHE_DIR_VARIABLE, cache_dir);
    command.env_remove(super::systemd::SOCKET_VARIABLE);
    log.capture(&mut command)?;
    let status = command.status().context("cannot start the host process")?;
    Ok(match status.code() {
        Some(1..) => anyhow!("the host process failed: {}", log.tail()?),
        _ => anyhow!("the host process ended ({status})"),
    })
}
