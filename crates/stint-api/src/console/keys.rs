//! Keys, with their limits, policies and budgets.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stint_control::{KeyStanding, NewKey};
use stint_core::exposure::{Exposure, Runaway};
use stint_core::key::{Account, Key};
use stint_core::policy::Policy;
use stint_core::settings::within;
use stint_core::{KeyId, Micros};

use super::desk::{Desk, In};
use super::{List, Routes, list};
use crate::http::error::{Answer, Result, internal};
use crate::http::extract::{Body, Empty, Query};
use crate::routes::sandbox_object::Time;
use crate::routes::{DONE, Done};

pub fn add(routes: &mut Routes) {
    routes.get("/accounts/{account}/keys", all);
    routes.post("/accounts/{account}/keys", create);
    routes.get("/accounts/{account}/keys/{key}", get);
    routes.put("/accounts/{account}/keys/{key}/limit", set_limit);
    routes.put("/accounts/{account}/keys/{key}/policy", set_policy);
    routes.post("/accounts/{account}/keys/{key}/revoke", revoke);
    routes.post("/accounts/{account}/keys/{key}/block", block);
    routes.delete("/accounts/{account}/keys/{key}/block", unblock);
    routes.post("/accounts/{account}/exposure", exposure);
    routes.put("/accounts/{account}/budgets", set_budget);
    routes.delete("/accounts/{account}/budgets", remove_budget);
}

/// The key that something belongs to.
#[derive(Serialize)]
pub struct Owner {
    id: KeyId,
    name: String,
    blocked: bool,
    revoked: bool,
}

