//! Accounts, with their limits and credit.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::{AccountSummary, Credit};
use stint_core::credit::CreditState;
use stint_core::key::Account;
use stint_core::settings::within;
use stint_core::{AccountId, Micros};

use super::desk::{Desk, In};
use super::{List, Routes, list};
use crate::http::error::Answer;
use crate::http::extract::Body;
use crate::routes::sandbox_object::Time;

const GRANTS_SHOWN: u32 = 100;

pub fn add(routes: &mut Routes) {
    routes.get("/accounts", all);
    routes.post("/accounts", create);
    routes.get("/accounts/{account}", get);
    routes.put("/accounts/{account}/limits", set_limits);
    routes.get("/accounts/{account}/credit", grants);
    routes.post("/accounts/{account}/credit", add_credit);
    routes.delete("/accounts/{account}/credit", make_unlimited);
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountObject {
    id: AccountId,
    name: String,
    created_at: Time,
    running: u32,
    max_running: u32,
    kept: u32,
    max_kept: u32,
    /// Null while the server's setting applies, as is the next.
    own_max_running: Option<u32>,
    own_max_kept: Option<u32>,
    /// Null unless it is prepaid.
    credit: Option<CreditObject>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CreditObject {
    state: CreditState,
    balance_micros: Micros,
    available_micros: Micros,
    daily_pace_micros: Micros,
    runway_days: Option<u64>,
}

impl From<AccountSummary> for AccountObject {
    fn from(AccountSummary { account, terms, fleet, credit }: AccountSummary) -> Self {
        Self {
            id: account.id,
            name: account.name,
            created_at: Time(account.created_at),
            running: fleet.active,
            max_running: terms.max_running,
            kept: fleet.kept + fleet.stored,
            max_kept: terms.max_kept,
            own_max_running: account.max_running,
            own_max_kept: account.max_kept,
            credit: credit.map(|Credit { balance, available, runway, .. }| CreditObject {
                state: runway.state,
                balance_micros: balance,
                available_micros: available,
                daily_pace_micros: runway.daily_pace,
                runway_days: runway.days,
            }),
        }
    }
}

type One = Answer<Json<AccountObject>>;

async fn as_it_is_now(desk: &Desk, account: &Account) -> One {
    Ok(Json(desk.operator().account(&account.name).await?.into()))
}

async fn all(desk: Desk) -> Answer<Json<List<AccountObject>>> {
    Ok(list(desk.operator().accounts().await?.into_iter().map(Into::into)))
}

#[derive(Deserialize)]
struct NewAccount {
    name: String,
}

async fn create(desk: Desk, Body(new): Body<NewAccount>) -> One {
    as_it_is_now(&desk, &desk.operator().create_account(new.name).await?).await
}

async fn get(desk: Desk, In(account): In) -> One {
    as_it_is_now(&desk, &account).await
}

/// Both must be given, so that a forgotten field removes no limit. Null is the server's setting.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    #[serde(deserialize_with = "Option::deserialize")]
    max_running: Option<u32>,
    #[serde(deserialize_with = "Option::deserialize")]
    max_kept: Option<u32>,
}

async fn set_limits(desk: Desk, In(account): In, Body(limits): Body<Limits>) -> One {
    desk.operator().set_account_limits(&account.name, limits.max_running, limits.max_kept).await?;
    as_it_is_now(&desk, &account).await
}

#[derive(Serialize)]
struct GrantObject {
    at: Time,
    micros: Micros,
    by: String,
}

async fn grants(desk: Desk, In(account): In) -> Answer<Json<List<GrantObject>>> {
    let grants = desk.control.store().read(move |tx| Ok(tx.credit_grants(account.id, GRANTS_SHOWN)?)).await?;
    Ok(list(grants.into_iter().map(|(at, micros, by)| GrantObject { at: Time(at), micros, by })))
}

#[derive(Deserialize)]
struct NewCredit {
    micros: u64,
}

async fn add_credit(desk: Desk, In(account): In, Body(new): Body<NewCredit>) -> One {
    desk.operator()
        .add_credit(&account.name, Micros(within("micros", new.micros, 0..=Micros::MAX.0)?))
        .await?;
    as_it_is_now(&desk, &account).await
}

async fn make_unlimited(desk: Desk, In(account): In) -> One {
    desk.operator().make_credit_unlimited(&account.name).await?;
    as_it_is_now(&desk, &account).await
}
