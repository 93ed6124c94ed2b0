//! The record of one sandbox.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stint_wire::network::{CA_BUNDLE_PATH, CA_BUNDLE_VARIABLES, Rules};
use utoipa::ToSchema;

use crate::boundary::{Boundary, Isolation};
use crate::cluster::Placement;
use crate::meter::Meter;
use crate::price::RateCard;
use crate::saving::Saving;
use crate::secret::Binding;
use crate::settings::{Settings, Size};
use crate::volume::Mount;
use crate::{AccountId, Code, KeyId, Refusal, SandboxId, StoredId, Timestamp};

pub const REGION: &str = "local";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Running,
    Pausing,
    Paused,
    Resuming,
    Stopping,
    Stopped,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Pausing => "pausing",
            Self::Paused => "paused",
            Self::Resuming => "resuming",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }

    /// Whether it may be using CPU, and so counts as one of those running at once.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Paused | Self::Stopped)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Idle,
    Requested,
    TimeLimit,
    /// Its own `maxTotalCostMicros`.
    LifetimeCap,
    /// Its key's daily limit.
    SpendingLimit,
    /// A budget on one of its labels.
    Budget,
    InsufficientFunds,
    PausedExpired,
    /// It was writing while the host's disk was nearly full.
    DiskPressure,
    StartupFailed,
    /// Its saved memory could not be restored.
    RestoreFailed,
    HostStopped,
    /// It was only on a host that is lost.
    HostLost,
    /// It is on its way to another host, where it runs again.
    HostDrained,
    AuthorityRevoked,
    /// A person blocked its key.
    KeyBlocked,
}

/// How far a sandbox is to be brought down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Pause,
    Stop,
    /// Stops and removes the disk, but the record stays visible.
    Discard,
    Delete,
}

/// What its gateway is told besides the sandbox's own rules.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateway {
    /// Counts changes to the rules and to the fields here.
    pub version: u64,
    pub updated_at: Timestamp,
    /// From the key's policy.
    pub ceiling: Option<Rules>,
    pub secrets: Vec<Binding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub id: SandboxId,
    pub account: AccountId,
    /// The key that made it, which alone acts on it and pays for it.
    pub key: KeyId,
    pub boundary: Boundary,
    /// A microVM without KVM.
    #[serde(default)]
    pub emulated: bool,
    pub image: String,
    pub size: Size,
    pub settings: Settings,
    /// Fixed at create.
    pub rates: RateCard,
    pub meter: Meter,
    pub network: Gateway,
    pub state: State,
    /// The intent behind `pausing` or `stopping`, which recovery carries out.
    pub halting: Option<Halt>,
    pub stop_reason: Option<StopReason>,
    /// The key behind the latest transition; absent when Stint acted by itself.
    pub caused_by: Option<KeyId>,
    /// Counts boots from 1.
    pub boot: u32,
    pub has_disk: bool,
    /// The snapshot that its first boot starts from.
    #[serde(default)]
    pub from: Option<StoredId>,
    /// The running time that its processes had before they were copied into it.
    #[serde(default)]
    pub inherited_ms: u64,
    #[serde(default)]
    pub volumes: Vec<Mount>,
    #[serde(default)]
    pub saving: Saving,
    /// Counts the revocations of its file links.
    #[serde(default)]
    pub link_generation: u32,
    #[serde(default, skip_serializing_if = "Placement::is_local")]
    pub placement: Placement,
    /// Whether any request has reached the guest.
    pub used: bool,
    pub created_at: Timestamp,
    pub ready_at: Option<Timestamp>,
    pub last_active_at: Timestamp,
    /// The end of the latest lease, which binds only while the sandbox is active.
    pub lease_end: Option<Timestamp>,
    pub paused_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub deleted_at: Option<Timestamp>,
}

impl Sandbox {
    pub fn isolation(&self) -> Isolation {
        Isolation { boundary: self.boundary, emulated: self.emulated }
    }

    /// The variables of every command: its secrets' placeholders, under those that it was given.
    pub fn guest_env(&self) -> BTreeMap<String, String> {
        let secrets = &self.network.secrets;
        let trust = CA_BUNDLE_VARIABLES.iter().filter(|_| !secrets.is_empty());
        let trust = trust.map(|name| (name.to_string(), CA_BUNDLE_PATH.to_owned()));
        let placeholders = secrets.iter().map(|secret| (secret.env.clone(), secret.placeholder.clone()));
        trust.chain(placeholders).chain(self.settings.env.clone()).collect()
    }

    /// Whether nothing of it is left on a host, so that it can never run again.
    pub fn is_gone(&self) -> bool {
        self.state == State::Stopped && !self.has_disk
    }

    /// The protocol's coarser view of [`State`].
    pub fn status(&self) -> &'static str {
        match self.state {
            _ if self.deleted_at.is_some() => "deleted",
            State::Starting | State::Resuming => "pending",
            State::Running => "active",
            State::Pausing | State::Paused => "paused",
            State::Stopping => "stopping",
            State::Stopped => "stopped",
        }
    }

    /// When its time limit will halt it.
    pub fn ends_at(&self) -> Option<Timestamp> {
        self.lease_end.filter(|_| matches!(self.state, State::Starting | State::Running | State::Resuming))
    }

    /// When its funded window ends, or ended.
    pub fn expires_at(&self) -> Timestamp {
        let halted_at = self.ended_at.or(self.paused_at).unwrap_or(self.created_at);
        self.meter.hold.map_or(halted_at, |hold| hold.expires_at)
    }

    /// The most disk that it can hold without a further check: all of it while it can write, and its copies
    /// of volumes.
    pub fn footprint_bytes(&self) -> u64 {
        let own = match self.state {
            state if state.is_active() => u64::from(self.size.disk_mib) << 20,
            _ if self.has_disk => self.meter.stored_bytes,
            _ => 0,
        };
        own + self.held_volumes().iter().map(|mount| mount.copy_bytes).sum::<u64>()
    }
}

pub fn not_found(id: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::NotFound, format!("This key has no sandbox {id}."))
        .hint("It may have been deleted, or made by another key. List sandboxes to see yours.")
}
