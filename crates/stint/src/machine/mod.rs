//! Commands about this machine, which need no server.

mod doctor;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what this machine supports, and how to get the rest
    Doctor(doctor::Doctor),
    /// End a data directory's sandboxes, and delete them with all keys and records
    Purge {
        #[arg(long, env = "STINT_DATA_DIR", default_value = "/var/lib/stint", value_name = "DIR")]
        data_dir: PathBuf,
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
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Doctor(doctor) => return doctor.run(),
            Self::Purge { data_dir, yes: false } => {
                bail!(
                    "this deletes every sandbox, key and record in {}; add --yes to go ahead",
                    data_dir.display()
                )
            }
            Self::Purge { data_dir, yes: true } => {
                stint_host::purge(&data_dir)?;
                if data_dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
                    output::note(&format!(
                        "{} also holds files that are not Stint's; they are kept",
                        data_dir.display()
                    ));
                }
            }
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
