//! Booted machines, saved before they had any drive, in a cache that all of a host's servers share.
//!
//! A template's name holds the host's boot id, so one that a power cut left unfinished is never used.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::CWD;
use rustix::mount::OpenTreeFlags;
use sha2::{Digest, Sha256};

use super::hardware::{DEVICES, Drives, RAM, Shape};
use super::installation::Installation;
use super::patience;
use super::qemu::{Qemu, Site};
use crate::boundary::BOOT_TIMEOUT;
use crate::boundary::wire::{Device, Wire};
use crate::cgroup::Cgroup;
use crate::data_dir::try_lock;
use crate::disk::MIB;
use crate::error::{Context, Result, unless_absent};
use crate::wait::{self, RELEASE_TIMEOUT};

/// The name carries the version of the layout. Each template has a directory, which is also its lock.
const DIRECTORY: &str = "microvm-v1";
/// What the cache may hold before one more is added.
const ROOM: u64 = 4096 * MIB;
/// An entry counts for at least this much, so that empty ones go too.
const SMALLEST_ENTRY: u64 = 16 * MIB;

pub struct Templates {
    directory: PathBuf,
}

/// It outlasts its removal from the cache.
pub struct Template {
    ram: OwnedFd,
    devices: Vec<u8>,
}

impl Templates {
    pub fn new(cache_dir: &Path) -> Self {
        Self { directory: cache_dir.join(DIRECTORY) }
    }

    /// Makes it if need be, in the cgroup of the sandbox that wants it.
    pub fn get(&self, installation: &Installation, shape: Shape, cgroup: &Cgroup) -> Result<Template> {
        let Shape { vcpu, memory_mib, .. } = shape;
        let hardware = Sha256::digest(shape.recipe());
        let name = format!("{}-{vcpu}-{memory_mib}-{}", installation.digest, hex::encode(&hardware[..8]));
        if let Ok(template) = Template::open(&self.directory.join(&name)) {
            return Ok(template);
        }
        let entry = self.lock(&name, boot_timeout(shape) * 2)?;
        if !entry.path.join(DEVICES).exists() {
            self.evict();
            let wire = Wire::new(Device::Tap)?;
            build(&Site { installation, cgroup, wire: &wire }, shape, &entry.path)?;
        }
        Template::open(&entry.path).to_path("open", &entry.path)
    }

    /// Makes an entry if there is none, and keeps every other process from changing it.
    pub fn lock(&self, name: &str, timeout: Duration) -> Result<Entry> {
        let path = self.directory.join(name);
        wait::until("another boot of this size", timeout, || {
            let attempt = || {
                // A template holds its kernel's secrets.
                self.directory.parent().map_or(Ok(()), fs::create_dir_all)?;
                DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
                Entry::try_lock(&path)
            };
            attempt().to_path("lock", &path)
        })
        .inspect(|entry| mark_as_used(&entry.lock))
    }

    /// Removes those that were used longest ago. Running sandboxes keep theirs.
    fn evict(&self) {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path()))).collect();
        entries.sort();
        let mut total = 0;
        for (_, path) in entries.iter().rev() {
            total += fs::metadata(path.join(RAM)).map_or(0, |it| it.blocks() * 512).max(SMALLEST_ENTRY);
            if total > ROOM
                && let Ok(Some(_locked)) = Entry::try_lock(path)
            {
                let _ = fs::remove_file(path.join(DEVICES));
                let _ = fs::remove_dir_all(path);
            }
        }
    }
}

pub struct Entry {
    pub path: PathBuf,
    lock: File,
}

impl Entry {
    /// `None` while it is locked, or if it has just been removed.
    fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        let lock = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let is_ours = try_lock(&lock)? && rustix::fs::fstat(&lock)?.st_nlink > 0;
        Ok(is_ours.then(|| Self { path: path.to_owned(), lock }))
    }
}

impl Template {
    fn open(path: &Path) -> io::Result<Self> {
        // Through one descriptor, so that both files are of the same boot. The devices are written last.
        let directory = File::open(path)?;
        let held = crate::data_dir::path_of(&directory);
        let devices = fs::read(held.join(DEVICES))?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let ram = rustix::mount::open_tree(CWD, held.join(RAM), flags)?;
        mark_as_used(&directory);
        Ok(Self { ram, devices })
    }

    /// Returns once init can take its first order.
    pub fn start(&self, site: &Site, shape: Shape, drives: Drives) -> Result<Qemu> {
        Qemu::reload(site, shape, drives, &self.devices, Some(self.ram.as_fd()))?.carry_on()
    }
}

fn mark_as_used(entry: &File) {
    let _ = entry.set_modified(SystemTime::now());
}

/// A kernel prepares all of its memory at boot.
pub fn boot_timeout(shape: Shape) -> Duration {
    patience(BOOT_TIMEOUT + Duration::from_millis(shape.memory_mib.into()), shape.emulated)
}

fn build(site: &Site, shape: Shape, directory: &Path) -> Result<()> {
    let qemu = Qemu::boot(site, shape, None, boot_timeout(shape))?;
    qemu.monitor.stop()?;
    let (path, draft) = (directory.join(RAM), directory.join("draft"));
    let create = || {
        unless_absent(fs::remove_file(&path))?;
        let file = File::create_new(&path)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        file.set_len(shape.ram_bytes()).map(|()| file)
    };
    let file = create().to_path("create", &path)?;
    qemu.ram(site, shape)?
        .scan(None, |offset, bytes| file.write_all_at(bytes, offset).to_path("write", &path))?;
    let devices = qemu.monitor.save_devices()?;
    // Not through the cgroup, which the sandbox is about to be forked into.
    rustix::process::pidfd_send_signal(&qemu.instance.pidfd, rustix::process::Signal::KILL).to("end QEMU")?;
    wait::until("QEMU to end", RELEASE_TIMEOUT, || Ok(qemu.instance.has_ended().then_some(())))?;
    fs::write(&draft, devices)
        .and_then(|()| fs::rename(&draft, directory.join(DEVICES)))
        .to_path("write", &draft)
}
