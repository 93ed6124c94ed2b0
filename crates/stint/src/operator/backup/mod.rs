//! `stint backup` and `stint restore`: a single machine's data directory, as one archive.

mod archive;
mod contents;
mod create;
mod quiet;
mod restore;

use std::path::Path;

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use create::Backup;
pub use restore::Restore;

fn is_standard_stream(archive: &Path) -> bool {
    archive.as_os_str() == "-"
}

/// Fails at a signal, however long `work` is blocked, so that the caller can remove what is unfinished.
async fn unless_interrupted<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (report, outcome) = oneshot::channel();
    // The runtime would wait for a thread of its own.
    std::thread::Builder::new().name("archive".to_owned()).spawn(move || drop(report.send(work())))?;
    tokio::select! {
        outcome = outcome => outcome.context("the copy ended without a result")?,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    }
}

fn in_mib(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}
