//! `stint key explain`.

use anyhow::Result;
use serde_json::json;
use stint_control::{KeySummary, Operator};
use stint_core::exposure::{Exposure, Runaway};

use crate::output::{self, Format};

pub async fn run(operator: &Operator, name: &str, format: Format) -> Result<()> {
    let KeySummary { key, account, daily, .. } = operator.key(name).await?;
    let account = operator.account(&account.name).await?;
    let credit = account.credit.map(|credit| credit.balance);
    let exposure = Exposure::of_key(&key, &account.terms, daily.limit, credit);
    let as_json = |runaway: &Runaway| {
        let Runaway { name, case, worst, stopped_by } = runaway;
        json!({ "runaway": name, "case": case, "worstMicros": worst, "stoppedBy": stopped_by })
    };
    let value = json!({
        "key": key.name,
        "rateCard": account.terms.rates.name,
        "policy": key.policy,
        "runaways": exposure.runaways.iter().map(as_json).collect::<Vec<_>>(),
        "overall": exposure.overall.map(|(worst, by)| json!({ "worstMicros": worst, "stoppedBy": by })),
    });
    let rows = exposure.runaways.into_iter().map(|Runaway { name, case, worst, stopped_by }| {
        [name.to_owned(), worst.to_string(), stopped_by.unwrap_or("nothing").to_owned(), case]
    });
    format.table(&value, ["RUNAWAY", "WORST DAY", "STOPPED BY", "CASE"], rows)?;
    if !format.json {
        output::line(&match exposure.overall {
            Some((worst, limit)) => format!("\nAll together: at most {worst} a day, by {limit}."),
            None => {
                "\nNothing bounds them together. Set a limit with `stint key set NAME --daily-limit USD`."
                    .to_owned()
            }
        })?;
    }
    Ok(())
}
