//! `stint doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use stint_core::boundary::{Boundary, EMULATION_WARNING};
use stint_host::Check;
use stint_wire::host::{Acceleration, Offer};

use super::trial::Trial;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Doctor {
    /// A data directory that may already hold the default image
    #[arg(long, env = "STINT_DATA_DIR", default_value = super::DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where built images and helper programs are kept
    #[arg(long, env = "STINT_CACHE_DIR", default_value = stint_host::DEFAULT_CACHE_DIR, value_name = "DIR")]
    cache_dir: PathBuf,
    /// The boundary that must work for the exit status to be 0
    #[arg(long, env = "STINT_BOUNDARY", default_value_t, value_name = "NAME")]
    boundary: Boundary,
    /// Try microVMs on KVM; false never opens /dev/kvm [default: true]
    #[arg(long, env = "STINT_KVM", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    kvm: Option<bool>,
    /// Try microVMs under emulation, where KVM does not work [default: false]
    #[arg(long, env = "STINT_ALLOW_EMULATION", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    allow_emulation: Option<bool>,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    /// Exits with 1 if sandboxes cannot run here.
    pub fn run(self) -> Result<ExitCode> {
        let mut checks = stint_host::checks();
        checks.push(Check::new("default image", self.default_image()));
        if checks.iter().all(|check| check.ok) {
            match Trial::begin(&self.cache_dir) {
                Ok(trial) => checks.extend(Boundary::ALL.into_iter().flat_map(|it| self.try_out(&trial, it))),
                Err(error) => checks.push(Check::new("host process", Err(format!("{error:#}")))),
            }
        }
        // Sandboxes run without the other boundaries, and without saving memory.
        let ok = checks.iter().any(|check| check.ok && check.name == self.boundary.name());
        let rows = checks.iter().map(|check| {
            [check.name.as_str(), if check.ok { "ok" } else { "missing" }, &check.detail].map(str::to_owned)
        });
        self.format.table(
            &serde_json::json!({ "ok": ok, "checks": checks }),
            ["CHECK", "RESULT", "DETAIL"],
            rows,
        )?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn try_out(&self, trial: &Trial, boundary: Boundary) -> Vec<Check> {
        let check =
            |name: String, found: Result<String>| Check::new(name, found.map_err(|it| format!("{it:#}")));
        let started = trial.start(boundary, Acceleration::from_settings(self.kvm, self.allow_emulation));
        let saved = started.is_ok().then(|| {
            let saved = trial.save_and_wake(boundary).map(|()| "a sandbox was saved and woken".to_owned());
            check(format!("{boundary}: saving memory"), saved)
        });
        [check(boundary.to_string(), started.map(describe))].into_iter().chain(saved).collect()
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

fn describe(offer: Offer) -> String {
    let parts = ["a sandbox ran", &offer.detail, if offer.emulated { EMULATION_WARNING } else { "" }];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}
