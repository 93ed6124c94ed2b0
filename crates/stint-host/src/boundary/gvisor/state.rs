//! The directory in which `runsc` keeps a sandbox's pids and its control socket.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use stint_wire::host::RUN_DIR;

use crate::cgroup::Cgroup;
use crate::data_dir::{DataDir, path_of};
use crate::error::{Context, Result, unless_absent};

const SUFFIX: &str = ".gvisor";
/// What `runsc` calls every sandbox, since each has a directory to itself.
pub const CONTAINER: &str = "sandbox";

/// Within the data directory.
pub fn relative_path(id: &str) -> PathBuf {
    Path::new(RUN_DIR).join(format!("{id}{SUFFIX}"))
}

/// For a data directory whose sandboxes have all ended.
pub fn remove_states(data_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(data_dir.join(RUN_DIR)).into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes()) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

pub struct State(PathBuf);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    status: String,
    gofer_pid: i32,
    sandbox: Sentry,
}

#[derive(Deserialize)]
struct Sentry {
    pid: i32,
}

impl State {
    pub fn of(data: &DataDir, id: &str) -> Self {
        Self(data.path.join(relative_path(id)))
    }

    pub fn create(&self) -> Result<()> {
        self.remove()?;
        DirBuilder::new().mode(0o700).create(&self.0).to_path("create", &self.0)
    }

    pub fn remove(&self) -> Result<()> {
        unless_absent(fs::remove_dir_all(&self.0)).to_path("remove", &self.0)
    }

    /// `None` unless `runsc` has started the guest.
    pub fn sentry_pid(&self) -> Option<i32> {
        self.read().ok().filter(|record| record.status == "running").map(|record| record.sandbox.pid)
    }

    /// The host's view of the sandbox's files, which is the gofer's root.
    pub fn open_root(&self, cgroup: &Cgroup) -> Result<File> {
        let gofer = self.read().to_path("read", &self.0)?.gofer_pid;
        let root = File::open(format!("/proc/{gofer}/root"));
        // Checked after opening: a process that has reused the pid cannot be in this cgroup.
        let root = if cgroup.holds(gofer)? { root } else { Err(io::ErrorKind::NotFound.into()) };
        root.to("find the sandbox's files")
    }

    /// Succeeds even while the Sentry is frozen.
    pub fn connect(&self) -> io::Result<UnixStream> {
        // The whole path could be too long for a socket's address.
        let directory = File::open(&self.0)?;
        UnixStream::connect(path_of(&directory).join(format!("runsc-{CONTAINER}.sock")))
    }

    fn read(&self) -> io::Result<Record> {
        let path = self.0.join(format!("{CONTAINER}_sandbox:{CONTAINER}.state"));
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }
}
