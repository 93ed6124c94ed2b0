//! The pool: a sparse XFS file that holds every sandbox's disk, as a reflink of an empty template.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{Advice, AtFlags, FallocateFlags, Mode, OFlags, SeekFrom, XattrFlags};
use rustix::mount::MountAttrFlags;
use stint_image::{MKFS_EXT4, Tool};
use stint_wire::storage::Attachment;

use super::loop_device::{Access, LoopDevice};
use super::{DiskFile, MIB, grow, is_marked, mount, reflink};
use crate::data_dir::{self, DataDir, path_of};
use crate::error::{Context, HostError, Result, unless_absent};
use crate::memory;
use crate::record::{self, Record};
use crate::storage::{Drafts, Snapshots, Volume, Volumes, check_attachments, clone_file};
use crate::wait::{self, RELEASE_TIMEOUT};

pub const MKFS_XFS: Tool = Tool { program: "mkfs.xfs", package: "xfsprogs" };
pub const DEBUGFS: Tool = Tool { program: "debugfs", package: "e2fsprogs" };

/// These names carry the version of the layout and of a disk's format.
const DISKS: &str = "disks-v1";
const TEMPLATES: &str = "templates-v2";
/// Listed in full, so that a disk's format does not depend on the machine's defaults. With `sparse_super2`
/// a guest kernel could not grow it.
const DISK_FEATURES: &str = "none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,\
                             has_journal,huge_file,large_file,metadata_csum,sparse_super";

/// The uid and gid of the sandbox user, who owns a new volume.
pub const VOLUME_OWNER: u32 = 1000;

const SMALLEST_POOL: u64 = 1024 * MIB;
/// Half of the largest file that ext4 allows.
const LARGEST_POOL: u64 = 8 << 40;
const SMALLEST_DISK_MIB: u32 = 16;
const TEMPLATES_KEPT: usize = 64;
/// Removing a disk of this size returns its space at once, rather than at XFS's next log write.
const LARGE_DISK: u64 = 16 * MIB;

pub struct Pool {
    pub snapshots: Snapshots,
    pub volumes: Volumes,
    pub saved: memory::Store,
    pub drafts: Drafts,
    root: OwnedFd,
    disks: File,
    file: File,
    label: String,
    making_template: Mutex<()>,
    /// The bytes that an empty disk holds, by its size.
    empty_bytes: Mutex<HashMap<u64, u64>>,
}

/// In bytes.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    pub pool_free: u64,
    /// Of the filesystem that holds the data directory.
    pub host_size: u64,
    pub host_free: u64,
}

impl Pool {
    pub fn open(data: &DataDir) -> Result<Self> {
        let path = data.path.join(data_dir::POOL);
        if !path.exists() {
            format_pool(data, &path)?;
        }
        // While sandboxes live, so does their device. Mounting that one again joins the filesystem
        // that the kernel already has; a second device would corrupt it, which the lock prevents.
        let device = wait::until("the disk pool to be released", RELEASE_TIMEOUT, || {
            let file = File::options().read(true).write(true).open(&path).to_path("open", &path)?;
            if data_dir::try_lock(&file).to_path("lock", &path)? {
                LoopDevice::attach(&file, Access::Direct, &data.name).map(Some)
            } else {
                LoopDevice::find(&path, &data.name)
            }
        })?;
        let options = format!("source={},discard,nouuid", device.path());
        let root =
            mount::detached("xfs", &options, MountAttrFlags::MOUNT_ATTR_NOATIME).to_path("mount", &path)?;
        for directory in [DISKS, TEMPLATES] {
            fs::create_dir_all(path_of(&root).join(directory)).to("lay out the disk pool")?;
        }
        let drafts = Drafts::open(&path_of(&root))?;
        Ok(Self {
            snapshots: Snapshots::open(&path_of(&root), path_of(&root).join(TEMPLATES), drafts.clone())?,
            volumes: Volumes::open(&path_of(&root), &data.name, drafts.clone())?,
            saved: memory::Store::open(&path_of(&root), drafts.clone())?,
            drafts,
            disks: File::open(path_of(&root).join(DISKS)).to("open the disk pool")?,
            file: File::open(&path).to_path("open", &path)?,
            root,
            label: data.name.clone(),
            making_template: Mutex::default(),
            empty_bytes: Mutex::default(),
        })
    }

