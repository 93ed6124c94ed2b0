//! `stint key`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use stint_control::{KeySummary, NewKey};
use stint_core::Micros;
use stint_core::policy::Policy;

use super::data_dir::DataDir;
use super::settings::Location;
use super::{explain, policy_file};
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Key {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it. Only its digest is kept, so it cannot be shown again
    Create {
        name: String,
        /// The account that it belongs to, which is made if need be
        #[arg(long, default_value = "default", value_name = "NAME")]
        account: String,
        /// The most that it may spend in any 24 hours, in dollars
        #[arg(long, value_name = "USD")]
        daily_limit: Option<Micros>,
        /// A TOML file of ceilings that it cannot lift
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// It reads the account's records, and changes nothing
        #[arg(long)]
        read_only: bool,
        /// It also reads the records of the account's other keys
        #[arg(long)]
        account_wide: bool,
    },
    /// List keys, oldest first
    Ls(Format),
    /// Change a key's daily limit or policy. The sandboxes that it has are bound too
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        /// Its name or id
        name: String,
        /// The most that it may spend in any 24 hours, in dollars
        #[arg(long, value_name = "USD", group = "change")]
        daily_limit: Option<Micros>,
        /// Remove its daily limit
        #[arg(long, group = "change", conflicts_with = "daily_limit")]
        no_daily_limit: bool,
        /// Replace its policy with this TOML file
        #[arg(long, value_name = "FILE", group = "change")]
        policy: Option<PathBuf>,
        /// Remove its policy
        #[arg(long, group = "change", conflicts_with = "policy")]
        no_policy: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show the worst that a key can cost in a day, and which limit stops each runaway
    Explain {
        /// Its name or id
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Pause a key's sandboxes, and let it only read, until it is unblocked
    Block {
        /// Its name or id
        name: String,
    },
    /// Let a blocked key work again. Its sandboxes stay paused until they are used
    Unblock {
        /// Its name or id
        name: String,
    },
    /// Make a key stop working, and stop its sandboxes
    Revoke {
        /// Its name or id
        name: String,
        /// Delete its sandboxes, disks included
        #[arg(long)]
        delete_sandboxes: bool,
    },
}

impl Key {
    pub async fn run(self) -> Result<()> {
        let settings = self.location.settings()?;
        let existing = || DataDir::existing(settings.data_dir())?.operator();
        match self.action {
            Action::Create { name, account, daily_limit, policy, read_only, account_wide } => {
                let policy = policy.as_deref().map(policy_file::read).transpose()?;
                let new = NewKey { name, account, daily_limit, read_only, account_wide, policy };
                let (_, secret) = DataDir::create(settings.data_dir())?.operator()?.create_key(new).await?;
                output::line(&secret)?;
            }
            Action::Ls(format) => {
                let keys: Vec<_> = existing()?.keys().await?.into_iter().map(Listed::from).collect();
                format.table(&keys, HEADER, keys.iter().map(Listed::row))?;
            }
            Action::Set { name, daily_limit, no_daily_limit, policy, no_policy, format } => {
                let (operator, policy) = (existing()?, policy.as_deref().map(policy_file::read).transpose()?);
                if policy.is_some() || no_policy {
                    operator.set_policy(&name, policy).await?;
                }
                if daily_limit.is_some() || no_daily_limit {
                    operator.set_daily_limit(&name, daily_limit).await?;
                }
                let key = Listed::from(operator.key(&name).await?);
                format.table(&key, HEADER, [key.row()])?;
            }
            Action::Explain { name, format } => explain::run(&existing()?, &name, format).await?,
            Action::Block { name } => {
                let key = existing()?.set_blocked(&name, true).await?;
                output::note(&format!("blocked {:?}; the server pauses its sandboxes", key.name));
            }
            Action::Unblock { name } => {
                output::note(&format!("unblocked {:?}", existing()?.set_blocked(&name, false).await?.name));
            }
            Action::Revoke { name, delete_sandboxes } => {
                let key = existing()?.revoke_key(&name, delete_sandboxes).await?;
                let fate = if delete_sandboxes { "deletes" } else { "stops" };
                output::note(&format!("revoked {:?}; the server {fate} its sandboxes", key.name));
            }
        }
        Ok(())
    }
}

const HEADER: [&str; 8] =
    ["NAME", "ACCOUNT", "ACCESS", "POLICY", "RUNNING", "SPENT 24H", "DAILY LIMIT", "CREATED"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    name: String,
    account: String,
    read_only: bool,
    account_wide: bool,
    policy: Option<Policy>,
    running: u32,
    daily_spent_micros: Micros,
    daily_limit_micros: Option<Micros>,
    created_at: String,
    revoked_at: Option<String>,
    blocked_at: Option<String>,
}

impl From<KeySummary> for Listed {
    fn from(KeySummary { key, account, daily, fleet }: KeySummary) -> Self {
        Self {
            id: key.id.to_string(),
            name: key.name,
            account: account.name,
            read_only: key.read_only,
            account_wide: key.account_wide,
            policy: key.policy,
            running: fleet.active,
            daily_spent_micros: daily.counted(),
            daily_limit_micros: daily.limit,
            created_at: key.created_at.to_string(),
            revoked_at: key.revoked.map(|revoked| revoked.at.to_string()),
            blocked_at: key.blocked.map(|block| block.at.to_string()),
        }
    }
}

impl Listed {
    fn row(&self) -> [String; 8] {
        let access = match self {
            Self { revoked_at: Some(_), .. } => "revoked",
            Self { blocked_at: Some(_), .. } => "blocked",
            Self { read_only: true, .. } => "read-only",
            Self { account_wide: true, .. } => "account-wide",
            _ => "own",
        };
        [
            self.name.clone(),
            self.account.clone(),
            access.to_owned(),
            if self.policy.is_some() { "yes" } else { "none" }.to_owned(),
            self.running.to_string(),
            self.daily_spent_micros.to_string(),
            self.daily_limit_micros.map_or("none".to_owned(), |limit| limit.to_string()),
            self.created_at.clone(),
        ]
    }
}
