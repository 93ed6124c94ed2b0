//! What Linux does for PID 1 and gVisor does not.

pub mod memory;
pub mod shield;
