//! Snapshots, and the sandboxes that are made from them.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::boundary::{Boundary, Isolation};
use crate::key::Key;
use crate::lifecycle::Blueprint;
use crate::policy::Policy;
use crate::price::RateCard;
use crate::sandbox::{Sandbox, State};
use crate::settings::{Labels, Settings, Size, SizeRequest};
use crate::time::millis;
use crate::{Code, Refusal, SandboxId, StoredId, Timestamp};

pub const FORK_COUNT: RangeInclusive<u32> = 1..=100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SnapshotMode)]
pub enum Mode {
    /// Files, memory and processes.
    #[default]
    Memory,
    /// Files only; a copy boots afresh.
    Disk,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub mode: Mode,
    /// The record as it was at the capture.
    pub source: Sandbox,
    /// The running time that its processes have had, which copies carry on from.
    pub running_ms: u64,
    /// Made for a fork, and removed with its end.
    pub interim: bool,
}

impl Snapshot {
    pub fn of(source: &Sandbox, mode: Mode, now: Timestamp) -> Result<Self, Refusal> {
        if !source.volumes.is_empty() {
            return Err(Refusal::new(Code::InvalidState, "A sandbox with volumes cannot be captured.")
                .hint("Copy what it needs into a sandbox without volumes, and capture that."));
        }
        if !source.has_disk || (mode == Mode::Memory && source.state == State::Stopped) {
            let hint = match source.has_disk {
                true => "Restart it, or take a snapshot with mode `disk`.",
                false => "Its disk is gone too; create another.",
            };
            return Err(
                Refusal::new(Code::SandboxStopped, "The sandbox is stopped, and has no memory.").hint(hint)
            );
        }
        let running_ms = if mode == Mode::Memory { millis(source.time_against_policy(now)) } else { 0 };
        Ok(Self { mode, source: source.clone(), running_ms, interim: false })
    }

    /// Memory fits only the size that it was captured at.
    pub fn size_of_copy(&self, request: SizeRequest) -> Result<Size, Refusal> {
        let size = self.source.size.changed(request)?;
        if self.mode == Mode::Memory && size != self.source.size {
            return Err(Refusal::invalid(
                "snapshot",
                "holds memory, so a sandbox made from it takes its size",
            )
            .hint("Leave out vcpu, memoryMiB, diskMiB and the CPU settings, or use a disk snapshot."));
        }
        Ok(size)
    }

    /// Files can move to another boundary, and are raised to the key's minimum. Processes cannot.
    pub fn boundary_of_copy(&self, asked: Option<Boundary>, policy: &Policy) -> Result<Boundary, Refusal> {
        let own = self.source.boundary;
        let boundary = match self.mode {
            Mode::Disk => asked.unwrap_or(policy.raise(own)),
            Mode::Memory if asked.is_none_or(|asked| asked == own) => own,
            Mode::Memory => {
                return Err(Refusal::invalid(
                    "boundary",
                    format!("must be {own}, whose memory the snapshot holds"),
                )
                .hint("Leave it out, or use a disk snapshot."));
            }
        };
        self.check_readable_on(boundary)?;
        policy.check_boundary(boundary.into()).map(|()| boundary)
    }

    /// What a create from it starts with: what the files and processes rely on and are confined by, but
    /// none of the timers.
    pub fn settings_of_copy(&self, labels: Labels, policy: &Policy) -> Settings {
        let Settings { env, user, network, secrets, .. } = self.source.settings.clone();
        Settings { labels, env, user, network, secrets, ..Settings::defaults(policy) }
    }

    /// A new sandbox that boots from the snapshot `from`, which is this one.
    pub fn copy(
        &self,
        (id, from): (SandboxId, StoredId),
        key: &Key,
        (isolation, size, mut settings, rates): (Isolation, Size, Settings, RateCard),
        now: Timestamp,
    ) -> Result<Sandbox, Refusal> {
        let image = self.source.image.clone();
        isolation.boundary.relabel(&mut settings.labels, self.source.boundary);
        // The source's rules may be older than the policy. They stay, and the gateway enforces the ceiling too.
        let inherited = (settings.network == self.source.settings.network)
            .then(|| std::mem::replace(&mut settings.network, Settings::defaults(key.ceilings()).network));
        let mut copy = Sandbox::create(id, key, Blueprint { isolation, image, size, settings, rates }, now)?;
        copy.settings.network = inherited.unwrap_or(copy.settings.network);
        (copy.from, copy.inherited_ms) = (Some(from), self.running_ms);
        key.ceilings().shorten_lease(&mut copy, now);
        key.ceilings().check(&copy, now)?;
        Ok(copy)
    }
}

/// The name of a fork's `number`th copy of `count`.
pub fn name_of_copy(name: &str, number: u32, count: u32) -> String {
    if count == 1 { name.to_owned() } else { format!("{name}-{number}") }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::meter::Reading;
    use crate::settings::Patch;
    use crate::testing::{T0, key, running};
    use crate::time::seconds;

    #[test]
    fn a_chain_of_copies_shares_one_allowance_of_running_time() {
        let policy = Policy { max_timeout_seconds: Some(100), ..Policy::default() };
        let after = |mut source: Sandbox, running_ms, mode| {
            source.finish_run(T0);
            source.meter.read(Reading { running_ms, cpu_us: 0 }, T0);
            let made_of = (source.isolation(), source.size, source.settings.clone(), RateCard::active());
            let ids = (Uuid::nil().into(), Uuid::nil().into());
            Snapshot::of(&source, mode, T0)?.copy(ids, &key(&policy), made_of, T0)
        };
        let child = after(running(Patch::default(), &policy), 60_000, Mode::Memory).unwrap();
        assert_eq!(child.ends_at(), Some(T0 + seconds(40)));
        assert_eq!(after(child.clone(), 30_000, Mode::Memory).unwrap().ends_at(), Some(T0 + seconds(10)));
        assert_eq!(after(child.clone(), 40_000, Mode::Memory).unwrap_err().code, Code::Forbidden);
        assert_eq!(after(child, 40_000, Mode::Disk).unwrap().ends_at(), Some(T0 + seconds(100)));
    }
}
