//! The peers without a daemon. Each runs `true` and ends.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::Ground;
use crate::plan::{MEMORY_BYTES, TASKS, VCPU};
use crate::tools;

const CPU_PERIOD_US: u32 = 100_000;

pub struct Runc {
    bundle: PathBuf,
}

impl Runc {
    /// runc's own default configuration, with the shared limits.
    pub(super) fn prepare(ground: &Ground) -> Result<Self> {
        let bundle = ground.path(Ground::STATE);
        tools::output(tools::command("runc").arg("spec").current_dir(&bundle))?;
        let file = bundle.join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
        config["root"]["path"] = json!(ground.path(Ground::ROOT));
        config["process"]["terminal"] = json!(false);
        config["process"]["args"] = json!(["true"]);
        config["linux"]["cgroupsPath"] = json!(format!("{}/runc", ground.cgroup));
        let resources = &mut config["linux"]["resources"];
        resources["memory"] = json!({"limit": MEMORY_BYTES});
        resources["cpu"] = json!({"quota": VCPU * CPU_PERIOD_US, "period": CPU_PERIOD_US});
        resources["pids"] = json!({"limit": TASKS});
        fs::write(file, config.to_string())?;
        Ok(Self { bundle })
    }

    pub fn run(&self) -> Result<()> {
        let mut runc = tools::command("runc");
        runc.arg("--root").arg(self.bundle.join("runc")).args(["run", "bench"]).current_dir(&self.bundle);
        tools::output(&mut runc).map(drop)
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
