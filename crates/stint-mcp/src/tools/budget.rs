//! What the key may still spend.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use stint_client::{Method, SandboxInfo};
use stint_core::Micros;

use super::{Effect, Outcome, Tool};
use crate::call::Call;

const MAX_LISTED_SANDBOXES: usize = 50;

/// Show how much money is left under each spending limit, and your sandboxes with their ids, states and
/// costs so far. Check it before long or heavy work. It costs nothing, and starts or wakes no sandbox.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {}

impl Tool for Budget {
    const NAME: &'static str = "budget";
    const TITLE: &'static str = "Show the remaining budget";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &mut Call) -> Outcome {
        let workspace = &call.workspace;
        let sandboxes = workspace.sandboxes().await?;
        // The API counts what is set aside for running sandboxes as gone, but ours have yet to spend it.
        let held: Micros = sandboxes.iter().filter_map(|sandbox| field(sandbox, "heldMicros")).sum();
        let left_of = |purse: &Value| {
            let (limit, free) = (money(&purse["limitMicros"])?, money(&purse["remainingMicros"])?);
            Some(format!("{} left of {limit}", (free + held).min(limit)))
        };

        let limits: Value = workspace.client.request(Method::GET, "/v1/limits").call().await?;
        let mut lines = Vec::new();
        lines
            .extend(left_of(&limits["daily"]).map(|left| format!("Daily limit, over any 24 hours: {left}.")));
        lines.extend(
            money(&limits["credit"]["availableMicros"]).map(|free| format!("Credit: {} left.", free + held)),
        );
        for (name, value) in &workspace.labels {
            let request = workspace.client.request(Method::GET, "/v1/budgets");
            let page: Value = request.query(&[("label", format!("{name}:{value}"))]).call().await?;
            let budgets = page["data"].as_array().into_iter().flatten().filter_map(left_of);
            lines.extend(budgets.map(|left| format!("Budget for {name}={value}: {left}.")));
        }
        lines.push(match lines.len() {
            0 => "This key has no daily limit, budget or prepaid credit.".to_owned(),
            _ => "Sandboxes halt when any of these runs out. Only a person can raise them.".to_owned(),
        });

        for sandbox in sandboxes.iter().take(MAX_LISTED_SANDBOXES) {
            lines.push(format!("Sandbox {}: {}.", workspace.handle(sandbox), standing(sandbox)));
        }
        match sandboxes.len() {
            0 => lines.push("There is no sandbox yet.".to_owned()),
            count if count > MAX_LISTED_SANDBOXES => {
                lines.push(format!("There are {count} sandboxes in all."))
            }
            _ => {}
        }
        call.reply.text(lines.join("\n"));
        Ok(())
    }
}

fn standing(sandbox: &SandboxInfo) -> String {
    let text = |name| sandbox.other.get(name).and_then(Value::as_str);
    let why = text("stopReason").map(|reason| format!(" ({reason})")).unwrap_or_default();
    let cost = field(sandbox, "chargedMicros").unwrap_or_default();
    let cap =
        field(sandbox, "maxTotalCostMicros").map(|cap| format!(" of at most {cap}")).unwrap_or_default();
    let end = text("endsAt").map(|end| format!(", and may run until {end}")).unwrap_or_default();
    format!("{}{why}, has cost {cost}{cap}{end}", sandbox.state)
}

fn field(sandbox: &SandboxInfo, name: &str) -> Option<Micros> {
    money(sandbox.other.get(name)?)
}

/// The account's routes write an amount as a string, and a sandbox's as a number.
fn money(amount: &Value) -> Option<Micros> {
    amount.as_u64().or_else(|| amount.as_str()?.parse().ok()).map(Micros)
}
