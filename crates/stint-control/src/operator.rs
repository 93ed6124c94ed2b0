//! What only a person can do. No route that takes an API key leads here.
//!
//! Everything is a transaction on the store, so it works with the server up or down; a running server
//! notices within a quarter of a second.

mod hosts;
mod overview;
mod people;

use std::sync::Arc;

use base64::Engine;
pub use hosts::HostSummary;
pub use people::SignInLink;
use serde_json::{Value, json};
use stint_core::budget::{Budget, BudgetSource};
use stint_core::event::{Actor, AuditEntry};
use stint_core::funding::Purse;
use stint_core::key::{self, Account, Block, Key, Revocation};
use stint_core::policy::{Fleet, Policy};
use stint_core::settings::{check_name, within};
use stint_core::{AccountId, BudgetId, Code, KeyId, Micros, Refusal};
use stint_store::{Audience, BudgetScope, Store, Tx};

use crate::{Environment, System, budgets};

const MAX_ACCOUNT_LIMIT: u32 = 1_000_000;

#[derive(Debug, Clone, Default)]
pub struct NewKey {
    pub name: String,
    /// Made if it does not exist.
    pub account: String,
    pub daily_limit: Option<Micros>,
    pub policy: Option<Policy>,
    /// A read-only key has no sandboxes of its own, so it is always account-wide.
    pub read_only: bool,
    pub account_wide: bool,
}

#[derive(Debug, Clone)]
pub struct KeySummary {
    pub key: Key,
    pub account: Account,
    pub daily: Purse,
    pub fleet: Fleet,
}

#[derive(Clone)]
pub struct Operator {
    store: Store,
    actor: Actor,
    environment: Arc<dyn Environment>,
}

/// 256 random bits, as text that is safe in a URL or a cookie.
pub(crate) fn new_secret() -> String {
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

fn missing(what: &str, name: &str, command: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("There is no {what} {name:?}."))
        .hint(format!("`stint {command}` lists them."))
}

/// By id, or by name, where a live key comes before the revoked ones that had its name.
fn find_key(tx: &Tx<'_>, name: &str) -> Result<Key, Refusal> {
    if let Some(key) = name.parse().ok().map(|id| tx.find_key(id)).transpose()?.flatten() {
        return Ok(key);
    }
    let named = tx.keys()?.into_iter().filter(|key| key.name == name);
    named.max_by_key(|key| key.revoked.is_none()).ok_or_else(|| missing("key", name, "key ls"))
}

fn find_account(tx: &Tx<'_>, name: &str) -> Result<Account, Refusal> {
    tx.account_named(name)?.ok_or_else(|| missing("account", name, "account ls"))
}

impl Operator {
    /// `person` is who the audit log will name.
    pub fn new(store: Store, person: impl Into<String>) -> Self {
        Self::with_environment(store, person, Arc::new(System))
    }

    pub fn with_environment(
        store: Store,
        person: impl Into<String>,
        environment: Arc<dyn Environment>,
    ) -> Self {
        Self::acting_as(store, Actor::Person(person.into()), environment)
    }

