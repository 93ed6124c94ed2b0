//! The server's part of a data directory.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use stint_control::{Operator, Store};
use stint_wire::host::RUN_DIR;

use super::enrolment::Enrolment;

pub const SERVER_LOCK: &str = "server.lock";
pub const HOST_LOCK: &str = "host.lock";
pub const URL: &str = "run/url";
/// While it exists, the host process restarts a server that has died.
pub const RESTART_ORDER: &str = "run/server.json";
const DATABASE: &str = "stint.db";

/// A process that was just killed still holds its lock, and others take it briefly to look.
const LOCK_TIME: Duration = Duration::from_secs(1);
pub const POLL: Duration = Duration::from_millis(5);
const LOG_TAIL_BYTES: u64 = 2_000;

#[derive(Clone)]
pub struct DataDir {
    pub path: PathBuf,
}

impl DataDir {
    /// Makes it if need be.
    pub fn create(path: &Path) -> Result<Self> {
        let create = || -> io::Result<Self> {
            fs::create_dir_all(path)?;
            // One that holds other things, such as /tmp, is not Stint's to lock up. Its files are private.
            if fs::read_dir(path)?.flatten().all(|entry| entry.file_name() == "lost+found")
                && fs::metadata(path)?.permissions().mode() & 0o1000 == 0
            {
                fs::set_permissions(path, Permissions::from_mode(0o700))?;
            }
            DirBuilder::new().recursive(true).mode(0o700).create(path.join(RUN_DIR))?;
            match private().create_new(true).open(path.join(DATABASE)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok(Self { path: fs::canonicalize(path)? }),
            }
        };
        create().with_context(|| cannot_use(path))
    }

    pub fn existing(path: &Path) -> Result<Self> {
        let exists = path.join(DATABASE).try_exists().with_context(|| cannot_use(path))?;
        ensure!(exists, "{} is not a data directory; name one with --data-dir", path.display());
        Ok(Self { path: fs::canonicalize(path)? })
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub fn local_store(&self) -> Result<Store> {
        Store::open(&self.database()).with_context(|| cannot_use(&self.path))
    }

    /// The cluster's, if the directory is in one.
    pub fn store(&self) -> Result<Store> {
        Enrolment::settled(self)?.map_or_else(|| self.local_store(), |enrolment| enrolment.store())
    }

    /// Acts for the person who ran this command.
    pub fn operator(&self) -> Result<Operator> {
        let name = ["SUDO_USER", "USER"].into_iter().find_map(|variable| std::env::var(variable).ok());
        let name = name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        Ok(Operator::new(self.store()?, name))
    }

    pub fn open(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        private().read(true).append(true).create(true).open(&path).with_context(|| cannot_use(&path))
    }

    /// Writes a file so that a reader sees all of it or none.
    pub fn publish(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let draft = path.with_extension("new");
        let write = || {
            private().create(true).truncate(true).open(&draft)?.write_all(content)?;
            fs::rename(&draft, &path)
        };
        write().with_context(|| cannot_use(&path))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).context(cannot_use(&self.path))
            }
            _ => Ok(()),
        }
    }

    /// `None` if another process still holds the lock after `patience`.
    pub fn lock(&self, name: &str, patience: Duration) -> Result<Option<File>> {
        let (lock, deadline) = (self.open(name)?, Instant::now() + patience);
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(lock)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(POLL),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).context(cannot_use(&self.path)),
            }
        }
    }

    /// The pid that a lock's last holder wrote.
    pub fn holder(&self, name: &str) -> Option<i32> {
        fs::read_to_string(self.path.join(name)).ok()?.trim().parse().ok()
    }

    /// Makes this process the directory's one server, for as long as the file is open.
    pub fn become_server(&self) -> Result<File> {
        let Some(mut lock) = self.lock(SERVER_LOCK, LOCK_TIME)? else {
            let pid = self.holder(SERVER_LOCK).map(|pid| format!(" (pid {pid})")).unwrap_or_default();
            bail!("{} already has a server{pid}; end it, or name another --data-dir", self.path.display());
        };
        lock.set_len(0)?;
        lock.write_all(format!("{}\n", std::process::id()).as_bytes())?;
        self.remove(URL)?;
        Ok(lock)
    }

    /// The command that ends all that runs here.
    pub fn down_command(&self) -> String {
        let path = self.path.to_string_lossy();
        let plain = path.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
        let quoted = if plain { path.into_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) };
        format!("stint down --data-dir {quoted}")
    }
}

/// A log that a child process writes, from where it stood when that began.
pub struct Log {
    file: File,
    start: u64,
}

impl Log {
    pub fn open(data: &DataDir, name: &str) -> Result<Self> {
        let file = data.open(name)?;
        Ok(Self { start: file.metadata()?.len(), file })
    }

    pub fn capture(&self, command: &mut std::process::Command) -> io::Result<()> {
        command
            .stdin(std::process::Stdio::null())
            .stdout(self.file.try_clone()?)
            .stderr(self.file.try_clone()?);
        Ok(())
    }

    pub fn tail(&mut self) -> io::Result<String> {
        let from = self.start.max(self.file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES));
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(from))?;
        self.file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim().trim_start_matches("stint: ").to_owned())
    }
}

fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

fn cannot_use(path: &Path) -> String {
    let remedy = if rustix::process::geteuid().is_root() { "" } else { " (try sudo)" };
    format!("cannot use {}{remedy}", path.display())
}
