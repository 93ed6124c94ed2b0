//! What a key may read about money. An account-wide key reads every key's figures, and any other its own.

use stint_core::budget::Budget;
use stint_core::exposure::Terms;
use stint_core::funding::Purse;
use stint_core::key::{Account, Key};
use stint_core::load::Load;
use stint_core::policy::Fleet;
use stint_core::sandbox::Sandbox;
use stint_core::stored::Stored;
use stint_core::{Refusal, Timestamp};
use stint_store::{Grouping, LedgerLine, Page, Scope, StoredTotal, Tx, UsageGroup, UsageScope};

use crate::credit::{Credit, standing};
use crate::{Caller, Control};

const NEWEST_RESOURCES: u32 = 100;

/// The limits that an account's keys share, and how much of each is taken.
#[derive(Debug, Clone)]
pub struct AccountSummary {
    pub account: Account,
    pub terms: Terms,
    pub fleet: Fleet,
    /// Absent unless the account is prepaid.
    pub credit: Option<Credit>,
}

impl AccountSummary {
    pub(crate) fn read(tx: &Tx<'_>, account: Account, now: Timestamp) -> Result<Self, Refusal> {
        let (terms, fleet) = (tx.terms(&account)?, tx.fleet(account.id)?);
        Ok(Self { credit: standing(tx, &account, now)?, account, terms, fleet })
    }
}

#[derive(Debug, Clone)]
pub struct Standing {
    pub account: AccountSummary,
    /// The keys that the caller sees, each with its rolling day.
    pub keys: Vec<(Key, Purse)>,
}

impl Standing {
    fn read(tx: &Tx<'_>, caller: Key, now: Timestamp) -> Result<Self, Refusal> {
        let account = AccountSummary::read(tx, tx.account(caller.account)?, now)?;
        let keys = if caller.account_wide { tx.keys_of(caller.account)? } else { vec![caller] };
        let keys = keys.into_iter().map(|key| tx.daily(key.id, now).map(|daily| (key, daily)));
        Ok(Self { account, keys: keys.collect::<Result<_, _>>()? })
    }
}

#[derive(Debug, Clone)]
pub struct Usage {
    pub standing: Standing,
    pub sandboxes_made: u64,
    /// Newest first, and current.
    pub newest: Vec<Sandbox>,
    /// One for each kind and key.
    pub stored_totals: Vec<StoredTotal>,
    /// Newest first, and current.
    pub newest_stored: Vec<Stored>,
}

impl Control {
    pub(crate) async fn publish_terms(&self) -> Result<(), Refusal> {
        let config = self.config().clone();
        let terms = Terms {
            rates: config.rates,
            max_running: config.max_running,
            max_kept: config.max_kept,
            daily_traffic_mib: config.daily_traffic_mib,
        };
        self.store().write(move |tx| Ok(tx.save_terms(&terms)?)).await
    }

    pub async fn standing(&self, caller: &Caller) -> Result<Standing, Refusal> {
        let (key, now) = (caller.key.clone(), self.now());
        self.store().read(move |tx| Standing::read(tx, key, now)).await
    }

    pub async fn usage(&self, caller: &Caller) -> Result<Usage, Refusal> {
        let (key, now) = (caller.key.clone(), self.now());
        let stored = self.store().read(move |tx| {
            let (standing, mut sandboxes_made, mut newest) = (Standing::read(tx, key, now)?, 0, Vec::new());
            let (mut stored_totals, mut newest_stored) = (Vec::new(), Vec::new());
            for (key, _) in &standing.keys {
                let (totals, stored) = tx.newest_stored(key.id, NEWEST_RESOURCES)?;
                stored_totals.extend(totals);
                newest_stored.extend(stored);
                newest_stored.sort_by_key(|stored| std::cmp::Reverse(stored.created_at));
                newest_stored.truncate(NEWEST_RESOURCES as usize);
                let (made, sandboxes) = tx.newest_sandboxes(key.id, NEWEST_RESOURCES)?;
                sandboxes_made += made;
                newest.extend(sandboxes);
                newest.sort_by_key(|sandbox| std::cmp::Reverse(sandbox.created_at));
                newest.truncate(NEWEST_RESOURCES as usize);
            }
            for stored in newest_stored.iter_mut().filter(|stored| !stored.is_gone()) {
                tx.books(stored, now)?.settle_stored(stored, false, now);
            }
            Ok(Usage { standing, sandboxes_made, newest, stored_totals, newest_stored })
        });
        let stored = stored.await?;
        Ok(Usage { newest: self.current(stored.newest).await?, ..stored })
    }

    /// Every sandbox that the caller sees and that can still run, current, with the load of those running.
    pub async fn live(&self, caller: &Caller) -> Result<Vec<(Sandbox, Load)>, Refusal> {
        let kept = self.kept_in(caller.key.account).await?.into_iter();
        let seen = kept.filter(|sandbox| caller.key.sees(sandbox.account, sandbox.key));
        let sandboxes = self.current(seen.map(|sandbox| Sandbox::clone(&sandbox)).collect()).await?;
        let loads = self.latest_loads(&sandboxes).await;
        let with_load = |sandbox: Sandbox| {
            let load = loads.get(&sandbox.id).map(|(_, load)| *load).unwrap_or_default();
            (sandbox, load)
        };
        Ok(sandboxes.into_iter().map(with_load).collect())
    }

    /// A page of the ledger, and the instant before which no further line can appear.
    pub async fn export_usage(
        &self,
        caller: &Caller,
        (since, until): (Timestamp, Timestamp),
        cursor: Option<i64>,
        limit: u32,
    ) -> Result<(Page<LedgerLine>, Timestamp), Refusal> {
        // A line takes its time inside its transaction, so all earlier ones are committed once this is.
        let (environment, account) = (self.0.environment.clone(), Scope::Account(caller.key.account));
        let final_through = self.store().write_in(account, move |_| Ok(environment.now())).await?;
        let scope = UsageScope { since: Some(since), until: Some(until), ..UsageScope::of(&caller.key) };
        Ok((self.store().read(move |tx| Ok(tx.ledger_lines(scope, cursor, limit)?)).await?, final_through))
    }

    pub async fn usage_by(
        &self,
        caller: &Caller,
        (since, until): (Option<Timestamp>, Option<Timestamp>),
        grouping: Grouping,
        limit: u32,
    ) -> Result<Vec<UsageGroup>, Refusal> {
        let scope = UsageScope { since, until, ..UsageScope::of(&caller.key) };
        self.store().read(move |tx| Ok(tx.usage_by(scope, &grouping, limit)?)).await
    }

    /// The budgets that can bind the caller, or all of the account's.
    pub async fn budgets(
        &self,
        caller: &Caller,
        label: Option<(String, String)>,
        cursor: Option<i64>,
        limit: u32,
    ) -> Result<Page<(Budget, Purse)>, Refusal> {
        let (account, key) = (caller.key.account, caller.key.only_own());
        self.store()
            .read(move |tx| {
                let label = label.as_ref().map(|(name, value)| (name.as_str(), value.as_str()));
                Ok(tx.list_budgets(account, key, label, cursor, limit)?)
            })
            .await
    }
}
