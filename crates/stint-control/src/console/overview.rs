//! An account at a glance: the daily totals, plus the ledger's newest lines, plus what is not yet settled.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stint_core::idle_savings::DAYS_SHOWN;
use stint_core::key::Account;
use stint_core::load::bucket;
use stint_core::sandbox::State;
use stint_core::settings::within;
use stint_core::time::DAY;
use stint_core::warning::Warning;
use stint_core::{AccountId, KeyId, Micros, Refusal, Timestamp};
use stint_store::{Label, Scope, Tx};

use super::keys::add_unsettled;
use super::{Counts, KeyStanding};
use crate::{AccountSummary, Control};

const TOP: usize = 10;
/// Labels can be as many as sandboxes, so only each day's dearest are in the running for the top.
const LABELS_PER_DAY: u32 = 25;
/// Keeps each commit short, because requests wait behind it.
const LINES_PER_COMMIT: u32 = 250;
/// The most ledger lines that an overview adds up by itself.
const LINES_PER_OVERVIEW: u32 = 5_000;

#[derive(Debug, Clone, Default)]
pub struct Day {
    /// By the product's name.
    pub charged: BTreeMap<String, Micros>,
    pub idle_saved: Micros,
}

#[derive(Debug, Clone)]
pub struct Overview {
    pub account: AccountSummary,
    pub counts: Counts,
    /// Of those running, as are the next two.
    pub vcpu: u64,
    pub memory_mib: u64,
    pub hourly: Micros,
    /// Every day of the period, in UTC.
    pub days: BTreeMap<Timestamp, Day>,
    pub top_keys: Vec<(KeyId, String, Micros)>,
    pub top_labels: Vec<(Label, Micros)>,
    /// Most urgent first.
    pub warnings: Vec<(Warning, KeyStanding)>,
    /// The daily totals are so far behind the ledger that some of it is missing here.
    pub is_catching_up: bool,
}

#[derive(Default)]
struct Sums {
    days: BTreeMap<Timestamp, Day>,
    keys: BTreeMap<KeyId, Micros>,
    /// The stored totals of the labels that may be among the dearest.
    labels: BTreeMap<Label, Micros>,
    /// What the stored totals lack.
    newer_labels: BTreeMap<Label, Micros>,
    is_partial: bool,
}

fn dearest<T: Ord>(amounts: impl IntoIterator<Item = (T, Micros)>, count: usize) -> Vec<(T, Micros)> {
    let mut amounts: Vec<_> = amounts.into_iter().filter(|(_, amount)| *amount > Micros::ZERO).collect();
    amounts.sort_by_key(|(_, amount)| Reverse(*amount));
    amounts.truncate(count);
    amounts
}

impl Sums {
    fn read(tx: &Tx<'_>, account: AccountId, since: Timestamp, days: u32) -> Result<Self, Refusal> {
        let mut sums = Self::default();
        let mut leaders = BTreeMap::<Label, Micros>::new();
        for day in (0..days).map(|index| since + DAY * index) {
            sums.days.insert(day, Day::default());
            for (label, charged) in tx.dearest_labels(account, day, LABELS_PER_DAY)? {
                *leaders.entry(label).or_default() += charged;
            }
        }
        for (label, _) in dearest(leaders, TOP * 3) {
            sums.labels.insert(label.clone(), tx.label_spend(account, &label, since)?);
        }
        let newest = tx.unsummed_spend(LINES_PER_OVERVIEW)?.unwrap_or_default();
        let stored = tx.daily_spend(account, since)?;
        for spend in stored.into_iter().chain(newest.by_key).filter(|spend| spend.account == account) {
            sums.charge(spend.day, spend.key, spend.product, spend.charged);
        }
        for spend in newest.by_label.into_iter().filter(|it| it.account == account && it.day >= since) {
            *sums.newer_labels.entry(spend.label).or_default() += spend.charged;
        }
        sums.save(tx.idle_savings(account, since)?);
        Ok(Self { is_partial: newest.is_partial, ..sums })
    }

    fn charge(&mut self, day: Timestamp, key: KeyId, product: String, amount: Micros) {
        if let Some(day) = self.days.get_mut(&day) {
            *day.charged.entry(product).or_default() += amount;
            *self.keys.entry(key).or_default() += amount;
        }
    }

