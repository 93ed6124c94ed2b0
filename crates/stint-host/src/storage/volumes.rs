//! Volumes: ext4 files of a fixed size. A writer's loop device or VMM holds the file's lock.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{CWD, RenameFlags, XattrFlags};
use rustix::io::Errno;
use stint_wire::storage::{Attachment, Item, Kind};

use super::drafts::{Drafts, sync};
use super::{LONGEST_ID, check_id, file_item, missing, names_in};
use crate::data_dir::{path_of, try_lock};
use crate::disk::loop_device::LoopDevice;
use crate::disk::{self, DiskFile, MIB, mount};
use crate::error::{Context, HostError, Result, unless_absent};
use crate::wait::{self, RELEASE_TIMEOUT};

const VOLUMES: &str = "volumes-v1";
/// On a volume's file: the sandbox that last had it for writing.
const WRITER_ATTRIBUTE: &str = "trusted.stint.writer";
const MOST_PER_SANDBOX: usize = 16;
const LONGEST_PATH: usize = 255;
/// How long a volume that is in use is waited for, in case its writer is just ending.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Volumes {
    root: PathBuf,
    label: String,
    drafts: Drafts,
    /// By volume, the sandbox whose end has yet to flush it.
    writers: Mutex<HashMap<String, String>>,
}

/// A volume, or a private copy of one, on its way into a sandbox.
pub struct Volume {
    pub path: String,
    /// The file is writable all the same, so that its journal can be replayed.
    pub read_only: bool,
    pub file: DiskFile,
}

impl Volume {
    /// With the host's kernel.
    pub fn mount(self) -> Result<Mounted> {
        let Self { path, read_only, file } = self;
        let root = mount::ext4(&file.attach()?.device, read_only).to_path("mount the volume for", &path)?;
        Ok(Mounted { path, root })
    }
}

/// A volume's filesystem, mounted nowhere yet.
pub struct Mounted {
    pub path: String,
    pub root: OwnedFd,
}

impl Volumes {
    pub fn open(pool: &Path, label: &str, drafts: Drafts) -> Result<Self> {
        let root = pool.join(VOLUMES);
        fs::create_dir_all(&root).to("lay out the disk pool")?;
        let volumes = Self { root, label: label.to_owned(), drafts, writers: Mutex::default() };
        for id in names_in(&volumes.root)? {
            let (file, mut writer) = (volumes.file(&id)?, [0; LONGEST_ID]);
            if !try_lock(&file).to("lock the volume")?
                && let Ok(length) = rustix::fs::fgetxattr(&file, WRITER_ATTRIBUTE, &mut writer[..])
            {
                volumes.writers.lock().insert(id, String::from_utf8_lossy(&writer[..length]).into_owned());
            }
        }
        Ok(volumes)
    }

    pub fn create(&self, id: &str, mib: u32) -> Result<()> {
        let (path, directory) = (self.root.join(check_id(id)?), self.drafts.directory()?);
        let draft = directory.path().join(id);
        disk::format_volume(mib, &draft)?;
        match rustix::fs::renameat_with(CWD, &draft, CWD, &path, RenameFlags::NOREPLACE) {
            Ok(()) | Err(Errno::EXIST) => sync(&self.root).to("save the volume"),
            other => other.to("save the volume"),
        }
    }

    /// Makes another file of the pool the volume.
    pub fn replace(&self, id: &str, other: &Path) -> Result<()> {
        self.remove(id)?;
        fs::rename(other, self.root.join(check_id(id)?)).and_then(|()| sync(&self.root)).to("save the volume")
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        let _lock = match self.lock(id) {
            Err(HostError::Missing(_)) => return Ok(()),
            other => other?,
        };
        unless_absent(fs::remove_file(self.root.join(id)))
            .and_then(|()| sync(&self.root))
            .to("remove the volume")
    }

    pub fn item(&self, id: &str) -> Option<Item> {
        file_item(Kind::Volume, id, &self.root.join(check_id(id).ok()?))
    }

    pub fn items(&self) -> Result<Vec<Item>> {
        Ok(names_in(&self.root)?.iter().filter_map(|id| self.item(id)).collect())
    }

    /// The sandbox that may be writing to a volume.
    pub fn writer(&self, id: &str) -> Option<String> {
        self.writers.lock().get(id).cloned()
    }

    /// The volumes that a sandbox may write to.
    pub fn held_by(&self, sandbox: &str) -> Vec<String> {
        let writers = self.writers.lock();
        writers.iter().filter(|(_, writer)| *writer == sandbox).map(|(volume, _)| volume.clone()).collect()
    }

