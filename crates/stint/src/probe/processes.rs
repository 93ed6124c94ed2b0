//! The stage's processes, as the host's kernel shows them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "uts", "ipc", "cgroup"];

pub struct Processes {
    proc: PathBuf,
}

/// One that has ended reads as empty.
pub struct Process {
    directory: PathBuf,
}

impl Processes {
    pub fn at(proc: PathBuf) -> Self {
        Self { proc }
    }

    pub fn all(&self) -> impl Iterator<Item = Process> + use<> {
        let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        let processes = entries.filter(|it| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
        processes.map(|it| Process { directory: it.path() })
    }

    pub fn tasks(&self) -> u64 {
        self.all().map(|it| field(&it.read("status"), "Threads:", 10)).sum()
    }

    /// The memory that the host cannot simply drop.
    pub fn memory_kib(&self) -> u64 {
        let (mut private, mut shared) = (0, 0);
        for status in self.all().map(|it| it.read("status")) {
            private += field(&status, "RssAnon:", 10) + field(&status, "VmSwap:", 10);
            // gVisor keeps a sandbox's memory in one file, which many processes map.
            shared = shared.max(field(&status, "RssShmem:", 10));
        }
        private + shared
    }

    /// Its namespaces are the host's.
    pub fn init(&self) -> Process {
        Process { directory: self.proc.join("1") }
    }
}

impl Process {
    pub fn has_argument(&self, argument: &str) -> bool {
        self.read("cmdline").split('\0').any(|it| it == argument)
    }

    pub fn is_in_cgroup(&self, name: &str) -> bool {
        self.read("cgroup").contains(name)
    }

    pub fn namespace(&self, kind: &str) -> Option<PathBuf> {
        fs::read_link(self.directory.join("ns").join(kind)).ok()
    }

    /// Whether it has the capability with this number, or could give it to itself, in its own user namespace.
    pub fn is_permitted(&self, capability: u32) -> bool {
        field(&self.read("status"), "CapPrm:", 16) >> capability & 1 == 1
    }

    pub fn cpu_ticks(&self) -> u64 {
        let stat = self.read("stat");
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        // utime and stime
        after_name.skip(11).take(2).filter_map(|it| it.parse::<u64>().ok()).sum()
    }

    pub fn blocks_of_open_file(&self, descriptor: u32) -> std::io::Result<u64> {
        Ok(fs::metadata(self.directory.join(format!("fd/{descriptor}")))?.blocks())
    }

    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.join(file)).unwrap_or_default()).into_owned()
    }
}

fn field(text: &str, label: &str, radix: u32) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    value.and_then(|it| u64::from_str_radix(it, radix).ok()).unwrap_or(0)
}
