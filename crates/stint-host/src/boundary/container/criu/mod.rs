//! Saves and restores a container's processes with CRIU. `docs/memory.md` tells how.

mod dev;
mod image;
pub mod jail;
mod loopback;
mod protobuf;
mod restore;
mod save;
mod session;
mod tree;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};
use stint_image::Tool;

use crate::error::{Context, HostError, Result};

/// Earlier versions pass `criu check` on a recent kernel, and then fail a real dump.
const OLDEST: (u32, u32) = (4, 2);
const INSTALLED: Tool = Tool { program: "criu", package: "criu" };
const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/criu-shim.so"));

/// Stint's own files, beside CRIU's images.
const EXTERNALS: &str = "externals.json";
const DEV: &str = "dev";
const GUEST: &str = "guest";

/// The names under which CRIU's images refer to what a restore must supply.
#[derive(Serialize, Deserialize)]
struct Externals {
    guest: String,
    oom_counter: String,
    listener: String,
    connection: String,
}

/// Mounts that Stint makes again, by where the sandbox sees them and where CRIU finds them.
const EXTERNAL_MOUNTS: [(&str, &str); 3] =
    [("/dev", "/sandbox/dev"), ("/dev/pts", "/sandbox/pts"), ("/sys", "/sys")];

pub struct Criu {
    path: PathBuf,
    program: File,
    shim: File,
    /// What CRIU found out about the kernel on its first run, which took it long.
    kernel_facts: Mutex<Option<Vec<u8>>>,
}

/// Looks for CRIU until it is found, so that installing it needs no restart.
pub struct Finder {
    cache_dir: PathBuf,
    found: Mutex<Option<Arc<Criu>>>,
}

impl Finder {
    pub fn new(cache_dir: &Path) -> Self {
        Self { cache_dir: cache_dir.to_owned(), found: Mutex::default() }
    }

    pub fn find(&self) -> Result<Arc<Criu>> {
        let mut found = self.found.lock();
        if found.is_none() {
            let mut candidates = [self.cache_dir.join("criu/criu")].into_iter().chain(INSTALLED.locate());
            *found = candidates.find(|path| is_new_enough(path)).map(Criu::open).transpose()?.map(Arc::new);
        }
        found.clone().ok_or_else(|| {
            let ((major, minor), cache) = (OLDEST, self.cache_dir.display());
            HostError::Unsupported(format!(
                "saving memory needs CRIU {major}.{minor} or newer; install it, or build it with \
                 `STINT_CACHE_DIR={cache} scripts/criu.sh` in Stint's source or its share/stint directory"
            ))
        })
    }
}

impl Criu {
    fn open(path: PathBuf) -> Result<Self> {
        let create = |flags| rustix::fs::memfd_create("criu-shim", MemfdFlags::CLOEXEC | flags);
        // Linux before 6.3 does not know the flag.
        let shim = create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()));
        let mut shim = File::from(shim.to("prepare CRIU")?);
        shim.write_all(SHIM).to("prepare CRIU")?;
        let program = File::open(&path).to_path("open", &path)?;
        Ok(Self { path, program, shim, kernel_facts: Mutex::default() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn is_new_enough(path: &Path) -> bool {
    let output = Command::new(path).args(["--no-default-config", "--version"]).stdin(Stdio::null()).output();
    output.is_ok_and(|output| version(&String::from_utf8_lossy(&output.stdout)) >= Some(OLDEST))
}

fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.strip_prefix("Version: ")?.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let outputs =
            ["Version: 3.17.1\n", "Version: 4.1.1\n", "Version: 4.2\nGitID: x\n", "Version: 4.10.0\n", ""];
        assert_eq!(outputs.map(|it| version(it) >= Some(OLDEST)), [false, false, true, true, false]);
    }
}
