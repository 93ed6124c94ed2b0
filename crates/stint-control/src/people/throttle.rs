//! Limits on wrong passwords, by name and by address.

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;
use stint_core::time::{MINUTE, millis};
use stint_core::{Code, Refusal, Timestamp};

const SLOTS: u16 = u16::MAX;

/// Allows a burst, and then one attempt in each `gap`.
///
/// The table has a fixed size and forgets nothing early, so a flood of other names frees no one. Those that
/// share a slot, which a secret seed decides, share a limit.
struct Throttle {
    burst: u32,
    gap: Duration,
    seed: RandomState,
    /// When each slot will have no attempt left to count, in Unix milliseconds.
    clear_at: Mutex<Vec<i64>>,
}

impl Throttle {
    fn new(burst: u32, gap: Duration) -> Self {
        Self { burst, gap, seed: RandomState::new(), clear_at: Mutex::new(vec![0; SLOTS.into()]) }
    }

    fn change(&self, who: impl Hash, change: impl FnOnce(Timestamp) -> Timestamp) {
        let slot = usize::try_from(self.seed.hash_one(who) % u64::from(SLOTS)).unwrap_or_default();
        let mut clear_at = self.clear_at.lock();
        clear_at[slot] = change(Timestamp(clear_at[slot])).0;
    }

    /// The error is how long to wait.
    fn count(&self, who: impl Hash, now: Timestamp) -> Result<(), Duration> {
        let (full, mut wait) = (now + self.gap * self.burst, Duration::ZERO);
        self.change(who, |clear_at| {
            // The upper bound matters only after the clock was set back.
            let clear_at = clear_at.clamp(now, full);
            wait = (clear_at + self.gap).since(full);
            if wait.is_zero() { clear_at + self.gap } else { clear_at }
        });
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }

    fn uncount(&self, who: impl Hash) {
        self.change(who, |clear_at| clear_at - self.gap);
    }
}

pub struct Attempts {
    by_name: Throttle,
    by_address: Throttle,
}

impl Default for Attempts {
    fn default() -> Self {
        Self { by_name: Throttle::new(10, MINUTE), by_address: Throttle::new(30, MINUTE / 3) }
    }
}

/// One IPv6 subscriber has a whole /64.
fn network(address: Option<IpAddr>) -> Option<IpAddr> {
    match address? {
        IpAddr::V6(address) => Some(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()),
        address => Some(address),
    }
}

impl Attempts {
    pub fn count(&self, name: &str, address: Option<IpAddr>, now: Timestamp) -> Result<(), Refusal> {
        let counted = self.by_address.count(network(address), now).and_then(|()| {
            self.by_name.count(name, now).inspect_err(|_| self.by_address.uncount(network(address)))
        });
        counted.map_err(|wait| {
            let seconds = millis(wait).div_ceil(1_000);
            Refusal::new(
                Code::TooManyAttempts,
                format!("Too many wrong passwords. Try again in {seconds} s."),
            )
            .hint("A link from `stint person link` on the host works meanwhile.")
            .detail("retryAfterMs", millis(wait))
        })
    }

    pub fn uncount(&self, name: &str, address: Option<IpAddr>) {
        self.by_name.uncount(name);
        self.by_address.uncount(network(address));
    }

    /// Guesses at an old password say nothing about a new one.
    pub fn forgive(&self, name: &str) {
        self.by_name.change(name, |_| Timestamp::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const T0: Timestamp = Timestamp(1_800_000_000_000);

    #[test]
    fn a_burst_is_followed_by_one_attempt_in_each_gap_whatever_else_is_tried() {
        let throttle = Throttle::new(3, MINUTE);
        assert_eq!([(); 4].map(|()| throttle.count("ada", T0)), [Ok(()), Ok(()), Ok(()), Err(MINUTE)]);
        for other in 0..200_000 {
            let _ = throttle.count(other, T0);
        }
        assert_eq!(throttle.count("ada", T0 + MINUTE / 2), Err(MINUTE / 2));
        assert_eq!([(); 2].map(|()| throttle.count("ada", T0 + MINUTE)), [Ok(()), Err(MINUTE)]);
        assert_eq!(throttle.count("ada", T0 - MINUTE * 600), Err(MINUTE), "after the clock was set back");
    }

    #[test]
    fn an_ipv6_network_counts_as_one_address() {
        let of = |text: &str| network(text.parse().ok());
        assert_eq!(of("2001:db8::1"), of("2001:db8::ffff:2"));
        assert_ne!(of("2001:db8::1"), of("2001:db8:0:1::1"));
        assert_ne!(of("192.0.2.1"), of("192.0.2.2"));
    }
}