impl From<Key> for Owner {
    fn from(key: Key) -> Self {
        Self { id: key.id, name: key.name, blocked: key.blocked.is_some(), revoked: key.revoked.is_some() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyObject {
    id: KeyId,
    name: String,
    created_at: Time,
    read_only: bool,
    account_wide: bool,
    revoked_at: Option<Time>,
    blocked: Option<BlockObject>,
    console: bool,
    daily_limit_micros: Option<Micros>,
    /// In the last 24 hours.
    spent_micros: Micros,
    held_micros: Micros,
    running: u32,
    kept: u32,
    stored_bytes: u64,
    policy: Option<Policy>,
    /// Only in the reply that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    /// Only in the reply that blocked it.
    #[serde(skip_serializing_if = "Option::is_none")]
    paused: Option<usize>,
}

#[derive(Serialize)]
struct BlockObject {
    at: Time,
    by: String,
}

impl From<KeyStanding> for KeyObject {
    fn from(standing: KeyStanding) -> Self {
        let (spent_micros, KeyStanding { key, daily, fleet, unsettled }) = (standing.spent(), standing);
        Self {
            id: key.id,
            name: key.name,
            created_at: Time(key.created_at),
            read_only: key.read_only,
            account_wide: key.account_wide,
            revoked_at: key.revoked.map(|revoked| Time(revoked.at)),
            blocked: key.blocked.map(|block| BlockObject { at: Time(block.at), by: block.by }),
            console: key.is_console,
            daily_limit_micros: daily.limit,
            spent_micros,
            held_micros: daily.held - unsettled,
            running: fleet.active,
            kept: fleet.kept + fleet.stored,
            stored_bytes: fleet.footprint_bytes,
            policy: key.policy,
            secret: None,
            paused: None,
        }
    }
}

type One = Answer<Json<KeyObject>>;

async fn in_path(desk: &Desk, account: &Account) -> Result<Key> {
    desk.control.key_in(account.id, desk.id("key")).await
}

async fn as_it_is_now(desk: &Desk, key: &Key) -> Result<KeyObject> {
    let standing = desk.control.key_standings(key.account, Some(key.id)).await?.pop();
    standing.map(Into::into).ok_or_else(|| internal("a key is missing from its account"))
}

fn daily_limit(micros: Option<u64>) -> Result<Option<Micros>> {
    micros.map(|micros| within("dailyLimitMicros", micros, 0..=Micros::MAX.0).map(Micros)).transpose()
}

async fn all(desk: Desk, In(account): In) -> Answer<Json<List<KeyObject>>> {
    Ok(list(desk.control.key_standings(account.id, None).await?.into_iter().map(Into::into)))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CreateKey {
    name: String,
    daily_limit_micros: Option<u64>,
    policy: Option<Policy>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    account_wide: bool,
}

async fn create(desk: Desk, In(account): In, Body(fields): Body<CreateKey>) -> One {
    let CreateKey { name, daily_limit_micros, policy, read_only, account_wide } = fields;
    let daily_limit = daily_limit(daily_limit_micros)?;
    let new = NewKey { name, account: account.name, daily_limit, policy, read_only, account_wide };
    let (key, secret) = desk.operator().create_key(new).await?;
    Ok(Json(KeyObject { secret: Some(secret), ..as_it_is_now(&desk, &key).await? }))
}

async fn get(desk: Desk, In(account): In) -> One {
    Ok(Json(as_it_is_now(&desk, &in_path(&desk, &account).await?).await?))
}

/// The field must be given, so that a forgotten one removes no limit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetLimit {
    #[serde(deserialize_with = "Option::deserialize")]
    daily_limit_micros: Option<u64>,
}

async fn set_limit(desk: Desk, In(account): In, Body(fields): Body<SetLimit>) -> One {
    let (key, limit) = (in_path(&desk, &account).await?, daily_limit(fields.daily_limit_micros)?);
    desk.operator().set_daily_limit(&key.id.to_string(), limit).await?;
    Ok(Json(as_it_is_now(&desk, &key).await?))
}

#[derive(Deserialize)]
struct SetPolicy {
    #[serde(deserialize_with = "Option::deserialize")]
    policy: Option<Policy>,
}

async fn set_policy(desk: Desk, In(account): In, Body(fields): Body<SetPolicy>) -> One {
    let key = in_path(&desk, &account).await?;
    desk.operator().set_policy(&key.id.to_string(), fields.policy).await?;
    Ok(Json(as_it_is_now(&desk, &key).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Revoke {
    #[serde(default)]
    delete_sandboxes: bool,
}

async fn revoke(desk: Desk, In(account): In, Body(fields): Body<Revoke>) -> One {
    let key = in_path(&desk, &account).await?;
    desk.operator().revoke_key(&key.id.to_string(), fields.delete_sandboxes).await?;
    Ok(Json(as_it_is_now(&desk, &key).await?))
}

async fn block(desk: Desk, In(account): In, _: Body<Empty>) -> One {
    let key = in_path(&desk, &account).await?;
    let paused = desk.control.block_key(desk.operator(), key.id).await?;
    Ok(Json(KeyObject { paused: Some(paused), ..as_it_is_now(&desk, &key).await? }))
}

async fn unblock(desk: Desk, In(account): In) -> One {
    let key = in_path(&desk, &account).await?;
    desk.operator().set_blocked(&key.id.to_string(), false).await?;
    Ok(Json(as_it_is_now(&desk, &key).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Draft {
    policy: Option<Policy>,
    daily_limit_micros: Option<u64>,
    #[serde(default)]
    read_only: bool,
}

/// The worst day of a key like this, which need not exist.
async fn exposure(desk: Desk, In(account): In, Body(draft): Body<Draft>) -> Answer<Json<Value>> {
    let (policy, limit) = (draft.policy.unwrap_or(Policy::OPEN), daily_limit(draft.daily_limit_micros)?);
    policy.validate()?;
    let account = desk.operator().account(&account.name).await?;
    let credit = account.credit.map(|credit| credit.balance);
    let exposure = Exposure::of_draft(&policy, draft.read_only, &account.terms, limit, credit);
    let runaways = exposure.runaways.map(|Runaway { name, case, worst, stopped_by }| {
        json!({ "runaway": name, "case": case, "worstMicros": worst, "stoppedBy": stopped_by })
    });
    let overall = exposure.overall.map(|(worst, by)| json!({ "worstMicros": worst, "stoppedBy": by }));
    Ok(Json(json!({ "runaways": runaways, "overall": overall })))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetBudget {
    label: String,
    value: String,
    limit_micros: Micros,
    /// For that key's own budget, in place of the account's.
    key_id: Option<String>,
}

async fn set_budget(desk: Desk, In(account): In, Body(budget): Body<SetBudget>) -> Answer<Json<Done>> {
    let key = desk.key(&account, budget.key_id.as_deref()).await?.map(|key| key.id.to_string());
    let label = (budget.label, budget.value);
    desk.operator().set_budget(&account.name, key.as_deref(), label, budget.limit_micros).await?;
    Ok(DONE)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WhichBudget {
    label: String,
    value: String,
    key_id: Option<String>,
}

async fn remove_budget(desk: Desk, In(account): In, Query(budget): Query<WhichBudget>) -> Answer<Json<Done>> {
    let key = desk.key(&account, budget.key_id.as_deref()).await?.map(|key| key.id.to_string());
    desk.operator().remove_budget(&account.name, key.as_deref(), (budget.label, budget.value)).await?;
    Ok(DONE)
}