    pub fn bytes_held_by(&self, sandbox: &str) -> u64 {
        self.held_by(sandbox).iter().filter_map(|id| self.item(id)).map(|item| item.stored_bytes).sum()
    }

    /// Waits until the volumes of a sandbox that was told to end are unmounted, and makes them durable.
    pub fn release(&self, sandbox: &str) -> Result<()> {
        for id in self.held_by(sandbox) {
            wait::until("a volume to be unmounted", RELEASE_TIMEOUT, || {
                if self.writers.lock().get(&id).is_none_or(|writer| writer != sandbox) {
                    return Ok(Some(()));
                }
                match self.file(&id) {
                    Err(HostError::Missing(_)) => {}
                    Err(error) => return Err(error),
                    Ok(file) if !try_lock(&file).to("lock the volume")? => return Ok(None),
                    Ok(file) => file.sync_all().to("flush the volume")?,
                }
                self.writers.lock().retain(|volume, writer| *volume != id || writer != sandbox);
                Ok(Some(()))
            })?;
        }
        Ok(())
    }

    pub fn take(&self, id: &str, sandbox: &str) -> Result<File> {
        let file = self.lock(id)?;
        rustix::fs::fsetxattr(&file, WRITER_ATTRIBUTE, sandbox.as_bytes(), XattrFlags::empty())
            .to("note the volume's writer")?;
        self.writers.lock().insert(id.to_owned(), sandbox.to_owned());
        Ok(file)
    }

    /// Has all that the host's kernel was given before this call. Mounting the copy replays its journal.
    pub fn copy(&self, id: &str) -> Result<File> {
        let file = self.file(id)?;
        if self.writer(id).is_some()
            && let Some(device) = LoopDevice::find(&self.root.join(id), &self.label)?
        {
            // A second mount of a device joins the filesystem that the kernel already has.
            let flush =
                |root: OwnedFd| -> io::Result<()> { Ok(rustix::fs::syncfs(File::open(path_of(&root))?)?) };
            mount::ext4(&device, false).and_then(flush).to("flush the volume")?;
        }
        self.drafts.private_copy(&file).to("copy the volume")
    }

    fn lock(&self, id: &str) -> Result<File> {
        let locked = wait::until(id, HANDOVER_TIMEOUT, || {
            let file = self.file(id)?;
            Ok(try_lock(&file).to("lock the volume")?.then_some(file))
        });
        match locked {
            Err(HostError::Failed(_)) if check_id(id).is_ok() => {
                Err(HostError::Failed(format!("volume {id} is in use; stop the sandbox that writes to it")))
            }
            // It may have been removed between the opening and the locking.
            other => other.and_then(|file| self.file(id).map(|_| file)),
        }
    }

    fn file(&self, id: &str) -> Result<File> {
        match File::options().read(true).write(true).open(self.root.join(check_id(id)?)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing("volume", id)),
            other => other.to("open the volume"),
        }
    }
}

/// What an empty volume of this size takes, at most.
pub fn empty_bytes(mib: u32) -> u64 {
    MIB + u64::from(mib) * MIB / 4096
}

pub fn check_attachments(attachments: &[Attachment]) -> Result<()> {
    if attachments.len() > MOST_PER_SANDBOX {
        return Err(HostError::Failed(format!("a sandbox has at most {MOST_PER_SANDBOX} volumes")));
    }
    for (index, Attachment { path: text, .. }) in attachments.iter().enumerate() {
        let path = Path::new(text);
        if !path.is_absolute()
            || path.parent().is_none()
            || path.components().any(|part| part == Component::ParentDir)
            || text.len() > LONGEST_PATH
            || text.contains(char::is_control)
        {
            return Err(HostError::Failed(format!(
                "a volume's path is absolute, is not /, has no .. and takes at most {LONGEST_PATH} bytes"
            )));
        }
        let overlaps =
            |other: &Attachment| path.starts_with(&other.path) || Path::new(&other.path).starts_with(path);
        if attachments[..index].iter().any(overlaps) {
            return Err(HostError::Failed(format!(
                "the volume at {text} overlaps another; give it its own path"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(paths: &[&str]) -> bool {
        let attachment =
            |path: &&str| Attachment { volume: "v".to_owned(), path: (*path).to_owned(), copy: true };
        check_attachments(&paths.iter().map(attachment).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn paths_are_plain_and_apart() {
        assert!(allowed(&["/data", "/data2", "/mnt/a b/"]));
        for paths in
            [&["data"][..], &["/"], &["/."], &["/a/../b"], &["/a\n"], &["/a", "/a/b"], &["/a/b", "/a/"]]
        {
            assert!(!allowed(paths), "{paths:?}");
        }
    }
}
