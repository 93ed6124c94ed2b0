//! Commands on a data directory. They need no key, and so are for a person on the host.

mod data_dir;
mod detach;
mod down;
mod host_process;
mod key;
mod serve;
mod settings;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the server
    Serve(Box<serve::Serve>),
    /// Create, list and revoke API keys
    Key(key::Key),
    /// Pause every sandbox, and end the server and its host process
    Down(settings::Location),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Key(key) => block_on(key.run()),
            Self::Down(location) => block_on(down::run(location)),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// "1 sandbox", "2 sandboxes".
fn sandboxes(count: usize) -> String {
    format!("{count} sandbox{}", if count == 1 { "" } else { "es" })
}
