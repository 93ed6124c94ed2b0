//! The sandboxes that have something on the host, each with its owner lock and its next deadline.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use stint_core::key::Key;
use stint_core::sandbox::Sandbox;
use stint_core::{SandboxId, Timestamp};
use tokio::sync::{Notify, OwnedMutexGuard, watch};

use crate::activity::Activity;

pub(crate) struct Entry {
    pub id: SandboxId,
    /// The record as last committed.
    pub record: watch::Sender<Arc<Sandbox>>,
    /// Its count of moves when this host took it. Once the record has another, this entry commits nothing.
    pub moves: u32,
    /// The store may have a later record, as after a commit whose answer was lost.
    pub is_unsure: AtomicBool,
    /// In a cluster, its key as the last commit read it.
    pub key: Mutex<Option<Key>>,
    pub activity: Mutex<Activity>,
    /// Its key, policy or limits may have changed.
    pub needs_review: AtomicBool,
    /// The host has been asked to save it, and has not answered.
    pub is_being_saved: AtomicBool,
    /// Its gateway has asked for more bytes.
    pub wants_traffic: AtomicBool,
    /// The version of its network that the host last confirmed.
    pub enforced_network: AtomicU64,
    owner: Arc<tokio::sync::Mutex<()>>,
}

/// The right to change one sandbox. Holders take turns in the order in which they asked.
pub(crate) struct Owner {
    entry: Arc<Entry>,
    _turn: OwnedMutexGuard<()>,
}

impl std::ops::Deref for Owner {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Entry {
    pub fn new(sandbox: Sandbox, now: Timestamp) -> Arc<Self> {
        Self::taken_at(sandbox.placement.moves, sandbox, now)
    }

    /// For what the host has of a sandbox that it does not tend.
    pub fn of_stray(sandbox: Sandbox, now: Timestamp) -> Arc<Self> {
        Self::taken_at(u32::MAX, sandbox, now)
    }

    fn taken_at(moves: u32, sandbox: Sandbox, now: Timestamp) -> Arc<Self> {
        Arc::new(Self {
            id: sandbox.id,
            moves,
            is_unsure: AtomicBool::new(false),
            key: Mutex::default(),
            activity: Mutex::new(Activity::recovered(&sandbox, now)),
            record: watch::Sender::new(Arc::new(sandbox)),
            needs_review: AtomicBool::new(false),
            is_being_saved: AtomicBool::new(false),
            wants_traffic: AtomicBool::new(false),
            enforced_network: AtomicU64::new(0),
            owner: Arc::default(),
        })
    }

    pub fn sandbox(&self) -> Arc<Sandbox> {
        self.record.borrow().clone()
    }

    pub fn is_under_review(&self) -> bool {
        self.needs_review.load(Ordering::Relaxed)
    }

    pub fn try_own(self: Arc<Self>) -> Option<Owner> {
        Some(Owner { _turn: self.owner.clone().try_lock_owned().ok()?, entry: self })
    }

    pub async fn own(self: Arc<Self>) -> Owner {
        Owner { _turn: self.owner.clone().lock_owned().await, entry: self }
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    // Ordered, so that a simulation replays the same way.
    entries: Mutex<BTreeMap<SandboxId, Arc<Entry>>>,
    deadlines: Mutex<Deadlines>,
    /// Rung when a deadline is earlier than the one that the timer sleeps for.
    pub sooner: Notify,
}

#[derive(Default)]
struct Deadlines {
    by_time: BTreeSet<(Timestamp, SandboxId)>,
    by_id: HashMap<SandboxId, Timestamp>,
    sleeping_until: Option<Timestamp>,
}

impl Deadlines {
    fn remove(&mut self, id: SandboxId) {
        if let Some(at) = self.by_id.remove(&id) {
            self.by_time.remove(&(at, id));
        }
    }
}

impl Registry {
    pub fn get_or_insert(&self, entry: Arc<Entry>) -> Arc<Entry> {
        self.entries.lock().entry(entry.id).or_insert(entry).clone()
    }

    /// Whether it is this very entry that stands for its sandbox.
    pub fn holds(&self, entry: &Entry) -> bool {
        self.get(entry.id).is_some_and(|held| std::ptr::eq(&*held, entry))
    }

    /// The caller owns it, so no other can have taken its place.
    pub fn remove(&self, entry: &Entry) {
        if self.holds(entry) {
            self.deadlines.lock().remove(entry.id);
            self.entries.lock().remove(&entry.id);
        }
    }

    pub fn get(&self, id: SandboxId) -> Option<Arc<Entry>> {
        self.entries.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().values().cloned().collect()
    }

    /// Has the sandbox tended at `at` or before. Tending early is harmless, so a deadline never moves later.
    pub fn tend_by(&self, id: SandboxId, at: Timestamp) {
        let mut deadlines = self.deadlines.lock();
        if deadlines.by_id.get(&id).is_some_and(|earlier| *earlier <= at) {
            return;
        }
        deadlines.remove(id);
        deadlines.by_id.insert(id, at);
        deadlines.by_time.insert((at, id));
        if deadlines.sleeping_until.is_none_or(|until| at < until) {
            self.sooner.notify_one();
        }
    }

    /// Removes and returns what is due, and tells when the next will be.
    pub fn take_due(&self, now: Timestamp) -> (Vec<SandboxId>, Option<Timestamp>) {
        let mut deadlines = self.deadlines.lock();
        let due: Vec<_> =
            deadlines.by_time.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| *id).collect();
        due.iter().for_each(|id| deadlines.remove(*id));
        deadlines.sleeping_until = deadlines.by_time.first().map(|(at, _)| *at);
        (due, deadlines.sleeping_until)
    }
}
