//! Detached mounts, which appear in no mount table.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags};

use super::filesystem::OPTIONS;
use super::loop_device::LoopDevice;

/// Mounts a filesystem. `options` are written as for mount(8), with the device as `source=`.
pub fn detached(filesystem: &str, options: &str, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(filesystem, FsOpenFlags::FSOPEN_CLOEXEC)?;
    configure(&context, options)?;
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// Mounts a volume, or a copy of one.
pub fn ext4(device: &LoopDevice, read_only: bool) -> io::Result<OwnedFd> {
    let options = format!("source={},{OPTIONS},{}", device.path(), if read_only { "ro" } else { "rw" });
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NODEV;
    attributes.set(MountAttrFlags::MOUNT_ATTR_RDONLY, read_only);
    detached("ext4", &options, attributes)
}

pub fn change_options(root: impl AsFd, options: &str) -> io::Result<()> {
    let context = mount::fspick(root, "", FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH)?;
    configure(&context, options)?;
    Ok(mount::fsconfig_reconfigure(&context)?)
}

fn configure(context: &OwnedFd, options: &str) -> rustix::io::Result<()> {
    options.split_terminator(',').try_for_each(|option| match option.split_once('=') {
        Some((key, value)) => mount::fsconfig_set_string(context, key, value),
        None => mount::fsconfig_set_flag(context, option),
    })
}
