//! Commands on a data directory. They need no key, and so are for a person on the host.

mod account;
mod backup;
mod budget;
mod credit;
mod data_dir;
mod detach;
mod down;
mod enrolment;
mod explain;
mod history;
mod host_process;
mod hosts;
mod joining;
mod key;
mod ledger;
mod migrate;
mod person;
mod policy_file;
mod serve;
mod settings;
mod systemd;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the server
    Serve(Box<serve::Serve>),
    /// Create API keys, and set what they may do and spend
    Key(key::Key),
    /// Add the people who may use the console, and print their sign-in links
    Person(person::People),
    /// Limit what sandboxes with a label may cost
    Budget(OnData<budget::Action>),
    /// Prepay an account
    Credit(OnData<credit::Action>),
    /// List accounts, and set how many sandboxes they may have
    Account(OnData<account::Action>),
    /// Add up settled charges by key, label, product or day
    Usage(ledger::Usage),
    /// Check the ledger
    Ledger(OnData<ledger::Action>),
    /// Show what happened to sandboxes and credit, newest first
    Events(history::Events),
    /// Show who changed what, newest first
    Audit(history::Audit),
    /// List a cluster's hosts, and drain them
    Host(hosts::Hosts),
    /// Move a single machine's state into an empty PostgreSQL database, as a cluster's first host
    Migrate(migrate::Migrate),
    /// Pause every sandbox, and end the server and its host process
    Down(settings::Location),
    /// Write a data directory to one archive, after `stint down`
    Backup(backup::Backup),
    /// Unpack a backup into an empty data directory
    Restore(backup::Restore),
}

/// A family of commands that act on an existing data directory.
#[derive(clap::Args)]
pub struct OnData<Action: clap::Subcommand> {
    #[command(flatten)]
    location: settings::Location,
    #[command(subcommand)]
    action: Action,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Key(key) => block_on(key.run()),
            Self::Person(people) => block_on(people.run()),
            Self::Budget(on) => block_on(on.action.run(operator(on.location)?)),
            Self::Credit(on) => block_on(on.action.run(operator(on.location)?)),
            Self::Account(on) => block_on(on.action.run(operator(on.location)?)),
            Self::Usage(usage) => block_on(usage.run()),
            Self::Ledger(on) => block_on(on.action.run(operator(on.location)?)),
            Self::Events(events) => block_on(events.run()),
            Self::Audit(audit) => block_on(audit.run()),
            Self::Host(hosts) => block_on(hosts.run()),
            Self::Migrate(migrate) => block_on(migrate.run()),
            Self::Down(location) => block_on(down::run(location)),
            Self::Backup(backup) => block_on(backup.run()),
            Self::Restore(restore) => block_on(restore.run()),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn operator(location: settings::Location) -> Result<stint_control::Operator> {
    data_dir::DataDir::existing(location.settings()?.data_dir())?.operator()
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// "1 sandbox", "2 sandboxes".
fn sandboxes(count: usize) -> String {
    format!("{count} sandbox{}", if count == 1 { "" } else { "es" })
}
