//! The bodies of create and update.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use stint_control::NewSandbox;
use stint_core::boundary::Boundary;
use stint_core::sandbox::REGION;
use stint_core::settings::{
    CpuMode, IdleMode, OnIdle, OnLeaseEnd, Patch, RETENTION_DAYS, SizeRequest, User, within,
};
use stint_core::stored::Kind;
use stint_core::{Code, Micros, Refusal};
use utoipa::ToSchema;

use super::network::NetworkRules;
use super::stored;
use super::unoffered::not_offered;
use super::volumes::VolumeMount;
use crate::http::error::Result;
use crate::http::extract::nullable;

/// Stands in for the field at create. The SDK's adapters pass labels on, and only stop what they are done with.
const DELETE_AFTER_STOP_LABEL: &str = "stint.deleteAfterStopSeconds";

/// Declares a body with the fields that can change after create. `#[serde(flatten)]` would do it, but
/// would hide unknown fields and the names of bad ones.
macro_rules! with_settings {
    ($(#[$meta:meta])* $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            /// Unique in the account among sandboxes that can still run.
            #[serde(default, deserialize_with = "nullable")]
            name: Option<Option<String>>,
            /// Up to 32. An update replaces them all.
            #[serde(default, deserialize_with = "nullable")]
            labels: Option<Option<BTreeMap<String, String>>>,
            /// Up to 32 variables and 32 KiB. An update merges, and a null value removes one.
            env: Option<BTreeMap<String, Option<String>>>,
            /// The default for commands and terminals.
            user: Option<User>,
            /// Whether a request to a paused sandbox wakes it. Default true.
            auto_wake: Option<bool>,
            /// Default 300; 0 is off. A value below the server's minimum is raised to it.
            #[serde(default, deserialize_with = "nullable")]
            idle_pause_seconds: Option<Option<u32>>,
            idle_mode: Option<IdleMode>,
            on_idle: Option<OnIdle>,
            /// Deletes it this long after it stops. Default: the label `stint.deleteAfterStopSeconds` of
            /// the create, or else 0, which is never.
            #[serde(default, deserialize_with = "nullable")]
            delete_after_stop_seconds: Option<Option<u32>>,
            /// No time limit, and no idle pause unless one is given.
            persistent: Option<bool>,
            /// The time limit, counted from now, up to 86400. Default 0: none.
            #[serde(default, deserialize_with = "nullable")]
            timeout_seconds: Option<Option<u32>>,
            /// What the time limit does.
            on_lease_end: Option<OnLeaseEnd>,
            /// Another name for `onLeaseEnd`.
            on_timeout: Option<OnLeaseEnd>,
            /// The most that it may ever cost, in microdollars.
            #[serde(default, deserialize_with = "nullable")]
            max_total_cost_micros: Option<Option<u64>>,
            /// An older name for `maxTotalCostMicros`.
            #[serde(default, deserialize_with = "nullable")]
            max_cost_micros: Option<Option<u64>>,
            /// How long it is kept once paused or stopped, from 1 to 365. Default: no end.
            #[serde(default, deserialize_with = "nullable")]
            retention_days: Option<Option<u32>>,
            /// Not offered.
            tailscale: Option<Value>,
            $($own)*
        }

        impl $name {
            pub fn into_patch(self) -> Result<Patch> {
                refuse_if_given("tailscale", self.tailscale.as_ref())?;
                let cap = one_of(("maxTotalCostMicros", self.max_total_cost_micros), ("maxCostMicros", self.max_cost_micros))?;
                self.retention_days.flatten().map(|days| within("retentionDays", days, RETENTION_DAYS)).transpose()?;
                Ok(Patch {
                    name: self.name,
                    labels: self.labels.map(Option::unwrap_or_default),
                    env: self.env.unwrap_or_default(),
                    user: self.user,
                    auto_wake: self.auto_wake,
                    idle_seconds: self.idle_pause_seconds.map(Option::unwrap_or_default),
                    idle_mode: self.idle_mode,
                    on_idle: self.on_idle,
                    delete_after_stop_seconds: self.delete_after_stop_seconds.map(Option::unwrap_or_default),
                    persistent: self.persistent,
                    timeout_seconds: self.timeout_seconds.map(Option::unwrap_or_default),
                    on_lease_end: one_of(("onLeaseEnd", self.on_lease_end), ("onTimeout", self.on_timeout))?,
                    max_total_cost: cap.map(|cap| cap.map(Micros)),
                    retention_days: self.retention_days,
                    ..Patch::default()
                })
            }
        }
    };
}

with_settings! {
    /// An absent field stays as it is. Null clears a name, labels, a time or a cap.
    UpdateSandbox {}
}

