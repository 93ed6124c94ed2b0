//! The peers without a daemon. Each runs `true` and ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Ground;
use crate::plan::{MEMORY_BYTES, TASKS, VCPU};
use crate::tools;

const CPU_PERIOD_US: u32 = 100_000;

pub struct Runc {
    bundle: PathBuf,
}

impl Runc {
    pub(super) fn prepare(ground: &Ground) -> Result<Self> {
        Ok(Self { bundle: write_bundle(ground, json!(["true"]))? })
    }

    pub fn run(&self) -> Result<()> {
        tools::output(runc(&self.bundle).args(["run", "bench"])).map(drop)
    }
}

/// runc's own default configuration, with the shared limits.
pub(super) fn write_bundle(ground: &Ground, argv: Value) -> Result<PathBuf> {
    let bundle = ground.path(Ground::STATE);
    tools::output(tools::command("runc").arg("spec").current_dir(&bundle))?;
    let file = bundle.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
    config["root"]["path"] = json!(ground.path(Ground::ROOT));
    config["process"]["terminal"] = json!(false);
    config["process"]["args"] = argv;
    config["linux"]["cgroupsPath"] = json!(format!("{}/runc", ground.cgroup));
    let resources = &mut config["linux"]["resources"];
    resources["memory"] = json!({"limit": MEMORY_BYTES});
    resources["cpu"] = json!({"quota": VCPU * CPU_PERIOD_US, "period": CPU_PERIOD_US});
    resources["pids"] = json!({"limit": TASKS});
    fs::write(file, config.to_string())?;
    Ok(bundle)
}

pub(super) fn runc(bundle: &Path) -> Command {
    let mut runc = tools::command("runc");
    runc.arg("--root").arg(bundle.join("runc")).current_dir(bundle);
    runc
}

pub struct Runsc {
    pub(super) program: PathBuf,
    bundle: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Limits {
    Matching,
    None,
}

impl Runsc {
    pub const NAME: &str = "runsc";
    pub(super) const FLAGS: [&str; 2] = ["--network=none", "--overlay2=none"];

    /// Runs the bundle of `runc`.
    pub(super) fn prepare(runc: &Runc) -> Result<Self> {
        let mut candidates = std::env::split_paths(&tools::path_with_cached(Self::NAME)?).collect::<Vec<_>>();
        candidates.iter_mut().for_each(|directory| directory.push(Self::NAME));
        let program = candidates.into_iter().find(|program| program.is_file());
        Ok(Self { program: program.context("no runsc; run scripts/runsc.sh")?, bundle: runc.bundle.clone() })
    }

    pub fn run(&self, limits: Limits) -> Result<()> {
        let mut runsc = tools::command(&self.program);
        runsc.current_dir(&self.bundle).arg("--root").arg(self.bundle.join(Self::NAME));
        runsc.args(Self::FLAGS);
        runsc.args((limits == Limits::None).then_some("--ignore-cgroups"));
        tools::output(runsc.args(["run", "bench"])).map(drop)
    }
}

pub struct Bubblewrap {
    root: PathBuf,
}

impl Bubblewrap {
    pub(super) fn prepare(ground: &Ground) -> Self {
        Self { root: ground.path(Ground::ROOT) }
    }

    pub fn run(&self) -> Result<()> {
        let mut bwrap = tools::command("bwrap");
        bwrap.args(["--unshare-all", "--ro-bind"]).arg(&self.root);
        tools::output(bwrap.args(["/", "--proc", "/proc", "--dev", "/dev", "/usr/bin/true"])).map(drop)
    }
}
