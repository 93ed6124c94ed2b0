//! Budgets by label. A key may create or lower its own, and no more.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_core::budget::{Budget, BudgetSource};
use stint_core::funding::Purse;
use stint_core::{Code, Micros, Refusal};
use utoipa::{IntoParams, ToSchema};

use super::Done;
use super::numbers::Decimal;
use super::sandbox_object::Time;
use super::sandboxes::{label_filter, page_size};
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::{Body, Query};
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/budgets", list, "List the budgets that can bind the key, oldest first");
    routes.post("/v1/budgets", set, "Create or lower the key's own budget for a label");
    routes.delete("/v1/budgets/{budget}", delete, "Refuse: only a person can remove a budget");
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Budget)]
struct BudgetObject {
    id: String,
    label: String,
    value: String,
    source: BudgetSource,
    /// The key whose sandboxes it covers. Null if it covers the account.
    key_id: Option<String>,
    limit_micros: Decimal,
    /// Settled charges.
    spent_micros: Decimal,
    held_micros: Decimal,
    /// The limit, less what is spent and held.
    remaining_micros: Decimal,
    created_at: Time,
}

impl From<(Budget, Purse)> for BudgetObject {
    fn from((budget, purse): (Budget, Purse)) -> Self {
        Self {
            id: budget.id.to_string(),
            label: budget.label,
            value: budget.value,
            source: budget.source,
            key_id: budget.key.map(|key| key.to_string()),
            limit_micros: purse.limit.unwrap_or_default().into(),
            spent_micros: purse.spent.into(),
            held_micros: purse.held.into(),
            remaining_micros: purse.free().into(),
            created_at: Time(budget.created_at),
        }
    }
}

#[derive(Deserialize, IntoParams)]
struct ListQuery {
    /// As `name:value`.
    label: Option<String>,
    /// From 1 to 1000. Default 50.
    limit: Option<u32>,
    /// The `nextCursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BudgetPage {
    data: Vec<BudgetObject>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

async fn list(cx: Context, Query(query): Query<ListQuery>) -> Answer<Json<BudgetPage>> {
    let label = query.label.as_deref().map(label_filter).transpose()?;
    let page = cx.control.budgets(&cx.caller, label, query.cursor, page_size(query.limit)?).await?;
    Ok(Json(BudgetPage {
        data: page.items.into_iter().map(Into::into).collect(),
        next_cursor: page.next.map(|cursor| cursor.to_string()),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SetBudget {
    /// The label's name, such as `task`.
    label: String,
    value: String,
    /// The most that the key's sandboxes with this label may ever cost, with what they have cost so far.
    limit_micros: u64,
}

async fn set(cx: Context, Body(budget): Body<SetBudget>) -> Answer<Json<BudgetObject>> {
    let SetBudget { label, value, limit_micros } = budget;
    Ok(Json(cx.control.set_budget(&cx.caller, label, value, Micros(limit_micros)).await?.into()))
}

async fn delete(_: Context) -> Answer<Json<Done>> {
    let refusal = Refusal::new(Code::Forbidden, "A key cannot remove a budget.");
    Err(refusal.hint("A person must, with `stint budget rm` on the host.").into())
}
