//! Making one image of an image and a snapshot's disk.
//!
//! The files are a sandbox's, so they are read only from a mount namespace in which no path leads to
//! anything of the host but its programs, read-only.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, XattrFlags};
use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags};
use stint_image::{MKFS_EXT4, Tool};

use super::images;
use crate::disk::loop_device::{Access, LoopDevice};
use crate::disk::{MIB, is_marked, mount};
use crate::error::{Context, HostError, Result};
use crate::machine::Machine;
use crate::sys;

const SETPRIV: Tool = Tool { program: "setpriv", package: "util-linux" };
/// It ends with the host process or after 20 minutes of CPU time, and may only read past file modes.
const CONFINED: &str =
    "--pdeathsig=KILL --no-new-privs --inh-caps=-all --bounding-set=-all,+dac_override prlimit --cpu=1200";
const FROM_THE_HOST: [&str; 8] =
    ["usr", "bin", "sbin", "lib", "lib64", "etc/ld.so.cache", "etc/mke2fs.conf", "dev/null"];
const OVERLAY: &str = "source=overlay,lowerdir=/disk/upper:/image,redirect_dir=follow,metacopy=off,xino=auto";
const TREE: &str = "/tree";
const OUTPUT: &str = "/output";
const BLOCK_BYTES: u64 = 4096;
/// On a snapshot's directory: the image that it was last flattened over, a space, and the result.
const RESULT_ATTRIBUTE: &str = "trusted.stint.flattened";

impl Machine {
    /// Returns the new image's id.
    pub(super) fn flatten(
        &self,
        snapshot: &str,
        image: &str,
        max_mib: u32,
        emulated: bool,
    ) -> Result<String> {
        let (data_dir, directory) = (&self.data.path, self.pool.snapshots.directory(snapshot)?);
        if let Some(id) = earlier_result(&directory, image).filter(|id| images::path(data_dir, id).is_ok()) {
            return Ok(id);
        }
        let lower = images::open(data_dir, image)?;
        let disk = self.pool.snapshots.open_disk(snapshot)?;
        let upper = if is_marked(&disk).to("read the snapshot's mark")? {
            self.transcribe(snapshot, image, emulated, self.require_room(0)?)?
        } else {
            self.pool.drafts.private_copy(&disk).to("copy the snapshot")?
        };
        let room = self.require_room(0)?;
        let mount = |file: &File, access| {
            // A label of its own keeps boots from sharing the device.
            let device = LoopDevice::attach(file, access, &format!("{}-flatten", self.data.name))?;
            mount::detached(
                "ext4",
                &format!("source={},ro", device.path()),
                MountAttrFlags::MOUNT_ATTR_RDONLY,
            )
            .to("mount a layer")
        };
        let layers =
            [("/image", mount(&lower, Access::ReadOnly)?), ("/disk", mount(&upper, Access::Direct)?)];
        let draft = images::draft(data_dir)?;
        // The namespace ends with the thread.
        let confined = || {
            enter_namespace(&layers, draft.path()).to("make a mount namespace for the image")?;
            pack(u64::from(max_mib) * MIB, room)
        };
        std::thread::scope(|scope| scope.spawn(confined).join())
            .map_err(|_| HostError::Failed("packing the image was interrupted".to_owned()))??;
        let id = images::publish(data_dir, draft)?;
        let result = format!("{image} {id}");
        // Without it, a repeated call only makes a second image.
        let _ = rustix::fs::setxattr(&directory, RESULT_ATTRIBUTE, result.as_bytes(), XattrFlags::empty());
        Ok(id)
    }
}

fn earlier_result(snapshot: &Path, image: &str) -> Option<String> {
    let mut buffer = [0; 256];
    let length = rustix::fs::getxattr(snapshot, RESULT_ATTRIBUTE, &mut buffer[..]).ok()?;
    let (over, result) = str::from_utf8(&buffer[..length]).ok()?.split_once(' ')?;
    (over == image).then(|| result.to_owned())
}

/// Moves the calling thread to a root that has the merged layers at [`TREE`] and `output` at [`OUTPUT`].
fn enter_namespace(layers: &[(&str, OwnedFd)], output: &Path) -> io::Result<()> {
    sys::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWNET)?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let root = mount::detached("tmpfs", "source=tmpfs,mode=755", MountAttrFlags::empty())?;
    attach(&root, "/proc")?;
    rustix::process::fchdir(&root)?;
    for name in FROM_THE_HOST {
        let source = Path::new("/").join(name);
        if source.exists() {
            bind(&source, Path::new(name))?;
            rustix::mount::mount_remount(
                name,
                MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID,
                "",
            )?;
        }
    }
    bind(output, Path::new(OUTPUT.trim_start_matches('/')))?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;

    for (path, layer) in layers {
        fs::create_dir(path).and_then(|()| attach(layer, path))?;
    }
    let inert = MountAttrFlags::MOUNT_ATTR_RDONLY
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC
        | MountAttrFlags::MOUNT_ATTR_NOSUID;
    fs::create_dir(TREE)?;
    attach(mount::detached("overlay", OVERLAY, inert)?, TREE)?;
    layers.iter().try_for_each(|(path, _)| rustix::mount::unmount(*path, UnmountFlags::DETACH))?;
    mount::change_options(&root, "ro")
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(target)?;
    }
    Ok(rustix::mount::mount_bind(source, target)?)
}

fn attach(mount: impl AsFd, path: &str) -> io::Result<()> {
    Ok(rustix::mount::move_mount(mount, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn pack(largest: u64, room: u64) -> Result<()> {
    let (inodes, blocks) = measure(largest / BLOCK_BYTES).to("read the files for the image")?;
    if blocks * BLOCK_BYTES > largest {
        let limit = largest / MIB;
        return Err(HostError::Failed(format!(
            "the image would take over {limit} MiB; leave out some files"
        )));
    }
    let size = (blocks + blocks / 10 + inodes / 8 + 2048) * BLOCK_BYTES;
    if size > room {
        return Err(super::calls::no_room());
    }
    File::options().write(true).open(OUTPUT).and_then(|file| file.set_len(size)).to("size the image")?;
    let command = format!(
        "{CONFINED} {} -q -F -b {BLOCK_BYTES} -I 256 -m 0 -O ^has_journal,^resize_inode -N {} -d {TREE}",
        MKFS_EXT4.locate()?.display(),
        inodes + 256,
    );
    SETPRIV.run(&command.split(' ').collect::<Vec<_>>(), Some(Path::new(OUTPUT)))?;
    Ok(())
}

/// The inodes and blocks that the tree needs, at most. Counting ends once past `most_blocks`.
fn measure(most_blocks: u64) -> io::Result<(u64, u64)> {
    let (mut inodes, mut blocks) = (0, 0);
    let (mut directories, mut linked) = (vec![PathBuf::from(TREE)], HashSet::new());
    while let Some(directory) = directories.pop().filter(|_| blocks <= most_blocks) {
        let mut entry_bytes = 0;
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            entry_bytes += entry.file_name().len() as u64 + 12;
            if metadata.is_dir() {
                directories.push(entry.path());
            } else if metadata.nlink() > 1 && !linked.insert((metadata.dev(), metadata.ino())) {
                continue;
            }
            inodes += 1;
            blocks += (metadata.blocks() * 512).div_ceil(BLOCK_BYTES).max(1);
        }
        blocks += entry_bytes / BLOCK_BYTES;
    }
    Ok((inodes, blocks))
}
