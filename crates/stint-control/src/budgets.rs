//! Setting budgets, for keys and for people.

use serde_json::json;
use stint_core::budget::{Budget, BudgetSource, MAX_BUDGETS_PER_KEY, check_key_change};
use stint_core::event::{Actor, AuditEntry};
use stint_core::funding::Purse;
use stint_core::key::Key;
use stint_core::settings::{Labels, check_label, within};
use stint_core::{Code, Micros, Refusal};
use stint_store::{BudgetScope, Scope, Tx};

use crate::requests::detached;
use crate::{Caller, Control, Environment};

pub(crate) fn scope(key: &Key, source: BudgetSource) -> BudgetScope {
    BudgetScope { account: key.account, key: Some(key.id), source }
}

fn insert(
    tx: &Tx<'_>,
    environment: &dyn Environment,
    scope: BudgetScope,
    (label, value): (&str, &str),
    limit: Micros,
) -> Result<(), Refusal> {
    let budget = Budget {
        id: environment.new_id().into(),
        account: scope.account,
        source: scope.source,
        key: scope.key,
        label: label.to_owned(),
        value: value.to_owned(),
        created_at: environment.now(),
    };
    Ok(tx.insert_budget(&budget, limit)?)
}

/// Makes the budget that the key's policy gives each of these labels' values.
pub(crate) fn ensure_policy_budgets(
    tx: &Tx<'_>,
    environment: &dyn Environment,
    key: &Key,
    labels: &Labels,
) -> Result<(), Refusal> {
    let scope = scope(key, BudgetSource::Policy);
    for (label, limit) in &key.ceilings().budget_per_label_usd {
        if let Some(value) = labels.get(label)
            && tx.budget(scope, label, value)?.is_none()
        {
            insert(tx, environment, scope, (label, value), limit.0)?;
        }
    }
    Ok(())
}

/// Creates a budget or changes its limit. A key may not raise one.
pub(crate) fn set(
    tx: &Tx<'_>,
    environment: &dyn Environment,
    actor: Actor,
    scope: BudgetScope,
    (label, value): (&str, &str),
    limit: Micros,
) -> Result<(Budget, Purse), Refusal> {
    check_label(label, value)?;
    within("limitMicros", limit.0, 0..=Micros::MAX.0)?;
    let existing = tx.budget(scope, label, value)?;
    let previous = existing.as_ref().and_then(|(_, purse)| purse.limit);
    if let Actor::Key { id, .. } = actor {
        check_key_change(&format!("{label}={value}"), previous, limit)?;
        if existing.is_none() && tx.count_budgets(id)? >= MAX_BUDGETS_PER_KEY {
            let message = format!("A key may have {MAX_BUDGETS_PER_KEY} budgets.");
            return Err(Refusal::new(Code::KeptQuotaExceeded, message).hint("Ask a person for a new key."));
        }
    }
    match existing {
        Some(unchanged) if previous == Some(limit) => return Ok(unchanged),
        Some((budget, _)) => tx.set_limit(budget.id, Some(limit))?,
        None => insert(tx, environment, scope, (label, value), limit)?,
    }
    let stored = tx.budget(scope, label, value)?;
    let (budget, purse) =
        stored.ok_or_else(|| Refusal::new(Code::InternalError, "The budget was not stored."))?;
    tx.append_audit(&AuditEntry {
        id: environment.new_id().into(),
        account: scope.account,
        key: scope.key,
        at: environment.now(),
        action: "budget.set".to_owned(),
        actor,
        target: budget.id.to_string(),
        detail: json!({ "label": budget.selector(), "limitMicros": limit, "previousLimitMicros": previous }),
    })?;
    Ok((budget, purse))
}

impl Control {
    /// Creates or lowers the key's own budget for a label. It binds running sandboxes before this returns.
    pub async fn set_budget(
        &self,
        caller: &Caller,
        label: String,
        value: String,
        limit: Micros,
    ) -> Result<(Budget, Purse), Refusal> {
        caller.key.may_write()?;
        let (control, actor, scope) = (self.clone(), caller.actor(), scope(&caller.key, BudgetSource::Key));
        let account = Scope::Account(caller.key.account);
        detached(async move {
            let environment = control.0.environment.clone();
            let budget = control
                .store()
                .write_in(account, move |tx| set(tx, &*environment, actor, scope, (&label, &value), limit))
                .await?;
            control.apply_reviews().await?;
            Ok(budget)
        })
        .await
    }
}
