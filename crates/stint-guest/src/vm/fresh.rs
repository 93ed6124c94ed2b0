//! The clock and the random numbers of a kernel that was saved or frozen.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, Timespec, clock_settime};
use stint_wire::guest::Fresh;

use super::Step;
use crate::sys;

/// The host's time is old when it arrives, so a clock that seems a little ahead is right.
const LONGEST_DELIVERY: Duration = Duration::from_secs(5);

/// Keeps the random device open, because the sandbox's root may remove it.
pub struct Refresher(File);

impl Refresher {
    pub fn open() -> io::Result<Self> {
        File::open("/dev/urandom").map(Self).to("open /dev/urandom")
    }

    pub fn take(&self, fresh: &Fresh) -> io::Result<()> {
        let host = Duration::from_nanos(fresh.unix_ns);
        let own = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        if !(host..host + LONGEST_DELIVERY).contains(&own) {
            let time = Timespec::try_from(host).map_err(io::Error::other)?;
            clock_settime(ClockId::Realtime, time).to("set the clock")?;
        }
        sys::reseed(self.0.as_fd(), fresh.entropy).to("reseed the kernel's random numbers")
    }
}
