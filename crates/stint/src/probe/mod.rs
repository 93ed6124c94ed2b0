//! `stint probe`: tries a boundary's guards from inside, and judges from outside.

mod canaries;
mod checks;
mod init;
mod processes;
mod stage;
mod subject;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use serde::Serialize;
use stint_core::boundary::{Boundary, EMULATION_WARNING};

use crate::client::private_server;
use crate::client::signals::Signals;
use crate::output::{self, Format};
use checks::{Check, Verdict};
pub use init::Init;
use stage::Stage;

/// Enough for an emulated microVM on a busy machine.
const CHECK_TIME: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Probe {
    /// container, gvisor or microvm
    #[arg(long, env = "STINT_BOUNDARY", default_value_t, value_name = "NAME")]
    boundary: Boundary,
    /// Run only these checks
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    only: Vec<Check>,
    /// Probe the sandboxes of another build of Stint [default: this one]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Outcome {
    name: Check,
    result: &'static str,
    detail: String,
}

impl Probe {
    /// Exits with 1 unless every check passes.
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "the probe starts sandboxes, which needs root; use sudo"
        );
        private_server::prepare()?;
        // One thread, since it joins the stage's network.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let mut signals = Signals::catch()?;
            tokio::select! {
                ended = self.check_all() => ended,
                signal = signals.next() => Ok(ExitCode::from(signal.status())),
            }
        })
    }

    async fn check_all(&self) -> Result<ExitCode> {
        let program = self.program.as_ref().map_or_else(std::env::current_exe, std::path::absolute)?;
        ensure!(program.is_file(), "{} is no program", program.display());
        let stage = Stage::set(&program, self.boundary).await?;
        let mut outcomes = Vec::new();
        for &name in
            Check::value_variants().iter().filter(|it| self.only.is_empty() || self.only.contains(it))
        {
            if io::stderr().is_terminal() {
                output::note(&format!("checking {name}"));
            }
            let verdict = tokio::time::timeout(CHECK_TIME, name.run(&stage)).await;
            let verdict = verdict.unwrap_or_else(|_| Err(anyhow!("it did not end in {CHECK_TIME:?}")));
            let cleared = stage.clear().await;
            let (result, detail) = match (verdict, cleared) {
                (Ok(Verdict::Fail(detail)), _) => ("fail", detail),
                (Ok(Verdict::Pass(detail)), Ok(())) => ("pass", detail),
                (Err(error), _) | (_, Err(error)) => ("error", format!("{error:#}")),
            };
            outcomes.push(Outcome { name, result, detail });
        }
        self.report(&outcomes, stage.is_emulated())
    }

    fn report(&self, outcomes: &[Outcome], emulated: bool) -> Result<ExitCode> {
        let (passed, total) = (outcomes.iter().filter(|it| it.result == "pass").count(), outcomes.len());
        let whole = serde_json::json!({
            "boundary": self.boundary,
            "emulated": emulated,
            "ok": passed == total,
            "passed": passed,
            "total": total,
            "checks": outcomes,
        });
        let rows = outcomes.iter().map(|it| [it.name.to_string(), it.result.to_owned(), it.detail.clone()]);
        self.format.table(&whole, ["CHECK", "RESULT", "DETAIL"], rows)?;
        if !self.format.json {
            output::line(&format!("\n{passed} of {total} passed on {}", self.boundary))?;
        }
        if emulated {
            output::note(&format!("whatever the result, {EMULATION_WARNING}"));
        }
        Ok(if passed == total { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
