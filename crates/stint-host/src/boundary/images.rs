//! Images, mounted by the host's kernel.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::mount::{MountAttrFlags, OpenTreeFlags};

use crate::data_dir::DataDir;
use crate::disk::loop_device::{Access, LoopDevice};
use crate::disk::mount;
use crate::error::{Context, HostError, Result};

pub struct Images {
    data: Arc<DataDir>,
    /// Each image's device, and a mount that keeps its page cache between sandboxes.
    mounts: Mutex<HashMap<String, (String, OwnedFd)>>,
}

impl Images {
    pub fn new(data: Arc<DataDir>) -> Self {
        Self { data, mounts: Mutex::default() }
    }

    /// A new mount of the image. All mounts of one device share a filesystem and its page cache.
    pub fn mount(&self, id: &str) -> Result<OwnedFd> {
        let mount = |device: &str| {
            mount::detached("ext4", &format!("source={device},ro"), MountAttrFlags::MOUNT_ATTR_RDONLY)
                .to("mount the image")
        };
        let mut images = self.mounts.lock();
        if !images.contains_key(id) {
            let path = stint_image::path(&self.data.path, id).filter(|path| path.is_file());
            let path =
                path.ok_or_else(|| HostError::Failed(format!("the data directory has no image {id:?}")))?;
            let device = match LoopDevice::find(&path, &self.data.name)? {
                Some(device) => device,
                None => LoopDevice::attach(
                    &File::open(&path).to_path("open", &path)?,
                    Access::ReadOnly,
                    &self.data.name,
                )?,
            };
            images.insert(id.to_owned(), (device.path(), mount(&device.path())?));
        }
        let (device, kept) = &images[id];
        // Mounting searches all ext4 filesystems. Cloning does not, but needs Linux 6.15.
        let clone =
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        rustix::mount::open_tree(kept, "", clone).or_else(|_| mount(device))
    }

    pub fn forget(&self, id: &str) {
        let mount = self.mounts.lock().remove(id);
        drop(mount);
    }
}
