//! What planning one build may cost the server. Unlike its steps, it runs in no sandbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Result, failed};

const MAX_BYTES: usize = 64 << 20;
/// In comparisons of two characters, at their worst.
const MAX_WORK: usize = 1 << 33;
/// What a string takes besides its text.
const STRING_BYTES: usize = 32;

/// What is left. Clones draw on the same.
#[derive(Clone)]
pub struct Budget {
    bytes: Arc<AtomicUsize>,
    work: Arc<AtomicUsize>,
}

/// Ends the work of other threads when a plan is given up.
pub struct CancelOnDrop(pub Budget);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.work.store(0, Relaxed);
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(MAX_BYTES, MAX_WORK)
    }
}

impl Budget {
    pub fn new(bytes: usize, work: usize) -> Self {
        Self { bytes: Arc::new(bytes.into()), work: Arc::new(work.into()) }
    }

    pub fn hold(&self, bytes: usize) -> Result<()> {
        take(&self.bytes, bytes).ok_or_else(|| {
            let limit = MAX_BYTES >> 20;
            failed(format!(
                "the build's plan takes more than {limit} MiB; use shorter values or fewer copies"
            ))
        })
    }

    pub fn keep(&self, text: String) -> Result<String> {
        self.hold(weight([&text])).map(|()| text)
    }

    pub fn work(&self, amount: usize) -> Result<()> {
        take(&self.work, amount).ok_or_else(|| {
            failed("the build is too much work to plan; use fewer patterns, files or variables")
        })
    }
}

fn take(left: &AtomicUsize, amount: usize) -> Option<()> {
    left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount)).ok().map(drop)
}

/// The memory that these take.
pub fn weight<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.len() + STRING_BYTES).sum()
}

#[test]
fn a_budget_is_shared_and_ends_with_its_plan() {
    let budget = Budget::new(100, 100);
    assert!(budget.clone().keep("a".repeat(60)).is_ok() && budget.keep(String::new()).is_err());
    let plan = CancelOnDrop(budget.clone());
    assert!(budget.work(1).is_ok());
    drop(plan);
    assert!(budget.work(1).is_err());
}
