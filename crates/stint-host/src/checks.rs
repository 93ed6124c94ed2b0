//! What a machine needs in order to run sandboxes. No check changes anything that lasts.

use std::fs::{self, File};

use rustix::fs::Access;
use rustix::mount::FsOpenFlags;
use rustix::thread::CapabilitySet;
use serde::Serialize;
use stint_image::{MKFS_EXT4, Tool};

use crate::cgroup::placement::{self, Directories};
use crate::disk::{DEBUGFS, MKFS_XFS, loop_device};
use crate::error::{Context, HostError, Result};

/// The first kernel whose overlay takes idmapped layers.
const OLDEST_KERNEL: (u32, u32) = (5, 19);

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    /// What was found, or what is wrong and the remedy.
    pub detail: String,
}

type Finding = Result<String, String>;

impl Check {
    pub fn new(name: impl Into<String>, finding: Result<String, String>) -> Self {
        Self { name: name.into(), ok: finding.is_ok(), detail: finding.unwrap_or_else(|problem| problem) }
    }
}

pub fn checks() -> Vec<Check> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    vec![
        Check::new("root", root()),
        Check::new("kernel", kernel(&release)),
        Check::new("user namespaces", user_namespaces()),
        Check::new("cgroups", cgroups()),
        Check::new("loop devices", loop_devices()),
        Check::new("filesystems", filesystems()),
        Check::new("mkfs.ext4", tool(MKFS_EXT4)),
        Check::new("debugfs", tool(DEBUGFS)),
        Check::new("mkfs.xfs", tool(MKFS_XFS)),
    ]
}

/// Fails with the first thing that this machine lacks, and its remedy.
pub fn preflight() -> Result<()> {
    checks()
        .into_iter()
        .find(|check| !check.ok)
        .map_or(Ok(()), |check| Err(HostError::Unsupported(check.detail)))
}

fn root() -> Finding {
    let needed =
        CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN | CapabilitySet::SYS_NICE | CapabilitySet::MKNOD;
    let capable = rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
    let every_id = fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"));
    if !rustix::process::geteuid().is_root() {
        Err("running sandboxes needs root; run this with sudo".to_owned())
    } else if !capable || !every_id {
        Err("this root lacks privileges; run Stint on the machine itself, or in a privileged container"
            .to_owned())
    } else if rustix::thread::no_new_privs() == Ok(true) {
        Err("no_new_privs is set, which would break sudo in sandboxes; start Stint without NoNewPrivileges"
            .to_owned())
    } else {
        Ok("running as root".to_owned())
    }
}

fn kernel(release: &str) -> Finding {
    let mut numbers =
        release.split(|it: char| !it.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let (major, minor) = OLDEST_KERNEL;
    if numbers.next().zip(numbers.next()) >= Some(OLDEST_KERNEL) {
        Ok(format!("Linux {release}"))
    } else {
        Err(format!("Linux {release} is too old; install {major}.{minor} or newer"))
    }
}

fn user_namespaces() -> Finding {
    match crate::cgroup::read_number("/proc/sys/user/max_user_namespaces", "") {
        Ok(0) => Err("user namespaces are off; run `sysctl user.max_user_namespaces=65536`".to_owned()),
        Ok(most) => Ok(format!("up to {most}")),
        Err(_) => Err("this kernel has no user namespaces; install one with CONFIG_USER_NS".to_owned()),
    }
}

fn cgroups() -> Finding {
    let own = Directories::own().map_err(|error| error.explain())?;
    if let Some(closed) =
        own.distinct().into_iter().find(|it| rustix::fs::access(*it, Access::WRITE_OK).is_err())
    {
        Err(format!(
            "cgroup {} is not writable; run as root, with cgroups mounted read-write",
            closed.display()
        ))
    } else if own.is_hybrid() {
        Ok("hybrid: limits through v1, freezing through v2".to_owned())
    } else if placement::candidates(&own.unified).next().is_some() {
        Ok("v2".to_owned())
    } else {
        Err(placement::no_delegation().explain())
    }
}

fn loop_devices() -> Finding {
    let opened = loop_device::find_free().and_then(|number| {
        let node = loop_device::node(number);
        File::open(&node).to_path("open", &node)
    });
    match opened {
        Ok(_) => Ok("available".to_owned()),
        Err(error) => Err(format!(
            "{}; as root, run `modprobe loop`, and in a container mount the host's /dev",
            error.explain()
        )),
    }
}

fn filesystems() -> Finding {
    let names = ["ext4", "xfs", "overlay"];
    let missing = |name: &&str| {
        matches!(rustix::mount::fsopen(*name, FsOpenFlags::FSOPEN_CLOEXEC), Err(rustix::io::Errno::NODEV))
    };
    match names.into_iter().find(missing) {
        Some(name) => Err(format!("the kernel lacks {name}; install its modules and run `modprobe {name}`")),
        None if rustix::process::geteuid().is_root() => Ok(names.join(", ")),
        None => Err("only root can check; run this with sudo".to_owned()),
    }
}

fn tool(tool: Tool) -> Finding {
    tool.locate().map(|path| path.display().to_string()).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernel_versions_compare_as_numbers() {
        let releases = ["5.4.0-generic", "5.18.19", "5.19.0", "6.1.0-18-amd64", "10.0-rc1", "unknown"];
        assert_eq!(releases.map(|it| super::kernel(it).is_ok()), [false, false, true, true, true, false]);
    }
}
