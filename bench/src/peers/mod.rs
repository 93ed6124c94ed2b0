//! What Stint is compared with, all on its own base image.

mod checkpoint;
mod docker;
mod launchers;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub use checkpoint::Checkpointer;
pub use docker::Docker;
pub use launchers::{Bubblewrap, Limits, Runc, Runsc};

use crate::{kernel, tools};

// Fields are dropped in this order.
pub struct Peers {
    pub docker: Docker,
    pub runc: Runc,
    pub runsc: Option<Runsc>,
    pub bubblewrap: Bubblewrap,
    pub versions: String,
    _ground: Ground,
}

impl Peers {
    pub async fn start(image: &Path, with_runsc: bool) -> Result<Self> {
        let versions = ["dockerd", "runc", "bwrap"].map(|program| {
            let text = tools::output(tools::command(program).arg("--version"))?;
            Ok(text.split([',', '\n']).next().unwrap_or(program).replace(" version", ""))
        });
        let versions = versions.into_iter().collect::<Result<Vec<_>>>();
        let versions = versions.context("install docker.io, runc and bubblewrap")?.join(", ");
        let ground = Ground::lay(image)?;
        let runc = Runc::prepare(&ground)?;
        let runsc = with_runsc.then(|| Runsc::prepare(&runc)).transpose()?;
        Ok(Self {
            bubblewrap: Bubblewrap::prepare(&ground),
            docker: Docker::start(&ground, runsc.as_ref()).await?,
            runc,
            runsc,
            versions,
            _ground: ground,
        })
    }
}

/// The directory, mounts and parent cgroup that the peers share.
struct Ground {
    directory: TempDir,
    /// Relative, which runc takes as beneath its own cgroup (or beside it, on cgroup v2).
    cgroup: String,
}

impl Ground {
    /// The image, read-only.
    const ROOT: &str = "root";
    /// In memory, as `/run` is.
    const STATE: &str = "state";

    fn lay(image: &Path) -> Result<Self> {
        let directory = tools::scratch_directory()?;
        let cgroup = directory.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let ground = Self { directory, cgroup };
        let (root, state) = (ground.path(Self::ROOT), ground.path(Self::STATE));
        fs::create_dir(&root)?;
        fs::create_dir(&state)?;
        tools::output(tools::command("mount").args(["-t", "tmpfs", "tmpfs"]).arg(state))?;
        tools::output(tools::command("mount").args(["-t", "ext4", "-o", "ro,loop"]).arg(image).arg(root))?;
        Ok(ground)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Drop for Ground {
    fn drop(&mut self) {
        for name in [Self::ROOT, Self::STATE] {
            let _ = tools::output(tools::command("umount").arg("--lazy").arg(self.path(name)));
        }
        let everywhere = kernel::directories(Path::new("/sys/fs/cgroup"));
        for cgroup in everywhere.iter().rev().filter(|path| path.iter().any(|part| *part == *self.cgroup)) {
            if let Err(error) = fs::remove_dir(cgroup) {
                crate::report::progress(&format!("{} is left: {error}", cgroup.display()));
            }
        }
    }
}
