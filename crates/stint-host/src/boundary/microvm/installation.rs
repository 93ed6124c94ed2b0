//! Finding QEMU and the guest's kernel, as `scripts/microvm.sh` leaves them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use stint_image::Tool;

use crate::boundary::GUEST;
use crate::error::{Context, HostError, Result};

const QEMU: Tool = Tool { program: "qemu-system-x86_64", package: "qemu-system-x86" };
/// The first to take KVM as a descriptor, and a read-only file as memory.
const OLDEST_QEMU: u32 = 9;

pub struct Installation {
    pub qemu: PathBuf,
    pub qemu_version: String,
    pub kernel: PathBuf,
    pub kernel_release: String,
    pub modules: PathBuf,
    /// Changes with QEMU, the kernel and the guest, and at each boot of the host, whose processor may differ.
    pub digest: String,
    stamps: String,
}

pub struct Finder {
    kernel_dir: PathBuf,
    last: Mutex<Option<Arc<Installation>>>,
}

impl Finder {
    pub fn new(cache_dir: &Path) -> Self {
        Self { kernel_dir: cache_dir.join("kernel"), last: Mutex::default() }
    }

    /// Notices an upgrade, and is cheap otherwise.
    pub fn find(&self) -> Result<Arc<Installation>> {
        if !cfg!(target_arch = "x86_64") {
            return Err(HostError::Unsupported("the microvm boundary needs an x86-64 machine".to_owned()));
        }
        let qemu = QEMU.locate().map_err(|_| missing("QEMU is not installed"))?;
        let kernel = self.kernel_dir.join("vmlinuz");
        let stamp = |path: &Path| {
            let file = fs::metadata(path).map_err(|_| missing(&format!("{} is missing", path.display())))?;
            Ok::<_, HostError>(format!("{} {} {} ", file.ino(), file.len(), file.mtime()))
        };
        let stamps = stamp(&qemu)? + &stamp(&kernel)?;
        let mut last = self.last.lock();
        if let Some(known) = last.as_ref().filter(|it| it.stamps == stamps) {
            return Ok(known.clone());
        }
        let banner = QEMU.run(&["--version"], None)?;
        let version = version_in(&banner)
            .ok_or_else(|| missing(&format!("{} is not QEMU {OLDEST_QEMU} or newer", qemu.display())))?;
        let read = |path: &Path| fs::read_to_string(path).to_path("read", path);
        let boot_id = read("/proc/sys/kernel/random/boot_id".as_ref())?;
        let digest = Sha256::new().chain_update(&stamps).chain_update(boot_id).chain_update(GUEST).finalize();
        let installation = Installation {
            qemu,
            qemu_version: format!("QEMU {version}"),
            kernel,
            kernel_release: read(&self.kernel_dir.join("release"))?.trim().to_owned(),
            modules: self.kernel_dir.join("modules"),
            digest: hex::encode(&digest[..8]),
            stamps,
        };
        Ok(last.insert(installation.into()).clone())
    }
}

/// Without the patch level, which changes no saved state.
fn version_in(banner: &str) -> Option<String> {
    let mut numbers = banner.split_once("version ")?.1.split(['.', ' ', '\n']).map(str::parse::<u32>);
    let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    (major >= OLDEST_QEMU).then(|| format!("{major}.{minor}"))
}

fn missing(problem: &str) -> HostError {
    let remedy = "run scripts/microvm.sh in Stint's source or its share/stint directory";
    HostError::Unsupported(format!("{problem}; {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::version_in;

    #[test]
    fn only_a_new_enough_qemu_is_taken() {
        assert_eq!(version_in("QEMU emulator version 10.0.2 (Debian 1:10.0.2)\n").as_deref(), Some("10.0"));
        assert_eq!(version_in("QEMU emulator version 8.2.2\n"), None);
        assert_eq!(version_in("something else"), None);
    }
}
