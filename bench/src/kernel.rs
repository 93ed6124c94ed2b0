//! Readings from `/proc` and `/sys`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The text of a kernel file, or nothing if its subject is gone.
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

pub fn children(directory: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// `root`, if it exists, and all directories beneath it, parents first.
pub fn directories(root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(root.is_dir().then(|| root.to_owned()));
    let mut next = 0;
    while let Some(directory) = found.get(next).cloned() {
        let inner = children(directory).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(inner.map(|entry| entry.path()));
        next += 1;
    }
    found
}

/// The rest of the line that starts with `name:`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

pub fn number(text: &str, name: &str) -> Result<u64> {
    let parsed = field(text, name).and_then(|value| value.trim_end_matches(" kB").parse().ok());
    parsed.with_context(|| format!("the kernel reports no {name}"))
}

/// A field that the kernel gives in KiB.
pub fn mib(text: &str, name: &str) -> Result<f64> {
    Ok(number(text, name)? as f64 / 1024.0)
}

pub fn status(pid: u32) -> String {
    read(format!("/proc/{pid}/status"))
}

/// The field of `/proc/PID/stat` that proc(5) gives this number, from the fourth on.
fn stat(pid: u32, number: usize) -> Option<u64> {
    read(format!("/proc/{pid}/stat")).rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

/// User and system time of all threads, ended ones included.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let (user, system) =
        stat(pid, 14).zip(stat(pid, 15)).with_context(|| format!("process {pid} is gone"))?;
    Ok((user + system) as f64 / rustix::param::clock_ticks_per_second() as f64)
}

pub fn context_switches(pid: u32) -> Result<u64> {
    let of_thread = |thread: fs::DirEntry| {
        let status = read(thread.path().join("status"));
        Ok(number(&status, "voluntary_ctxt_switches")? + number(&status, "nonvoluntary_ctxt_switches")?)
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.flatten().map(of_thread).sum()
}

/// These processes and all of their descendants, zombies included.
pub fn family(roots: &[u32]) -> Vec<u32> {
    let pids = children("/proc").filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let mut offspring: BTreeMap<u64, Vec<u32>> = BTreeMap::new();
    for pid in pids.filter(|pid| !roots.contains(pid)) {
        offspring.entry(stat(pid, 4).unwrap_or(0)).or_default().push(pid);
    }
    let (mut found, mut next) = (roots.to_vec(), 0);
    while let Some(&pid) = found.get(next) {
        found.extend(offspring.remove(&pid.into()).unwrap_or_default());
        next += 1;
    }
    found
}

/// A process's cgroup directory in each mounted hierarchy, in the kernel's order.
pub fn cgroups(pid: u32) -> Vec<PathBuf> {
    let mounts = read("/proc/self/mounts");
    let mount_point = |controller: &str| {
        mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] if controller.is_empty() => Some(point),
            [_, point, "cgroup", options, ..] if options.split(',').any(|it| it == controller) => Some(point),
            _ => None,
        })
    };
    let directory = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        Some(Path::new(mount_point(controllers.split(',').next()?)?).join(path.trim_start_matches('/')))
    };
    read(format!("/proc/{pid}/cgroup")).lines().filter_map(directory).collect()
}

pub fn hardware() -> Result<String> {
    let is_unified = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    Ok(format!(
        "{}, {} cores, {:.0} GiB, Linux {}, {} cgroups",
        field(&read("/proc/cpuinfo"), "model name").unwrap_or(std::env::consts::ARCH),
        std::thread::available_parallelism()?,
        mib(&read("/proc/meminfo"), "MemTotal")? / 1024.0,
        read("/proc/sys/kernel/osrelease").trim(),
        if is_unified { "v2" } else { "hybrid" },
    ))
}
