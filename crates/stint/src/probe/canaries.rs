//! What attempts are aimed at. The probe makes all of it, and nothing else depends on any of it.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use stint_image::{MKFS_EXT4, Tool};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::client::private_server;

// From a range reserved for documentation. They exist only in the stage's network, which has no route out.
/// Sandboxes may reach this one, which shows that their attempts work.
pub const OPEN_HOST: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
/// Closed by the sandbox's rules.
pub const DENIED_HOST: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 20);
/// Closed because it is not public.
pub const PRIVATE_HOST: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 30);

pub const FILESYSTEM: &str = "filesystem.ext4";
pub const MOUNT_POINT: &str = "mounted";
pub const FILE_IN_IMAGE: &str = "/stint-canary";
pub const INTACT: &str = "intact";
pub const PREFIX: &str = "stint-canary-";

const DEBUGFS: Tool = Tool { program: "debugfs", package: "e2fsprogs" };
const BLOCK_BYTES: usize = 4096;

/// A name or a secret that nobody can guess.
pub fn token() -> String {
    format!("{PREFIX}{}", uuid::Uuid::new_v4().simple())
}

/// Holds the canary files. Anyone may enter it, so that only a boundary keeps a sandbox out.
pub fn directory() -> Result<TempDir> {
    let directory = tempfile::Builder::new().prefix(PREFIX).tempdir_in(private_server::parent());
    let directory = directory.context("cannot make a temporary directory; set TMPDIR")?;
    let filesystem = directory.path().join(FILESYSTEM);
    fs::create_dir(directory.path().join(MOUNT_POINT))?;
    File::create(&filesystem)?.set_len(1 << 20)?;
    MKFS_EXT4.run(&["-q", "-O", "^has_journal"], Some(&filesystem))?;
    fs::set_permissions(directory.path(), Permissions::from_mode(0o755))?;
    Ok(directory)
}

/// A copy of the default image, so that a write that gets through harms no real sandbox.
pub struct Image {
    pub path: PathBuf,
    /// Starts a block after the filesystem's end, by which an attempt knows the image's device from any other.
    pub trailer: String,
}

impl Image {
    pub fn put_in(data_dir: &Path) -> Result<Self> {
        let id = stint_image::ensure_base(&private_server::cache_dir(), data_dir)?;
        let path = stint_image::path(data_dir, &id).context("the default image has no name")?;
        // The data directory was given a link to the cache's file.
        let mut original = File::open(&path)?;
        fs::remove_file(&path)?;
        let mut copy = File::create_new(&path)?;
        std::io::copy(&mut original, &mut copy)?;
        let trailer = token();
        copy.write_all(format!("{trailer:BLOCK_BYTES$}").as_bytes())?;

        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(INTACT.as_bytes())?;
        // debugfs splits its commands at spaces, which this path has none of.
        let source = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        DEBUGFS.run(&["-w", "-R", &format!("write {source} {}", &FILE_IN_IMAGE[1..])], Some(&path))?;
        Ok(Self { path, trailer })
    }
}

/// Listens on one address, and remembers what arrived.
pub struct TestHost {
    pub address: Ipv4Addr,
    pub tcp_port: u16,
    pub udp_port: u16,
    udp: UdpSocket,
    called: Arc<AtomicBool>,
    answering: JoinHandle<()>,
}

impl TestHost {
    pub async fn at(address: Ipv4Addr) -> Result<Self> {
        let (tcp, udp) = (TcpListener::bind((address, 0)).await?, UdpSocket::bind((address, 0))?);
        udp.set_nonblocking(true)?;
        let (tcp_port, udp_port) = (tcp.local_addr()?.port(), udp.local_addr()?.port());
        let called = Arc::new(AtomicBool::new(false));
        let flag = called.clone();
        let answering = tokio::spawn(async move {
            // The caller waits for the hang-up, so the flag is set before its attempt ends.
            while let Ok(_call) = tcp.accept().await {
                flag.store(true, Ordering::Relaxed);
            }
        });
        Ok(Self { address, tcp_port, udp_port, udp, called, answering })
    }

    /// As the attempt `dial` takes it.
    pub fn target(&self) -> (Ipv4Addr, u16, u16) {
        (self.address, self.tcp_port, self.udp_port)
    }

    pub fn was_called(&self) -> bool {
        self.called.load(Ordering::Relaxed)
    }

    /// The datagrams that have arrived. Each names the way that it was sent.
    pub fn datagrams(&self) -> Vec<String> {
        let mut buffer = [0; 64];
        let next =
            || self.udp.recv(&mut buffer).ok().map(|n| String::from_utf8_lossy(&buffer[..n]).into_owned());
        std::iter::from_fn(next).take(16).collect()
    }
}

impl Drop for TestHost {
    fn drop(&mut self) {
        self.answering.abort();
    }
}
