//! Starting one QEMU, and finding it again.

use std::fs::{self, File, Permissions};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::mount::MountAttrFlags;

use super::hardware::{self, Drives, Origin, Shape};
use super::installation::Installation;
use super::jail::{self, Cell, Job};
use super::line::Line;
use super::qmp::{LARGEST_DEVICE_STATE, Monitor};
use super::ram::Ram;
use super::{initramfs, kvm, quote};
use crate::boundary::wire::Wire;
use crate::boundary::{BOOT_TIMEOUT, Instance, Processes};
use crate::cgroup::Cgroup;
use crate::data_dir::path_of;
use crate::disk::{MIB, mount};
use crate::error::{Context, HostError, Result};

/// The guest reads ahead of the certificates, and must find zeroes there rather than the drive's end.
const CA_BUNDLE_PADDING: u64 = 8 * MIB;

/// Where a machine is to run. The caller ends it by killing the cgroup, also after a failure.
pub struct Site<'a> {
    pub installation: &'a Installation,
    pub cgroup: &'a Cgroup,
    pub wire: &'a Wire,
}

pub struct Qemu {
    pub instance: Instance,
    pub line: Line,
    pub monitor: Monitor,
    log: PipeReader,
}

struct Setup<'a> {
    origin: Origin,
    files: &'a [(&'a str, &'a [u8])],
    ram: Option<BorrowedFd<'a>>,
    timeout: Duration,
}

impl Qemu {
    /// Returns once init waits for its first order.
    pub fn boot(site: &Site, shape: Shape, drives: Option<Drives>, timeout: Duration) -> Result<Self> {
        let Installation { kernel, modules, .. } = site.installation;
        let kernel = fs::read(kernel).to_path("read", kernel)?;
        let initramfs = initramfs::assemble(modules).to_path("read", modules)?;
        let files = &[(hardware::KERNEL, &kernel[..]), (hardware::INITRAMFS, &initramfs)];
        let qemu =
            Self::launch(site, shape, drives, Setup { origin: Origin::Kernel, files, ram: None, timeout })?;
        qemu.line.wait_for_boot(timeout).map_err(|error| with_log(error, &qemu.log)).map(|()| qemu)
    }

    /// Leaves it waiting for [`Self::carry_on`]. `ram` is a detached mount of a template's memory.
    pub fn reload(
        site: &Site,
        shape: Shape,
        drives: Drives,
        devices: &[u8],
        ram: Option<BorrowedFd>,
    ) -> Result<Self> {
        let origin = if ram.is_some() { Origin::Template } else { Origin::Saved };
        let setup = Setup { origin, files: &[(hardware::DEVICES, devices)], ram, timeout: BOOT_TIMEOUT };
        Self::launch(site, shape, Some(drives), setup)
    }

    pub fn carry_on(self) -> Result<Self> {
        self.monitor.load_devices().map_err(|error| with_log(error, &self.log)).map(|()| self)
    }

    pub fn ram(&self, site: &Site, shape: Shape) -> Result<Ram> {
        Ram::open(site.cgroup, self.instance.pid, self.monitor.ram_address()?, shape.ram_bytes())
    }

    fn launch(site: &Site, shape: Shape, drives: Option<Drives>, setup: Setup) -> Result<Self> {
        let ca_bundle = drives.as_ref().map(|it| &it.ca_bundle[..]);
        let (root, listeners) = make_root(setup.files, ca_bundle).to("make QEMU's files")?;
        let (log, logs_end) = io::pipe().to("make a pipe")?;
        // Nobody reads it while all goes well.
        for end in [log.as_fd(), logs_end.as_fd()] {
            rustix::io::ioctl_fionbio(end, true).to("make a pipe")?;
        }
        let null = File::open("/dev/null").to("open /dev/null")?;
        let kvm = (!shape.emulated).then(kvm::open).transpose()?;
        let tap = site.wire.tap().ok_or(io::ErrorKind::NotFound).to("find the sandbox's tap device")?;

        let mut inherited = vec![null.as_fd(), logs_end.as_fd(), logs_end.as_fd()];
        inherited
            .extend(listeners.iter().map(AsFd::as_fd).chain([tap, kvm.as_ref().unwrap_or(&null).as_fd()]));
        let mut largest_file = LARGEST_DEVICE_STATE;
        if let Some(Drives { image, disks, .. }) = &drives {
            inherited.push(image.as_fd());
            for disk in disks {
                rustix::fs::fcntl_setfl(disk, OFlags::DIRECT).to("prepare a disk")?;
                largest_file = largest_file.max(disk.metadata().to("prepare a disk")?.len());
                inherited.push(disk.as_fd());
            }
        }
        let arguments = shape.arguments(setup.origin, drives.is_some());
        let job = Job { program: site.installation.qemu.clone(), arguments, largest_file };
        // Before QEMU runs, which discards what a guest says to nobody.
        let line = Line::connect(&root)?;
        let (cgroup, network, ram) = (site.cgroup, site.wire.namespace(), setup.ram);
        let (pid, pidfd) = jail::launch(&job, Cell { cgroup, network, root: root.as_fd(), ram, inherited })?;
        // Only QEMU holds these now, so the sockets close when it ends.
        drop((listeners, logs_end, drives));
        let monitor = Monitor::connect_within(&root, setup.timeout).map_err(|error| with_log(error, &log))?;
        let instance = Instance { pid, pidfd: pidfd.into(), filesystem: None, held: None };
        Ok(Self { instance, line, monitor, log })
    }
}

/// The root of a running QEMU, which holds its sockets. QEMU cannot change it.
pub fn reach(processes: &Processes) -> Result<OwnedFd> {
    open_in_proc(&processes.cgroup, processes.pid, "root", OFlags::PATH)
}

pub fn open_in_proc(cgroup: &Cgroup, pid: i32, name: &str, access: OFlags) -> Result<OwnedFd> {
    let file = rustix::fs::open(format!("/proc/{pid}/{name}"), access | OFlags::CLOEXEC, Mode::empty());
    // Checked after opening: a process that has reused the pid cannot be in this cgroup.
    if !cgroup.holds(pid)? {
        return Err(HostError::Failed("the sandbox has ended".to_owned()));
    }
    file.to("reach QEMU")
}

/// A filesystem that goes with QEMU, so that nothing is left to clear. Returns its listening sockets too.
fn make_root(files: &[(&str, &[u8])], ca_bundle: Option<&[u8]>) -> io::Result<(OwnedFd, [UnixListener; 2])> {
    let inert = MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let root = mount::detached("tmpfs", "source=tmpfs,mode=755", inert)?;
    let path = |name| path_of(&root).join(name);
    for (name, contents) in files.iter().copied().chain(ca_bundle.map(|it| (hardware::CA_BUNDLE, it))) {
        fs::write(path(name), contents)?;
        fs::set_permissions(path(name), Permissions::from_mode(0o444))?;
    }
    if let Some(bundle) = ca_bundle {
        let file = File::options().write(true).open(path(hardware::CA_BUNDLE))?;
        file.set_len(bundle.len() as u64 + CA_BUNDLE_PADDING)?;
    }
    let listeners = [UnixListener::bind(path(hardware::MONITOR))?, UnixListener::bind(path(hardware::LINE))?];
    Ok((root, listeners))
}

fn with_log(error: HostError, log: &PipeReader) -> HostError {
    let mut words = [0; 1024];
    match rustix::io::read(log, &mut words) {
        Ok(length @ 1..) => HostError::Failed(format!(
            "{} ({})",
            error.explain(),
            quote(&String::from_utf8_lossy(&words[..length]))
        )),
        _ => error,
    }
}
