//! `stint account`.

use anyhow::Result;
use serde_json::{Value, json};
use stint_control::{AccountSummary, Operator};

use crate::output::Format;

const MAX_COUNT: u32 = 1_000_000;
const HEADER: [&str; 4] = ["NAME", "RUNNING", "KEPT", "CREDIT"];

#[derive(clap::Subcommand)]
pub enum Action {
    /// List accounts. `stint key create --account NAME` makes one
    Ls(Format),
    /// Give an account its own limits. Lowering one halts nothing
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        name: String,
        /// Sandboxes running at once, or `default` for the server's setting
        #[arg(long, value_name = "COUNT", value_parser = count, group = "change")]
        max_running: Option<Count>,
        /// Sandboxes that are running, paused or stopped, or `default`
        #[arg(long, value_name = "COUNT", value_parser = count, group = "change")]
        max_kept: Option<Count>,
        #[command(flatten)]
        format: Format,
    },
}

/// Absent for the server's setting.
#[derive(Clone)]
pub struct Count(Option<u32>);

fn count(text: &str) -> Result<Count, String> {
    match text.parse() {
        Ok(count @ 1..=MAX_COUNT) => Ok(Count(Some(count))),
        _ if text == "default" => Ok(Count(None)),
        _ => Err(format!("write a number from 1 to {MAX_COUNT}, or `default`")),
    }
}

impl Action {
    pub async fn run(self, operator: Operator) -> Result<()> {
        match self {
            Self::Ls(format) => {
                let accounts = operator.accounts().await?;
                let values: Vec<_> = accounts.iter().map(value).collect();
                format.table(&values, HEADER, accounts.iter().map(row))?;
            }
            Self::Set { name, max_running, max_kept, format } => {
                let before = operator.account(&name).await?.account;
                let max_running = max_running.map_or(before.max_running, |count| count.0);
                let max_kept = max_kept.map_or(before.max_kept, |count| count.0);
                operator.set_account_limits(&name, max_running, max_kept).await?;
                let after = operator.account(&name).await?;
                format.table(&value(&after), HEADER, [row(&after)])?;
            }
        }
        Ok(())
    }
}

fn value(AccountSummary { account, terms, fleet, credit }: &AccountSummary) -> Value {
    json!({
        "id": account.id,
        "name": account.name,
        "running": fleet.active,
        "maxRunning": terms.max_running,
        "kept": fleet.kept + fleet.stored,
        "maxKept": terms.max_kept,
        "balanceMicros": credit.as_ref().map(|credit| credit.balance),
        "createdAt": account.created_at.to_string(),
    })
}

fn row(AccountSummary { account, terms, fleet, credit }: &AccountSummary) -> [String; 4] {
    [
        account.name.clone(),
        format!("{} of {}", fleet.active, terms.max_running),
        format!("{} of {}", fleet.kept + fleet.stored, terms.max_kept),
        credit.as_ref().map_or("unlimited".to_owned(), |credit| credit.balance.to_string()),
    ]
}
