//! `stint credit`.

use anyhow::Result;
use serde_json::json;
use stint_control::{AccountSummary, Credit, Operator};
use stint_core::Micros;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Add credit. The first time makes the account prepaid: its sandboxes halt when the credit ends
    Add {
        #[arg(value_name = "USD")]
        amount: Micros,
        #[command(flatten)]
        of: Of,
    },
    /// Show the balance, and how long it will last
    Show(Of),
    /// End prepayment. What is left of the balance lapses
    Unlimited(Of),
}

#[derive(clap::Args)]
pub struct Of {
    /// The account
    #[arg(long, default_value = "default", value_name = "NAME")]
    account: String,
    #[command(flatten)]
    format: Format,
}

impl Action {
    pub async fn run(self, operator: Operator) -> Result<()> {
        let Of { account, format } = match self {
            Self::Add { amount, of } => operator.add_credit(&of.account, amount).await.map(|_| of)?,
            Self::Show(of) => of,
            Self::Unlimited(of) => operator.make_credit_unlimited(&of.account).await.map(|()| of)?,
        };
        let AccountSummary { credit, .. } = operator.account(&account).await?;
        let credit = credit.as_ref();
        let state = credit.map_or("unlimited", |credit| credit.runway.state.name());
        let value = json!({
            "account": account,
            "state": state,
            "balanceMicros": credit.map(|credit| credit.balance),
            "availableMicros": credit.map(|credit| credit.available),
            "dailyPaceMicros": credit.map(|credit| credit.runway.daily_pace),
            "runwayDays": credit.and_then(|credit| credit.runway.days),
        });
        let cell = |show: fn(&Credit) -> Option<String>| credit.and_then(show).unwrap_or_else(|| "-".into());
        let row = [
            account,
            state.to_owned(),
            cell(|credit| Some(credit.balance.to_string())),
            cell(|credit| Some((credit.balance - credit.available).to_string())),
            cell(|credit| Some(credit.runway.daily_pace.to_string())),
            cell(|credit| credit.runway.days.map(|days| days.to_string())),
        ];
        Ok(format.table(&value, ["ACCOUNT", "STATE", "BALANCE", "HELD", "DAILY PACE", "DAYS LEFT"], [row])?)
    }
}
