//! Keeps what running sandboxes use: the newest samples in memory, and their history in the store.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use stint_core::load::{FINE, Load, Range, TIERS, bucket};
use stint_core::meter::Reading;
use stint_core::sandbox::{Sandbox, State};
use stint_core::time::millis;
use stint_core::{Refusal, SandboxId, Timestamp};
use stint_store::Scope;
use stint_wire::host::Report;

use crate::activity::SAMPLE_GAP;
use crate::{Caller, Control};

/// A server that is killed loses at most this much history.
pub(crate) const SAVE_GAP: Duration = Duration::from_secs(30);
/// Keeps each commit short, because requests wait behind it.
const ROWS_PER_COMMIT: usize = 500;

#[derive(Debug, Clone, Copy)]
struct Sample {
    at: Timestamp,
    boot: u32,
    counters: Reading,
    load: Load,
}

impl Sample {
    fn after(previous: Option<&Self>, report: &Report, at: Timestamp) -> Self {
        let counters = Reading { running_ms: report.running_ms, cpu_us: report.cpu_us };
        let start = match previous.filter(|previous| previous.boot == report.boot) {
            Some(previous) => previous.counters,
            None if counters.running_ms <= millis(SAMPLE_GAP * 2) => Reading::default(),
            // It has run for long unseen, so the counters say nothing about now.
            None => counters,
        };
        let used = Reading {
            running_ms: counters.running_ms.saturating_sub(start.running_ms),
            cpu_us: counters.cpu_us.saturating_sub(start.cpu_us),
        };
        Self { at, boot: report.boot, counters, load: Load::sample(used, report.memory_bytes) }
    }
}

#[derive(Default)]
pub(crate) struct Loads {
    latest: HashMap<SandboxId, Sample>,
    /// Buckets of the finest tier.
    unsaved: BTreeMap<(SandboxId, Timestamp), Load>,
}

#[derive(Debug, Clone)]
pub struct History {
    pub sandbox: Sandbox,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Absent unless it is running.
    pub latest: Option<(Timestamp, Load)>,
    /// By the start of each bucket in which it was sampled.
    pub points: BTreeMap<Timestamp, Load>,
}

impl Control {
    pub(crate) async fn collect_loads(&self) {
        let mut samples = self.samples();
        while samples.changed().await.is_ok() {
            let (reports, now) = (samples.borrow_and_update().clone(), self.now());
            let mut loads = self.0.loads.write().await;
            let previous = std::mem::replace(&mut loads.latest, HashMap::with_capacity(reports.len()));
            for (id, report) in reports.iter().filter_map(|report| Some((report.id.parse().ok()?, report))) {
                let sample = Sample::after(previous.get(&id), report, now);
                loads.unsaved.entry((id, bucket(now, FINE.step))).or_default().add(sample.load);
                loads.latest.insert(id, sample);
            }
        }
    }

    /// Adds the unsaved samples to every tier, and removes what is past its time.
    pub async fn save_loads(&self) -> Result<(), Refusal> {
        // Held until they are stored, so that a reader finds each sample exactly once.
        let mut loads = self.0.loads.write().await;
        let unsaved = std::mem::take(&mut loads.unsaved);
        for tier in TIERS {
            let mut rows = BTreeMap::<_, Load>::new();
            for ((id, at), load) in &unsaved {
                rows.entry((bucket(*at, tier.step), *id)).or_default().add(*load);
            }
            for batch in Vec::from_iter(rows).chunks(ROWS_PER_COMMIT).map(<[_]>::to_vec) {
                let saved = self.store().write_in(Scope::Rows, move |tx| {
                    Ok(batch.into_iter().try_for_each(|((at, id), load)| tx.add_load(tier, at, id, load))?)
                });
                saved.await?;
            }
        }
        drop(loads);
        let now = self.now();
        for tier in TIERS {
            while self.is_steward()
                && self.store().write_in(Scope::Rows, move |tx| Ok(tx.expire_loads(tier, now)?)).await?
            {
            }
        }
        Ok(())
    }

    /// The newest sample of every running sandbox that has one.
    pub(crate) async fn sampled_loads(&self) -> HashMap<SandboxId, Load> {
        self.0.loads.read().await.latest.iter().map(|(id, sample)| (*id, sample.load)).collect()
    }

    /// The newest sample of each of these that is running. One that has none yet is measured now.
    pub(crate) async fn latest_loads(&self, sandboxes: &[Sandbox]) -> HashMap<SandboxId, (Timestamp, Load)> {
        let (mut latest, afar) = tokio::join!(self.loads_here(sandboxes), self.sight(sandboxes));
        latest.extend(afar.into_iter().filter_map(|(id, sighting)| Some((id, sighting.load?))));
        latest
    }

    pub(crate) async fn loads_here(&self, sandboxes: &[Sandbox]) -> HashMap<SandboxId, (Timestamp, Load)> {
        let (mut latest, mut unsampled) = (HashMap::new(), Vec::new());
        let loads = self.0.loads.read().await;
        for sandbox in sandboxes.iter().filter(|sandbox| sandbox.state == State::Running) {
            match loads.latest.get(&sandbox.id).filter(|sample| sample.boot == sandbox.boot) {
                Some(sample) => latest.extend([(sandbox.id, (sample.at, sample.load))]),
                None => unsampled.push(sandbox.id),
            }
        }
        drop(loads);
        let (reports, now) = (Vec::from_iter(self.measure(unsampled).await.into_values()), self.now());
        let measured =
            |report: &Report| Some((report.id.parse().ok()?, (now, Sample::after(None, report, now).load)));
        latest.extend(reports.iter().filter_map(measured));
        latest
    }

    pub async fn history(&self, caller: &Caller, id: SandboxId, range: Range) -> Result<History, Refusal> {
        // The console also shows sandboxes that were deleted.
        let sandbox = match caller.person {
            Some(_) => self.recall(caller, id).await?,
            None => self.get(caller, id).await?,
        };
        let latest = self.latest_loads(std::slice::from_ref(&sandbox)).await.remove(&id);
        let ((length, step, tier), until) = (range.shape(), self.now());
        let since = bucket(until - length, step) + step;
        let (loads, first) = (self.0.loads.read().await, since.max(sandbox.created_at));
        let stored = self.store().read(move |tx| Ok(tx.loads(tier, id, first, until)?)).await?;
        let unsaved = loads.unsaved.range((id, since)..=(id, until)).map(|((_, at), load)| (*at, *load));
        let mut points = BTreeMap::<_, Load>::new();
        for (at, load) in stored.into_iter().chain(unsaved) {
            points.entry(bucket(at, step)).or_default().add(load);
        }
        Ok(History { sandbox, since, until, latest, points })
    }
}
