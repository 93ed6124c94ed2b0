//! The clock and the source of ids, which a simulation replaces.

use std::time::{SystemTime, UNIX_EPOCH};

use stint_core::Timestamp;
use uuid::Uuid;

pub trait Environment: Send + Sync {
    fn now(&self) -> Timestamp;
    fn new_id(&self) -> Uuid;
}

pub struct System;

impl Environment for System {
    fn now(&self) -> Timestamp {
        Timestamp::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn new_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}
