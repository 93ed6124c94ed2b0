//! Waiting for what the kernel gives no prompt notice of.

use std::thread;
use std::time::{Duration, Instant};

use crate::error::{HostError, Result};

/// How long the kernel may take to end a sandbox's processes, or to flush and release a disk.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Repeats `attempt`, ever more slowly, until it gives a value or an error.
pub fn until<T>(what: &str, timeout: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        if start.elapsed() > timeout {
            return Err(HostError::Failed(format!("waited {} s for {what}", timeout.as_secs())));
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Runs work that may wait for a disk away from the thread that keeps the watchdog's timers.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| HostError::Failed(error.to_string()))?
}
