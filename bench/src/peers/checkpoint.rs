//! `runc checkpoint` and `runc restore`, with the CRIU that Stint uses.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Ground, launchers};
use crate::stats::ms_since;
use crate::tools;

const NAME: &str = "heap";

pub struct Checkpointer {
    pub versions: String,
    bundle: PathBuf,
    /// On the same filesystem as Stint's data directory.
    images: PathBuf,
    search_path: OsString,
    _ground: Ground,
}

impl Checkpointer {
    /// Starts a container of `argv`, which makes `ready` once it is.
    pub async fn start(image: &Path, argv: &[&str], ready: &str) -> Result<Self> {
        let search_path = tools::path_with_cached("criu")?;
        let version = |program| -> Result<String> {
            let text = tools::output(tools::command(program).env("PATH", &search_path).arg("--version"))?;
            Ok(text.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default().to_owned())
        };
        let versions = format!("runc {}, CRIU {}", version("runc")?, version("criu")?);
        let ground = Ground::lay(image)?;
        let bundle = launchers::write_bundle(&ground, json!(argv))?;
        let peer = Self { versions, bundle, images: ground.path("images"), search_path, _ground: ground };
        peer.detach(&["run"])?;
        let is_ready =
            async || Ok(tools::output(peer.runc().args(["exec", NAME, "test", "-e", ready])).is_ok());
        ensure!(tools::within(Duration::from_secs(60), is_ready).await?, "runc's container did not start");
        Ok(peer)
    }

    /// The milliseconds of a checkpoint, and of the restore after it.
    pub fn cycle(&self) -> Result<[f64; 2]> {
        let _ = fs::remove_dir_all(&self.images);
        let images = format!("--image-path={}", self.images.display());
        let started = Instant::now();
        tools::output(self.runc().args(["checkpoint", &images, NAME]))?;
        let checkpoint = ms_since(started);
        let _ = tools::output(self.runc().args(["delete", "--force", NAME]));
        // runc leaves its images unwritten, and neither its restore nor Stint should wait for them.
        rustix::fs::syncfs(File::open(&self.images)?)?;
        let started = Instant::now();
        self.detach(&["restore", &images])?;
        Ok([checkpoint, ms_since(started)])
    }

    /// The container keeps runc's streams, so reading them would never end.
    fn detach(&self, arguments: &[&str]) -> Result<()> {
        let log = self.bundle.join("log");
        let mut runc = self.runc();
        runc.arg("--log").arg(&log).args(arguments).args(["--detach", NAME]);
        let status = runc.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        ensure!(status.success(), "runc {} failed: {}", arguments[0], tools::tail(&log));
        Ok(())
    }

    fn runc(&self) -> Command {
        let mut runc = launchers::runc(&self.bundle);
        runc.env("PATH", &self.search_path);
        runc
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        let _ = tools::output(self.runc().args(["delete", "--force", NAME]));
    }
}
