//! Commands about this machine, which need no server.

mod doctor;
mod trial;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::{output, probe};

const DEFAULT_DATA_DIR: &str = "/var/lib/stint";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what this machine supports, and how to get the rest
    Doctor(doctor::Doctor),
    /// Check, from inside throwaway sandboxes, that a boundary's guards are in place
    Probe(probe::Probe),
    /// End a data directory's sandboxes, and delete them with all keys and records
    Purge {
        /// The data directory [default: /var/lib/stint]
        #[arg(long, env = "STINT_DATA_DIR", value_name = "DIR")]
        data_dir: Option<PathBuf>,
        /// Confirm that everything may be deleted
        #[arg(long)]
        yes: bool,
    },
    #[command(hide = true)]
    HostProcess {
        #[arg(long)]
        data_dir: PathBuf,
    },
    #[command(hide = true, name = stint_host::LAUNCHER_COMMAND)]
    HostLauncher,
    #[command(hide = true)]
    ProbeInit(probe::Init),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Doctor(doctor) => return doctor.run(),
            Self::Probe(probe) => return probe.run(),
            Self::ProbeInit(init) => return init.run(),
            Self::Purge { data_dir, yes } => purge(data_dir, yes)?,
            Self::HostProcess { data_dir } => {
                tracing_subscriber::fmt()
                    .with_writer(io::stderr)
                    .with_ansi(io::stderr().is_terminal())
                    .init();
                stint_host::serve(&data_dir)?;
            }
            Self::HostLauncher => stint_host::run_launcher()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn purge(data_dir: Option<PathBuf>, confirmed: bool) -> Result<()> {
    // The file may name another directory than the default, and a wrong guess would delete the wrong one.
    ensure!(
        data_dir.is_some() || std::env::var_os("STINT_CONFIG").is_none(),
        "purge does not read STINT_CONFIG; name the directory with --data-dir"
    );
    let data_dir = data_dir.unwrap_or_else(|| DEFAULT_DATA_DIR.into());
    let shown = data_dir.display();
    ensure!(confirmed, "this deletes every sandbox, key and record in {shown}; add --yes to go ahead");
    stint_host::purge(&data_dir)?;
    if data_dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        output::note(&format!("{shown} also holds files that are not Stint's; they are kept"));
    }
    Ok(())
}
