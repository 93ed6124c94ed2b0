//! One transaction on one sandbox: its record, its money and its events commit together or not at all.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use stint_core::budget::MAX_BUDGETS_PER_SANDBOX;
use stint_core::cluster::{Copies, HostId};
use stint_core::event::{Actor, AuditEntry, Event};
use stint_core::funding::{Books, shortest_hold};
use stint_core::key::{Account, Key};
use stint_core::lifecycle::Lease;
use stint_core::meter::Reading;
use stint_core::policy::Fleet;
use stint_core::sandbox::{Gateway, Sandbox, State, not_found};
use stint_core::saving::Saving;
use stint_core::secret::Secret;
use stint_core::{Code, Refusal, SandboxId, Timestamp};
use stint_store::{Outcome, Parcel, Receipt, Scope, Tx};
use stint_wire::host::Report;
use stint_wire::parcel::Subject;

use crate::activity::Activity;
use crate::cluster::misdirected;
use crate::registry::{Entry, Owner};
use crate::stored::StoredChange;
use crate::{Config, Control, budgets, credit, volumes};

pub(crate) struct Change<'a> {
    pub tx: &'a Tx<'a>,
    control: &'a Control,
    pub now: Timestamp,
    pub sandbox: Sandbox,
    /// The sandbox's key as it is now, not as it was when the request began.
    pub key: Key,
    pub books: Books,
    saved: Sandbox,
    saved_books: Books,
}

/// What a transaction is told of the entry that asks for it.
#[derive(Clone, Copy)]
struct Claim {
    id: SandboxId,
    /// Absent for a change that any host may make.
    moves: Option<u32>,
    activity: Activity,
}

impl Claim {
    fn of(entry: &Entry) -> Self {
        Self { id: entry.id, moves: Some(entry.moves), activity: *entry.activity.lock() }
    }

    fn on(sandbox: &Sandbox) -> Self {
        Self { id: sandbox.id, moves: None, activity: Activity::recovered(sandbox, sandbox.last_active_at) }
    }

    /// The fence: a host changes only a sandbox that is still its own, or that is on no host.
    fn check(self, saved: &Sandbox, here: Option<HostId>) -> Result<(), Refusal> {
        let (home, moves) = (saved.placement.home, saved.placement.moves);
        match self.moves {
            Some(claimed) if claimed != moves || (home != here && !saved.is_gone()) => Err(misdirected(home)),
            _ => Ok(()),
        }
    }
}

/// What a transaction left.
struct Committed {
    sandbox: Sandbox,
    key: Key,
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
        let (control, claim, scope) =
            (self.clone(), Claim::of(owner), Scope::Account(owner.sandbox().account));
        match self.store().write_in(scope, move |tx| Change::run(tx, &control, claim, work)).await {
            Ok((committed, result)) => {
                self.publish(owner, committed);
                Ok(result)
            }
            Err(refusal) => {
                self.doubt(owner, &refusal).await;
                Err(refusal)
            }
        }
    }

    /// Changes a sandbox without being its home, which finds out by a review or at its next commit.
    pub(crate) async fn seize<T: Send + 'static>(
        &self,
        sandbox: &Sandbox,
        work: impl FnOnce(&mut Change<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (control, claim, scope) = (self.clone(), Claim::on(sandbox), Scope::Account(sandbox.account));
        Ok(self.store().write_in(scope, move |tx| Change::run(tx, &control, claim, work)).await?.1)
    }

    /// Reads the record anew, after any commit of this host's that is still under way.
    pub(crate) async fn refresh(&self, owner: &Owner) -> Result<(), Refusal> {
        let refreshed = self.commit(owner, |_| Ok(())).await;
        if refreshed.as_ref().is_err_and(|refusal| refusal.code == Code::NotFound) {
            // Its admission was never committed.
            self.0.registry.remove(owner);
        }
        refreshed
    }

    /// Follows up a commit that leaves the entry's record in question.
    async fn doubt(&self, owner: &Owner, refusal: &Refusal) {
        let is_open = match refusal.code {
            Code::DatabaseUnavailable => true,
            Code::Misdirected => self.let_go(owner).await.is_err(),
            _ => false,
        };
        if is_open {
            owner.is_unsure.store(true, Ordering::Relaxed);
            self.come_back(owner);
        }
    }

    /// One transaction that does `first`, and then `work` on each sandbox of one account in turn.
    pub(crate) async fn commit_all(
        &self,
        owners: &[Owner],
        first: impl FnOnce(&Tx<'_>) -> Result<(), Refusal> + Send + 'static,
        work: impl Fn(&mut Change<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        let Some(account) = owners.first().map(|owner| owner.sandbox().account) else { return Ok(()) };
        let (control, claims) = (self.clone(), Vec::from_iter(owners.iter().map(|owner| Claim::of(owner))));
        let write = self.store().write_in(Scope::Account(account), move |tx| {
            first(tx)?;
            claims
                .into_iter()
                .map(|claim| Change::run(tx, &control, claim, &work))
                .collect::<Result<Vec<_>, _>>()
        });
        match write.await {
            Ok(changes) => {
                owners
                    .iter()
                    .zip(changes)
                    .for_each(|(owner, (committed, ()))| self.publish(owner, committed));
                Ok(())
            }
            Err(refusal) => {
                for owner in owners {
                    self.doubt(owner, &refusal).await;
                }
                Err(refusal)
            }
        }
    }

    /// Refuses what admitting these copies of `source` would refuse, and changes nothing.
    pub(crate) async fn rehearse_copies(
        &self,
        copies: Vec<Sandbox>,
        source: &Sandbox,
    ) -> Result<(), Refusal> {
        let (control, scope, source) = (self.clone(), Scope::Account(source.account), source.id);
        let admit = move |tx: &Tx<'_>| {
            for copy in &copies {
                check_name_is_free(tx, copy)?;
                tx.save_sandbox(None, copy)?;
                tx.inherit_budgets(source, copy)?;
            }
            copies.iter().try_for_each(|copy| {
                Change::run(tx, &control, Claim::on(copy), |change| change.admit_one_of(copies.len()))
                    .map(drop)
            })
        };
        self.store().write_in(scope, move |tx| tx.rehearse(admit)?).await
    }

    fn publish(&self, owner: &Owner, Committed { sandbox, key }: Committed) {
        *owner.key.lock() = self.host_id().map(|_| key);
        owner.is_unsure.store(false, Ordering::Relaxed);
        owner.record.send_replace(Arc::new(sandbox));
        self.schedule(owner);
    }
}

