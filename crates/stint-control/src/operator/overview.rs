//! What a person may read: every account's limits, budgets and usage.

use stint_core::budget::Budget;
use stint_core::funding::Purse;
use stint_core::key::Account;
use stint_core::{Refusal, Timestamp};
use stint_store::{Grouping, Tx, UsageGroup, UsageScope};

use super::{Operator, find_account, find_key};
use crate::AccountSummary;

const BUDGET_PAGE: u32 = 10_000;

fn one_or_all(tx: &Tx<'_>, name: Option<&str>) -> Result<Vec<Account>, Refusal> {
    name.map_or_else(|| Ok(tx.accounts()?), |name| Ok(vec![find_account(tx, name)?]))
}

impl Operator {
    pub async fn accounts(&self) -> Result<Vec<AccountSummary>, Refusal> {
        let now = self.environment.now();
        self.store
            .read(move |tx| tx.accounts()?.into_iter().map(|it| AccountSummary::read(tx, it, now)).collect())
            .await
    }

    pub async fn account(&self, name: &str) -> Result<AccountSummary, Refusal> {
        let (name, now) = (name.to_owned(), self.environment.now());
        self.store.read(move |tx| AccountSummary::read(tx, find_account(tx, &name)?, now)).await
    }

    /// The budgets of this account, or of all.
    pub async fn budgets(&self, account: Option<&str>) -> Result<Vec<(Budget, Purse)>, Refusal> {
        let account = account.map(str::to_owned);
        self.store
            .read(move |tx| {
                let mut budgets = Vec::new();
                for account in one_or_all(tx, account.as_deref())? {
                    let mut next = Some(0);
                    while next.is_some() {
                        let page = tx.list_budgets(account.id, None, None, next, BUDGET_PAGE)?;
                        budgets.extend(page.items);
                        next = page.next;
                    }
                }
                Ok(budgets)
            })
            .await
    }

    /// Settled usage of a key, or else of an account, or else of all.
    pub async fn usage_by(
        &self,
        (account, key): (Option<String>, Option<String>),
        (since, until): (Option<Timestamp>, Option<Timestamp>),
        grouping: Grouping,
    ) -> Result<Vec<UsageGroup>, Refusal> {
        self.store
            .read(move |tx| {
                let account = account.map(|name| find_account(tx, &name)).transpose()?.map(|found| found.id);
                let key = key.map(|name| find_key(tx, &name)).transpose()?.map(|found| found.id);
                Ok(tx.usage_by(UsageScope { account, key, since, until }, &grouping, u32::MAX)?)
            })
            .await
    }

    /// Describes each total that differs from its parts.
    pub async fn imbalances(&self) -> Result<Vec<String>, Refusal> {
        self.store.read(|tx| Ok(tx.imbalances()?)).await
    }
}
