//! The server that `stint probe` starts for itself, and `stint run` when none is configured.
//!
//! Its directory is locked for as long as that command lives, so one that is unlocked was abandoned.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use stint_client::{Client, Method};

use crate::output;

const PREFIX: &str = "stint-run-";
const DATA: &str = "data";
const LOG: &str = "server.log";
const START_TIME: Duration = Duration::from_secs(120);
const STOP_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);

/// Builds the default image if this machine lacks it, and purges what killed runs have left.
pub fn prepare() -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "starting a sandbox without a server needs root; use sudo, or set STINT_URL and STINT_KEY"
    );
    let cache = cache_dir();
    stint_image::ensure_base(&cache, &cache)?;
    for entry in fs::read_dir(parent()).into_iter().flatten().flatten() {
        // Anyone can write here. `metadata` does not follow links.
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == 0 && it.mode() & 0o077 == 0);
        // The log appears only once the directory's maker holds the lock.
        if is_ours
            && entry.path().join(LOG).exists()
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            purge(&entry.path());
        }
    }
    Ok(())
}

/// Dropping it ends the server and removes all that it made.
pub struct PrivateServer {
    directory: PathBuf,
    process: Option<Child>,
    key: String,
    _lock: File,
}

impl PrivateServer {
    pub fn start() -> Result<Self> {
        let (mut server, program) = (Self::create()?, std::env::current_exe()?);
        server.launch(&program, stint(&program))?;
        Ok(server)
    }

    /// Makes only the directory.
    pub fn create() -> Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent())
            .context("cannot make a temporary directory; set TMPDIR")?;
        let lock = File::open(directory.path())?;
        lock.lock()?;
        File::create(directory.path().join(LOG))?;
        Ok(Self { directory: directory.keep(), process: None, key: String::new(), _lock: lock })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.join(DATA)
    }

    /// `runner` runs `program` with the arguments that are added to it. Returns its pid.
    pub fn launch(&mut self, program: &Path, runner: Command) -> Result<u32> {
        self.key = finish(on_data(stint(program), &self.directory, &["key", "create", "run"]))?;
        let log = File::options().append(true).open(self.directory.join(LOG))?;
        let mut serve = on_data(runner, &self.directory, &["serve", "--listen", "127.0.0.1:0"]);
        Ok(self.process.insert(serve.stdout(log.try_clone()?).stderr(log).spawn()?).id())
    }

    /// Waits until the server can create sandboxes.
    pub async fn client(&mut self) -> Result<Client> {
        let started = Instant::now();
        while started.elapsed() < START_TIME
            && self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
        {
            if let Ok(url) = fs::read_to_string(self.directory.join(DATA).join("run/url"))
                && let Ok(client) = Client::new(url.trim(), &self.key)
                && client.clone().without_retries().request(Method::GET, "/healthz").read().await.is_ok()
            {
                return Ok(client);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(self.failure())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.join(LOG)).unwrap_or_default()
    }

    pub fn failure(&self) -> anyhow::Error {
        let log = self.log();
        anyhow!("cannot start a server; `stint doctor` checks this machine. The server said:\n{}", log.trim())
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            // Nothing of its state is wanted, and a kill is an ordinary stop for it.
            let _ = process.kill();
            let _ = process.wait();
        }
        purge(&self.directory);
    }
}

/// A failure leaves the directory for the next run to try again.
fn purge(directory: &Path) {
    let purged = || -> Result<()> {
        if directory.join(DATA).exists() {
            kill_lock_holder(&directory.join(DATA).join("server.lock"))?;
            finish(on_data(stint(&std::env::current_exe()?), directory, &["purge", "--yes"]))?;
        }
        // Never recursive: the purge is what knows how to take mounts down first.
        let _ = fs::remove_dir(directory.join(DATA));
        ensure!(!directory.join(DATA).exists(), "files are left in it");
        fs::remove_file(directory.join(LOG))?;
        Ok(fs::remove_dir(directory)?)
    };
    if let Err(error) = purged() {
        output::note(&format!("cannot purge {}: {error:#}", directory.display()));
    }
}

fn kill_lock_holder(path: &Path) -> Result<()> {
    let Ok(lock) = File::open(path) else { return Ok(()) };
    let (started, mut killed) = (Instant::now(), false);
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        ensure!(started.elapsed() < STOP_TIME, "its server does not end");
        if !killed
            && let Some(pid) = fs::read_to_string(path)?.trim().parse().ok().and_then(Pid::from_raw)
            // The number means another process if the server runs in another PID namespace.
            && holds_open(pid, path)
        {
            killed = kill_process(pid, Signal::KILL).is_ok();
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

fn holds_open(pid: Pid, path: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())).into_iter().flatten();
    descriptors.flatten().filter_map(|fd| identity(&fd.path())).any(|open| Some(open) == identity(path))
}

fn stint(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    command
}

/// Points a command at the private data directory, and puts it out of reach of the terminal's Ctrl-C.
fn on_data(mut command: Command, directory: &Path, arguments: &[&str]) -> Command {
    command.args(arguments).arg("--data-dir").arg(directory.join(DATA)).process_group(0);
    // These describe the machine's real server.
    for name in ["STINT_CONFIG", "STINT_TLS_CERT", "STINT_TLS_KEY", "NOTIFY_SOCKET"] {
        command.env_remove(name);
    }
    command
}

fn finish(mut command: Command) -> Result<String> {
    let done = command.output()?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{}", complaint.trim().trim_start_matches("stint: "));
    Ok(String::from_utf8(done.stdout)?)
}

pub fn cache_dir() -> PathBuf {
    directory_from("STINT_CACHE_DIR", stint_host::DEFAULT_CACHE_DIR)
}

/// `/tmp` is often memory, which is no place for disks.
pub fn parent() -> PathBuf {
    directory_from("TMPDIR", "/var/tmp")
}

fn directory_from(variable: &str, default: &str) -> PathBuf {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map_or_else(|| default.into(), PathBuf::from)
}
