//! The steps of saving and waking that may block.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use stint_wire::host::Condition;

use super::manifest::Label;
use super::store::{self, MEMORY};
use super::tasks::Obstacle;
use super::{Memory, share};
use crate::boundary::{Boundary, Capture, Fate, Processes};
use crate::disk::MIB;
use crate::error::{Context, HostError, Result};
use crate::machine::{Machine, Running};
use crate::record::Record;
use crate::storage::{DISK, clone_file};
use crate::{recovery, sys};

const WRITING_INTERVAL: Duration = Duration::from_millis(10);
const MEASURING_INTERVAL: Duration = Duration::from_millis(100);
/// Pages that processes share are saved once for each of them, and deleted files are saved whole.
const LARGEST_MULTIPLE_OF_MEMORY: u64 = 4;
const LARGEST_EXCESS: u64 = 1024 * MIB;

/// A frozen sandbox, as a dump needs it.
pub struct Subject {
    boundary: Arc<dyn Boundary>,
    processes: Processes,
    wired: bool,
}

impl Subject {
    pub fn of(id: &str, running: &Running) -> Self {
        Self { boundary: running.boundary.clone(), processes: running.processes(id), wired: running.wired }
    }

    /// For a frozen sandbox, which nothing else may freeze or thaw meanwhile.
    pub fn flush(&self) -> Result<()> {
        self.boundary.flush(&self.processes)
    }

    /// For a sandbox in any state. It does what it can.
    pub fn flush_ahead(&self) -> Result<()> {
        self.boundary.flush_ahead(&self.processes)
    }
}

/// Where a boot takes its processes from.
pub struct Origin {
    pub memory: Memory,
    /// For a wake: a copy of the saved disk, which replaces the sandbox's own if the wake succeeds.
    pub disk: Option<File>,
}

impl Machine {
    /// Fills a draft with the memory and the disk of one instant. The memory is then to be sealed with the
    /// label that is returned.
    pub(super) fn dump(
        &self,
        id: &str,
        subject: &Subject,
        draft: &Path,
        is_wanted: &dyn Fn() -> Result<()>,
    ) -> Result<Label> {
        let directory = &draft.join(MEMORY);
        let Subject { boundary, processes: Processes { cgroup, pid, .. }, wired } = subject;
        let spec = cgroup.load_spec()?;
        if !spec.volumes.is_empty() {
            return Err(HostError::Failed("the memory of a sandbox with volumes cannot be saved".to_owned()));
        }
        if !wired && let Some(obstacle) = Obstacle::find(cgroup)? {
            return Err(HostError::Failed(obstacle.explain()));
        }
        let room = || self.admission.measure_disk_room(&self.cgroups, &self.pool);
        let expected = cgroup.memory_bytes()?.saturating_sub(cgroup.reclaimable_bytes()?);
        let room_at_first = room()?;
        if expected >= room_at_first {
            return Err(no_room());
        }
        fs::create_dir(directory).to("make a directory for the memory")?;
        // Once pages are on their way, a flush would wait behind them.
        subject.flush()?;
        let _writing = write_ahead(directory.to_owned());
        let largest = u64::from(spec.memory_mib) * MIB * LARGEST_MULTIPLE_OF_MEMORY + LARGEST_EXCESS;
        let mut measured_at = Instant::now();
        let mut patrol = || {
            is_wanted()?;
            if measured_at.elapsed() < MEASURING_INTERVAL {
                return Ok(());
            }
            let written = store::bytes_in(directory);
            measured_at = Instant::now();
            if written > largest {
                let problem =
                    format!("the sandbox's processes and deleted files take over {} MiB", largest / MIB);
                return Err(HostError::Failed(format!("{problem}; end some of them")));
            }
            if written > room_at_first || room()? == 0 { Err(no_room()) } else { Ok(()) }
        };
        let while_still = &mut || self.clone_disk(id, draft);
        let lock = self.pool.drafts.lock();
        let saver = boundary.saver()?;
        let saved = boundary.save(Capture {
            id,
            cgroup,
            pid: *pid,
            directory,
            lock,
            while_still,
            patrol: &mut patrol,
        });
        saved.and(boundary.freeze(cgroup)).map(|()| Label { spec, saver })
    }

    /// From here on, a host that finds the sandbox without processes takes it as saved.
    pub(super) fn commit_save(&self, id: &str, draft: &Path, mut record: Record) -> Result<()> {
        record.condition = Condition::Ended;
        self.pool.save_record(id, &record)?;
        self.pool.saved.commit(id, draft)
    }

    /// Restores over a copy of the saved disk, so that an attempt which fails has changed nothing.
    pub(super) fn restore(&self, id: &str, saved: &Record) -> Result<(Running, Record)> {
        let (directory, draft) = (self.pool.saved.path(id), self.pool.drafts.directory()?);
        let memory = Memory::open(&directory.join(MEMORY), self.pool.drafts.directory()?)?;
        let copy = draft.path().join(DISK);
        let disk = clone_file(&directory.join(DISK), &copy).to("clone the saved disk")?;
        let spec = memory.spec().clone();
        let (running, mut record) = self.boot(&spec, Some(Origin { memory, disk: Some(disk) }))?;
        record.carry_on_from(saved);
        let commit = || {
            self.pool.replace(id, &copy)?;
            running.cgroup.save_record(&record)?;
            self.pool.saved.remove(id)
        };
        match commit() {
            Ok(spent) => drop(tokio::task::spawn_blocking(|| drop(spent))),
            Err(error) => {
                self.abandon_boot(id, Fate::Keep);
                return Err(error);
            }
        }
        Ok((running, record))
    }

    /// Settles the saves and wakes that a host process died in, and returns the sandboxes that are saved.
    pub fn recover_saved(&self) -> Result<Vec<String>> {
        let mut saved = Vec::new();
        for id in self.pool.saved.ids()? {
            let cgroup = self.cgroups.child(&id);
            let record = cgroup.load_record()?.filter(Record::has_processes);
            let instance = record.and_then(|it| it.pid).map(|pid| recovery::find_instance(pid, &cgroup));
            if instance.transpose()?.flatten().is_some() || !self.pool.path(&id).exists() {
                self.pool.saved.remove(&id)?;
            } else {
                self.remove_processes(&id)?;
                saved.push(id);
            }
        }
        Ok(saved)
    }
}

/// Sends a directory's pages to disk as they come, until the result is dropped, so that little is left to wait for.
fn write_ahead(directory: PathBuf) -> mpsc::Sender<()> {
    let (writing, stop) = mpsc::channel();
    tokio::task::spawn_blocking(move || {
        loop {
            let last = stop.recv_timeout(WRITING_INTERVAL) != Err(mpsc::RecvTimeoutError::Timeout);
            for file in share::page_files(&directory).into_iter().flatten().flat_map(File::open) {
                // The flush that follows reports any failure.
                let _ = sys::start_writeback(file.as_fd());
            }
            if last {
                return;
            }
        }
    });
    writing
}

fn no_room() -> HostError {
    crate::capacity::no_capacity("the host's disk has no room for the sandbox's memory", "total-disk-mib")
}
