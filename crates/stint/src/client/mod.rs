//! The commands that speak HTTP to a server.

mod attach;
mod connect;
mod copy;
mod images;
mod mcp;
mod network;
mod options;
mod ports;
pub mod private_server;
mod run;
mod sandboxes;
mod shell;
pub mod signals;
mod state;
mod top;
mod unpack;

use std::process::ExitCode;

use stint_client::Transition;

use crate::output;

/// What `run`, `exec` and `shell` exit with when Stint failed, rather than the command.
const OWN_FAILURE: u8 = 125;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command in a throwaway sandbox; needs no server
    Run(run::Run),
    /// Create a sandbox and print its id
    Create(sandboxes::Create),
    /// List sandboxes
    Ls(sandboxes::List),
    /// Watch what is running, and what it costs
    Top(top::Top),
    /// Run a command in a sandbox
    Exec(run::Exec),
    /// Open a terminal in a sandbox
    Shell(shell::Shell),
    /// Copy a file or directory into or out of a sandbox
    Cp(copy::Cp),
    /// Show or set the network rules of a sandbox, or list where it went
    #[command(subcommand)]
    Net(network::Net),
    /// Share a sandbox's HTTP port, and print its link
    Preview(ports::Preview),
    /// Forward a local TCP port to a sandbox's
    Forward(ports::Forward),
    /// Freeze sandboxes, keeping their processes, memory and files
    Pause(sandboxes::Targets),
    /// Let paused sandboxes run again
    Wake(sandboxes::Targets),
    /// End the processes of sandboxes, keeping their files
    Stop(sandboxes::Targets),
    /// Boot stopped sandboxes from their files
    Restart(sandboxes::Targets),
    /// Boot a sandbox again at another size, keeping its files
    Resize(state::Resize),
    /// Start copies of a sandbox, with its processes, and print their ids
    Fork(state::Fork),
    /// Capture sandboxes, to start others from
    #[command(subcommand)]
    Snapshot(state::Snapshot),
    /// Manage disks that outlive sandboxes
    #[command(subcommand)]
    Volume(state::Volume),
    /// Delete sandboxes and their files
    Rm(sandboxes::Targets),
    /// Pull, import, build and list custom images
    #[command(subcommand)]
    Image(images::Command),
    /// Give an agent sandboxes, as an MCP server on standard input and output
    Mcp(mcp::Mcp),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.dispatch());
        // A read of standard input may never return, so it is not waited for.
        runtime.shutdown_background();
        outcome
    }

    async fn dispatch(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(command) => Ok(pass_on(command.run().await)),
            Self::Exec(command) => Ok(pass_on(command.run().await)),
            Self::Shell(command) => Ok(pass_on(command.run().await)),
            Self::Create(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Image(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Mcp(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Ls(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Top(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Cp(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Net(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Preview(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Forward(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Resize(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Fork(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Snapshot(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Volume(command) => command.run().await.map(|()| ExitCode::SUCCESS),
            Self::Pause(targets) => targets.change(Transition::Pause).await,
            Self::Wake(targets) => targets.change(Transition::Wake).await,
            Self::Stop(targets) => targets.change(Transition::Stop).await,
            Self::Restart(targets) => targets.change(Transition::Restart).await,
            Self::Rm(targets) => targets.delete().await,
        }
    }
}

fn pass_on(status: anyhow::Result<u8>) -> ExitCode {
    ExitCode::from(status.unwrap_or_else(|error| {
        output::note(&format!("{error:#}"));
        OWN_FAILURE
    }))
}
