//! The `stint` binary: the server, its host process and the command line.

#![forbid(unsafe_code)]

mod client;
mod machine;
mod operator;
mod output;
mod probe;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Sandboxes for AI agents, with limits that an agent cannot lift.
#[derive(Parser)]
#[command(name = "stint", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(client::Command),
    #[command(flatten)]
    Operator(operator::Command),
    #[command(flatten)]
    Machine(machine::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

// No runtime starts here: the host process must enter its namespaces while it has one thread.
fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Client(command) => command.run(),
        Command::Operator(command) => command.run(),
        Command::Machine(command) => command.run(),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        output::note(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stint", &mut script);
    output::bytes(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[test]
fn the_command_tree_is_consistent() {
    Cli::command().debug_assert();
}
