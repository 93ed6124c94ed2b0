//! The changes that wait to be sent: merged, and held to a rate.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use stint_wire::watch::{Change, Kind, Line, MAX_CHANGES_PER_SECOND};

/// A batch of this many is sent without waiting out its time.
const FULL: usize = 1_000;
/// A line is cut once its paths are this long together, since a reader loses whole lines.
const LINE_BYTES: usize = 16 << 10;

pub struct Batch {
    wait: Duration,
    due_at: Option<Instant>,
    changes: Vec<Change>,
    /// The index of each path's latest change.
    latest: BTreeMap<String, usize>,
    notices: Vec<Line>,
    /// When the current second began, and how many changes it has had.
    second: Option<(Instant, u32)>,
    dropped: u64,
}

impl Batch {
    pub fn new(wait: Duration) -> Self {
        let (changes, latest, notices) = Default::default();
        Self { wait, due_at: None, changes, latest, notices, second: None, dropped: 0 }
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub fn push(&mut self, change: Change, now: Instant) {
        self.due_at.get_or_insert(now + self.wait);
        if matches!(change.kind, Kind::Write | Kind::Access)
            && let Some(earlier) = self.latest.get(&change.path).map(|index| &mut self.changes[*index])
            && earlier.kind == change.kind
        {
            earlier.count = Some(earlier.count.unwrap_or(1).saturating_add(1));
            return;
        }
        self.second.take_if(|(began, _)| now >= *began + Duration::from_secs(1));
        let (_, count) = self.second.get_or_insert((now, 0));
        if *count == MAX_CHANGES_PER_SECOND {
            self.dropped += 1;
            return;
        }
        *count += 1;
        if let Some(old_path) = &change.old_path {
            self.latest.remove(old_path);
        }
        self.latest.insert(change.path.clone(), self.changes.len());
        self.changes.push(change);
        if self.changes.len() >= FULL {
            self.due_at = Some(now);
        }
    }

    pub fn notice(&mut self, notice: Line) {
        self.due_at.get_or_insert(Instant::now() + self.wait);
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    pub fn take(&mut self) -> Vec<Line> {
        (self.due_at, self.latest) = (None, BTreeMap::new());
        let (mut lines, mut bytes) = (Vec::new(), 0);
        for change in mem::take(&mut self.changes) {
            bytes += change.path.len() + change.old_path.as_ref().map_or(0, String::len);
            match lines.last_mut() {
                Some(Line::Changes(changes)) if bytes <= LINE_BYTES => changes.push(change),
                _ => {
                    bytes = 0;
                    lines.push(Line::Changes(vec![change]));
                }
            }
        }
        lines.append(&mut self.notices);
        lines.extend(Some(mem::take(&mut self.dropped)).filter(|count| *count > 0).map(Line::RateOverflow));
        lines
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn change(kind: Kind, path: impl ToString) -> Change {
        Change { kind, path: path.to_string(), is_dir: false, old_path: None, count: None }
    }

    fn changes(lines: &[Line]) -> impl Iterator<Item = &Change> {
        lines.iter().flat_map(|line| if let Line::Changes(changes) = line { &changes[..] } else { &[] })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merging_keeps_each_paths_history(history in vec((0..3usize, 0..3u8), 0..40)) {
            let kinds = [Kind::Create, Kind::Write, Kind::Remove];
            let mut batch = Batch::new(Duration::ZERO);
            history.iter().for_each(|&(kind, path)| batch.push(change(kinds[kind], path), Instant::now()));
            let lines = batch.take();
            for path in 0..3 {
                let happened = history.iter().filter(|it| it.1 == path).map(|it| kinds[it.0]);
                let told: Vec<_> = changes(&lines).filter(|it| it.path == path.to_string()).collect();
                let unmerged = told.iter().flat_map(|it| (0..it.count.unwrap_or(1)).map(|_| it.kind));
                prop_assert!(unmerged.eq(happened));
                prop_assert!(!told.windows(2).any(|pair| pair.iter().all(|it| it.kind == Kind::Write)));
            }
        }
    }

    #[test]
    fn what_is_over_the_rate_is_counted_and_the_next_second_starts_anew() {
        let (mut batch, now) = (Batch::new(Duration::from_secs(5)), Instant::now());
        (0..MAX_CHANGES_PER_SECOND + 7).for_each(|name| batch.push(change(Kind::Create, name), now));
        batch.push(change(Kind::Create, "later"), now + Duration::from_secs(1));
        let lines = batch.take();
        assert_eq!(changes(&lines).count(), MAX_CHANGES_PER_SECOND as usize + 1);
        assert_eq!(lines.last(), Some(&Line::RateOverflow(7)));
        assert_eq!((batch.due_at(), batch.take()), (None, Vec::new()));
    }
}