    fn save(&mut self, savings: Vec<(Timestamp, Micros)>) {
        for (day, saved) in savings {
            self.days.entry(day).and_modify(|day| day.idle_saved += saved);
        }
    }

    fn top_labels(&mut self) -> Vec<(Label, Micros)> {
        for (label, amount) in std::mem::take(&mut self.newer_labels) {
            *self.labels.entry(label).or_default() += amount;
        }
        dearest(std::mem::take(&mut self.labels), TOP)
    }
}

impl Control {
    pub async fn overview(&self, account: Account, days: u32) -> Result<Overview, Refusal> {
        let (id, now) = (account.id, self.now());
        let today = bucket(now, DAY);
        let since = today - DAY * (within("days", days, 1..=DAYS_SHOWN)? - 1);
        let read = self.store().read(move |tx| {
            let (mut keys, mut bursts) = (Vec::new(), Vec::new());
            for key in tx.keys_of(id)? {
                bursts.push(tx.latest_event_at(&key.id.to_string(), "key.burst")?);
                keys.push(KeyStanding::read(tx, key, now)?);
            }
            Ok((AccountSummary::read(tx, account, now)?, keys, bursts, Sums::read(tx, id, since, days)?))
        });
        let (account, mut keys, bursts, mut sums) = read.await?;

        let kept = self.kept_in(id).await?;
        let afar = self.sight(&kept).await;
        let unsettled = self.unsettled(&kept, &afar);
        add_unsettled(&mut keys, &unsettled);
        for due in unsettled {
            sums.charge(today, due.sandbox.key, due.product.name().to_owned(), due.amount);
            for label in due.sandbox.settings.labels.clone() {
                *sums.newer_labels.entry(label).or_default() += due.amount;
            }
        }
        kept.iter().for_each(|sandbox| sums.save(sandbox.idle_savings(now)));

        let running: Vec<_> = kept.iter().filter(|sandbox| sandbox.state == State::Running).collect();
        let mut loads = self.sampled_loads().await;
        loads.extend(afar.iter().filter_map(|(id, sighting)| Some((*id, sighting.load?.1))));
        let load = |id| loads.get(&id).copied().unwrap_or_default();
        let name =
            |id| keys.iter().find(|it| it.key.id == id).map(|it| it.key.name.clone()).unwrap_or_default();
        let warn = |(it, burst): (&KeyStanding, _)| {
            let warning =
                Warning::of(&it.key, (it.spent(), it.daily.limit), burst, &account.terms.rates, now)?;
            Some((warning, it.clone()))
        };
        let mut warnings: Vec<_> = keys.iter().zip(bursts).filter_map(warn).collect();
        warnings.sort_by_key(|(warning, _)| *warning);
        Ok(Overview {
            counts: Counts::of(&kept),
            vcpu: running.iter().map(|sandbox| u64::from(sandbox.size.vcpu)).sum(),
            memory_mib: running.iter().map(|sandbox| u64::from(sandbox.size.memory_mib)).sum(),
            hourly: running.iter().map(|it| load(it.id).hourly_cost(&it.rates, it.size)).sum(),
            top_labels: sums.top_labels(),
            top_keys: dearest(sums.keys, TOP).into_iter().map(|(id, sum)| (id, name(id), sum)).collect(),
            days: sums.days,
            is_catching_up: sums.is_partial,
            account,
            warnings,
        })
    }

    /// Brings the daily totals up to the ledger. A reader adds the lines up, and the writer only stores the sums.
    pub async fn sum_ledger(&self) -> Result<(), Refusal> {
        // Accounts commit side by side, so only a write that waits for them all sees lines without gaps.
        let last = match self.host_id() {
            Some(_) => self.store().write_in(Scope::Lull, |tx| Ok(tx.last_ledger_line()?)).await?,
            None => i64::MAX,
        };
        while let Some(sums) =
            self.store().read(move |tx| Ok(tx.unsummed_spend_through(last, LINES_PER_COMMIT)?)).await?
        {
            let is_partial = sums.is_partial;
            self.store().write_in(Scope::Rows, move |tx| Ok(tx.add_to_daily_spend(&sums)?)).await?;
            if !is_partial {
                break;
            }
        }
        Ok(())
    }
}
