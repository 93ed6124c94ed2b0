//! Cgroups, on pure v2 and on hybrid hosts.
//!
//! Freezing, killing and CPU time always use v2. Limits use whichever version has the controller.

pub mod placement;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use placement::Directories;
use rustix::fs::XattrFlags;
use stint_wire::host::Spec;
use stint_wire::network::Network;

use crate::data_dir::DataDir;
use crate::error::{Context, Result, unless_absent};
use crate::record::{self, Record};
use crate::wait::{self, RELEASE_TIMEOUT};

const SANDBOX_PREFIX: &str = "sandbox-";
const CPU_USAGE: &str = "usage_usec ";
const CPU_PERIOD_US: u64 = 100_000;
/// On the parent: the monotonic time up to which running time has been reported.
const REPORTED_ATTRIBUTE: &str = "trusted.stint.reported_us";
const SPEC_ATTRIBUTE: &str = "trusted.stint.spec-v1";
const LARGEST_ATTRIBUTE: usize = 64 << 10;

#[derive(Clone)]
pub struct Cgroup {
    directories: Directories,
    hybrid: bool,
}

/// A cgroup's counters, kept open because opening one costs several times more than reading it.
pub struct Meters {
    cpu: File,
    memory: File,
}

impl Meters {
    pub fn cpu_us(&self) -> io::Result<u64> {
        read_open_number(&self.cpu, CPU_USAGE)
    }

    pub fn memory_bytes(&self) -> io::Result<u64> {
        read_open_number(&self.memory, "")
    }
}

impl Cgroup {
    /// The parent of a data directory's sandboxes, made if need be.
    pub fn parent(data: &DataDir) -> Result<Self> {
        let parent = match Self::recorded_parent(data)? {
            Some(parent) if parent.directories.unified.exists() => parent,
            stale => {
                stale.map_or(Ok(()), |parent| parent.remove_tree())?;
                Self::at(Directories::choose(data)?)
            }
        };
        for directory in parent.directories.distinct() {
            fs::create_dir_all(directory).to_path("create", directory)?;
        }
        if !parent.hybrid {
            placement::enable_controllers(&parent.directories.unified)?;
        }
        Ok(parent)
    }

    pub fn recorded_parent(data: &DataDir) -> Result<Option<Self>> {
        Ok(Directories::recorded(data)?.map(Self::at))
    }

    fn at(directories: Directories) -> Self {
        Self { hybrid: directories.is_hybrid(), directories }
    }

    pub fn child(&self, id: &str) -> Self {
        Self { directories: self.directories.join(&format!("{SANDBOX_PREFIX}{id}")), hybrid: self.hybrid }
    }

