//! Bounds that keep one sandbox from using up the gateway.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const PER_SECOND: u32 = 1000;
const BURST: Duration = Duration::from_secs(2);

/// Something that all sandboxes draw on.
pub struct Supply {
    used: AtomicUsize,
    size: usize,
}

impl Supply {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), size })
    }
}

/// One sandbox's part of a [`Supply`], whose last quarter is kept for those that use little.
pub struct Quota {
    supply: Arc<Supply>,
    used: AtomicUsize,
    most: usize,
}

pub struct Permit(Arc<Quota>);

impl Quota {
    pub fn new(supply: &Arc<Supply>, most: usize) -> Arc<Self> {
        Arc::new(Self { supply: supply.clone(), used: AtomicUsize::new(0), most })
    }

    pub fn take(self: &Arc<Self>) -> Option<Permit> {
        let (own, all) = (self.used.fetch_add(1, Relaxed), self.supply.used.fetch_add(1, Relaxed));
        let permit = Permit(self.clone());
        let size = self.supply.size;
        let open = if own < self.most.div_ceil(16) { size } else { size - size / 4 };
        (own < self.most && all < open).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
        self.0.supply.used.fetch_sub(1, Relaxed);
    }
}

/// Slows a guest down rather than refusing it: what it sends too fast waits in its own socket's queue.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

impl Pace {
    pub async fn wait(&self) {
        let now = Instant::now();
        let due = {
            let mut due = self.0.lock();
            let next = due.map_or(now, |due| due.max(now)) + Duration::from_secs(1) / PER_SECOND;
            *due.insert(next)
        };
        if due > now + BURST {
            sleep_until(due - BURST).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_sandboxes_leave_some_for_a_modest_one() {
        let supply = Supply::new(64);
        let drain = || {
            let quota = Quota::new(&supply, 32);
            std::iter::from_fn(|| quota.take()).collect::<Vec<_>>()
        };
        let held = [drain(), drain(), drain()];
        assert_eq!(held.each_ref().map(Vec::len), [32, 16, 2]);
        drop(held);
        assert_eq!(drain().len(), 32);
    }
}
