//! A sandbox as callers see it.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use stint_core::Timestamp;
use stint_core::boundary::{Boundary, EMULATION_WARNING};
use stint_core::sandbox::{REGION, Sandbox, State, StopReason};
use stint_core::saving::Saving;
use stint_core::settings::{CpuMode, IdleMode, OnIdle, OnLeaseEnd, User};
use utoipa::ToSchema;

use super::image_objects::StartOutcome;
use super::is_false;
use super::network::Traffic;
use super::volumes::VolumeMount;
use crate::http::idempotency::Receipted;
use crate::http::openapi::{Describe, Draft};

/// An instant in ISO 8601, in UTC.
#[derive(ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// A count of seconds is 0 when what it times is off.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Sandbox)]
pub struct SandboxObject {
    pub id: String,
    /// Always `sandbox`.
    pub kind: &'static str,
    pub name: Option<String>,
    pub labels: std::collections::BTreeMap<String, String>,
    pub state: State,
    /// Coarser than `state`: `pending`, `active`, `paused`, `stopping`, `stopped` or `deleted`.
    pub status: &'static str,
    pub stop_reason: Option<StopReason>,
    pub region: &'static str,
    /// Always `paid`.
    pub funding: &'static str,
    /// In a cluster, the id of its host.
    pub placement: Option<String>,
    /// It is halted and in a cluster's object store, so it outlasts its host.
    pub durable: bool,
    pub boundary: Boundary,
    /// It is a microVM without KVM, which is slow and no security boundary.
    pub emulated: bool,
    /// If so, its snapshots start only microVMs.
    pub written_by_guest_kernel: bool,
    /// Says so in words, if it is emulated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boundary_warning: Option<&'static str>,
    pub user: User,
    pub vcpu: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    #[serde(rename = "diskMiB")]
    pub disk_mib: u32,
    pub cpu: CpuMode,
    pub cpu_floor_millis: u32,
    pub timeout_seconds: u32,
    pub on_lease_end: OnLeaseEnd,
    /// Another name for `onLeaseEnd`.
    pub on_timeout: OnLeaseEnd,
    pub idle_pause_seconds: u32,
    pub idle_mode: IdleMode,
    /// Whether `idleMode` is `unused`.
    pub idle_pause_unused_only: bool,
    pub on_idle: OnIdle,
    /// Always true.
    pub pausable: bool,
    pub auto_wake: bool,
    pub persistent: bool,
    pub delete_after_stop_seconds: u32,
    pub retention_days: Option<u32>,
    pub max_total_cost_micros: Option<u64>,
    /// The cost so far, in microdollars.
    pub charged_micros: u64,
    /// Set aside for running until `expiresAt`.
    pub held_micros: u64,
    pub created_at: Time,
    pub ready_at: Option<Time>,
    pub last_active_at: Time,
    pub paused_at: Option<Time>,
    /// When retention discards what it keeps.
    pub paused_expires_at: Option<Time>,
    /// The end of the funded window, which moves on while it runs.
    pub expires_at: Time,
    /// When its time limit will halt it.
    pub ends_at: Option<Time>,
    pub ended_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<Time>,
    /// Absent from lists. Values are never returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_names: Option<Vec<String>>,
    /// The names of the secrets whose placeholders it has.
    pub secrets: Option<Vec<String>>,
    pub traffic: Traffic,
    /// It is stopped, and has a disk to restart from.
    pub disk_kept: bool,
    /// It is paused with its memory on disk, and has no process on the host.
    pub saved: bool,
    /// Why its memory could not go to disk. It is still frozen, and has lost nothing.
    pub save_error: Option<String>,
    /// The snapshot that it was made from.
    pub snapshot_id: Option<String>,
    pub volumes: Vec<VolumeMount>,
    /// False once it has booted again, which ends its processes.
    pub memory_restored: bool,
    /// In the reply to a call that booted it, if its image has a start command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<StartOutcome>,
    /// `getOrCreate` found it.
    #[serde(skip_serializing_if = "is_false")]
    pub reused: bool,
    /// The request had been carried out already, under the same idempotency key.
    #[serde(skip_serializing_if = "is_false")]
    pub replayed: bool,
}

impl From<Sandbox> for SandboxObject {
    fn from(sandbox: Sandbox) -> Self {
        let Sandbox { size, settings, meter, .. } = &sandbox;
        Self {
            id: sandbox.id.to_string(),
            kind: "sandbox",
            name: settings.name.clone(),
            labels: settings.labels.clone(),
            state: sandbox.state,
            status: sandbox.status(),
            stop_reason: sandbox.stop_reason,
            region: REGION,
            funding: "paid",
            placement: sandbox.placement.home.map(|host| host.to_string()),
            durable: sandbox.placement.is_durable(),
            boundary: sandbox.boundary,
            emulated: sandbox.emulated,
            written_by_guest_kernel: sandbox.boundary.has_guest_kernel(),
            boundary_warning: sandbox.emulated.then_some(EMULATION_WARNING),
            user: settings.user,
            vcpu: size.vcpu,
            memory_mib: size.memory_mib,
            disk_mib: size.disk_mib,
            cpu: size.cpu,
            cpu_floor_millis: size.cpu_floor_millis,
            timeout_seconds: settings.timeout_seconds,
            on_lease_end: settings.on_lease_end,
            on_timeout: settings.on_lease_end,
            idle_pause_seconds: settings.idle_seconds,
            idle_mode: settings.idle_mode,
            idle_pause_unused_only: settings.idle_mode == IdleMode::Unused,
            on_idle: settings.on_idle,
            pausable: true,
            auto_wake: settings.auto_wake,
            persistent: settings.persistent,
            delete_after_stop_seconds: settings.delete_after_stop_seconds,
            retention_days: settings.retention_days,
            max_total_cost_micros: settings.max_total_cost.map(|cap| cap.0),
            charged_micros: meter.charged().0,
            held_micros: meter.held().0,
            created_at: Time(sandbox.created_at),
            ready_at: sandbox.ready_at.map(Time),
            last_active_at: Time(sandbox.last_active_at),
            paused_at: sandbox.paused_at.map(Time),
            paused_expires_at: sandbox.retained_until().map(Time),
            expires_at: Time(sandbox.expires_at()),
            ends_at: sandbox.ends_at().map(Time),
            ended_at: sandbox.ended_at.map(Time),
            deleted_at: sandbox.deleted_at.map(Time),
            env_names: Some(settings.env.keys().cloned().collect()),
            secrets: Some(sandbox.network.secrets.iter().map(|secret| secret.name.clone()).collect()),
            traffic: meter.traffic.total.into(),
            disk_kept: sandbox.state == State::Stopped && sandbox.has_disk,
            saved: sandbox.saving == Saving::Saved,
            save_error: sandbox.saving.error().map(str::to_owned),
            snapshot_id: sandbox.from.map(|id| id.to_string()),
            volumes: sandbox.volumes.iter().map(Into::into).collect(),
            memory_restored: sandbox.boot == 1,
            start: None,
            reused: false,
            replayed: false,
        }
    }
}

impl IntoResponse for SandboxObject {
    fn into_response(self) -> Response {
        (Extension(Receipted), Json(self)).into_response()
    }
}

impl Describe for SandboxObject {
    fn describe(draft: &mut Draft<'_>) {
        Json::<Self>::describe(draft);
    }
}
