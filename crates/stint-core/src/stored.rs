//! What a key keeps apart from any sandbox: snapshots, volumes and images. One set of rules meters,
//! bounds and expires them all.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stint_wire::parcel::Subject;

use crate::cluster::{HostId, Placement};
use crate::funding::{Books, Charge, Purse};
use crate::key::Key;
use crate::meter::{Product, Reading, Tally};
use crate::policy::{self, Policy};
use crate::price::RateCard;
use crate::settings::{DISK_MIB, Labels, RETENTION_DAYS, check_labels, check_name, within};
use crate::snapshot::Snapshot;
use crate::time::{DAY, HOUR, MINUTE, millis, seconds};
use crate::{AccountId, Code, KeyId, Micros, Refusal, StoredId, Timestamp};

/// A host may still finish making what a dead server asked for, so a failure is cleared again for this long.
const AFTERMATH: Duration = MINUTE.saturating_mul(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Snapshot,
    Volume,
    Image,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Snapshot, Self::Volume, Self::Image];

    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Volume => "volume",
            Self::Image => "image",
        }
    }

    pub fn not_found(self, id: impl std::fmt::Display) -> Refusal {
        let code = match self {
            Self::Snapshot => Code::SnapshotNotFound,
            Self::Volume => Code::VolumeNotFound,
            Self::Image => Code::ImageNotFound,
        };
        Refusal::new(code, format!("This key has no {} {id}.", self.name())).hint(format!(
            "It may have been deleted, or made by another key. List {}s to see yours.",
            self.name()
        ))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Snapshot(Box<Snapshot>),
    Volume { size_mib: u32 },
    Image,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Nobody has been told of it yet, so recovery removes it.
    Making,
    Ready,
    /// The intent to remove it, which recovery carries out.
    Deleting,
    Failed,
    Deleted,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Making => "making",
            Self::Ready => "ready",
            Self::Deleting => "deleting",
            Self::Failed => "failed",
            Self::Deleted => "deleted",
        }
    }
}

/// What the host measures of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes {
    pub stored: u64,
    /// Those that no other snapshot of the account is billed for.
    pub metered: u64,
    /// `metered` has yet to fall.
    pub sharing_pending: bool,
}

#[derive(Debug, Clone)]
pub struct NewStored {
    pub content: Content,
    pub name: Option<String>,
    pub labels: Labels,
    pub retention_days: Option<u32>,
    /// What the ceilings must have room for until it is measured.
    pub expected_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub id: StoredId,
    pub account: AccountId,
    /// The key that made it, which alone uses it and pays for it.
    pub key: KeyId,
    pub content: Content,
    /// Its id on the host. An image has none until it is made, and may share one with another image.
    pub host_id: Option<String>,
    pub name: Option<String>,
    pub labels: Labels,
    pub phase: Phase,
    /// A deleted image whose file its key's sandboxes or snapshots still need. It stays `Deleting`, and billed.
    #[serde(default)]
    pub pinned: bool,
    /// A guest kernel has had it for writing, so no other boundary may use it.
    #[serde(default)]
    pub written_by_guest_kernel: bool,
    #[serde(default, skip_serializing_if = "Placement::is_local")]
    pub placement: Placement,
    /// It is only on a host that is lost. It is not billed, and is back if that host returns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
    pub error: Option<String>,
    /// The key behind the latest change of phase; absent when Stint acted by itself.
    pub caused_by: Option<KeyId>,
    /// Fixed at create.
    pub rates: RateCard,
    pub bytes: Bytes,
    /// Billed bytes over time, up to `counted_through`.
    pub byte_ms: u128,
    pub counted_through: Timestamp,
    pub tally: Tally,
    pub retention_days: Option<u32>,
    /// What retention counts from: its making, an extension, or a volume's last use.
    pub retained_from: Timestamp,
    pub created_at: Timestamp,
    pub ready_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

impl Stored {
    pub fn create(
        id: StoredId,
        key: &Key,
        new: NewStored,
        rates: RateCard,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let policy = key.ceilings();
        if let Content::Volume { size_mib } = new.content {
            within("sizeMiB", size_mib, DISK_MIB)?;
            policy::at_most("max_disk_mib", policy.max_disk_mib, "sizeMiB", Some(size_mib))?;
        }
        let mut stored = Self {
            id,
            account: key.account,
            key: key.id,
            host_id: (new.content != Content::Image).then(|| id.to_string()),
            written_by_guest_kernel: matches!(
                &new.content,
                Content::Snapshot(snapshot) if snapshot.source.boundary.has_guest_kernel()
            ),
            content: new.content,
            name: None,
            labels: Labels::new(),
            phase: Phase::Making,
            pinned: false,
            placement: Placement::default(),
            lost: false,
            error: None,
            caused_by: Some(key.id),
            rates,
            bytes: Bytes { metered: new.expected_bytes, ..Bytes::default() },
            byte_ms: 0,
            counted_through: now,
            tally: Tally::default(),
            retention_days: policy.max_retention_days,
            retained_from: now,
            created_at: now,
            ready_at: None,
            ended_at: None,
        };
        stored.describe(new.name, new.labels)?;
        new.retention_days.map(|days| stored.extend(days, policy, now)).transpose()?;
        Ok(stored)
    }

