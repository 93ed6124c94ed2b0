//! Removing everything that belongs to a data directory.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::process::{Pid, PidfdFlags, Signal};
use stint_wire::host::RUN_DIR;

use crate::boundary::gvisor;
use crate::cgroup::Cgroup;
use crate::data_dir::{self, CGROUPS, DataDir, HOST_LOCK, POOL, SERVER_LOCK};
use crate::error::{Context, HostError, Result, unless_absent};
use crate::supervisor;
use crate::wait::{self, RELEASE_TIMEOUT};

/// A directory with none of these is not Stint's.
const MARKS: [&str; 4] = ["stint.db", POOL, HOST_LOCK, SERVER_LOCK];
/// How the names of Stint's files start. The locks go last, so that an interrupted purge can be repeated.
const OWN_FILES: [&str; 8] = [
    POOL,
    CGROUPS,
    "stint.db",
    "secret.key",
    "cluster.json",
    "host.log",
    supervisor::LOG,
    stint_image::DRAFT_PREFIX,
];

/// Ends a data directory's host process and sandboxes, and removes their devices, cgroups and files.
///
/// The directory goes too, unless it holds files that are not Stint's. Refuses while the server runs.
pub fn purge(data_dir: &Path) -> Result<()> {
    if !data_dir.try_exists().to_path("read", data_dir)? {
        return Ok(());
    }
    let data = DataDir::open(data_dir)?;
    let shown = data.path.display();
    if !MARKS.iter().any(|mark| data.path.join(mark).exists()) && stint_image::find_base(&data.path).is_none()
    {
        return match fs::read_dir(&data.path).to_path("read", &data.path)?.next() {
            None => Ok(()),
            Some(_) => {
                Err(HostError::Failed(format!("{shown} is not a Stint data directory; nothing was removed")))
            }
        };
    }
    let _server = data.try_lock(SERVER_LOCK)?.ok_or_else(|| {
        HostError::Failed(format!(
            "the server of {shown} is running; run `stint down --data-dir {shown}` first"
        ))
    })?;
    let _host = wait::until("the host process to end", RELEASE_TIMEOUT, || {
        let lock = data.try_lock(HOST_LOCK)?;
        if lock.is_none() {
            kill_host(&data);
        }
        Ok(lock)
    })?;
    Cgroup::recorded_parent(&data)?.map_or(Ok(()), |parent| parent.remove_tree())?;
    if let Ok(pool) = File::open(data.path.join(POOL)) {
        wait::until("the disk pool to be released", RELEASE_TIMEOUT, || {
            Ok(data_dir::try_lock(&pool).to_path("lock", POOL)?.then_some(()))
        })?;
    }
    remove_files(&data.path).to_path("remove the files of", &data.path)
}

fn kill_host(data: &DataDir) -> Option<()> {
    let pid =
        fs::read_to_string(data.path.join(HOST_LOCK)).ok()?.trim().parse().ok().filter(|pid| *pid > 0)?;
    let pidfd = rustix::process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    // The pid may be an earlier holder's, and someone else's by now.
    let mut open_files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    open_files.find(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == data.path.join(HOST_LOCK)))?;
    if Pid::from_raw(pid)? == rustix::process::getpid() {
        return None;
    }
    rustix::process::pidfd_send_signal(pidfd, Signal::KILL).ok()
}

fn remove_files(directory: &Path) -> io::Result<()> {
    remove_matching(&directory.join("images"), stint_image::is_own_file)?;
    remove_matching(&directory.join(stint_gateway::DIRECTORY), stint_gateway::is_own_file)?;
    gvisor::remove_states(directory)?;
    remove_matching(&directory.join(RUN_DIR), |name| {
        name.ends_with(".sock") || name.starts_with("url") || name.starts_with("server.")
    })?;
    remove_matching(directory, |name| OWN_FILES.iter().any(|own| name.starts_with(own)))?;
    remove_matching(directory, |name| MARKS.contains(&name))
}

/// Removes the files whose names match, and the directory if that leaves it empty.
fn remove_matching(directory: &Path, matches: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(directory).into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&matches) {
            unless_absent(fs::remove_file(entry.path()))?;
        }
    }
    let _ = fs::remove_dir(directory);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory_with(files: &[&str]) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        for path in files.iter().map(|file| directory.path().join(file)) {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, "")).unwrap();
        }
        directory
    }

    #[test]
    fn removes_only_what_is_stints() {
        let own = directory_with(&["stint.db", "stint.db-wal", "run/url", "run/a.sock"]);
        purge(own.path()).unwrap();
        assert!(!own.path().exists());

        let shared = directory_with(&["stint.db", "notes.txt", "images/cat.png"]);
        purge(shared.path()).unwrap();
        let left = ["stint.db", "notes.txt", "images/cat.png"].map(|file| shared.path().join(file).exists());
        assert_eq!(left, [false, true, true]);
    }

    #[test]
    fn refuses_a_foreign_directory_and_a_running_server() {
        let foreign = directory_with(&["host.log"]);
        assert!(purge(foreign.path()).unwrap_err().to_string().contains("not a Stint data directory"));
        assert_eq!(fs::read_dir(foreign.path()).unwrap().count(), 1);

        let served = directory_with(&["stint.db", SERVER_LOCK]);
        let server = File::open(served.path().join(SERVER_LOCK)).unwrap();
        server.lock().unwrap();
        assert!(purge(served.path()).unwrap_err().to_string().contains("stint down"));
        assert!(served.path().join("stint.db").exists());
    }
}
