//! One transaction on one sandbox: its record, its money and its events commit together or not at all.

use std::sync::Arc;

use serde_json::{Value, json};
use stint_core::budget::MAX_BUDGETS_PER_SANDBOX;
use stint_core::event::{Actor, AuditEntry, Event};
use stint_core::funding::{Books, shortest_hold};
use stint_core::key::Key;
use stint_core::meter::Reading;
use stint_core::sandbox::{Gateway, Sandbox, State, not_found};
use stint_core::secret::Secret;
use stint_core::{Code, Refusal, Timestamp};
use stint_store::{Outcome, Receipt, Tx};
use stint_wire::host::Report;

use crate::registry::Owner;
use crate::{Config, Control, budgets, credit};

pub(crate) struct Change<'a> {
    tx: &'a Tx<'a>,
    control: &'a Control,
    pub now: Timestamp,
    pub sandbox: Sandbox,
    /// The sandbox's key as it is now, not as it was when the request began.
    pub key: Key,
    pub books: Books,
    saved: Sandbox,
    saved_books: Books,
}

/// Settles the counters in a report, unless they are of an earlier boot.
pub(crate) fn settle(books: &mut Books, sandbox: &mut Sandbox, report: &Report, now: Timestamp) {
    if report.boot == sandbox.boot {
        books.settle(sandbox, Reading { running_ms: report.running_ms, cpu_us: report.cpu_us }, now);
        books.settle_traffic(sandbox, report.traffic, now);
    }
}

impl Control {
    pub(crate) async fn commit<T: Send + 'static>(
        &self,
        owner: &Owner,
        work: impl FnOnce(&mut Change<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let id = owner.id;
        self.commit_from(owner, move |tx| tx.sandbox(id)?.ok_or_else(|| not_found(id)), work).await
    }

    /// Like [`Control::commit`], for a sandbox that `stored` finds or inserts.
    pub(crate) async fn commit_from<T: Send + 'static>(
        &self,
        owner: &Owner,
        stored: impl FnOnce(&Tx<'_>) -> Result<Sandbox, Refusal> + Send + 'static,
        work: impl FnOnce(&mut Change<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (control, activity) = (self.clone(), *owner.activity.lock());
        let write = self.store().write(move |tx| {
            let (saved, now) = (stored(tx)?, control.now());
            let (key, books) = (tx.key(saved.key)?, tx.books(&saved, now)?);
            let (sandbox, saved_books) = (saved.clone(), books.clone());
            let mut change = Change { tx, control: &control, now, sandbox, key, books, saved, saved_books };
            activity.apply_to(&mut change.sandbox);
            let result = work(&mut change)?;
            change.save()?;
            Ok((change.sandbox, result))
        });
        let (sandbox, result) = write.await?;
        owner.record.send_replace(Arc::new(sandbox));
        self.schedule(owner);
        Ok(result)
    }
}

impl Change<'_> {
    pub fn config(&self) -> &Config {
        self.control.config()
    }

    fn save(&mut self) -> Result<(), Refusal> {
        if self.sandbox != self.saved {
            self.tx.save_sandbox(Some(&self.saved), &self.sandbox)?;
            self.saved = self.sandbox.clone();
        }
        if self.books.purses != self.saved_books.purses || !self.books.charges.is_empty() {
            self.tx.save_books(&self.sandbox, &self.books, self.now)?;
            self.books.charges.clear();
        }
        self.tx.save_outbound(
            self.sandbox.account,
            self.saved_books.outbound,
            self.books.outbound,
            self.now,
        )?;
        self.saved_books = self.books.clone();
        Ok(())
    }

    pub fn settle(&mut self, report: &Report) {
        settle(&mut self.books, &mut self.sandbox, report, self.now);
    }

    pub fn fund_traffic(&mut self, asked: bool) {
        let cap_mib = self.key.ceilings().daily_traffic_mib(self.config().daily_traffic_mib);
        self.books.fund_traffic(&mut self.sandbox, u64::from(cap_mib) << 20, asked, self.now);
    }

    /// Gives the sandbox its key's ceiling and the secrets that apply to it, and counts any change to its
    /// network. Call it before anything has saved changed rules.
    pub fn bind_network(&mut self) -> Result<(), Refusal> {
        let mut secrets = self.tx.secrets_offered_to(self.key.account, self.key.id)?;
        secrets.retain(|secret| secret.applies_to(&self.sandbox));
        // Where two want one variable the last wins, which makes it the key's own.
        secrets.sort_by_key(|secret| (secret.key == self.key.id, secret.name.clone(), secret.key));
        let (old, ceiling) = (&self.sandbox.network, self.key.ceilings().network_ceiling());
        let new = Gateway { ceiling, secrets: secrets.iter().map(Secret::binding).collect(), ..*old };
        if old.version == 0 || new != *old || self.sandbox.settings.network != self.saved.settings.network {
            self.sandbox.network = Gateway { version: old.version + 1, updated_at: self.now, ..new };
        }
        Ok(())
    }

