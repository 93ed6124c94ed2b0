//! `stint usage` and `stint ledger`.

use anyhow::{Result, ensure};
use serde_json::json;
use stint_control::{Grouping, Operator, UsageGroup};
use stint_core::{Timestamp, csv};

use super::settings::Location;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Usage {
    #[command(flatten)]
    location: Location,
    /// key, product, day (in UTC) or label:NAME
    #[arg(long, default_value = "key", value_name = "GROUP")]
    by: Grouping,
    /// Only what was settled then or later, such as 2030-01-31 or 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only what was settled before then
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Only this account's
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Only this key's
    #[arg(long, value_name = "NAME", conflicts_with = "account")]
    key: Option<String>,
    /// Print CSV, with amounts in microdollars
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

const FIGURES: [&str; 5] =
    ["resources", "chargedMicros", "writtenOffMicros", "billedMilliseconds", "cpuMicroseconds"];

fn figures(UsageGroup { amount, used, resources, .. }: &UsageGroup) -> [u64; 5] {
    [*resources, amount.charged.0, amount.written_off.0, used.running_ms, used.cpu_us]
}

fn in_seconds(ms: u64) -> String {
    format!("{}.{} s", ms / 1_000, ms % 1_000 / 100)
}

impl Usage {
    pub async fn run(self) -> Result<()> {
        let in_order = self.since.zip(self.until).is_none_or(|(since, until)| since <= until);
        ensure!(in_order, "--until is before --since");
        let subject = match &self.by {
            Grouping::Key => "KEY",
            Grouping::Product => "PRODUCT",
            Grouping::Day => "DAY",
            Grouping::Label(_) => "VALUE",
        };
        let operator = super::operator(self.location)?;
        let groups = operator.usage_by((self.account, self.key), (self.since, self.until), self.by).await?;
        if self.csv {
            let line = |group: &UsageGroup| {
                let name = group.name.clone().unwrap_or_default();
                csv::line([name].into_iter().chain(figures(group).map(|figure| figure.to_string())))
            };
            let header = csv::line(["group"].into_iter().chain(FIGURES));
            return Ok(output::bytes((header + &String::from_iter(groups.iter().map(line))).as_bytes())?);
        }
        let value = |group: &UsageGroup| {
            let mut value = json!({ "group": group.name });
            group.key.into_iter().for_each(|key| value["keyId"] = json!(key));
            FIGURES.into_iter().zip(figures(group)).for_each(|(name, figure)| value[name] = figure.into());
            value
        };
        let row = |group: &UsageGroup| {
            [
                group.name.clone().unwrap_or_else(|| "(none)".to_owned()),
                group.amount.charged.to_string(),
                group.amount.written_off.to_string(),
                group.resources.to_string(),
                in_seconds(group.used.running_ms),
                in_seconds(group.used.cpu_us / 1_000),
            ]
        };
        let header = [subject, "CHARGED", "WRITTEN OFF", "SANDBOXES", "RUNNING", "CPU"];
        Ok(self.format.table(&Vec::from_iter(groups.iter().map(value)), header, groups.iter().map(row))?)
    }
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Recompute every total from its parts, and fail if one differs
    Check(Format),
}

impl Action {
    pub async fn run(self, operator: Operator) -> Result<()> {
        let Self::Check(format) = self;
        let found = operator.imbalances().await?;
        if format.json {
            output::json(&json!({ "imbalances": found }))?;
        } else if found.is_empty() {
            output::line("The ledger balances.")?;
        } else {
            found.iter().try_for_each(|imbalance| output::line(&output::escape(imbalance)))?;
        }
        ensure!(
            found.is_empty(),
            "the ledger does not balance; keep a copy of the database before changing it"
        );
        Ok(())
    }
}
