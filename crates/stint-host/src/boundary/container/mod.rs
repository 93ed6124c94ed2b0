//! The `container` boundary: namespaces, a seccomp filter and few capabilities, on the host's kernel.
//!
//! This file runs in the host process. It hands descriptors to a [`launcher`], whose child builds the
//! sandbox ([`init`], [`root`]) and becomes the guest.

pub(super) mod channel;
mod criu;
mod init;
pub mod launcher;
pub(super) mod namespaces;
pub(super) mod root;
mod seccomp;
mod syscalls;
pub(super) mod volumes;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use channel::Order;
use launcher::Launcher;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::mount::MountAttrFlags;
use stint_wire::host::Spec;

use super::images::Images;
use super::{Boundary, Capture, GUEST, Instance, Plan, Processes, machine_id};
use crate::cgroup::Cgroup;
use crate::data_dir::{DataDir, path_of};
use crate::disk::{Disk, Filesystem, MIB, mount};
use crate::error::{Context, HostError, Result};
use crate::storage::Volume;

pub const NAME: &str = "container";

/// Host ids for sandboxes lie between these: above subordinate ranges, and below 2^31.
const FIRST_HOST_ID: u32 = 0x6000_0000;
const END_OF_HOST_IDS: u32 = 0x7FFE_0000;
pub const IDS_PER_SANDBOX: u32 = 1 << 16;

pub struct Container {
    guest: File,
    criu: criu::Finder,
    images: Images,
    idle_launchers: Mutex<Vec<Launcher>>,
}

impl Container {
    pub fn new(data: Arc<DataDir>, cache_dir: &Path) -> Result<Self> {
        let guest = guest_program(GUEST).to("prepare the guest program")?;
        let idle_launchers = Mutex::new(vec![Launcher::spawn()?]);
        let (base, images) = (stint_image::find_base(&data.path), Images::new(data));
        // Spares the first boot the wait. If it fails, that boot says why.
        let _ = base.map(|id| images.mount(&id));
        Ok(Self { guest, criu: criu::Finder::new(cache_dir), images, idle_launchers })
    }

    fn launcher(&self) -> Result<Launcher> {
        let idle = std::iter::from_fn(|| self.idle_launchers.lock().pop()).find_map(Launcher::if_alive);
        idle.map_or_else(Launcher::spawn, Ok)
    }
}

impl Boundary for Container {
    fn name(&self) -> &'static str {
        NAME
    }

    fn start(&self, Plan { spec, cgroup, disk, volumes, channel, memory, .. }: Plan) -> Result<Instance> {
        let listener = channel.socket()?;
        let volumes = volumes.into_iter().map(Volume::mount).collect::<Result<Vec<_>>>()?;
        let image = self.images.mount(&spec.image)?;
        let (child, childs_end) = channel::pair().to("make a socket pair")?;
        let (unified, oom_counter) = (cgroup.open_unified()?, cgroup.open_oom_counter()?);
        let entrances = cgroup.open_v1_entrances()?;
        let parts = channel::Parts {
            cgroup: unified.as_fd(),
            image: image.as_fd(),
            guest: self.guest.as_fd(),
            listener: listener.as_fd(),
            oom_counter: oom_counter.as_fd(),
            host: childs_end.as_fd(),
            v1_entrances: entrances.iter().map(File::as_fd).collect(),
        };
        if let Some(memory) = memory {
            let disk = disk.attach()?;
            let order = Order::new(spec, &disk)?;
            let filesystem = Filesystem::mount(disk).to("mount the disk")?;
            let (pid, pidfd) = self.criu.find()?.restore(memory, order, &parts, filesystem.root.as_fd())?;
            return Ok(Instance { pid, pidfd: pidfd.into(), filesystem: Some(filesystem), held: None });
        }
        let launcher = self.launcher()?;
        launcher.fork(parts)?;
        drop(childs_end);

        // The child joins its cgroups during the first step, and makes its namespaces during the second.
        // If it has failed, it says why below.
        let disk = disk.attach()?;
        let _ = channel::send(&child, &Order::new(spec, &disk)?, &[]);
        let filesystem = Filesystem::mount(disk).to("mount the disk")?;
        let _ = channel::send(&child, &volumes.len(), &[filesystem.root.as_fd()]);
        volumes::send(&child, volumes);
        let (pid, pidfd) = launcher.answer()?;
        self.idle_launchers.lock().push(launcher);

        // The child's end closes unwritten when it becomes the guest.
        // One that left its disk unread resets the connection first.
        let heard = channel::receive(&child).or_else(|error| match error.kind() {
            io::ErrorKind::ConnectionReset => channel::receive(&child),
            _ => Err(error),
        });
        match heard {
            Ok((failure, _)) => Err(HostError::Failed(failure)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Ok(Instance { pid, pidfd: pidfd.into(), filesystem: Some(filesystem), held: None })
            }
            Err(error) => Err(error).to("wait for the sandbox to be set up"),
        }
    }

    fn saver(&self) -> Result<String> {
        Ok(self.criu.find()?.path().display().to_string())
    }

    fn save(&self, capture: Capture) -> Result<()> {
        self.criu.find()?.save(capture)
    }

    fn flush(&self, Processes { pid, .. }: &Processes) -> Result<()> {
        let root = File::open(format!("/proc/{pid}/root"));
        root.and_then(|root| Ok(rustix::fs::syncfs(root)?)).to("flush the sandbox's files")
    }

    fn stop(&self, cgroup: &Cgroup, instance: &mut Instance, _keeps_files: bool) -> Result<()> {
        // Otherwise the last process to die would unmount the overlay, and so flush a disk that may be unwanted.
        let root = format!("/proc/{}/root", instance.pid);
        instance.held = rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        cgroup.kill()
    }

    fn forget_image(&self, id: &str) {
        self.images.forget(id);
    }
}

impl Order {
    pub fn new(spec: &Spec, disk: &Disk) -> Result<Self> {
        Ok(Self {
            first_id: first_host_id(disk.device.number)?,
            machine_id: machine_id(&spec.id),
            shared_memory_bytes: u64::from(spec.memory_mib) * MIB / 2,
        })
    }
}

/// A loop device belongs to one live sandbox on the whole machine, so its number picks a free range.
fn first_host_id(loop_number: u32) -> Result<u32> {
    let first = loop_number.checked_mul(IDS_PER_SANDBOX).and_then(|offset| offset.checked_add(FIRST_HOST_ID));
    first
        .filter(|first| *first < END_OF_HOST_IDS)
        .ok_or_else(|| HostError::NoCapacity("this machine has no range of user ids left".to_owned()))
}

/// One copy for all sandboxes. Real root owns it and nobody may read it, so the kernel closes the
/// guest's memory and its `/proc/1` to everyone inside.
///
/// It is not a memfd, of which CRIU would give each restored sandbox a copy that its root owns.
fn guest_program(program: &[u8]) -> io::Result<File> {
    let filesystem = mount::detached("tmpfs", "source=tmpfs", MountAttrFlags::empty())?;
    let path = path_of(&filesystem).join("stint-guest");
    fs::write(&path, program)?;
    fs::set_permissions(&path, Permissions::from_mode(0o111))?;
    mount::change_options(&filesystem, "ro")?;
    File::open(&path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_ranges_are_disjoint_and_bounded() {
        assert_eq!(first_host_id(8).unwrap() - first_host_id(7).unwrap(), IDS_PER_SANDBOX);
        assert_eq!(first_host_id(8189).unwrap() + IDS_PER_SANDBOX, END_OF_HOST_IDS);
        assert!(first_host_id(8190).is_err() && first_host_id(1 << 16).is_err());
    }
}