    pub fn kind(&self) -> Kind {
        match self.content {
            Content::Snapshot(_) => Kind::Snapshot,
            Content::Volume { .. } => Kind::Volume,
            Content::Image => Kind::Image,
        }
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        if let Content::Snapshot(snapshot) = &self.content { Some(snapshot) } else { None }
    }

    /// A fork's own snapshot, which is neither listed, counted nor billed.
    pub fn is_interim(&self) -> bool {
        self.snapshot().is_some_and(|snapshot| snapshot.interim)
    }

    /// Whether nothing of it should be on a host.
    pub fn is_gone(&self) -> bool {
        matches!(self.phase, Phase::Failed | Phase::Deleted)
    }

    /// What the host and the object store know it as. An image is nothing until it is made.
    pub fn subject(&self) -> Option<Subject> {
        self.host_id.clone().map(match self.kind() {
            Kind::Snapshot => Subject::Snapshot,
            Kind::Volume => Subject::Volume,
            Kind::Image => Subject::Image,
        })
    }

    /// The host that bills and expires it. Without one, the cluster's steward does.
    pub fn tended_by(&self) -> Option<HostId> {
        self.placement.home.filter(|_| !self.lost)
    }

    /// A volume changes too often, and leaves its host only in a drain.
    pub fn awaits_upload(&self) -> bool {
        self.phase == Phase::Ready
            && self.kind() != Kind::Volume
            && self.tended_by().is_some()
            && !self.placement.is_durable()
    }

    pub fn is_counted(&self) -> bool {
        !self.is_gone() && !self.is_interim()
    }

    /// What it is billed for, and what counts against `max_stored_mib`.
    pub fn footprint_bytes(&self) -> u64 {
        match self.content {
            _ if !self.is_counted() || self.lost => 0,
            Content::Volume { size_mib } => u64::from(size_mib) << 20,
            _ => self.bytes.metered,
        }
    }

    /// The protocol's name for its phase.
    pub fn state(&self) -> &'static str {
        match (self.phase, self.kind()) {
            (Phase::Making, Kind::Snapshot) => "capturing",
            (Phase::Making, Kind::Volume) => "creating",
            (Phase::Making, Kind::Image) => "building",
            (Phase::Ready, _) if self.lost => "host_lost",
            (phase, _) => phase.name(),
        }
    }

