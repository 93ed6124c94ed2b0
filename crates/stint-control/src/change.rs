//! One transaction on one sandbox: its record, its money and its events commit together or not at all.

use std::sync::Arc;

use serde_json::{Value, json};
use stint_core::budget::MAX_BUDGETS_PER_SANDBOX;
use stint_core::event::{Actor, AuditEntry, Event};
use stint_core::funding::{Books, shortest_hold};
use stint_core::key::{Account, Key};
use stint_core::lifecycle::Lease;
use stint_core::meter::Reading;
use stint_core::policy::Fleet;
use stint_core::sandbox::{Gateway, Sandbox, State, not_found};
use stint_core::secret::Secret;
use stint_core::{Code, Refusal, SandboxId, Timestamp};
use stint_store::{Outcome, Receipt, Tx};
use stint_wire::host::Report;

use crate::activity::Activity;
use crate::registry::Owner;
use crate::stored::StoredChange;
use crate::{Config, Control, budgets, credit, volumes};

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
        let (id, control, activity) = (owner.id, self.clone(), *owner.activity.lock());
        let (sandbox, result) =
            self.store().write(move |tx| Change::run(tx, &control, id, activity, work)).await?;
        self.publish(owner, sandbox);
        Ok(result)
    }

    /// One transaction that does `first`, and then `work` on each sandbox in turn.
    pub(crate) async fn commit_all(
        &self,
        owners: &[Owner],
        first: impl FnOnce(&Tx<'_>) -> Result<(), Refusal> + Send + 'static,
        work: impl Fn(&mut Change<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        let each: Vec<_> = owners.iter().map(|owner| (owner.id, *owner.activity.lock())).collect();
        let control = self.clone();
        let write = self.store().write(move |tx| {
            first(tx)?;
            let changed =
                each.into_iter().map(|(id, activity)| Change::run(tx, &control, id, activity, &work));
            changed.collect::<Result<Vec<_>, _>>()
        });
        for (owner, (sandbox, ())) in owners.iter().zip(write.await?) {
            self.publish(owner, sandbox);
        }
        Ok(())
    }

    /// Refuses what admitting these copies of `source` would refuse, and changes nothing.
    pub(crate) async fn rehearse_copies(
        &self,
        copies: Vec<Sandbox>,
        source: SandboxId,
    ) -> Result<(), Refusal> {
        let control = self.clone();
        let admit = move |tx: &Tx<'_>| {
            for copy in &copies {
                check_name_is_free(tx, copy)?;
                tx.save_sandbox(None, copy)?;
                tx.inherit_budgets(source, copy)?;
            }
            copies.iter().try_for_each(|copy| {
                let activity = Activity::recovered(copy, copy.created_at);
                Change::run(tx, &control, copy.id, activity, |change| change.admit_one_of(copies.len()))
                    .map(drop)
            })
        };
        self.store().write(move |tx| tx.rehearse(admit)?).await
    }

    fn publish(&self, owner: &Owner, sandbox: Sandbox) {
        owner.record.send_replace(Arc::new(sandbox));
        self.schedule(owner);
    }
}

