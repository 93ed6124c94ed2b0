//! Running other programs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// A command out of reach of the terminal's Ctrl-C, so that the benchmark can end things in order.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).process_group(0);
    command
}

/// The trimmed output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{:?} failed: {}", command.get_program(), complaint.trim());
    Ok(String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

/// A `PATH` that finds `program` where Stint does: in its cache directory first.
pub fn path_with_cached(program: &str) -> Result<OsString> {
    let cache = env::var_os("STINT_CACHE_DIR").map_or_else(|| "/var/cache/stint".into(), PathBuf::from);
    let inherited = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([cache.join(program)].into_iter().chain(env::split_paths(&inherited)))?)
}

/// Polls until `done`, and says whether that came in time.
pub async fn within(limit: Duration, mut done: impl AsyncFnMut() -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !done().await? {
        if started.elapsed() > limit {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(true)
}

/// On a real disk, unless `TMPDIR` says otherwise: `/tmp` is often memory, where commits cost nothing.
pub fn scratch_directory() -> Result<TempDir> {
    let parent = env::var_os("TMPDIR").map_or_else(|| "/var/tmp".into(), PathBuf::from);
    let made = parent.canonicalize().and_then(|parent| TempDir::with_prefix_in("stint-bench-", parent));
    made.with_context(|| format!("cannot make a directory in {}", parent.display()))
}

pub fn tail(log: &Path) -> String {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
}
