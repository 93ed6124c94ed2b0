//! Counts a sandbox's bytes before they are passed on, and holds them to its grant.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use stint_wire::network::{Traffic, TrafficGrant};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::refusal::Refused;
use crate::store;
use crate::sys::SharedWords;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// While traffic waits, the server is told again this often.
const REMINDER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Sent,
    Received,
}

impl Direction {
    pub fn of(self, traffic: &mut Traffic) -> &mut u64 {
        match self {
            Self::Sent => &mut traffic.sent_bytes,
            Self::Received => &mut traffic.received_bytes,
        }
    }
}

pub struct Meter {
    state: Mutex<State>,
    granted: Notify,
    path: PathBuf,
    boot: u32,
    /// Asks for a report to be sent to the server.
    alert: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    traffic: Traffic,
    grant: TrafficGrant,
    /// The sent and total counts at which to alert.
    marks: [Option<u64>; 2],
    reminded: Option<Instant>,
    /// Version, boot, sent, received. Made at the first byte.
    file: Option<SharedWords<4>>,
    closed: bool,
}

impl State {
    fn used(&self) -> [u64; 2] {
        [self.traffic.sent_bytes, self.traffic.sent_bytes + self.traffic.received_bytes]
    }

    fn room(&self, direction: Direction) -> usize {
        let [sent, total] = self.used();
        let room = self.grant.until_total_bytes.saturating_sub(total);
        let room = match direction {
            _ if self.closed => 0,
            Direction::Sent => room.min(self.grant.until_sent_bytes.saturating_sub(sent)),
            Direction::Received => room,
        };
        room.try_into().unwrap_or(usize::MAX)
    }
}

impl Meter {
    pub fn new(path: PathBuf, boot: u32, alert: impl Fn() + Send + Sync + 'static) -> Self {
        let state = State { traffic: Self::stored(&path, boot), ..State::default() };
        Self { state: Mutex::new(state), granted: Notify::new(), path, boot, alert: Box::new(alert) }
    }

    pub fn stored(path: &Path, boot: u32) -> Traffic {
        let bytes = std::fs::read(path).unwrap_or_default();
        let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        match words[..] {
            [version, of_boot, sent_bytes, received_bytes]
                if [version, of_boot] == [store::VERSION, boot].map(u64::from) =>
            {
                Traffic { sent_bytes, received_bytes }
            }
            _ => Traffic::default(),
        }
    }

    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    pub fn grant(&self, grant: TrafficGrant) {
        let bounds = |grant: TrafficGrant| [grant.until_sent_bytes, grant.until_total_bytes];
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.grant, grant);
        if before != grant {
            for ((mark, old), new) in state.marks.iter_mut().zip(bounds(before)).zip(bounds(grant)) {
                if new > old {
                    *mark = Some(old.midpoint(new));
                }
            }
            state.reminded = None;
            self.granted.notify_waiters();
        }
    }

    /// After this, the counters are final.
    pub fn close(&self) {
        self.state.lock().closed = true;
    }

    /// Lets `read` take up to the number of bytes that the grant has room for, and counts what it took.
    /// `None` if there is no room.
    pub fn count(
        &self,
        direction: Direction,
        read: impl FnOnce(usize) -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        let mut state = self.state.lock();
        let room = state.room(direction);
        if room == 0 {
            return Ok(None);
        }
        if state.file.is_none() {
            state.file = Some(self.map(state.traffic)?);
        }
        let count = read(room)?;
        *direction.of(&mut state.traffic) += count as u64;
        if let Some([_, _, sent, received]) = state.file.as_ref().map(SharedWords::words) {
            sent.store(state.traffic.sent_bytes, Relaxed);
            received.store(state.traffic.received_bytes, Relaxed);
        }
        let used = state.used();
        let passed =
            state.marks.iter_mut().zip(used).filter_map(|(mark, used)| mark.take_if(|mark| used >= *mark));
        if passed.count() > 0 {
            (self.alert)();
        }
        Ok(Some(count))
    }

    /// Counts all of `bytes` or none, waiting for a grant if need be.
    pub async fn spend(&self, direction: Direction, bytes: usize) -> Result<(), Refused> {
        while self.count(direction, |room| Ok(if room < bytes { 0 } else { bytes }))? != Some(bytes)
            && bytes > 0
        {
            self.await_room(direction, bytes).await?;
        }
        Ok(())
    }

    pub async fn await_room(&self, direction: Direction, bytes: usize) -> Result<(), Refused> {
        let start = Instant::now();
        loop {
            let granted = pin!(self.granted.notified());
            {
                let mut state = self.state.lock();
                if state.room(direction) >= bytes {
                    return Ok(());
                }
                if state.closed {
                    return Err(Refused::InternetOff);
                }
                if state.reminded.is_none_or(|at| at.elapsed() >= REMINDER) {
                    state.reminded = Some(Instant::now());
                    (self.alert)();
                }
                if let Some(limit) = state.grant.last {
                    return Err(limit.into());
                }
            }
            if start.elapsed() >= LONGEST_WAIT {
                return Err(Refused::Unfunded);
            }
            let _ = timeout(REMINDER, granted).await;
        }
    }

    /// Written first, so that a full disk is an error here and not a fault later.
    fn map(&self, traffic: Traffic) -> io::Result<SharedWords<4>> {
        let words = [store::VERSION.into(), self.boot.into(), traffic.sent_bytes, traffic.received_bytes];
        let mut file = store::private().open(&self.path)?;
        file.write_all(words.map(u64::to_ne_bytes).as_flattened())?;
        SharedWords::map(&file)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzz::seeded(64))]

        #[test]
        fn counts_stay_within_the_grant_and_outlive_the_meter(
            (until_sent_bytes, until_total_bytes) in (0..900_u64, 0..1500_u64),
            reads in prop::collection::vec((any::<bool>(), 0..200_usize), 0..30),
        ) {
            let directory = tempfile::tempdir()?;
            let path = directory.path().join("meter");
            let meter = Meter::new(path.clone(), 2, || ());
            meter.grant(TrafficGrant { until_sent_bytes, until_total_bytes, last: None });
            let mut moved = Traffic::default();
            for (sends, wanted) in reads {
                let direction = if sends { Direction::Sent } else { Direction::Received };
                *direction.of(&mut moved) += meter.count(direction, |room| Ok(room.min(wanted)))?.unwrap_or(0) as u64;
            }
            prop_assert!(moved.sent_bytes <= until_sent_bytes);
            prop_assert!(moved.sent_bytes + moved.received_bytes <= until_total_bytes);
            prop_assert_eq!((Meter::stored(&path, 2), Meter::stored(&path, 3)), (moved, Traffic::default()));
        }
    }
}
