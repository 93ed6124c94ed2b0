//! Artifacts: the files under one directory that differ from what it held when a command started.
//!
//! They are found by listing, not by inotify. So a sandbox holds nothing that CRIU could fail to save or that
//! is slow to close, and where the directory does not exist a listing is one system call.

mod listing;
mod writers;

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use stint_wire::guest::{Artifact, Artifacts, MAX_ARTIFACTS};

pub use self::listing::Listing;
use self::listing::{File, Fingerprint};
use crate::gvisor;

pub const SHORTEST_LOOK_GAP: Duration = Duration::from_millis(200);
const LONGEST_LOOK_GAP: Duration = Duration::from_secs(5);
/// Keeps looking well below the share of CPU that counts as work.
const GAP_PER_LOOK: u32 = 100;

pub struct Found {
    pub artifact: Artifact,
    /// How much output there was by then. A follower that starts later has had it.
    pub offset: u64,
    fingerprint: Fingerprint,
}

/// One command's artifacts.
pub struct Tracker {
    /// Sorted. Absent if the directory held too much to tell what is new.
    before: Option<Vec<Fingerprint>>,
    began: (i64, i64),
    /// In the order of their sequence, and one for each path.
    found: Vec<Found>,
    last_sequence: u64,
    truncated: bool,
}

impl Tracker {
    pub fn begin(listing: Listing) -> Self {
        let (mut known, now) = (listing.fingerprints, clock_gettime(ClockId::Realtime));
        // Once a file leaves gVisor's cache, it has the time that the host gave its last write.
        if gvisor::is_here() {
            known.extend(listing.files.iter().map(File::timeless_fingerprint));
            known.sort_unstable();
        }
        let (before, began) = (listing.is_whole.then_some(known), (now.tv_sec, now.tv_nsec));
        Self { truncated: before.is_none(), before, began, found: Vec::new(), last_sequence: 0 }
    }

    /// The first that came after `sequence`, and not before `offset` of the output.
    pub fn next(&self, sequence: u64, offset: u64) -> Option<&Found> {
        self.found.iter().find(|found| found.artifact.sequence > sequence && found.offset >= offset)
    }

    /// Takes every file as it is, closed or not.
    pub fn finish(&mut self, listing: &Listing, offset: u64) {
        self.update(listing, offset, &|_| true);
        self.before = None;
    }

    pub fn describe(&self) -> Artifacts {
        let files = self.found.iter().map(|found| found.artifact.clone()).collect();
        Artifacts { files, truncated: self.truncated }
    }

    pub fn memory_bytes(&self) -> usize {
        self.found.iter().map(|found| size_of::<Found>() + found.artifact.path.len()).sum()
    }

    pub fn release(&mut self) {
        self.truncated |= !std::mem::take(&mut self.found).is_empty();
    }

    fn is_news(&self, file: &File) -> bool {
        let Some(before) = &self.before else { return false };
        let was_there = |fingerprint| before.binary_search(&fingerprint).is_ok();
        let is_old = was_there(file.fingerprint)
            || (file.modified < self.began && was_there(file.timeless_fingerprint()));
        !is_old && self.found.iter().all(|found| found.fingerprint != file.fingerprint)
    }

    fn update(&mut self, listing: &Listing, offset: u64, is_finished: &dyn Fn(&File) -> bool) {
        self.truncated = self.before.is_none() || !listing.is_whole;
        self.found.retain(|found| listing.has(found.fingerprint) || !listing.is_whole);
        for file in &listing.files {
            if !self.is_news(file) || !is_finished(file) {
                continue;
            }
            self.found.retain(|found| found.artifact.path != file.path);
            if self.found.len() == MAX_ARTIFACTS {
                self.truncated = true;
                return;
            }
            self.last_sequence += 1;
            let artifact =
                Artifact { path: file.path.clone(), size: file.size, sequence: self.last_sequence };
            self.found.push(Found { artifact, offset, fingerprint: file.fingerprint });
        }
    }
}

/// Gives running commands, each with the end of its output, the files that have been closed. Returns when to
/// look again.
pub fn look(commands: Vec<(&mut Tracker, u64)>) -> Instant {
    let (began, listing) = (Instant::now(), Listing::take());
    if listing.files.iter().any(|file| commands.iter().any(|(tracker, _)| tracker.is_news(file))) {
        // A file can be written to and closed while its writers are sought, so it must also be unchanged.
        let (open, later) = (writers::open_files(), Listing::take());
        let is_finished = |file: &File| !open.contains(&file.path) && later.has(file.fingerprint);
        commands.into_iter().for_each(|(tracker, offset)| tracker.update(&listing, offset, &is_finished));
    }
    Instant::now() + (began.elapsed() * GAP_PER_LOOK).clamp(SHORTEST_LOOK_GAP, LONGEST_LOOK_GAP)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn listing(sizes: &BTreeMap<u8, u64>) -> Listing {
        Listing::of(
            sizes.iter().map(|(name, size)| File::new(name.to_string(), *size, (0, 0))).collect(),
            true,
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_result_is_the_difference_whatever_was_seen_on_the_way(
            states in vec(btree_map(0..5u8, 0..3u64, 0..5), 2..6),
        ) {
            let (first, last) = (&states[0], &states[states.len() - 1]);
            let mut tracker = Tracker::begin(listing(first));
            states.iter().for_each(|state| tracker.update(&listing(state), 0, &|file| file.size != 1));
            tracker.finish(&listing(last), 0);
            let Artifacts { mut files, truncated } = tracker.describe();
            prop_assert!(!truncated && files.is_sorted_by(|a, b| a.sequence < b.sequence));
            files.sort_by_key(|file| file.path.clone());
            let changed = last.iter().filter(|(name, size)| first.get(name) != Some(size));
            let told = files.into_iter().map(|file| (file.path, file.size));
            prop_assert!(told.eq(changed.map(|(name, size)| (name.to_string(), *size))));
        }
    }
}
