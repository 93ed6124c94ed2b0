//! Counting what one Stint server holds on the machine.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::kernel;

thread_local! {
    /// The id of every sandbox that the benchmark, which has one thread, has made.
    static SANDBOXES: RefCell<BTreeSet<String>> = RefCell::default();
}

pub fn enrol(sandbox: &str) {
    SANDBOXES.with_borrow_mut(|ids| ids.insert(sandbox.to_owned()));
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    LoopDevices,
    Cgroups,
    Files,
    Processes,
    Mounts,
    Descriptors,
}

impl Resource {
    pub const ALL: [Self; 6] =
        [Self::LoopDevices, Self::Cgroups, Self::Files, Self::Processes, Self::Mounts, Self::Descriptors];

    pub fn name(self) -> &'static str {
        match self {
            Self::LoopDevices => "Bound loop devices",
            Self::Cgroups => "Cgroups",
            Self::Files => "Files in the data directory and disk pool",
            Self::Processes => "Processes",
            Self::Mounts => "Mounts",
            Self::Descriptors => "Descriptors of the server and host process",
        }
    }
}

#[derive(Default)]
pub struct Census {
    pub server: u32,
    pub host: u32,
    data_dir: PathBuf,
    /// The pool is mounted nowhere; this leads to it through a descriptor of the host process.
    pool: PathBuf,
    /// In each hierarchy, the top of the tree that holds the sandboxes.
    cgroup_roots: Vec<PathBuf>,
}

impl Census {
    /// Learns where things are from a sandbox, which must be running.
    pub fn learn(data_dir: &Path, server: u32, sandbox: &str) -> Result<Self> {
        let host =
            kernel::read(data_dir.join("host.lock")).trim().parse().context("host.lock holds no pid")?;
        let mut descriptors = kernel::children(format!("/proc/{host}/fd")).map(|fd| fd.path());
        let disks = descriptors.find(|fd| fd.join(sandbox).is_file()).context("cannot find the disk pool")?;
        let mut census = Self {
            server,
            host,
            data_dir: data_dir.to_owned(),
            pool: disks.join(".."),
            cgroup_roots: Vec::new(),
        };
        let guest = *census.guests().first().context("no guest descends from the host process")?;
        for (theirs, ours) in kernel::cgroups(guest).iter().zip(kernel::cgroups(std::process::id())) {
            let root = theirs.ancestors().take_while(|ancestor| !ours.starts_with(ancestor)).last();
            census.cgroup_roots.extend(root.map(Path::to_owned));
        }
        Ok(census)
    }

    /// The PID 1 of every sandbox.
    pub fn guests(&self) -> Vec<u32> {
        let is_init =
            |pid: &u32| kernel::field(&kernel::status(*pid), "NSpid").is_some_and(|it| it.ends_with("\t1"));
        kernel::family(&[self.host]).into_iter().filter(is_init).collect()
    }

    pub fn count(&self, resource: Resource) -> usize {
        let both = [self.server, self.host].into_iter();
        match resource {
            Resource::LoopDevices => {
                let backing = |device: DirEntry| kernel::read(device.path().join("loop/backing_file"));
                kernel::children("/sys/block").map(backing).filter(|file| self.owns(file)).count()
            }
            Resource::Cgroups => self.cgroups().count(),
            Resource::Files => {
                let directories =
                    [&self.data_dir, &self.pool].into_iter().flat_map(|it| kernel::directories(it));
                directories.map(|directory| kernel::children(directory).count()).sum()
            }
            Resource::Processes => {
                let mut pids = BTreeSet::from_iter(kernel::family(&[self.server, self.host]));
                for cgroup in self.cgroups() {
                    let members = kernel::read(cgroup.join("cgroup.procs"));
                    pids.extend(members.lines().filter_map(|pid| pid.parse::<u32>().ok()));
                }
                pids.len()
            }
            Resource::Mounts => {
                both.map(|pid| kernel::read(format!("/proc/{pid}/mountinfo")).lines().count()).sum()
            }
            Resource::Descriptors => {
                both.map(|pid| kernel::children(format!("/proc/{pid}/fd")).count()).sum()
            }
        }
    }

    /// What the kernel charges to a sandbox's cgroup: its own memory, the kernel's, and cached files.
    pub fn memory_mib(&self, sandbox: &str) -> Result<f64> {
        let own = self.cgroups().filter(|cgroup| cgroup.to_string_lossy().ends_with(sandbox));
        let mut files =
            own.flat_map(|it| ["memory.current", "memory.usage_in_bytes"].map(|file| it.join(file)));
        let bytes = files.find_map(|file| kernel::read(file).trim().parse::<f64>().ok());
        Ok(bytes.context("a sandbox has no memory cgroup")? / f64::from(1 << 20))
    }

    /// The path of a disk starts at the pool, so only its name tells whose it is.
    fn owns(&self, file: &str) -> bool {
        let path = Path::new(file.trim_end().trim_end_matches(" (deleted)"));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path.starts_with(&self.data_dir) || SANDBOXES.with_borrow(|ids| ids.contains(&*name))
    }

    fn cgroups(&self) -> impl Iterator<Item = PathBuf> {
        self.cgroup_roots.iter().flat_map(|root| kernel::directories(root))
    }
}