    /// The sandboxes that have a cgroup in any hierarchy.
    pub fn child_ids(&self) -> Vec<String> {
        let entries = self.directories.distinct().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let id =
            |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_prefix(SANDBOX_PREFIX)?.to_owned());
        let mut ids: Vec<_> = entries.filter_map(id).collect();
        ids.sort();
        ids.dedup();
        ids
    }

    pub fn create(&self) -> Result<()> {
        self.directories.distinct().into_iter().try_for_each(|it| fs::create_dir(it).to_path("create", it))
    }

    /// Ends whatever is inside, and waits until the cgroup is gone.
    pub fn remove(&self) -> Result<()> {
        // The v2 directory goes last, since it holds the record.
        self.directories.distinct().into_iter().rev().try_for_each(|directory| {
            wait::until("a sandbox's processes to end", RELEASE_TIMEOUT, || {
                match unless_absent(fs::remove_dir(directory)) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        self.hasten_end().map(|()| None)
                    }
                    other => other.map(Some).to_path("remove", directory),
                }
            })
        })
    }

    pub fn remove_tree(&self) -> Result<()> {
        self.kill()?;
        self.child_ids().iter().try_for_each(|id| self.child(id).remove())?;
        self.remove()
    }

    /// Ends every process, frozen or not.
    pub fn kill(&self) -> Result<()> {
        write_if_present(&self.unified("cgroup.kill"), "1")
    }

    /// A killed process needs CPU time to die, which a spent quota would deny it.
    pub fn hasten_end(&self) -> Result<()> {
        self.kill()?;
        write_if_present(&self.cpu_quota_file(), if self.hybrid { "-1" } else { "max" })
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        write(&self.unified("cgroup.freeze"), if frozen { "1" } else { "0" })
    }

    pub fn is_told_to_freeze(&self) -> bool {
        read_number(self.unified("cgroup.freeze"), "").is_ok_and(|value| value == 1)
    }

    /// Whether a task has yet to obey the order to freeze.
    pub fn is_freezing(&self) -> bool {
        read_number(self.unified("cgroup.events"), "frozen ").is_ok_and(|it| it == 0)
            && self.is_told_to_freeze()
    }

    pub fn holds(&self, pid: i32) -> Result<bool> {
        let pids = fs::read_to_string(self.unified("cgroup.procs")).to("list a sandbox's processes")?;
        Ok(pids.lines().any(|line| line.parse() == Ok(pid)))
    }

    pub fn threads(&self) -> Result<Vec<u32>> {
        let threads = fs::read_to_string(self.unified("cgroup.threads")).to("list a sandbox's threads")?;
        Ok(threads.lines().filter_map(|line| line.parse().ok()).collect())
    }

    pub fn limit_cpu(&self, cpus: u32) -> Result<()> {
        let file = self.cpu_quota_file();
        match try_write(&file, &(u64::from(cpus) * CPU_PERIOD_US).to_string()) {
            // Version 1 refuses a quota above an ancestor's, and that one binds anyway.
            Err(error) if self.hybrid && cpus > 0 && error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            other => other.to_path("write", file),
        }
    }

    /// Allows no swap.
    pub fn limit_memory(&self, bytes: u64) -> Result<()> {
        let bytes = bytes.to_string();
        if !self.hybrid {
            write_if_present(&self.memory("memory.swap.max"), "0")?;
            return write(&self.memory("memory.max"), &bytes);
        }
        write(&self.memory("memory.swappiness"), "0")?;
        // The limit with swap may never be below the one without.
        let (plain, with_swap) =
            (self.memory("memory.limit_in_bytes"), self.memory("memory.memsw.limit_in_bytes"));
        write(&plain, &bytes)
            .or_else(|_| write_if_present(&with_swap, "-1").and_then(|()| write(&plain, &bytes)))?;
        write_if_present(&with_swap, &bytes)
    }

    pub fn limit_tasks(&self, tasks: u64) -> Result<()> {
        write(&self.directories.pids.join("pids.max"), &tasks.to_string())
    }

    /// The lowest memory limit of any cgroup above this one.
    pub fn inherited_memory_limit(&self) -> Option<u64> {
        lowest_above(&self.directories.memory, self.pick("memory.limit_in_bytes", "memory.max"))
    }

    pub fn inherited_task_limit(&self) -> Option<u64> {
        lowest_above(&self.directories.pids, "pids.max")
    }

    pub fn cpu_us(&self) -> Result<u64> {
        read_number(self.unified("cpu.stat"), CPU_USAGE)
    }

    pub fn tasks(&self) -> Result<u64> {
        read_number(self.directories.pids.join("pids.current"), "")
    }

    pub fn open_meters(&self) -> Result<Meters> {
        let open = |path: PathBuf| File::open(&path).to_path("open", &path);
        Ok(Meters { cpu: open(self.unified("cpu.stat"))?, memory: open(self.memory_usage_file())? })
    }

    /// Cached files included.
    pub fn memory_bytes(&self) -> Result<u64> {
        read_number(self.memory_usage_file(), "")
    }

    /// Cached files, which the kernel can drop.
    pub fn reclaimable_bytes(&self) -> Result<u64> {
        self.memory_statistics(
            self.pick(["total_active_file ", "total_inactive_file "], ["active_file ", "inactive_file "]),
        )
    }

    /// Data that is still on its way to a disk.
    pub fn unwritten_bytes(&self) -> Result<u64> {
        self.memory_statistics(
            self.pick(["total_dirty ", "total_writeback "], ["file_dirty ", "file_writeback "]),
        )
    }

    /// For `CLONE_INTO_CGROUP`.
    pub fn open_unified(&self) -> Result<File> {
        File::open(&self.directories.unified).to_path("open", &self.directories.unified)
    }

    /// The v1 `tasks` files. A thread that writes 0 to one joins without the lock that moving others takes.
    pub fn open_v1_entrances(&self) -> Result<Vec<File>> {
        let open = |directory: &Path| {
            File::options().write(true).open(directory.join("tasks")).to_path("open", directory)
        };
        self.directories.distinct().into_iter().skip(1).map(open).collect()
    }

    pub fn open_oom_counter(&self) -> Result<File> {
        let path = self.memory(self.pick("memory.oom_control", "memory.events"));
        File::open(&path).to_path("open", &path)
    }

    pub fn save_record(&self, record: &Record) -> Result<()> {
        self.set_attribute(record::ATTRIBUTE, &record.encode()?)
    }

    pub fn load_record(&self) -> Result<Option<Record>> {
        Record::read(&self.directories.unified)
    }

    /// Keeps what a restore must know of this boot. The network is left out, for its secrets.
    pub fn save_spec(&self, spec: &Spec) -> Result<()> {
        let spec = Spec { network: Network::default(), ..spec.clone() };
        self.set_attribute(SPEC_ATTRIBUTE, &serde_json::to_vec(&spec).to("encode a spec")?)
    }

    pub fn load_spec(&self) -> Result<Spec> {
        let mut buffer = vec![0; LARGEST_ATTRIBUTE];
        let read = rustix::fs::getxattr(&self.directories.unified, SPEC_ATTRIBUTE, &mut buffer[..]);
        serde_json::from_slice(&buffer[..read.to("read a sandbox's spec")?]).to("read a sandbox's spec")
    }

    pub fn save_reported_us(&self, monotonic_us: u64) -> Result<()> {
        self.set_attribute(REPORTED_ATTRIBUTE, &monotonic_us.to_be_bytes())
    }

    pub fn load_reported_us(&self) -> u64 {
        let mut bytes = [0; 8];
        let found = rustix::fs::getxattr(&self.directories.unified, REPORTED_ATTRIBUTE, &mut bytes);
        found.map_or(0, |_| u64::from_be_bytes(bytes))
    }

    fn set_attribute(&self, name: &str, value: &[u8]) -> Result<()> {
        let directory = &self.directories.unified;
        rustix::fs::setxattr(directory, name, value, XattrFlags::empty())
            .to_path("save a record on", directory)
    }

    fn memory_statistics(&self, labels: [&str; 2]) -> Result<u64> {
        let path = self.memory("memory.stat");
        let text = fs::read_to_string(&path).to_path("read", &path)?;
        Ok(labels.iter().filter_map(|label| number_after(&text, label)).sum())
    }

    fn pick<T>(&self, v1: T, v2: T) -> T {
        if self.hybrid { v1 } else { v2 }
    }

    fn memory_usage_file(&self) -> PathBuf {
        self.memory(self.pick("memory.usage_in_bytes", "memory.current"))
    }

    fn cpu_quota_file(&self) -> PathBuf {
        self.directories.cpu.join(self.pick("cpu.cfs_quota_us", "cpu.max"))
    }

    fn unified(&self, file: &str) -> PathBuf {
        self.directories.unified.join(file)
    }

    fn memory(&self, file: &str) -> PathBuf {
        self.directories.memory.join(file)
    }
}