    /// The protocol's coarser view of its phase.
    pub fn status(&self) -> &'static str {
        match self.phase {
            Phase::Making => "pending",
            Phase::Ready if self.lost => Phase::Failed.name(),
            Phase::Ready => "active",
            phase => phase.name(),
        }
    }

    pub fn describe(&mut self, name: Option<String>, labels: Labels) -> Result<(), Refusal> {
        name.as_deref().map(|name| check_name("name", name)).transpose()?;
        check_labels(&labels)?;
        (self.name, self.labels) = (name, labels);
        Ok(())
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        Some(self.retained_from + DAY * self.retention_days?)
    }

    /// Keeps it for `days` from now. A ceiling counts from its making, or extensions would never end.
    pub fn extend(&mut self, days: u32, policy: &Policy, now: Timestamp) -> Result<(), Refusal> {
        within("retentionDays", days, RETENTION_DAYS)?;
        let whole_days = millis(now.since(self.created_at)) / millis(DAY) + u64::from(days);
        let ceiling = policy.max_retention_days.map(u64::from);
        policy::at_most("max_retention_days", ceiling, "retention in days", Some(whole_days))?;
        (self.retention_days, self.retained_from) = (Some(days), now);
        self.tighten(policy);
        Ok(())
    }

    /// Brings its retention within the ceiling. A volume has none of its own, so it follows the ceiling up too.
    pub fn tighten(&mut self, policy: &Policy) {
        if self.kind() == Kind::Volume {
            self.retention_days = policy.max_retention_days;
        } else if let Some(ceiling) = policy.max_retention_days
            && self.expires_at().is_none_or(|end| end > self.created_at + DAY * ceiling)
        {
            (self.retention_days, self.retained_from) = (Some(ceiling), self.created_at);
        }
    }

    pub fn finish_making(&mut self, host_id: String, bytes: Bytes, now: Timestamp) {
        (self.phase, self.host_id, self.bytes) = (Phase::Ready, Some(host_id), bytes);
        (self.ready_at, self.counted_through) = (Some(now), now);
    }

    /// `error` says why one that was being made never became ready.
    pub fn begin_removal(&mut self, error: Option<String>) {
        (self.phase, self.error, self.caused_by) = (Phase::Deleting, error, None);
    }

    pub fn finish_removal(&mut self, now: Timestamp) {
        self.phase = if self.error.is_some() { Phase::Failed } else { Phase::Deleted };
        (self.bytes, self.pinned) = (Bytes::default(), false);
        self.ended_at = Some(now);
        if let Content::Snapshot(snapshot) = &mut self.content {
            // Nothing will read the values again, and they may be secrets.
            snapshot.source.settings.env.clear();
        }
    }

    /// When it next needs tending.
    pub fn due_at(&self, now: Timestamp) -> Option<Timestamp> {
        match self.phase {
            Phase::Deleting if self.pinned => Some(self.counted_through + HOUR),
            Phase::Making | Phase::Deleting => Some(now),
            Phase::Ready => self.expires_at().into_iter().chain([self.counted_through + HOUR]).min(),
            Phase::Failed => {
                let since = now.since(self.ended_at?);
                (since < AFTERMATH).then(|| now + since.max(seconds(1)))
            }
            Phase::Deleted => None,
        }
    }
}

impl Books {
    /// Charges for keeping it so far; call it before its bytes or phase change. What the limits cannot
    /// cover is written off. What only holds are in the way of stays due, unless this is the `last` time.
    pub fn settle_stored(&mut self, stored: &mut Stored, last: bool, now: Timestamp) {
        if stored.phase != Phase::Ready && !stored.pinned {
            return;
        }
        let elapsed_ms = millis(now.since(stored.counted_through));
        stored.byte_ms += u128::from(stored.footprint_bytes()) * u128::from(elapsed_ms);
        stored.counted_through = stored.counted_through.max(now);
        let due = stored.rates.kept(stored.byte_ms).rounded_down() - stored.tally.accounted();
        let charged = self.purses.iter().map(Purse::free).fold(due, Micros::min);
        let coverable =
            if last { charged } else { self.purses.iter().map(Purse::remaining).fold(due, Micros::min) };
        let amount = Tally { charged, written_off: due - coverable };
        self.record(
            &mut stored.tally,
            Charge { product: Product::Storage, amount, used: Reading::default() },
        );
    }

    /// Refuses new storage unless every purse can pay for its first hour.
    pub fn check_can_keep(&self, stored: &Stored) -> Result<(), Refusal> {
        let byte_ms = u128::from(stored.footprint_bytes()) * u128::from(millis(HOUR));
        let first_hour = stored.rates.kept(byte_ms).rounded_up().max(Micros(1));
        let short = self.purses.iter().find(|purse| purse.remaining() < first_hour);
        short.map_or(Ok(()), |purse| Err(purse.refusal_to("store more")))
    }
}

#[cfg(test)]
mod tests;