    pub fn path(&self, id: &str) -> PathBuf {
        path_of(&self.disks).join(id)
    }

    /// Puts another file of the pool in a disk's place, with the disk's record.
    pub fn replace(&self, id: &str, other: &Path) -> Result<()> {
        if let Some(record) = self.load_record(id)? {
            rustix::fs::setxattr(other, record::ATTRIBUTE, &record.encode()?, XattrFlags::empty())
                .to("save a record")?;
        }
        fs::rename(other, self.path(id)).to("replace the disk")
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(path_of(&self.disks)).to("list the disks")?;
        entries
            .map(|entry| Ok(entry.to("list the disks")?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    pub fn create(&self, id: &str, mib: u32) -> Result<DiskFile> {
        let template = self.template(mib)?;
        let file = self.open_disk(id, OFlags::CREATE | OFlags::EXCL)?;
        reflink(&template, &file).to("clone the disk template")?;
        read_ahead(&file, &template);
        let mut disk = self.attach_file(file)?;
        disk.new = true;
        Ok(disk)
    }

    pub fn create_from(&self, id: &str, snapshot: &str, mib: u32) -> Result<DiskFile> {
        let source = self.snapshots.open_disk(snapshot)?;
        reflink(&source, &self.open_disk(id, OFlags::CREATE | OFlags::EXCL)?).to("clone the snapshot")?;
        self.attach(id, mib)
    }

    /// Grows a copy, which takes the disk's place once it is whole. A guest kernel grows its own filesystem.
    fn grow(&self, id: &str, mib: u32) -> Result<()> {
        let disk = self.lock(id)?;
        if is_marked(&disk).to("read the disk's mark")? {
            return disk.set_len(u64::from(mib) * MIB).and_then(|()| disk.sync_all()).to("grow the disk");
        }
        let directory = self.drafts.directory()?;
        let draft = directory.path().join(id);
        grow::grow(&clone_file(&self.path(id), &draft).to("clone the disk")?, mib)?;
        self.replace(id, &draft)?;
        self.disks.sync_all().to("grow the disk")
    }

    /// A disk of at least this size, once whatever last had it has let go.
    pub fn attach(&self, id: &str, mib: u32) -> Result<DiskFile> {
        if self.size_mib(id)? < mib {
            self.grow(id, mib)?;
        }
        self.attach_file(self.lock(id)?)
    }

    /// The file is a disk that nothing else has attached.
    pub fn attach_file(&self, file: File) -> Result<DiskFile> {
        DiskFile::lock(file, &self.label)
    }

    /// What a boot has besides its disk. A read-only copy may also be of a snapshot's disk.
    pub fn open_volumes(&self, sandbox: &str, attachments: &[Attachment]) -> Result<Vec<Volume>> {
        check_attachments(attachments)?;
        let open = |Attachment { volume, path, copy }: &Attachment| {
            let file = if !copy {
                self.volumes.take(volume, sandbox)
            } else if self.snapshots.contains(volume) {
                self.drafts.private_copy(&self.snapshots.open_disk(volume)?).to("copy the snapshot")
            } else {
                self.volumes.copy(volume)
            };
            Ok(Volume { path: path.clone(), read_only: *copy, file: self.attach_file(file?)? })
        };
        attachments.iter().map(open).collect()
    }

    /// Waits until a disk is unmounted, and makes it durable.
    pub fn flush(&self, id: &str) -> Result<()> {
        self.lock(id)?.sync_all().to("flush the disk")
    }

    /// The disk must be unmounted, or about to be.
    pub fn remove(&self, id: &str) -> Result<()> {
        let large = (self.bytes(id) >= LARGE_DISK).then(|| self.lock(id)).transpose()?;
        unless_absent(rustix::fs::unlinkat(&self.disks, id, AtFlags::empty())).to("remove the disk")?;
        large
            .map_or(Ok(()), |disk| disk.set_len(0).and_then(|()| disk.sync_all()).to("free the disk's space"))
    }

    /// The blocks that a disk holds beyond its template.
    pub fn bytes(&self, id: &str) -> u64 {
        rustix::fs::statat(&self.disks, id, AtFlags::empty()).map_or(0, |stat| {
            let empty = self.empty_bytes.lock().get(&stat.st_size.unsigned_abs()).copied();
            (stat.st_blocks.unsigned_abs() * 512).saturating_sub(empty.unwrap_or(0))
        })
    }

    pub fn size_mib(&self, id: &str) -> Result<u32> {
        let size = self.open_disk(id, OFlags::empty())?.metadata().to("measure the disk")?.len();
        Ok(u32::try_from(size / MIB).unwrap_or(u32::MAX))
    }

    pub fn save_record(&self, id: &str, record: &Record) -> Result<()> {
        let disk = self.open_disk(id, OFlags::empty())?;
        rustix::fs::fsetxattr(disk, record::ATTRIBUTE, &record.encode()?, XattrFlags::empty())
            .to("save a record")
    }

    pub fn load_record(&self, id: &str) -> Result<Option<Record>> {
        Record::read(&self.path(id))
    }

    pub fn space(&self) -> Result<Space> {
        let pool = rustix::fs::fstatvfs(&self.disks).to("measure the disk pool")?;
        let host = rustix::fs::fstatvfs(&self.file).to("measure the data directory")?;
        Ok(Space {
            pool_free: pool.f_bavail * pool.f_frsize,
            host_size: host.f_blocks * host.f_frsize,
            host_free: host.f_bavail * host.f_frsize,
        })
    }

    /// The bytes that all disks hold, each counted beyond its template, with saved memory, snapshots and volumes.
    pub fn total_bytes(&self) -> Result<u64> {
        let disks: u64 = self.ids()?.iter().map(|id| self.bytes(id)).sum();
        let volumes: u64 = self.volumes.items()?.iter().map(|item| item.stored_bytes).sum();
        Ok(disks + volumes + self.saved.total_bytes() + self.snapshots.total_bytes()?)
    }

    fn open_disk(&self, id: &str, flags: OFlags) -> Result<File> {
        match rustix::fs::openat(
            &self.disks,
            id,
            flags | OFlags::RDWR | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        ) {
            Err(rustix::io::Errno::NOENT) => Err(HostError::NotFound(id.to_owned())),
            other => other.map(File::from).to("open the disk"),
        }
    }

    fn lock(&self, id: &str) -> Result<File> {
        let disk = self.open_disk(id, OFlags::empty())?;
        wait::until("the disk to be unmounted", RELEASE_TIMEOUT, || {
            Ok(data_dir::try_lock(&disk).to("lock the disk")?.then_some(()))
        })?;
        Ok(disk)
    }

    /// An empty disk of this size, made on first use.
    pub fn template(&self, mib: u32) -> Result<File> {
        if mib < SMALLEST_DISK_MIB {
            return Err(HostError::Failed(format!("a disk needs at least {SMALLEST_DISK_MIB} MiB")));
        }
        let directory = path_of(&self.root).join(TEMPLATES);
        let path = directory.join(mib.to_string());
        let template = File::open(&path).or_else(|_| {
            let _making = self.making_template.lock();
            if !path.exists() {
                evict_templates(&directory);
                format_disk(&directory, mib, &path)?;
            }
            File::open(&path).to("open the disk template")
        })?;
        let metadata = template.metadata().to("measure the disk template")?;
        self.empty_bytes.lock().insert(metadata.len(), metadata.blocks() * 512);
        Ok(template)
    }
}

/// Fetches a new disk's few blocks in one go. Mounting would wait for each in turn.
fn read_ahead(disk: &File, template: &File) {
    let mut end = 0;
    while let Ok(start) = rustix::fs::seek(template, SeekFrom::Data(end))
        && let Ok(hole) = rustix::fs::seek(template, SeekFrom::Hole(start))
        && rustix::fs::fadvise(disk, start, NonZero::new(hole - start), Advice::WillNeed).is_ok()
    {
        end = hole;
    }
}

/// As large as the filesystem that holds it, so that only real free space limits it.
fn format_pool(data: &DataDir, path: &Path) -> Result<()> {
    let host = rustix::fs::statvfs(&data.path).to("measure the data directory")?;
    let size = (host.f_blocks * host.f_frsize).clamp(SMALLEST_POOL, LARGEST_POOL) / MIB * MIB;
    let options = "-q -f -m reflink=1 -s size=4096 -d cowextsize=1 -l size=64m";
    format(size, &path.with_extension("xfs.draft"), path, |draft| {
        Ok(MKFS_XFS.run(&words(options), Some(draft)).map(drop)?)
    })
}

fn format_disk(directory: &Path, mib: u32, path: &Path) -> Result<()> {
    let contents = directory.join("contents");
    for layer in ["upper", "work"].map(|name| contents.join(name)) {
        let made = fs::create_dir_all(&layer);
        made.and_then(|()| fs::set_permissions(&layer, Permissions::from_mode(0o755)))
            .to("lay out a disk")?;
    }
    let options = format!("{} -d {}", ext4_options(mib), contents.display());
    format(u64::from(mib) * MIB, &directory.join("draft"), path, |draft| {
        MKFS_EXT4.run(&words(&options), Some(draft))?;
        // A first mount's own note of this may not reach the hardware, and without it a journal is ignored.
        DEBUGFS.run(&["-w", "-R", "feature needs_recovery"], Some(draft))?;
        drop_backups(draft, mib).to("lay out a disk")
    })
}

/// Nothing reads the spare superblocks, and each would be one more extent to clone for every sandbox.
fn drop_backups(disk: &Path, mib: u32) -> io::Result<()> {
    const GROUP_BYTES: u64 = 128 * MIB;
    const BLOCK_BYTES: u64 = 4096;
    const DESCRIPTOR_BYTES: u64 = 64;
    // Rounded down, since a last group may be left out.
    let groups = u64::from(mib) * MIB / GROUP_BYTES;
    let length = BLOCK_BYTES + (groups * DESCRIPTOR_BYTES).next_multiple_of(BLOCK_BYTES);
    let (disk, hole) =
        (File::options().write(true).open(disk)?, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
    // They start the groups whose numbers are powers of these.
    for base in [3, 5, 7] {
        for group in std::iter::successors(Some(1), |group| Some(group * base)).take_while(|&it| it < groups)
        {
            rustix::fs::fallocate(&disk, hole, group * GROUP_BYTES, length)?;
        }
    }
    Ok(())
}

/// Quite empty, since some programs refuse a directory that has `lost+found`.
pub fn format_volume(mib: u32, path: &Path) -> Result<()> {
    if mib < SMALLEST_DISK_MIB {
        return Err(HostError::Failed(format!("a volume needs at least {SMALLEST_DISK_MIB} MiB")));
    }
    let options = format!("{},root_owner={VOLUME_OWNER}:{VOLUME_OWNER}", ext4_options(mib));
    format(u64::from(mib) * MIB, &path.with_extension("draft"), path, |draft| {
        MKFS_EXT4.run(&words(&options), Some(draft))?;
        Ok(DEBUGFS.run(&["-w", "-R", "rmdir lost+found"], Some(draft)).map(drop)?)
    })
}

/// Ends with the extended options, so that more can follow a comma.
fn ext4_options(mib: u32) -> String {
    // Packed metadata makes a template of few extents, which is quick to clone. The first allocation
    // reads the bitmaps of eight flex groups, so those are small.
    format!(
        "-q -F -b 4096 -I 256 -i 16384 -m 0 -G 2 -J size={} -O {DISK_FEATURES} \
         -E lazy_itable_init=1,lazy_journal_init=1,packed_meta_blocks=1",
        (mib / 256).clamp(4, 32),
    )
}

fn words(options: &str) -> Vec<&str> {
    options.split(' ').collect()
}

/// Makes a filesystem in `draft`, and names it `path` once it is whole and durable.
fn format(size: u64, draft: &Path, path: &Path, mkfs: impl Fn(&Path) -> Result<()>) -> Result<()> {
    // A killed host's mkfs may still be writing to the old draft.
    unless_absent(fs::remove_file(draft)).to_path("remove", draft)?;
    let file = File::create_new(draft).to_path("create", draft)?;
    file.set_len(size).to_path("size", draft)?;
    mkfs(&path_of(&file))?;
    file.sync_all().and_then(|()| fs::rename(draft, path)).to_path("save", path)?;
    File::open(path.with_file_name(".")).and_then(|directory| directory.sync_all()).to_path("save", path)
}

/// Callers choose disk sizes, so the templates need a bound.
fn evict_templates(directory: &Path) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut templates: Vec<(i64, PathBuf)> = entries
        .filter_map(|entry| {
            Some((entry.metadata().ok().filter(fs::Metadata::is_file)?.mtime(), entry.path()))
        })
        .collect();
    templates.sort();
    for (_, oldest) in templates.iter().rev().skip(TEMPLATES_KEPT - 1) {
        let _ = fs::remove_file(oldest);
    }
}