    /// Lets a sandbox that is about to run do so: within the counts, and with its first window paid for.
    pub fn admit(&mut self) -> Result<(), Refusal> {
        self.key.may_write()?;
        let longest = self.config().longest_window;
        self.books.open(&mut self.sandbox, longest, self.now)?;
        self.fund_traffic(false);
        self.save()?;
        if self.key.ceilings().binds_fleet() {
            self.key.ceilings().check_fleet(self.tx.fleet(self.key.id)?)?;
        }
        let (account, fleet) = (self.tx.account(self.key.account)?, self.tx.fleet(self.key.account)?);
        let over = |code, limit: &str, max: u32, what: &str, hint: &str| {
            let message = format!("The account may have {max} sandboxes {what}.");
            Err(Refusal::new(code, message).hint(hint).detail("limit", limit).detail("max", max))
        };
        let max_kept = account.max_kept.unwrap_or(self.config().max_kept);
        let max_running = account.max_running.unwrap_or(self.config().max_running);
        if fleet.kept > max_kept && self.sandbox.ready_at.is_none() {
            return over(Code::KeptQuotaExceeded, "sandbox.kept", max_kept, "in all", "Delete some.");
        }
        if fleet.active > max_running {
            return over(
                Code::QuotaExceeded,
                "sandbox.count",
                max_running,
                "running at once",
                "Pause or stop one.",
            );
        }
        Ok(())
    }

    /// Binds the sandbox to the budgets on its labels. `chosen` means that the key picked these labels, and
    /// so may not bring more into a budget than it has room for.
    pub fn join_budgets(&mut self, chosen: bool) -> Result<(), Refusal> {
        if self.sandbox.settings.labels.is_empty() {
            return Ok(());
        }
        self.save()?;
        let before = self.books.purses.len();
        budgets::ensure_policy_budgets(self.tx, &*self.control.0.environment, &self.key, &self.sandbox)?;
        self.tx.join_budgets(&self.sandbox)?;
        let known = std::mem::replace(&mut self.books, self.tx.books(&self.sandbox, self.now)?);
        self.saved_books = self.books.clone();
        if !chosen {
            return Ok(());
        }
        if self.books.purses.len() > before.max(MAX_BUDGETS_PER_SANDBOX) {
            let problem = format!("would put the sandbox under more than {MAX_BUDGETS_PER_SANDBOX} budgets");
            return Err(Refusal::invalid("labels", problem).hint("Create a new sandbox instead."));
        }
        let mut joined =
            self.books.purses.iter().filter(|purse| known.purses.iter().all(|old| old.id != purse.id));
        joined
            .find(|purse| purse.limit.is_some_and(|limit| purse.spent > limit))
            .map_or(Ok(()), |purse| Err(purse.refusal()))
    }

    pub fn check_name_is_free(&self) -> Result<(), Refusal> {
        check_name_is_free(self.tx, &self.sandbox)
    }

    pub fn emit(&self, kind: &str, previous: Option<State>) -> Result<(), Refusal> {
        Ok(self.tx.append_event(&self.event(kind, previous))?)
    }

    fn event(&self, kind: &str, previous: Option<State>) -> Event {
        Event::about(self.control.0.environment.new_id().into(), kind, &self.sandbox, previous, self.now)
    }

    pub fn watch_for_burst(&self) -> Result<(), Refusal> {
        let creates = self.config().burst_creates;
        if self.control.0.bursts.lock().entry(self.key.id).or_default().count(creates, self.now) {
            let data = json!({ "key": { "id": self.key.id, "name": self.key.name }, "creates": creates, "withinSeconds": 60 });
            let resource = Some(self.key.id.to_string());
            self.tx.append_event(&Event { resource, data, ..self.event("key.burst", None) })?;
        }
        Ok(())
    }

    /// Warns the account that a sandbox has been halted for want of credit.
    pub fn announce_empty_credit(&mut self) -> Result<(), Refusal> {
        self.save()?;
        let account = self.tx.account(self.key.account)?;
        credit::announce(self.tx, &*self.control.0.environment, &account, shortest_hold(&self.sandbox))
    }

    pub fn audit(&self, action: &str, actor: Actor, detail: Value) -> Result<(), Refusal> {
        Ok(self.tx.append_audit(&AuditEntry {
            id: self.control.0.environment.new_id().into(),
            account: self.sandbox.account,
            key: Some(self.sandbox.key),
            at: self.now,
            action: action.to_owned(),
            actor,
            target: self.sandbox.id.to_string(),
            detail,
        })?)
    }

    pub fn acknowledge(&self, receipt: Option<Receipt>) -> Result<(), Refusal> {
        let Some(mut receipt) = receipt else { return Ok(()) };
        let reused = matches!(receipt.outcome, Outcome::Sandbox { reused: true, .. });
        receipt.outcome = Outcome::Sandbox { id: self.sandbox.id, reused };
        Ok(self.tx.save_receipt(&receipt)?)
    }
}

pub(crate) fn check_name_is_free(tx: &Tx<'_>, sandbox: &Sandbox) -> Result<(), Refusal> {
    let Some(name) = sandbox.settings.name.as_deref().filter(|_| !sandbox.is_gone()) else { return Ok(()) };
    match tx.sandbox_named(sandbox.account, name)?.filter(|holder| holder.id != sandbox.id) {
        None => Ok(()),
        Some(holder) if holder.key == sandbox.key => {
            Err(Refusal::new(Code::NameTaken, format!("A sandbox is already named {name:?}."))
                .hint("Send getOrCreate to reuse it, or delete it.")
                .detail("sandboxId", holder.id.to_string()))
        }
        Some(_) => Err(Refusal::new(
            Code::NameTaken,
            format!("Another key of the account has a sandbox named {name:?}."),
        )
        .hint("Choose another name.")),
    }
}
