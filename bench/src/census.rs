//! Counting what one Stint server holds on the machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::kernel;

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
    /// In each hierarchy, the top of the tree that holds the sandboxes.
    cgroup_roots: Vec<PathBuf>,
}

impl Census {
    /// Learns where things are from a sandbox, which must be running.
    pub fn learn(data_dir: &Path, server: u32) -> Result<Self> {
        let host =
            kernel::read(data_dir.join("host.lock")).trim().parse().context("host.lock holds no pid")?;
        let mut census = Self { server, host, data_dir: data_dir.to_owned(), cgroup_roots: Vec::new() };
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
                let data_dir = self.data_dir.to_string_lossy();
                let files = kernel::children("/sys/block")
                    .map(|it| kernel::read(it.path().join("loop/backing_file")));
                files.filter(|file| file.contains(&*data_dir)).count()
            }
            Resource::Cgroups => self.cgroups().count(),
            Resource::Files => {
                // Through the host process, which alone sees the disk pool.
                let root = PathBuf::from(format!("/proc/{}/root{}", self.host, self.data_dir.display()));
                kernel::directories(&root).iter().map(|directory| kernel::children(directory).count()).sum()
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

    fn cgroups(&self) -> impl Iterator<Item = PathBuf> {
        self.cgroup_roots.iter().flat_map(|root| kernel::directories(root))
    }
}