impl Change<'_> {
    fn run<T>(
        tx: &Tx<'_>,
        control: &Control,
        claim: Claim,
        work: impl FnOnce(&mut Change<'_>) -> Result<T, Refusal>,
    ) -> Result<(Committed, T), Refusal> {
        let (saved, now) = (tx.sandbox(claim.id)?.ok_or_else(|| not_found(claim.id))?, control.now());
        claim.check(&saved, control.host_id())?;
        let (key, books) = (tx.key(saved.key)?, tx.books(&saved, now)?);
        let (sandbox, saved_books) = (saved.clone(), books.clone());
        let mut change = Change { tx, control, now, sandbox, key, books, saved, saved_books };
        claim.activity.apply_to(&mut change.sandbox);
        let result = work(&mut change)?;
        change.save()?;
        Ok((Committed { sandbox: change.sandbox, key: change.key }, result))
    }

    pub fn config(&self) -> &Config {
        self.control.config()
    }

    fn save(&mut self) -> Result<(), Refusal> {
        if self.sandbox != self.saved {
            let condition = |sandbox: &Sandbox| (sandbox.state, sandbox.saving == Saving::Saved);
            if condition(&self.sandbox) != condition(&self.saved) {
                self.sandbox.placement.outdate();
            }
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
        self.sandbox.placement.processor = self.control.placement_here().processor;
        if self.sandbox.state == State::Starting {
            if !self.sandbox.volumes.is_empty() && self.control.is_draining() {
                return Err(volumes::moving());
            }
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

    /// Tells both hosts.
    pub fn move_to(&mut self, home: Option<HostId>) -> Result<(), Refusal> {
        for host in self.sandbox.placement.home.into_iter().chain(home) {
            self.tx.request_review_at(host, self.sandbox.id)?;
        }
        self.sandbox.placement.move_to(home);
        Ok(())
    }

    /// Says whether the sandbox now outlasts its host by this parcel, which was packed at `version`.
    pub fn keep_parcel(&mut self, parcel: &Parcel, version: u64) -> Result<bool, Refusal> {
        let placement = &mut self.sandbox.placement;
        let is_kept = (placement.version, placement.copies) == (version, Copies::Host)
            && self.tx.parcel(&Subject::Image(self.sandbox.image.clone()))?.is_some()
            && self.tx.keep_parcel(parcel, self.now)?;
        if is_kept {
            placement.copies = Copies::Both;
        }
        Ok(is_kept)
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
