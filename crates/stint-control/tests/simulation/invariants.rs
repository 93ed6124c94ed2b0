//! What must be true after every step. The checks recompute from the ledger's lines and from what the
//! host knows was consumed; they do not trust the totals that the rules keep.

use std::collections::{BTreeMap, BTreeSet};

use stint_control::Environment;
use stint_core::budget::{Budget, BudgetSource};
use stint_core::funding::{FREEZE_MARGIN, Purse};
use stint_core::meter::Reading;
use stint_core::price::Exact;
use stint_core::sandbox::{Sandbox, State};
use stint_core::saving::Saving;
use stint_core::settings::{IdleMode, Labels, Size};
use stint_core::snapshot::Mode;
use stint_core::stored::Stored;
use stint_core::time::{DAY, millis};
use stint_core::{BudgetId, KeyId, Micros, SandboxId, StoredId, Timestamp};
use stint_store::{Tx, values};
use stint_wire::host::Condition;

use crate::fake_host::Machine;
use crate::world::{MAX_RUNNING, World};

/// What the checks carry from one step to the next.
#[derive(Default)]
pub struct Memory {
    sandboxes: BTreeMap<SandboxId, Sandbox>,
    /// The sandbox that this step forked, whose budgets bind whatever sandbox is new.
    pub forking: Option<SandboxId>,
    /// Each as it was first seen.
    stored: Vec<Stored>,
    stored_charges: BTreeMap<StoredId, Micros>,
    lines: Vec<Line>,
    budgets: BTreeMap<BudgetId, Watched>,
    /// Those whose hold a daily limit or credit was lowered beneath, which alone may have time written off.
    undercut: BTreeSet<SandboxId>,
    /// All that each had been charged or held when its cap last changed, which a lower cap does not undo.
    funded_before_cap: BTreeMap<SandboxId, Micros>,
}

struct Line {
    at: Timestamp,
    key: KeyId,
    charged: Micros,
}

#[derive(Default)]
struct Watched {
    limit: Option<Micros>,
    /// Every sandbox seen with the label since the budget was set.
    members: BTreeSet<SandboxId>,
    stored: BTreeSet<StoredId>,
    total: Option<Micros>,
    /// All that its members had been charged or held when it last tightened, which that does not undo.
    funded_before: Micros,
}

struct Snapshot {
    /// Those that were not yet deleted at the last check.
    sandboxes: Vec<Sandbox>,
    new_stored: Vec<Stored>,
    stored_charges: BTreeMap<StoredId, Micros>,
    new_lines: Vec<Line>,
    daily_limits: BTreeMap<KeyId, Option<Micros>>,
    credit: Purse,
    budgets: Vec<(Budget, Purse)>,
    undercut: Vec<SandboxId>,
}

fn funded(sandbox: &Sandbox) -> Micros {
    sandbox.meter.charged() + sandbox.meter.held()
}

/// What the host knows was consumed, each stretch at the size that it had.
fn cost(sandbox: &Sandbox, machine: &Machine) -> Micros {
    let ends = machine.sizes.iter().skip(1).map(|(_, since)| *since).chain([machine.consumed]);
    let stretches = machine.sizes.iter().zip(ends).map(|((spec, since), Reading { running_ms, cpu_us })| {
        let size =
            Size { vcpu: spec.vcpu, memory_mib: spec.memory_mib, disk_mib: spec.disk_mib, ..sandbox.size };
        sandbox.rates.compute(size, running_ms - since.running_ms, cpu_us - since.cpu_us)
    });
    stretches.fold(Exact::default(), Exact::plus).rounded_up()
}

