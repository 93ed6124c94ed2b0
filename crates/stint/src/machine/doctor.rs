//! `stint doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use stint_host::Check;

use super::probe;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Doctor {
    /// A data directory that may already hold the default image
    #[arg(long, env = "STINT_DATA_DIR", default_value = super::DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where built images are kept
    #[arg(long, env = "STINT_CACHE_DIR", default_value = "/var/cache/stint", value_name = "DIR")]
    cache_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    /// Exits with 1 if sandboxes cannot run here.
    pub fn run(self) -> Result<ExitCode> {
        let mut checks = stint_host::checks();
        checks.push(Check::new("default image", self.default_image()));
        let ok = checks.iter().all(|check| check.ok);
        // Sandboxes run without this, so it does not count.
        if ok {
            let probed = probe::save_and_wake(&self.cache_dir);
            checks.push(Check::new("saving memory", probed.map_err(|error| format!("{error:#}"))));
        }
        let rows = checks.iter().map(|check| {
            [check.name, if check.ok { "ok" } else { "missing" }, &check.detail].map(str::to_owned)
        });
        self.format.table(
            &serde_json::json!({ "ok": ok, "checks": checks }),
            ["CHECK", "RESULT", "DETAIL"],
            rows,
        )?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn default_image(&self) -> Result<String, String> {
        match [&self.data_dir, &self.cache_dir].into_iter().find(|it| stint_image::find_base(it).is_some()) {
            Some(directory) => Ok(format!("in {}", directory.display())),
            None => stint_image::check_build_tools()
                .map(|()| "will be built on first use".to_owned())
                .map_err(|error| error.to_string()),
        }
    }
}