    pub(crate) fn acting_as(store: Store, actor: Actor, environment: Arc<dyn Environment>) -> Self {
        Self { store, actor, environment }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Returns the key and its secret, which is stored nowhere.
    pub async fn create_key(&self, new: NewKey) -> Result<(Key, String), Refusal> {
        check_name("the key's name", &new.name)?;
        new.policy.as_ref().map(Policy::validate).transpose()?;
        let id = KeyId(self.environment.new_id());
        let secret = format!("{}{id}_{}", key::SECRET_PREFIX, new_secret());
        let digest = key::digest(&secret);
        let key = self.write(move |operator, tx| {
            if tx.keys()?.iter().any(|key| key.name == new.name && key.revoked.is_none()) {
                return Err(Refusal::new(Code::NameTaken, format!("A key is already named {:?}.", new.name))
                    .hint("Choose another name, or revoke that key first."));
            }
            let key = Key {
                id,
                account: operator.ensure_account(tx, &new.account)?.id,
                name: new.name,
                read_only: new.read_only,
                account_wide: new.account_wide || new.read_only,
                policy: new.policy,
                created_at: operator.environment.now(),
                revoked: None,
                blocked: None,
                is_console: false,
            };
            tx.insert_key(&key, &digest)?;
            tx.set_limit(key.id, new.daily_limit)?;
            let detail = json!({
                "name": key.name, "readOnly": key.read_only, "accountWide": key.account_wide,
                "dailyLimitMicros": new.daily_limit, "policy": key.policy,
            });
            operator.audit_key(tx, &key, "key.created", detail)?;
            Ok(key)
        });
        Ok((key.await?, secret))
    }

    /// Every key, revoked ones too, oldest first.
    pub async fn keys(&self) -> Result<Vec<KeySummary>, Refusal> {
        let operator = self.clone();
        self.store
            .read(move |tx| tx.keys()?.into_iter().map(|key| operator.summarize(tx, key)).collect())
            .await
    }

    pub async fn key(&self, name: &str) -> Result<KeySummary, Refusal> {
        let (operator, name) = (self.clone(), name.to_owned());
        self.store.read(move |tx| operator.summarize(tx, find_key(tx, &name)?)).await
    }

    /// Whose events or audit entries to read, by name. With neither name, everyone's.
    pub async fn audience(&self, account: Option<String>, key: Option<String>) -> Result<Audience, Refusal> {
        let find = move |tx: &Tx<'_>| match (key, account) {
            (Some(name), _) => {
                find_key(tx, &name).map(|key| Audience { account: Some(key.account), key: Some(key.id) })
            }
            (None, Some(name)) => Ok(Audience { account: Some(find_account(tx, &name)?.id), key: None }),
            (None, None) => Ok(Audience::default()),
        };
        self.store.read(find).await
    }

    /// The key stops working at once, and its sandboxes are stopped or deleted.
    pub async fn revoke_key(&self, name: &str, delete_sandboxes: bool) -> Result<Key, Refusal> {
        self.change_key(name, move |operator, tx, key| {
            check_is_no_console(key)?;
            let at = key.revoked.map_or(operator.environment.now(), |revoked| revoked.at);
            key.revoked = Some(Revocation { at, delete_sandboxes });
            tx.secrets_of(key.id)?.iter().try_for_each(|secret| tx.delete_secret(secret))?;
            operator.audit_key(
                tx,
                key,
                "key.revoked",
                json!({ "name": key.name, "deleteSandboxes": delete_sandboxes }),
            )
        })
        .await
    }

    /// A blocked key only reads. Its sandboxes are paused, and nothing wakes them until it is unblocked.
    pub async fn set_blocked(&self, name: &str, blocked: bool) -> Result<Key, Refusal> {
        self.change_key(name, move |operator, tx, key| {
            check_is_no_console(key)?;
            if key.blocked.is_some() == blocked {
                return Ok(());
            }
            key.blocked =
                blocked.then(|| Block { at: operator.environment.now(), by: operator.name().to_owned() });
            let action = if blocked { "key.blocked" } else { "key.unblocked" };
            operator.audit_key(tx, key, action, json!({ "name": key.name }))
        })
        .await
    }

    pub async fn set_daily_limit(&self, name: &str, limit: Option<Micros>) -> Result<Key, Refusal> {
        self.change_key(name, move |operator, tx, key| {
            let previous = tx.daily(key.id, operator.environment.now())?.limit;
            tx.set_limit(key.id, limit)?;
            let detail = json!({ "dailyLimitMicros": limit, "previousDailyLimitMicros": previous });
            operator.audit_key(tx, key, "key.limit_changed", detail)
        })
        .await
    }