impl World {
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Tx<'_>) -> stint_store::sql::Result<T> + Send + 'static,
    ) -> T {
        self.person.store().read(move |tx| Ok(look(tx)?)).await.unwrap()
    }

    async fn snapshot(&self) -> Snapshot {
        let (account, now, known) =
            (self.callers[0].key.account, self.fate.now(), self.memory.lines.len() as u64);
        let open = self.memory.sandboxes.values().filter(|sandbox| sandbox.deleted_at.is_none());
        let (open, seen): (Vec<_>, _) =
            (open.map(|sandbox| sandbox.id).collect(), self.memory.sandboxes.len() as u64);
        let stored_seen = self.memory.stored.len() as u64;
        self.look(move |tx| {
            let mut sandboxes: Vec<Sandbox> = tx.all(
                "SELECT record FROM sandboxes ORDER BY seq LIMIT 1000000 OFFSET $1",
                values![seen],
                |row| row.record(0),
            )?;
            for id in open {
                sandboxes.extend(tx.sandbox(id)?);
            }
            let mut undercut = Vec::new();
            for sandbox in sandboxes.iter().filter(|sandbox| sandbox.meter.hold.is_some()) {
                let purses = tx.books(sandbox, now)?.purses;
                let lowered = purses.iter().any(|purse| purse.is_beyond_keys() && purse.is_overcommitted());
                undercut.extend(lowered.then_some(sandbox.id));
            }
            let line = |row: &stint_store::sql::Row| {
                Ok(Line { at: row.get(0)?, key: row.get(1)?, charged: row.get(2)? })
            };
            let limit = |key: stint_core::key::Key| Ok((key.id, tx.daily(key.id, now)?.limit));
            Ok(Snapshot {
                sandboxes,
                new_stored: tx.all(
                    "SELECT record FROM stored ORDER BY seq LIMIT 1000000 OFFSET $1",
                    values![stored_seen],
                    |row| row.record(0),
                )?,
                stored_charges: BTreeMap::from_iter(tx.all(
                    "SELECT id, charged FROM stored",
                    &[],
                    |row| Ok((row.get(0)?, row.get(1)?)),
                )?),
                new_lines: tx.all(
                    "SELECT at, key_id, charged FROM ledger ORDER BY seq LIMIT 1000000 OFFSET $1",
                    values![known],
                    line,
                )?,
                daily_limits: tx.keys()?.into_iter().map(limit).collect::<Result<_, _>>()?,
                credit: tx.credit(account)?,
                budgets: tx.list_budgets(account, None, None, None, 1_000)?.items,
                undercut,
            })
        })
        .await
    }

    pub async fn check(&mut self) {
        let snapshot = self.snapshot().await;
        self.check_budgets(&snapshot);
        self.check_stored().await;
        if snapshot.stored_charges.values().any(|charged| *charged > Micros::ZERO) {
            self.note("paid for something stored");
        }
        self.memory.undercut.extend(snapshot.undercut);
        self.memory.stored.extend(snapshot.new_stored);
        self.memory.stored_charges = snapshot.stored_charges;
        for sandbox in snapshot.sandboxes {
            let before = self.memory.sandboxes.get(&sandbox.id).cloned();
            if let Some(before) =
                before.as_ref().filter(|it| it.settings.max_total_cost != sandbox.settings.max_total_cost)
            {
                self.memory.funded_before_cap.insert(sandbox.id, funded(before));
            }
            self.check_sandbox(before.as_ref(), &sandbox);
            if before.as_ref().is_some_and(|it| it.saving == Saving::Saved && it.boot == sandbox.boot)
                && sandbox.state == State::Running
            {
                self.note("woke from disk");
            }
            if let Some(reason) =
                sandbox.stop_reason.filter(|_| before.is_some_and(|it| it.state == State::Running))
            {
                self.note(format!("halted: {reason:?}"));
            }
            self.memory.sandboxes.insert(sandbox.id, sandbox);
        }
        for line in snapshot.new_lines {
            let earlier =
                self.memory.lines.iter().filter(|other| other.key == line.key && other.at > line.at - DAY);
            let day = earlier.map(|other| other.charged).sum::<Micros>() + line.charged;
            let within = snapshot.daily_limits[&line.key].is_none_or(|limit| day <= limit);
            assert!(within || line.charged == Micros::ZERO, "{day} charged in 24 hours");
            self.memory.lines.push(line);
        }
        if self.memory.sandboxes.values().any(|sandbox| sandbox.meter.traffic.cost.charged > Micros::ZERO) {
            self.note("paid for traffic");
        }
        let spent: Micros = self.memory.lines.iter().map(|line| line.charged).sum();
        assert!(snapshot.credit.limit.is_none_or(|credit| spent <= credit), "the balance is negative");
        self.check_counts();
        if self.fate.one_in(10) {
            self.check_books().await;
        }
    }

    fn check_budgets(&mut self, snapshot: &Snapshot) {
        let Snapshot { sandboxes: changed, budgets, new_stored, stored_charges, .. } = snapshot;
        let forking = self.memory.forking.take();
        let known = &self.memory.sandboxes;
        let latest =
            |id: &SandboxId| changed.iter().find(|sandbox| sandbox.id == *id).unwrap_or_else(|| &known[id]);
        let holds_memory = |id: StoredId| {
            let stored = self.memory.stored.iter().chain(new_stored).find(|stored| stored.id == id);
            stored.and_then(Stored::snapshot).is_some_and(|snapshot| snapshot.mode == Mode::Memory)
        };
        for (budget, purse) in budgets {
            let watched = self.memory.budgets.entry(budget.id).or_default();
            let raised = watched.limit.is_some_and(|limit| purse.limit > Some(limit));
            assert!(!raised || budget.source == BudgetSource::Person, "a key raised {budget:?}");
            let members_before = watched.members.len();
            let candidates =
                if watched.limit.is_none() { known.keys().map(latest).collect() } else { Vec::new() };
            let carries = |key, labels: &Labels| {
                budget.key.is_none_or(|own| own == key) && labels.get(&budget.label) == Some(&budget.value)
            };
            let binds_copies = forking.is_some_and(|source| watched.members.contains(&source));
            watched.members.extend(candidates.into_iter().chain(changed).filter_map(|sandbox| {
                let carries_on = |from| watched.stored.contains(&from) && holds_memory(from);
                let inherits = binds_copies || sandbox.from.is_some_and(carries_on);
                let is_copy = inherits && !known.contains_key(&sandbox.id);
                (is_copy || carries(sandbox.key, &sandbox.settings.labels)).then_some(sandbox.id)
            }));
            let labelled =
                self.memory.stored.iter().chain(new_stored).filter(|it| carries(it.key, &it.labels));
            let heirs = new_stored
                .iter()
                .filter(|it| it.snapshot().is_some_and(|it| watched.members.contains(&it.source.id)));
            watched.stored.extend(labelled.chain(heirs).map(|stored| stored.id));
            let for_stored = |charges: &BTreeMap<StoredId, Micros>| -> Micros {
                watched.stored.iter().filter_map(|id| charges.get(id).copied()).sum()
            };
            let total = watched.members.iter().map(|id| latest(id).meter.charged()).sum::<Micros>()
                + for_stored(stored_charges);
            assert_eq!(total, purse.spent, "something escaped {budget:?}");
            let grew = watched.total.is_some_and(|before| total > before);
            let relabelled = watched.members.len() > members_before
                && changed.iter().any(|now| {
                    known.get(&now.id).is_some_and(|before| before.settings.labels != now.settings.labels)
                });
            if watched.limit != purse.limit || relabelled {
                watched.funded_before =
                    watched.members.iter().filter_map(|id| known.get(id)).map(funded).sum::<Micros>()
                        + for_stored(&self.memory.stored_charges);
            }
            let within = Some(total) <= purse.limit || total <= watched.funded_before;
            assert!(!grew || within, "{total} spent under {budget:?}");
            (watched.limit, watched.total) = (purse.limit, Some(total));
        }
    }

    fn check_sandbox(&self, before: Option<&Sandbox>, sandbox: &Sandbox) {
        let Sandbox { meter, settings, size, .. } = sandbox;
        let grew = before.is_none_or(|before| meter.charged() > before.meter.charged());
        let funded_before = self.memory.funded_before_cap.get(&sandbox.id).copied().unwrap_or_default();
        let within = settings.max_total_cost.is_none_or(|cap| meter.charged() <= cap.max(funded_before));
        assert!(!grew || within, "passed its cap");

        let machines = self.host.machines.lock();
        let Some(machine) = machines.get(&sandbox.id.to_string()) else {
            return assert_eq!(meter.compute.charged, Micros::ZERO, "charged for what never ran");
        };
        let consumed = cost(sandbox, machine);
        let accounted = meter.compute.charged + meter.compute.written_off;
        assert!(accounted <= consumed, "charged {accounted} for {consumed}");
        let undercut = self.memory.undercut.contains(&sandbox.id);
        assert!(undercut || meter.compute.written_off == Micros::ZERO, "ran unfunded: {meter:?}");
        assert!(undercut || meter.traffic.cost.written_off == Micros::ZERO, "sent unfunded: {meter:?}");
        assert!(meter.traffic.total.sent_bytes <= machine.sent_bytes, "counted bytes twice");
        if machine.report.condition == Condition::Running {
            assert_eq!(machine.report.network_version, Some(sandbox.network.version), "runs under old rules");
        }
        // Counters are also lost when the server dies between destroying a sandbox and recording that.
        if !machine.lost_counters && machine.report.condition != Condition::Destroyed {
            assert!(consumed <= accounted + meter.held(), "consumed {consumed}, beyond {meter:?}");
        }
        assert!(
            machine.report.condition != Condition::Running || sandbox.state.is_active(),
            "runs while halted"
        );

        let Some(policy) =
            self.callers.iter().find(|caller| caller.key.id == sandbox.key).unwrap().key.policy.as_ref()
        else {
            return;
        };
        let mut boots = machine.sizes.iter().map(|(spec, _)| spec);
        assert!(boots.all(|spec| spec.boundary != "container" && !spec.emulated), "ran below the minimum");
        let bounded = |value: Option<u32>, ceiling: Option<u32>| {
            value.is_some_and(|value| value > 0) && value <= ceiling
        };
        assert!(
            bounded(Some(settings.idle_seconds), policy.max_idle_seconds)
                && settings.idle_mode != IdleMode::Unused
        );
        assert!(
            bounded(Some(size.vcpu), policy.max_vcpu)
                && bounded(Some(size.memory_mib), policy.max_memory_mib)
        );
        assert!(bounded(settings.retention_days, policy.max_retention_days) && !settings.persistent);
        assert!(
            settings.max_total_cost.is_some()
                && settings.max_total_cost <= policy.max_cost_usd.map(|cap| cap.0)
        );
        assert!(settings.labels.contains_key("task"));
        let longest_ms = u64::from(policy.max_timeout_seconds.unwrap()) * 1_000 + millis(FREEZE_MARGIN) * 2;
        assert!(
            machine.lost_counters || machine.consumed.running_ms + sandbox.inherited_ms <= longest_ms,
            "ran {:?}",
            machine.consumed
        );
    }

    fn check_counts(&self) {
        let active = || {
            self.memory
                .sandboxes
                .values()
                .filter(|sandbox| sandbox.state.is_active() && sandbox.meter.hold.is_some())
        };
        assert!(active().count() <= MAX_RUNNING as usize);
        let bound = &self.callers[0].key;
        let own = u32::try_from(active().filter(|sandbox| sandbox.key == bound.id).count()).ok();
        assert!(own <= bound.ceilings().max_sandboxes);
    }

    pub async fn check_books(&self) {
        assert_eq!(self.look(|tx| tx.imbalances()).await, Vec::<String>::new());
    }

    pub async fn check_nothing_is_left(&self) {
        let holding = "SELECT id FROM purses WHERE held <> 0 OR holders <> 0 OR renewal_reserve <> 0";
        assert_eq!(
            self.look(|tx| tx.all(holding, &[], |row| row.get::<String>(0))).await,
            Vec::<String>::new()
        );
        assert!(self.memory.sandboxes.values().all(Sandbox::is_gone));
        assert_eq!(self.host.shelf.lock().0, BTreeMap::new());
        assert!(
            self.host
                .machines
                .lock()
                .values()
                .all(|machine| machine.report.condition == Condition::Destroyed)
        );
    }
}
