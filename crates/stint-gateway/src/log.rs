//! Where a sandbox has been, and where it was not let go.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use stint_wire::network::{LogEntry, Traffic};
use tokio::sync::Notify;

use crate::meter::Direction;
use crate::refusal::Refused;
use crate::store;

/// Of each kind, so that a flood of refusals or look-ups does not hide the connections made.
const MOST_ENTRIES: usize = 300;
/// What a crash of the host process can lose.
const SAVE_DELAY: Duration = Duration::from_secs(2);

type Key = (String, Option<u16>, Option<String>);
type Shared = Arc<Mutex<LogEntry>>;
/// Connections, look-ups and refusals.
type Kinds = [HashMap<Key, Shared>; 3];

pub struct Log {
    path: PathBuf,
    /// Read from the file at first use.
    kinds: Mutex<Option<Kinds>>,
    unsaved: AtomicBool,
    changed: Notify,
    saving: Mutex<()>,
}

/// The entry to which a connection adds its bytes.
pub struct Tally<'a> {
    log: &'a Log,
    entry: Shared,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            kinds: Mutex::default(),
            unsaved: false.into(),
            changed: Notify::new(),
            saving: Mutex::default(),
        }
    }

    pub fn note(&self, host: &str, port: Option<u16>, refused: Option<&Refused>) -> Tally<'_> {
        let now = unix_ms();
        let new = LogEntry {
            host: host.to_owned(),
            port,
            refused: refused.map(|refused| refused.code().to_owned()),
            explanation: refused.map(ToString::to_string),
            attempts: 1,
            traffic: Traffic::default(),
            first_at: now,
            last_at: now,
        };
        let entry = merge(&mut self.kinds(), new);
        self.mark_changed();
        Tally { log: self, entry }
    }

    /// Latest first.
    pub fn entries(&self) -> Vec<LogEntry> {
        let mut entries: Vec<_> =
            self.kinds().iter().flat_map(HashMap::values).map(|it| it.lock().clone()).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_at));
        entries
    }

    /// Resolves a while after a change. An unchanged log sets no timer.
    pub async fn due(&self) {
        self.changed.notified().await;
        tokio::time::sleep(SAVE_DELAY).await;
    }

    /// Blocks.
    pub fn save(&self) {
        let _saving = self.saving.lock();
        if self.unsaved.swap(false, Relaxed)
            && let Err(error) = store::save(&self.path, &self.entries())
        {
            tracing::error!(%error, "cannot save a network log");
        }
    }

    fn mark_changed(&self) {
        if !self.unsaved.swap(true, Relaxed) {
            self.changed.notify_one();
        }
    }

    fn kinds(&self) -> MappedMutexGuard<'_, Kinds> {
        MutexGuard::map(self.kinds.lock(), |kinds| {
            kinds.get_or_insert_with(|| {
                let mut kinds = Kinds::default();
                for entry in store::load::<Vec<_>>(&self.path).unwrap_or_default() {
                    merge(&mut kinds, entry);
                }
                kinds
            })
        })
    }
}

impl Tally<'_> {
    pub fn add(&self, direction: Direction, bytes: usize) {
        let mut entry = self.entry.lock();
        *direction.of(&mut entry.traffic) += bytes as u64;
        entry.last_at = unix_ms();
        self.log.mark_changed();
    }
}

fn merge(kinds: &mut Kinds, new: LogEntry) -> Shared {
    let entries = &mut kinds[if new.refused.is_some() { 2 } else { usize::from(new.port.is_none()) }];
    let key = (new.host.clone(), new.port, new.refused.clone());
    if let Some(shared) = entries.get(&key) {
        let mut entry = shared.lock();
        (entry.attempts, entry.last_at, entry.explanation) =
            (entry.attempts + 1, new.last_at, new.explanation);
        return shared.clone();
    }
    if entries.len() >= MOST_ENTRIES {
        let oldest =
            entries.iter().min_by_key(|(_, entry)| (Arc::strong_count(entry) > 1, entry.lock().last_at));
        oldest.map(|(key, _)| key.clone()).and_then(|key| entries.remove(&key));
    }
    entries.entry(key).or_insert(Arc::new(Mutex::new(new))).clone()
}

fn unix_ms() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis()
        .try_into()
        .unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_hides_no_connection() {
        let log = Log::new(PathBuf::new());
        log.note("a.test", Some(443), None).add(Direction::Sent, 7);
        for number in 0..2 * MOST_ENTRIES {
            log.note(&format!("{number}.test"), None, Some(&Refused::NotAllowed));
            log.note(&format!("{number}.test"), None, None);
        }
        let entries = log.entries();
        assert_eq!(entries.len(), 2 * MOST_ENTRIES + 1);
        assert!(entries.iter().any(|entry| entry.host == "a.test" && entry.traffic.sent_bytes == 7));
    }
}
