//! What halting an idle sandbox saved: the price of leaving it waiting, less that of keeping its disk.

use crate::load::bucket;
use crate::sandbox::{Sandbox, StopReason};
use crate::time::{DAY, millis, seconds};
use crate::{Micros, Timestamp};

/// How far back spending and savings are shown by day.
pub const DAYS_SHOWN: u32 = 90;

impl Sandbox {
    /// Present from when idleness halts it until it runs again, or halts for another reason.
    pub fn idle_since(&self) -> Option<Timestamp> {
        self.paused_at
            .or(self.ended_at)
            .filter(|_| self.has_disk && self.stop_reason == Some(StopReason::Idle))
    }

    /// The savings of this spell of idleness, by UTC day. They end when its time limit would have halted it.
    pub fn idle_savings(&self, now: Timestamp) -> Vec<(Timestamp, Micros)> {
        let Some(since) = self.idle_since() else { return Vec::new() };
        let until = match self.settings.timeout_seconds {
            0 => now,
            limit => now.min(since + seconds(limit.saturating_sub(self.settings.idle_seconds))),
        };
        let (mut from, mut days) = (since.max(now - DAY * DAYS_SHOWN), Vec::new());
        while from < until {
            let day = bucket(from, DAY);
            let ms = millis(until.min(day + DAY).since(from));
            let byte_ms = u128::from(self.meter.stored_bytes) * u128::from(ms);
            let kept = self.rates.storage(self.size.disk_mib, ms, byte_ms).rounded_up();
            days.push((day, self.rates.compute(self.size, ms, 0).rounded_down() - kept));
            from = day + DAY;
        }
        days
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;
    use crate::sandbox::Halt;
    use crate::settings::Patch;
    use crate::testing::{T0, running};
    use crate::time::HOUR;

    fn saved_in_a_day(patch: Patch, reason: StopReason, stored_bytes: u64) -> Micros {
        let mut sandbox = running(patch, &Policy::OPEN);
        sandbox.begin_halt(Halt::Pause, Some(reason));
        sandbox.finish_halt(Halt::Pause, T0);
        sandbox.meter.stored_bytes = stored_bytes;
        sandbox.idle_savings(T0 + HOUR * 24).into_iter().map(|(_, saved)| saved).sum()
    }

    #[test]
    fn a_day_paused_saves_a_day_of_waiting_less_its_storage() {
        assert_eq!(saved_in_a_day(Patch::default(), StopReason::Idle, 0), Micros(750_000));
        assert_eq!(saved_in_a_day(Patch::default(), StopReason::Idle, 2_000_000_000), Micros(744_666));
        assert_eq!(saved_in_a_day(Patch::default(), StopReason::TimeLimit, 0), Micros::ZERO);
        let an_hour_left = Patch { timeout_seconds: Some(3_900), ..Patch::default() };
        assert_eq!(saved_in_a_day(an_hour_left, StopReason::Idle, 0), Micros(31_250));
    }
}
