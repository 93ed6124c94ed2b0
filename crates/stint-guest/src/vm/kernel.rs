//! From a bare kernel to one with drivers, devices and a network.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;

use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, setrlimit};
use stint_wire::root::{DESCRIPTOR_LINKS, HOSTNAME, TTY_GROUP};
use stint_wire::vm::MODULES_PATH;

use super::Step;
use super::root::{NO_PROGRAMS, mount};
use crate::sys;

const OPEN_FILES: u64 = 65_536;
/// Keeps init and the guest answering while the sandbox's processes fight for the processors.
const NICE: i32 = -10;

/// Under `/proc/sys`. The cgroup limits tasks and memory, anyone may bind a low port and ping, and the
/// gateway speaks no IPv6.
const SETTINGS: [(&str, &str); 5] = [
    ("vm/overcommit_memory", "1"),
    ("kernel/threads-max", "4194304"),
    ("net/ipv4/ip_unprivileged_port_start", "0"),
    ("net/ipv4/ping_group_range", "0 65535"),
    ("net/ipv6/conf/eth0/disable_ipv6", "1"),
];

pub fn prepare() -> io::Result<()> {
    mount("proc", "/proc", "proc", NO_PROGRAMS, "")?;
    mount("sysfs", "/sys", "sysfs", NO_PROGRAMS, "")?;
    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::NOSUID, "mode=755")?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, &format!("mode=620,gid={TTY_GROUP}"))?;
    for (name, target) in DESCRIPTOR_LINKS {
        symlink(target, format!("/dev/{name}")).to("furnish /dev")?;
    }
    // A program that took the serial line for a terminal would garble the host's orders.
    for name in ["/dev/console", "/dev/ttyS0"] {
        fs::remove_file(name).and_then(|()| symlink("null", name)).to("furnish /dev")?;
    }
    load_modules()?;
    for (name, value) in SETTINGS {
        fs::write(format!("/proc/sys/{name}"), value).to(format_args!("set {name}"))?;
    }
    sys::configure_wire().to("configure the network")?;
    rustix::system::sethostname(HOSTNAME.as_bytes())?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(OPEN_FILES), maximum: Some(OPEN_FILES) })?;
    setrlimit(Resource::Nproc, Rlimit { current: None, maximum: None })?;
    Ok(rustix::process::setpriority_process(None, NICE)?)
}

fn load_modules() -> io::Result<()> {
    let mut paths = fs::read_dir(MODULES_PATH)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        rustix::system::finit_module(File::open(&path)?, c"", 0)
            .to(format_args!("load {}", path.display()))?;
    }
    fs::remove_dir_all(MODULES_PATH)
}

/// Returns the device files, by their serial numbers.
pub fn prepare_drives() -> io::Result<Vec<String>> {
    let mut drives = Vec::new();
    for entry in fs::read_dir("/sys/block")? {
        let entry = entry?;
        // The host schedules their requests.
        fs::write(entry.path().join("queue/scheduler"), "none")?;
        fs::write(entry.path().join("queue/wbt_lat_usec"), "0")?;
        let serial = fs::read_to_string(entry.path().join("serial")).unwrap_or_default();
        drives
            .extend(serial.parse::<usize>().map(|it| (it, format!("/dev/{}", entry.file_name().display()))));
    }
    drives.sort();
    Ok(drives.into_iter().map(|(_, path)| path).collect())
}
