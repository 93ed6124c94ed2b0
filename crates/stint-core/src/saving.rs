//! When a paused sandbox's memory goes to disk.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::sandbox::{Sandbox, State};
use crate::time::{HOUR, seconds};

const FIRST_RETRY: Duration = Duration::from_secs(30);

/// Where the memory of one pause is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Saving {
    #[default]
    Unsaved,
    Saved,
    Failed {
        error: String,
        attempts: u32,
        retry_at: Timestamp,
    },
}

impl Saving {
    pub fn error(&self) -> Option<&str> {
        if let Self::Failed { error, .. } = self { Some(error) } else { None }
    }

    /// Each failure doubles the wait for the next attempt, up to an hour.
    pub fn fail(&mut self, error: String, now: Timestamp) {
        let earlier = if let Self::Failed { attempts, .. } = self { *attempts } else { 0 };
        let wait = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(earlier)).min(HOUR);
        *self = Self::Failed { error, attempts: earlier + 1, retry_at: now + wait };
    }
}

impl Sandbox {
    /// Whether it holds memory that a save may be tried on now.
    pub fn can_be_saved(&self, now: Timestamp) -> bool {
        self.state == State::Paused
            && match self.saving {
                Saving::Unsaved => true,
                Saving::Saved => false,
                Saving::Failed { retry_at, .. } => retry_at <= now,
            }
    }

    /// Whether it has been paused for `after_seconds`, where 0 is never.
    pub fn is_due_for_saving(&self, after_seconds: u32, now: Timestamp) -> bool {
        after_seconds > 0 && self.paused_at.is_some_and(|at| at + seconds(after_seconds) <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::Halt;
    use crate::settings::Patch;
    use crate::testing::{T0, running};

    #[test]
    fn failures_back_off_and_a_wake_forgets_them() {
        let mut sandbox = running(Patch::default(), &crate::policy::Policy::OPEN);
        sandbox.finish_halt(Halt::Pause, T0);
        for wait in [30, 60, 120, 240, 480, 960, 1_920, 3_600, 3_600] {
            sandbox.saving.fail("no room".to_owned(), T0);
            assert!(
                !sandbox.can_be_saved(T0 + seconds(wait - 1)) && sandbox.can_be_saved(T0 + seconds(wait))
            );
        }
        sandbox.finish_run(T0);
        assert_eq!(sandbox.saving, Saving::Unsaved);
    }
}
