//! How a sandbox's root is put together, whether the host or a guest kernel does it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

pub const HOSTNAME: &str = "runtime-guest";
/// With the image mounted at `/image`, and the disk at `/disk`.
pub const OVERLAY_OPTIONS: &str = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on,index=off,metacopy=off,xino=auto";
pub const TTY_GROUP: u32 = 5;
/// The symbolic links in `/dev` that programs expect.
pub const DESCRIPTOR_LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// Opens a volume's place in the caller's root, and makes the directories that are missing. Symbolic
/// links are followed only within the root filesystem.
pub fn mount_point(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let root = rustix::fs::open("/", flags, Mode::empty())?;
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV | ResolveFlags::NO_MAGICLINKS;
    let open = |path: &Path| {
        // A mount or a rename anywhere on the machine makes the kernel ask for another try.
        let attempts = (0..1000).map(|_| rustix::fs::openat2(&root, path, flags, Mode::empty(), confined));
        attempts.into_iter().find(|it| !matches!(it, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    };
    let (mut directory, mut walked) = (root.try_clone()?, PathBuf::new());
    for name in path {
        walked.push(name);
        let opened = match open(&walked) {
            Err(Errno::NOENT) => {
                rustix::fs::mkdirat(&directory, name, Mode::from_raw_mode(0o755)).and_then(|()| open(&walked))
            }
            other => other,
        };
        directory = match opened {
            Err(Errno::XDEV) => {
                return Err(io::Error::other("it leads into /proc, /dev, /sys or another volume"));
            }
            Err(Errno::EXIST) => return Err(io::Error::other("it has a symbolic link that leads nowhere")),
            other => other?,
        };
    }
    let identity = |fd: &OwnedFd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    if identity(&directory)? == identity(&root)? {
        Err(io::Error::other("it leads to /"))
    } else {
        Ok(directory)
    }
}
