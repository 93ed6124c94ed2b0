//! The limits that bind a key. A key can read them all, and change none.

use axum::Json;
use serde::Serialize;
use stint_control::{AccountSummary, Credit};
use stint_core::credit::{CreditState, LOW_BELOW_DAYS};
use stint_core::policy::Policy;
use utoipa::ToSchema;

use super::numbers::Decimal;
use crate::http::context::Context;
use crate::http::error::{Answer, internal};
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/limits", limits, "Get the key's daily limit, and its account's limits and credit");
    routes.get("/v1/policy", policy, "Get the key's policy");
}

#[derive(Serialize, ToSchema)]
struct Limits {
    /// `full`, or `read` for a read-only key.
    access: &'static str,
    daily: DailyLimit,
    /// Always null.
    trial: Option<String>,
    account: Vec<AccountLimit>,
    /// Null unless the account is prepaid.
    credit: Option<CreditObject>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DailyLimit {
    /// Null if there is none, as is `remainingMicros`.
    limit_micros: Option<Decimal>,
    /// The charges of the last 24 hours, plus what is held for running sandboxes.
    used_micros: Decimal,
    remaining_micros: Option<Decimal>,
    /// Always `24h`.
    window: &'static str,
}

#[derive(Serialize, ToSchema)]
struct AccountLimit {
    /// As in `details.limit` of a `quota_exceeded` refusal.
    limit: &'static str,
    label: &'static str,
    unit: &'static str,
    max: u32,
    used: u32,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Credit)]
struct CreditObject {
    /// The balance, less what is held.
    available_micros: Decimal,
    /// The higher of the last 24 hours' charges and the daily average of the last 7 days.
    daily_pace_micros: Decimal,
    /// Whole days at that pace. Null while nothing is being spent.
    runway_days: Option<u64>,
    low_below_days: u64,
    state: CreditState,
    /// Always `owner`: only a person adds credit.
    added_by: &'static str,
}

impl From<Credit> for CreditObject {
    fn from(Credit { available, runway, .. }: Credit) -> Self {
        Self {
            available_micros: available.into(),
            daily_pace_micros: runway.daily_pace.into(),
            runway_days: runway.days,
            low_below_days: LOW_BELOW_DAYS,
            state: runway.state,
            added_by: "owner",
        }
    }
}

async fn limits(cx: Context) -> Answer<Json<Limits>> {
    let standing = cx.control.standing(&cx.caller).await?;
    let own = standing.keys.iter().find(|(key, _)| key.id == cx.caller.key.id);
    let (key, daily) = own.ok_or_else(|| internal("a key is missing from its account"))?;
    let AccountSummary { terms, fleet, credit, .. } = standing.account;
    let count = |limit, label, max, used| AccountLimit { limit, label, unit: "count", max, used };
    Ok(Json(Limits {
        access: if key.read_only { "read" } else { "full" },
        daily: DailyLimit {
            limit_micros: daily.limit.map(Into::into),
            used_micros: (daily.counted() + daily.held).into(),
            remaining_micros: daily.limit.map(|_| daily.free().into()),
            window: "24h",
        },
        trial: None,
        account: vec![
            count("sandbox.count", "Sandboxes running at once", terms.max_running, fleet.active),
            count(
                "sandbox.kept",
                "Sandboxes, snapshots, volumes and images",
                terms.max_kept,
                fleet.kept + fleet.stored,
            ),
        ],
        credit: credit.map(Into::into),
    }))
}

#[derive(Serialize, ToSchema)]
struct OwnPolicy {
    /// The keys of the policy file, as `details.ceiling` of a refusal names them. A null ceiling does not
    /// bind. Null if the key has no policy.
    #[schema(value_type = Option<Object>)]
    policy: Option<Policy>,
}

async fn policy(cx: Context) -> Answer<Json<OwnPolicy>> {
    Ok(Json(OwnPolicy { policy: cx.caller.key.policy }))
}
