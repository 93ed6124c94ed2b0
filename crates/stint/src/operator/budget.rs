//! `stint budget`.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use stint_control::Operator;
use stint_core::Micros;
use stint_core::budget::{Budget, BudgetSource};
use stint_core::funding::Purse;

use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Limit all that sandboxes with a label may ever cost, with what they have cost so far
    Set {
        #[command(flatten)]
        which: Which,
        #[arg(value_name = "USD")]
        limit: Micros,
        #[command(flatten)]
        format: Format,
    },
    /// List budgets, oldest first
    Ls {
        /// Only this account's
        #[arg(long, value_name = "NAME")]
        account: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Remove a budget
    Rm(Which),
}

#[derive(clap::Args)]
pub struct Which {
    #[arg(value_name = "LABEL=VALUE", value_parser = selector)]
    selector: (String, String),
    /// The account whose sandboxes it covers
    #[arg(long, default_value = "default", value_name = "NAME")]
    account: String,
    /// The budget that covers only this key's sandboxes, which the key can also set and lower
    #[arg(long, value_name = "NAME", conflicts_with = "account")]
    key: Option<String>,
}

fn selector(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(label, value)| (label.to_owned(), value.to_owned()));
    pair.ok_or("write a label and its value, such as task=42")
}

impl Action {
    pub async fn run(self, operator: Operator) -> Result<()> {
        match self {
            Self::Set { which: Which { selector, account, key }, limit, format } => {
                let set = operator.set_budget(&account, key.as_deref(), selector, limit).await?;
                let listed = Listed::all(&operator, vec![set]).await?;
                format.table(&listed.first(), HEADER, listed.iter().map(Listed::row))?;
            }
            Self::Ls { account, format } => {
                let listed = Listed::all(&operator, operator.budgets(account.as_deref()).await?).await?;
                format.table(&listed, HEADER, listed.iter().map(Listed::row))?;
            }
            Self::Rm(Which { selector, account, key }) => {
                let note = format!("removed the budget for {}={}", selector.0, selector.1);
                operator.remove_budget(&account, key.as_deref(), selector).await?;
                output::note(&note);
            }
        }
        Ok(())
    }
}

const HEADER: [&str; 7] = ["LABEL", "ACCOUNT", "KEY", "SOURCE", "LIMIT", "SPENT", "HELD"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    label: String,
    value: String,
    account: String,
    key: Option<String>,
    source: BudgetSource,
    limit_micros: Micros,
    spent_micros: Micros,
    held_micros: Micros,
}

impl Listed {
    async fn all(operator: &Operator, budgets: Vec<(Budget, Purse)>) -> Result<Vec<Self>> {
        let (mut accounts, mut keys) = (HashMap::new(), HashMap::new());
        for summary in operator.keys().await? {
            accounts.insert(summary.account.id, summary.account.name);
            keys.insert(summary.key.id, summary.key.name);
        }
        let listed = budgets.into_iter().map(|(budget, purse)| Self {
            id: budget.id.to_string(),
            label: budget.label,
            value: budget.value,
            account: accounts.get(&budget.account).cloned().unwrap_or_default(),
            key: budget.key.and_then(|key| keys.get(&key).cloned()),
            source: budget.source,
            limit_micros: purse.limit.unwrap_or_default(),
            spent_micros: purse.spent,
            held_micros: purse.held,
        });
        Ok(listed.collect())
    }

    fn row(&self) -> [String; 7] {
        let source = match self.source {
            BudgetSource::Person => "person",
            BudgetSource::Key => "key",
            BudgetSource::Policy => "policy",
        };
        [
            format!("{}={}", self.label, self.value),
            self.account.clone(),
            self.key.clone().unwrap_or_else(|| "all".to_owned()),
            source.to_owned(),
            self.limit_micros.to_string(),
            self.spent_micros.to_string(),
            self.held_micros.to_string(),
        ]
    }
}
