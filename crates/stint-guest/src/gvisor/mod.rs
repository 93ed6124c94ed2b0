//! What Linux does for PID 1 and gVisor does not.

pub mod memory;
pub mod shield;
pub mod window;

use std::sync::atomic::{AtomicBool, Ordering};

static IS_HERE: AtomicBool = AtomicBool::new(false);

pub fn note_presence() {
    IS_HERE.store(true, Ordering::Relaxed);
}

/// Under gVisor an address space takes many milliseconds to make, and a page fault is dear too.
pub fn is_here() -> bool {
    IS_HERE.load(Ordering::Relaxed)
}