fn try_write(path: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all(value.as_bytes())
}

fn write(path: &Path, value: &str) -> Result<()> {
    try_write(path, value).to_path("write", path)
}

fn write_if_present(path: &Path, value: &str) -> Result<()> {
    unless_absent(try_write(path, value)).to_path("write", path)
}

fn lowest_above(directory: &Path, file: &str) -> Option<u64> {
    directory.ancestors().skip(1).filter_map(|ancestor| read_number(ancestor.join(file), "").ok()).min()
}

/// The number after `label` near the start of a kernel file, in one read.
pub fn read_number(path: impl AsRef<Path>, label: &str) -> Result<u64> {
    File::open(&path).and_then(|file| read_open_number(&file, label)).to_path("read", path)
}

fn read_open_number(file: &File, label: &str) -> io::Result<u64> {
    let mut buffer = [0; 256];
    let length = file.read_at(&mut buffer, 0)?;
    let number = str::from_utf8(&buffer[..length]).ok().and_then(|text| number_after(text, label));
    Ok(number.ok_or(io::ErrorKind::InvalidData)?)
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::number_after;

    #[test]
    fn reads_the_kernels_formats() {
        assert_eq!(number_after("inactive_file 1\nactive_file 2\n", "active_file "), Some(2));
        assert_eq!(number_after("MemTotal:   8 kB\nMemAvailable:  4 kB\n", "MemAvailable:"), Some(4));
        assert_eq!(number_after("12\n", ""), Some(12));
        assert_eq!(number_after("max\n", ""), None);
    }
}