    /// Also binds the sandboxes that the key already has.
    pub async fn set_policy(&self, name: &str, policy: Option<Policy>) -> Result<Key, Refusal> {
        policy.as_ref().map(Policy::validate).transpose()?;
        self.change_key(name, move |operator, tx, key| {
            let previous = std::mem::replace(&mut key.policy, policy);
            for (budget, purse) in tx.budgets_in(budgets::scope(key, BudgetSource::Policy))? {
                match key.ceilings().budget_per_label_usd.get(&budget.label) {
                    Some(limit) if purse.limit == Some(limit.0) => {}
                    Some(limit) => tx.set_limit(budget.id, Some(limit.0))?,
                    None => tx.delete_budget(budget.id)?,
                }
            }
            operator.audit_key(
                tx,
                key,
                "key.policy_changed",
                json!({ "policy": key.policy, "previousPolicy": previous }),
            )
        })
        .await
    }

    /// Sets the account-wide budget for a label or, with `key`, the one that this key set for itself.
    pub async fn set_budget(
        &self,
        account: &str,
        key: Option<&str>,
        (label, value): (String, String),
        limit: Micros,
    ) -> Result<(Budget, Purse), Refusal> {
        let (account, key) = (account.to_owned(), key.map(str::to_owned));
        self.write(move |operator, tx| {
            let scope = budget_scope(tx, &account, key.as_deref())?;
            budgets::set(tx, &*operator.environment, operator.actor(), scope, (&label, &value), limit)
        })
        .await
    }

    pub async fn remove_budget(
        &self,
        account: &str,
        key: Option<&str>,
        (label, value): (String, String),
    ) -> Result<BudgetId, Refusal> {
        let (account, key) = (account.to_owned(), key.map(str::to_owned));
        self.write(move |operator, tx| {
            let found = tx.budget(budget_scope(tx, &account, key.as_deref())?, &label, &value)?;
            let (budget, purse) =
                found.ok_or_else(|| missing("such budget for", &format!("{label}={value}"), "budget ls"))?;
            tx.delete_budget(budget.id)?;
            let detail = json!({ "label": budget.selector(), "previousLimitMicros": purse.limit });
            operator.audit(
                tx,
                (budget.account, budget.key),
                "budget.removed",
                budget.id.to_string(),
                detail,
            )?;
            Ok(budget.id)
        })
        .await
    }

    /// Adds credit. The first grant makes the account prepaid, with what it spent before forgiven.
    pub async fn add_credit(&self, account: &str, amount: Micros) -> Result<Purse, Refusal> {
        self.change_account(
            account,
            "credit.granted",
            json!({ "micros": amount }),
            move |operator, tx, account| {
                let credit = tx.credit(account.id)?;
                within(
                    "the balance in microdollars",
                    (credit.limit.map_or(Micros::ZERO, |_| credit.remaining()) + amount).0,
                    0..=Micros::MAX.0,
                )?;
                tx.record_credit_grant(account.id, amount, operator.name(), operator.environment.now())?;
                tx.set_limit(account.id, Some(credit.limit.unwrap_or(credit.spent) + amount))?;
                Ok(tx.credit(account.id)?)
            },
        )
        .await
    }

    /// Ends prepayment; what was left of the balance lapses.
    pub async fn make_credit_unlimited(&self, account: &str) -> Result<(), Refusal> {
        self.change_account(account, "credit.made_unlimited", json!({}), |_, tx, account| {
            Ok(tx.set_limit(account.id, None)?)
        })
        .await
    }

    pub async fn create_account(&self, name: String) -> Result<Account, Refusal> {
        self.write(move |operator, tx| {
            if tx.account_named(&name)?.is_some() {
                return Err(Refusal::new(Code::NameTaken, format!("An account is already named {name:?}.")));
            }
            let account = operator.ensure_account(tx, &name)?;
            let (place, target) = ((account.id, None), account.id.to_string());
            operator.audit(tx, place, "account.created", target, json!({ "name": name }))?;
            Ok(account)
        })
        .await
    }

