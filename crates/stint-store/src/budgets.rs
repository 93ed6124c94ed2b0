//! Budgets, and which sandboxes draw on each.

use stint_core::budget::{Budget, BudgetSource};
use stint_core::funding::{Purse, PurseKind};
use stint_core::{AccountId, BudgetId, KeyId, Micros};

use crate::ledger::{Pays, purse};
use crate::sql::{Query, Result, Row, Value, record};
use crate::{Page, Tx, values};

const WITH_PURSE: &str = "SELECT b.seq, limit_micros, spent, held, holders, renewal_reserve, b.record
                          FROM budgets b JOIN purses p ON p.id = b.id";

/// Who set a budget, and whose sandboxes it covers.
#[derive(Debug, Clone, Copy)]
pub struct BudgetScope {
    pub account: AccountId,
    pub key: Option<KeyId>,
    pub source: BudgetSource,
}

impl BudgetScope {
    fn id(self) -> Value {
        self.key.map_or(self.account.into(), Value::from)
    }

    fn query(self) -> Result<Query> {
        let mut query = Query::new(WITH_PURSE, &[]);
        query.push(" WHERE scope_id = ? AND source = ?", values![self.id(), record(&self.source)?]);
        Ok(query)
    }
}

fn with_purse(row: &Row) -> Result<(Budget, Purse)> {
    let budget: Budget = row.record(6)?;
    let mut row = row.clone();
    row.0[0] = budget.id.into();
    let purse = purse(&row, PurseKind::Budget(budget.selector()))?;
    Ok((budget, purse))
}

impl Tx<'_> {
    pub fn budget(&self, scope: BudgetScope, label: &str, value: &str) -> Result<Option<(Budget, Purse)>> {
        let mut query = scope.query()?;
        query.push(" AND label = ? AND value = ?", values![label, value]);
        self.first(&query.sql, &query.parameters, with_purse)
    }

    pub fn budgets_in(&self, scope: BudgetScope) -> Result<Vec<(Budget, Purse)>> {
        let query = scope.query()?;
        self.all(&query.sql, &query.parameters, with_purse)
    }

    pub fn count_budgets(&self, key: KeyId) -> Result<u32> {
        self.one("SELECT COUNT(*) FROM budgets WHERE scope_id = $1", values![key], |row| row.get(0))
    }

    /// Oldest first. With a `key`, only those that can bind it.
    pub fn list_budgets(
        &self,
        account: AccountId,
        key: Option<KeyId>,
        label: Option<(&str, &str)>,
        cursor: Option<i64>,
        limit: u32,
    ) -> Result<Page<(Budget, Purse)>> {
        let mut query = Query::new(WITH_PURSE, &[]);
        query.push(" WHERE account_id = ?", values![account]);
        query.push_some(" AND scope_id IN (account_id, ?)", key);
        query.push_some(" AND label = ?", label.map(|(name, _)| name));
        query.push_some(" AND value = ?", label.map(|(_, value)| value));
        query.push_some(" AND b.seq > ?", cursor);
        query.push(" ORDER BY b.seq", &[]);
        self.page(query, limit, with_purse)
    }

    /// Makes a budget that starts with everything now carrying its label, deleted ones too.
    pub fn insert_budget(&self, budget: &Budget, limit: Micros) -> Result<()> {
        let scope = BudgetScope { account: budget.account, key: budget.key, source: budget.source }.id();
        let (label, value) = (budget.label.as_str(), budget.value.as_str());
        self.execute(
            "INSERT INTO budgets (id, account_id, scope_id, source, label, value, record)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
            values![
                budget.id,
                budget.account,
                scope.clone(),
                record(&budget.source)?,
                label,
                value,
                record(budget)?
            ],
        )?;
        self.execute(
            "INSERT INTO budget_members (sandbox_id, budget_id)
             SELECT s.id, $1 FROM labels l JOIN sandboxes s ON s.id = l.sandbox_id
             WHERE l.name = $2 AND l.value = $3 AND $4 IN (s.account_id, s.key_id)
             UNION ALL SELECT s.id, $1 FROM labels l JOIN stored s ON s.id = l.sandbox_id
             WHERE l.name = $2 AND l.value = $3 AND $4 IN (s.account_id, s.key_id)",
            values![budget.id, label, value, scope],
        )?;
        self.execute(
            "INSERT INTO purses (id, limit_micros, spent, held, holders, renewal_reserve)
             SELECT $1, $2, COALESCE(SUM(COALESCE(s.charged, t.charged)), 0), COALESCE(SUM(held), 0),
                    COUNT(renewal_reserve), COALESCE(SUM(renewal_reserve), 0)
             FROM budget_members m LEFT JOIN sandboxes s ON s.id = m.sandbox_id
             LEFT JOIN stored t ON t.id = m.sandbox_id WHERE m.budget_id = $1",
            values![budget.id, limit],
        )?;
        self.review_if_overcommitted(budget.id)
    }

    pub fn delete_budget(&self, id: BudgetId) -> Result<()> {
        self.execute("DELETE FROM budget_members WHERE budget_id = $1", values![id])?;
        self.execute("DELETE FROM purses WHERE id = $1", values![id])?;
        self.execute("DELETE FROM budgets WHERE id = $1", values![id])
    }

    /// Puts something new, which has cost and holds nothing yet, into every budget of `source`.
    pub fn inherit_budgets(&self, source: impl Into<Value>, heir: &impl Pays) -> Result<()> {
        self.execute(
            "INSERT INTO budget_members (sandbox_id, budget_id)
             SELECT $2, budget_id FROM budget_members WHERE sandbox_id = $1",
            values![source.into(), heir.payer().id],
        )
    }

    /// Puts something saved, with all that it has cost and holds, into each budget on its labels that it
    /// is not yet in, and returns those.
    pub fn join_budgets(&self, payer: &impl Pays) -> Result<Vec<BudgetId>> {
        let payer = payer.payer();
        let joined: Vec<BudgetId> = self.all(
            "INSERT INTO budget_members (sandbox_id, budget_id)
             SELECT l.sandbox_id, b.id FROM labels l CROSS JOIN budgets b
             WHERE l.sandbox_id = $1 AND b.scope_id IN ($2, $3) AND b.label = l.name AND b.value = l.value
             ON CONFLICT DO NOTHING RETURNING budget_id",
            values![payer.id, payer.account, payer.key],
            |row| row.get(0),
        )?;
        let reserve = payer.renewal_reserve;
        for budget in &joined {
            self.execute(
                "UPDATE purses SET spent = spent + $2, held = held + $3, holders = holders + $4,
                                   renewal_reserve = renewal_reserve + $5 WHERE id = $1",
                values![*budget, payer.charged, payer.held, reserve.is_some(), reserve.unwrap_or_default()],
            )?;
            self.review_if_overcommitted(*budget)?;
        }
        Ok(joined)
    }

    fn review_if_overcommitted(&self, id: BudgetId) -> Result<()> {
        let query = "SELECT id FROM purses WHERE id = $1 AND held > 0 AND spent + held > limit_micros";
        self.first(query, values![id], |_| Ok(()))?.map_or(Ok(()), |()| self.request_review(id))
    }
}