impl Change<'_> {
    fn run<T>(
        tx: &Tx<'_>,
        control: &Control,
        id: SandboxId,
        activity: Activity,
        work: impl FnOnce(&mut Change<'_>) -> Result<T, Refusal>,
    ) -> Result<(Sandbox, T), Refusal> {
        let (saved, now) = (tx.sandbox(id)?.ok_or_else(|| not_found(id))?, control.now());
        let (key, books) = (tx.key(saved.key)?, tx.books(&saved, now)?);
        let (sandbox, saved_books) = (saved.clone(), books.clone());
        let mut change = Change { tx, control, now, sandbox, key, books, saved, saved_books };
        activity.apply_to(&mut change.sandbox);
        let result = work(&mut change)?;
        change.save()?;
        Ok((change.sandbox, result))
    }

    pub fn config(&self) -> &Config {
        self.control.config()
    }

    fn save(&mut self) -> Result<(), Refusal> {
        if self.sandbox != self.saved {
            if self.sandbox.idle_since().is_none() {
                for (day, saved) in self.saved.idle_savings(self.now) {
                    self.tx.add_idle_savings(self.saved.account, day, saved)?;
                }
            }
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
        let cap_bytes = self.daily_traffic_bytes();
        self.books.fund_traffic(&mut self.sandbox, cap_bytes, asked, self.now);
    }

    fn daily_traffic_bytes(&self) -> u64 {
        u64::from(self.key.ceilings().daily_traffic_mib(self.config().daily_traffic_mib)) << 20
    }

    /// Admits one of `count` new sandboxes that are alike and start together.
    pub fn admit_one_of(&mut self, count: usize) -> Result<(), Refusal> {
        self.key.ceilings().check(&self.sandbox, self.sandbox.created_at)?;
        self.bind_network()?;
        self.join_budgets(true)?;
        let admitted = self.admit();
        if admitted.as_ref().is_err_and(|refusal| refusal.code == Code::Busy) {
            // No wait helps those that are in each other's way.
            let terms = (self.config().longest_window, self.daily_traffic_bytes());
            self.books.check_room_for(count, &self.sandbox, terms, self.now)?;
        }
        admitted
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
        self.sandbox.isolation().check_allowed(self.config().acceleration)?;
        if self.sandbox.state == State::Starting {
            volumes::claim(self.tx, &self.key, &mut self.sandbox, self.now)?;
        }
        let longest = self.config().longest_window;
        self.books.open(&mut self.sandbox, longest, self.now)?;
        self.fund_traffic(false);
        self.save()?;
        if self.key.ceilings().binds_fleet() {
            self.key.ceilings().check_fleet(self.tx.fleet(self.key.id)?)?;
        }
        let (account, fleet) = (self.tx.account(self.key.account)?, self.tx.fleet(self.key.account)?);
        if self.sandbox.ready_at.is_none() {
            check_kept(&account, fleet, self.config())?;
        }
        check_running(&account, fleet, self.config())
    }

    /// The intent to wake a paused sandbox or boot a stopped one.
    pub fn begin_run(&mut self, lease: Lease) -> Result<(), Refusal> {
        let min_seconds = self.config().min_seconds;
        self.sandbox.begin_run(lease, self.key.ceilings(), min_seconds, self.now)?;
        self.sandbox.caused_by = Some(self.key.id);
        self.bind_network()?;
        self.join_budgets(false)?;
        self.admit()
    }

    /// Tells the volumes of a sandbox that has stopped that they are free.
    pub fn release_volumes(&mut self) -> Result<(), Refusal> {
        if self.sandbox.volumes.is_empty() {
            return Ok(());
        }
        // They settle out of the same purses.
        self.save()?;
        for mount in &self.sandbox.volumes {
            StoredChange::by_id(self.tx, self.control, mount.volume, |change| change.release())?;
        }
        self.reload_books().map(drop)
    }

    /// Tells a deleted image that a sandbox which is gone no longer needs its file.
    pub fn release_image(&self) -> Result<(), Refusal> {
        if self.sandbox.image != self.config().image {
            self.tx.review_pinned(&self.sandbox.image, self.now)?;
        }
        Ok(())
    }

    /// Returns the books as they were.
    fn reload_books(&mut self) -> Result<Books, Refusal> {
        self.saved_books = self.tx.books(&self.sandbox, self.now)?;
        Ok(std::mem::replace(&mut self.books, self.saved_books.clone()))
    }

    /// Binds the sandbox to the budgets on its labels. `chosen` means that the key picked these labels, and
    /// so may not bring more into a budget than it has room for.
    pub fn join_budgets(&mut self, chosen: bool) -> Result<(), Refusal> {
        if self.sandbox.settings.labels.is_empty() {
            return Ok(());
        }
        self.save()?;
        let before = self.books.purses.len();
        budgets::ensure_policy_budgets(
            self.tx,
            &*self.control.0.environment,
            &self.key,
            &self.sandbox.settings.labels,
        )?;
        self.tx.join_budgets(&self.sandbox)?;
        let known = self.reload_books()?;
        if !chosen {
            return Ok(());
        }
        if self.books.purses.len() > before.max(MAX_BUDGETS_PER_SANDBOX) {
            let problem = format!("would put the sandbox under more than {MAX_BUDGETS_PER_SANDBOX} budgets");
            return Err(Refusal::invalid("labels", problem).hint("Create a new sandbox instead."));
        }
        self.books.check_joined_since(&known)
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

pub(crate) fn check_kept(account: &Account, fleet: Fleet, config: &Config) -> Result<(), Refusal> {
    let max = account.max_kept.unwrap_or(config.max_kept);
    if fleet.kept + fleet.stored <= max {
        return Ok(());
    }
    let message = format!("The account may have {max} sandboxes, snapshots, volumes and images in all.");
    let refusal = Refusal::new(Code::KeptQuotaExceeded, message).hint("Delete some.");
    Err(refusal.detail("limit", "sandbox.kept").detail("max", max))
}

pub(crate) fn check_running(account: &Account, fleet: Fleet, config: &Config) -> Result<(), Refusal> {
    let max = account.max_running.unwrap_or(config.max_running);
    if fleet.active <= max {
        return Ok(());
    }
    let message = format!("The account may have {max} sandboxes running at once.");
    let refusal = Refusal::new(Code::QuotaExceeded, message).hint("Pause or stop one.");
    Err(refusal.detail("limit", "sandbox.count").detail("max", max))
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