    /// `None` goes back to the server's setting.
    pub async fn set_account_limits(
        &self,
        account: &str,
        max_running: Option<u32>,
        max_kept: Option<u32>,
    ) -> Result<(), Refusal> {
        for (field, limit) in [("maxRunning", max_running), ("maxKept", max_kept)] {
            limit.map(|limit| within(field, limit, 1..=MAX_ACCOUNT_LIMIT)).transpose()?;
        }
        let detail = json!({ "maxRunning": max_running, "maxKept": max_kept });
        self.change_account(account, "account.limits_changed", detail, move |_, tx, account| {
            Ok(tx.save_account(&Account { max_running, max_kept, ..account })?)
        })
        .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Tx<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let operator = self.clone();
        self.store.write(move |tx| work(&operator, tx)).await
    }

    async fn change_key(
        &self,
        name: &str,
        change: impl FnOnce(&Self, &Tx<'_>, &mut Key) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<Key, Refusal> {
        let name = name.to_owned();
        self.write(move |operator, tx| {
            let mut key = find_key(tx, &name)?;
            change(operator, tx, &mut key)?;
            tx.save_key(&key)?;
            tx.request_review(key.id)?;
            Ok(key)
        })
        .await
    }

    async fn change_account<T: Send + 'static>(
        &self,
        name: &str,
        action: &'static str,
        detail: Value,
        change: impl FnOnce(&Self, &Tx<'_>, Account) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let name = name.to_owned();
        self.write(move |operator, tx| {
            let account = find_account(tx, &name)?;
            operator.audit(tx, (account.id, None), action, account.id.to_string(), detail)?;
            change(operator, tx, account)
        })
        .await
    }

    fn ensure_account(&self, tx: &Tx<'_>, name: &str) -> Result<Account, Refusal> {
        if let Some(account) = tx.account_named(name)? {
            return Ok(account);
        }
        check_name("the account's name", name)?;
        let (id, created_at) = (self.environment.new_id().into(), self.environment.now());
        let account = Account { id, name: name.to_owned(), created_at, max_running: None, max_kept: None };
        tx.insert_account(&account)?;
        Ok(account)
    }

    fn summarize(&self, tx: &Tx<'_>, key: Key) -> Result<KeySummary, Refusal> {
        let (account, daily) = (tx.account(key.account)?, tx.daily(key.id, self.environment.now())?);
        Ok(KeySummary { fleet: tx.fleet(key.id)?, key, account, daily })
    }

    fn actor(&self) -> Actor {
        self.actor.clone()
    }

    fn name(&self) -> &str {
        match &self.actor {
            Actor::Person(name) | Actor::Console { name, .. } | Actor::Key { name, .. } => name,
            Actor::Stint => "stint",
        }
    }

    fn audit_key(&self, tx: &Tx<'_>, key: &Key, action: &str, detail: Value) -> Result<(), Refusal> {
        self.audit(tx, (key.account, Some(key.id)), action, key.id.to_string(), detail)
    }

    pub(crate) fn audit(
        &self,
        tx: &Tx<'_>,
        (account, key): (AccountId, Option<KeyId>),
        action: &str,
        target: String,
        detail: Value,
    ) -> Result<(), Refusal> {
        let (id, at) = (self.environment.new_id().into(), self.environment.now());
        let (action, actor) = (action.to_owned(), self.actor());
        Ok(tx.append_audit(&AuditEntry { id, account, key, at, action, actor, target, detail })?)
    }
}

fn check_is_no_console(key: &Key) -> Result<(), Refusal> {
    if key.is_console {
        return Err(Refusal::new(
            Code::Conflict,
            "The console's own key has no secret, and only people use it.",
        )
        .hint("Give it a daily limit or a policy instead."));
    }
    Ok(())
}

fn budget_scope(tx: &Tx<'_>, account: &str, key: Option<&str>) -> Result<BudgetScope, Refusal> {
    match key {
        Some(name) => Ok(budgets::scope(&find_key(tx, name)?, BudgetSource::Key)),
        None => Ok(BudgetScope {
            account: find_account(tx, account)?.id,
            key: None,
            source: BudgetSource::Person,
        }),
    }
}