with_settings! {
    /// A field that is absent or null takes its default, or the key's ceiling if that is lower.
    CreateSandbox {
        /// Returns the sandbox that has this `name`, running, if there is one.
        get_or_create: Option<bool>,
        /// From 1 to 16. Default 2.
        vcpu: Option<u32>,
        /// From 128 to 65536. Default 4096.
        #[serde(rename = "memoryMiB")]
        memory_mib: Option<u32>,
        /// Room for what it writes, from 64 to 409600. Default 4096.
        #[serde(rename = "diskMiB")]
        disk_mib: Option<u32>,
        cpu: Option<CpuMode>,
        /// The least CPU that is billed, in thousandths of a vCPU. Default 50.
        cpu_floor_millis: Option<u32>,
        /// Default: the label `stint.boundary`, or else the server's, raised to the key's minimum.
        boundary: Option<Boundary>,
        /// `base`, which is the default, `full`, `desktop`, or a custom image's id, `name`, `name:tag` or
        /// `name@version`.
        image: Option<String>,
        /// `local`.
        region: Option<String>,
        /// Ignored.
        #[serde(rename = "funding")]
        _funding: Option<String>,
        /// Ignored.
        #[serde(rename = "pausable")]
        _pausable: Option<bool>,
        /// Default: the whole internet, or the key's ceiling.
        network: Option<NetworkRules>,
        /// The names of the only secrets that it gets. Default: all that apply.
        secrets: Option<Vec<String>>,
        /// The id of a snapshot to start from, whose size, labels, env, user and network rules are the defaults.
        snapshot: Option<String>,
        /// Not offered.
        spread_from: Option<Value>,
        /// Up to 8.
        volumes: Option<Vec<VolumeMount>>,
    }
}

impl TryFrom<CreateSandbox> for NewSandbox {
    type Error = Refusal;

    fn try_from(mut fields: CreateSandbox) -> Result<Self> {
        if fields.snapshot.is_some() && fields.image.is_some() {
            return Err(Refusal::invalid("image", "cannot be given with a snapshot, which has its own"));
        }
        let snapshot = fields.snapshot.take().map(|id| stored::parse_id(Kind::Snapshot, &id)).transpose()?;
        refuse_if_given("spreadFrom", fields.spread_from.as_ref())?;
        let volumes =
            fields.volumes.take().into_iter().flatten().map(TryInto::try_into).collect::<Result<_>>()?;
        check_region(fields.region.as_deref())?;
        let get_or_create = fields.get_or_create.unwrap_or(false);
        if get_or_create && fields.name.as_ref().is_none_or(Option::is_none) {
            return Err(Refusal::invalid("getOrCreate", "needs a name"));
        }
        // Here null means the default, which for these is not always "off".
        for field in [&mut fields.idle_pause_seconds, &mut fields.timeout_seconds, &mut fields.retention_days]
        {
            field.take_if(|given| given.is_none());
        }
        fields.max_total_cost_micros.take_if(|given| given.is_none());
        fields.max_cost_micros.take_if(|given| given.is_none());
        if fields.delete_after_stop_seconds.flatten().is_none()
            && let Some(seconds) =
                fields.labels.iter().flatten().find_map(|it| it.get(DELETE_AFTER_STOP_LABEL))
        {
            let invalid = |_| Refusal::invalid(DELETE_AFTER_STOP_LABEL, "must be a whole number of seconds");
            fields.delete_after_stop_seconds = Some(Some(seconds.parse().map_err(invalid)?));
        }
        let size = SizeRequest {
            vcpu: fields.vcpu,
            memory_mib: fields.memory_mib,
            disk_mib: fields.disk_mib,
            cpu: fields.cpu,
            cpu_floor_millis: fields.cpu_floor_millis,
        };
        let (boundary, network, secrets) =
            (fields.boundary.take(), fields.network.take().map(Into::into), fields.secrets.take());
        Ok(Self {
            size,
            boundary,
            get_or_create,
            image: fields.image.take(),
            snapshot,
            volumes,
            settings: Patch { network, secrets, ..fields.into_patch()? },
        })
    }
}

pub fn check_region(region: Option<&str>) -> Result<()> {
    if region.is_none_or(|region| region == REGION) {
        return Ok(());
    }
    let refusal = Refusal::new(Code::InvalidRegion, format!("This server's only region is `{REGION}`."));
    Err(refusal.detail("available", vec![REGION]))
}

/// An empty list asks for nothing, and so is no error.
pub fn refuse_if_given(field: &str, value: Option<&Value>) -> Result<()> {
    match value {
        Some(given) if !given.as_array().is_some_and(Vec::is_empty) => {
            Err(not_offered(&format!("`{field}`")).hint("Leave the field out.").detail("field", field))
        }
        _ => Ok(()),
    }
}

/// The value of a field that has two names.
fn one_of<T: PartialEq>(
    (name, value): (&str, Option<T>),
    (alias, other): (&str, Option<T>),
) -> Result<Option<T>> {
    match (value, other) {
        (Some(value), Some(other)) if value != other => {
            Err(Refusal::invalid(alias, format!("contradicts {name}")))
        }
        (value, other) => Ok(value.or(other)),
    }
}
