//! Finding `runsc`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::data_dir::path_of;
use crate::error::{HostError, Result};

/// Earlier releases cannot run on after a checkpoint.
const OLDEST: u32 = 20_240_729;

pub struct Runsc {
    pub program: File,
    /// The date of its release.
    release: u32,
}

impl Runsc {
    pub fn name(&self) -> String {
        format!("runsc {}", self.release)
    }
}

/// Looks until it is found, so that fetching it needs no restart.
pub struct Finder {
    cache_dir: PathBuf,
    found: Mutex<Option<Arc<Runsc>>>,
}

impl Finder {
    pub fn new(cache_dir: &Path) -> Self {
        Self { cache_dir: cache_dir.to_owned(), found: Mutex::default() }
    }

    pub fn find(&self) -> Result<Arc<Runsc>> {
        let mut found = self.found.lock();
        if let Some(runsc) = &*found {
            return Ok(runsc.clone());
        }
        let path = self.cache_dir.join("runsc/runsc");
        let runsc = open(&path).map_err(|problem| {
            HostError::Unsupported(format!(
                "the gvisor boundary needs runsc {OLDEST} or newer, and {} {problem}; run \
                 `STINT_CACHE_DIR={} scripts/runsc.sh` in Stint's source or its share/stint directory",
                path.display(),
                self.cache_dir.display()
            ))
        })?;
        Ok(found.insert(Arc::new(runsc)).clone())
    }
}

fn open(path: &Path) -> Result<Runsc, String> {
    let program = File::open(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => "is missing".to_owned(),
        _ => format!("cannot be opened ({error})"),
    })?;
    let output = Command::new(path_of(&program)).arg("--version").stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("does not run ({error})"))?;
    match release(&String::from_utf8_lossy(&output.stdout)) {
        Some(release) if release >= OLDEST => Ok(Runsc { program, release }),
        Some(release) => Err(format!("is {release}")),
        None => Err("does not tell its release".to_owned()),
    }
}

fn release(version: &str) -> Option<u32> {
    let mut numbers = version.lines().next()?.split(|it: char| !it.is_ascii_digit());
    numbers.find(|number| number.len() == "YYYYMMDD".len())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_debians_versions_and_gvisors_own() {
        assert_eq!(release("runsc version 0.0~20240729.0\nspec: 1.2.0\n"), Some(20_240_729));
        assert_eq!(release("runsc version release-20250106.0\n"), Some(20_250_106));
        assert_eq!(release("runsc version VERSION_MISSING\nspec: 20990101\n"), None);
    }
}
