//! What a caller may choose about a sandbox, with the ranges and defaults.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use stint_wire::network::Rules;
use utoipa::ToSchema;

use crate::network::RuleSet;
use crate::policy::Policy;
use crate::{Code, Micros, Refusal, secret};

pub const VCPU: RangeInclusive<u32> = 1..=16;
pub const MEMORY_MIB: RangeInclusive<u32> = 128..=65_536;
pub const DISK_MIB: RangeInclusive<u32> = 64..=409_600;
pub const RETENTION_DAYS: RangeInclusive<u32> = 1..=365;
pub const MAX_SECONDS: u32 = 86_400;
pub const DEFAULT_IDLE_SECONDS: u32 = 300;
pub const DEFAULT_CPU_FLOOR_MILLIS: u32 = 50;
pub const MAX_LABELS: usize = 32;
pub const MAX_NAME_BYTES: usize = 256;
pub const MAX_LABEL_VALUE_BYTES: usize = 2_048;
pub const MAX_ENV_VARIABLES: usize = 32;
pub const MAX_ENV_BYTES: usize = 32 << 10;

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum User {
    #[default]
    Sandbox,
    Root,
}

/// What counts as being in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdleMode {
    /// Requests, and also work inside the sandbox.
    #[default]
    Activity,
    /// Only requests that cross the boundary.
    Requests,
    /// Idle only if it was never used.
    Unused,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnIdle {
    #[default]
    Pause,
    Stop,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnLeaseEnd {
    #[default]
    Pause,
    Stop,
    Delete,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CpuMode {
    #[default]
    Shared,
    /// Billed as if always busy.
    Reserved,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub vcpu: u32,
    pub memory_mib: u32,
    pub disk_mib: u32,
    pub cpu: CpuMode,
    pub cpu_floor_millis: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SizeRequest {
    pub vcpu: Option<u32>,
    pub memory_mib: Option<u32>,
    pub disk_mib: Option<u32>,
    pub cpu: Option<CpuMode>,
    pub cpu_floor_millis: Option<u32>,
}

impl SizeRequest {
    /// Omitted fields take their default, or the policy's ceiling if that is lower.
    pub fn resolve(self, policy: &Policy) -> Result<Size, Refusal> {
        let default = |usual: u32, ceiling: Option<u32>| ceiling.map_or(usual, |ceiling| ceiling.min(usual));
        let vcpu = within("vcpu", self.vcpu.unwrap_or(default(2, policy.max_vcpu)), VCPU)?;
        let memory_mib = self.memory_mib.unwrap_or(default(4_096, policy.max_memory_mib) & !1);
        let disk_mib =
            self.disk_mib.unwrap_or(default(default(4_096, policy.max_disk_mib), policy.max_stored_mib));
        let floor = self.cpu_floor_millis.unwrap_or(DEFAULT_CPU_FLOOR_MILLIS);
        let floor = within("cpuFloorMillis", floor, 0..=vcpu * 1_000)?.max(DEFAULT_CPU_FLOOR_MILLIS);
        let cpu = self.cpu.unwrap_or_default();
        Ok(Size {
            vcpu,
            memory_mib: within("memoryMiB", memory_mib, MEMORY_MIB)?.next_multiple_of(2),
            disk_mib: within("diskMiB", disk_mib, DISK_MIB)?,
            cpu,
            cpu_floor_millis: if cpu == CpuMode::Reserved { vcpu * 1_000 } else { floor },
        })
    }
}

/// What can change after create. A count of seconds is 0 when it is off.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub name: Option<String>,
    pub labels: Labels,
    pub env: BTreeMap<String, String>,
    pub user: User,
    pub auto_wake: bool,
    pub idle_seconds: u32,
    pub idle_mode: IdleMode,
    pub on_idle: OnIdle,
    pub delete_after_stop_seconds: u32,
    pub persistent: bool,
    pub timeout_seconds: u32,
    pub on_lease_end: OnLeaseEnd,
    pub max_total_cost: Option<Micros>,
    pub retention_days: Option<u32>,
    pub network: Rules,
    /// The names of the only secrets that it gets. Absent for all that apply.
    pub secrets: Option<Vec<String>>,
}

// Written by hand so that the values of `env` can never reach a log.
impl std::fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Settings").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Changes to [`Settings`]: `None` leaves a field alone, and `Some(None)` clears it.
#[derive(Clone, Default)]
pub struct Patch {
    pub name: Option<Option<String>>,
    pub labels: Option<Labels>,
    /// Merged; a `None` value removes that variable.
    pub env: BTreeMap<String, Option<String>>,
    pub user: Option<User>,
    pub auto_wake: Option<bool>,
    pub idle_seconds: Option<u32>,
    pub idle_mode: Option<IdleMode>,
    pub on_idle: Option<OnIdle>,
    pub delete_after_stop_seconds: Option<u32>,
    pub persistent: Option<bool>,
    pub timeout_seconds: Option<u32>,
    pub on_lease_end: Option<OnLeaseEnd>,
    pub max_total_cost: Option<Option<Micros>>,
    pub retention_days: Option<Option<u32>>,
    pub network: Option<Rules>,
    pub secrets: Option<Vec<String>>,
}

impl Settings {
    /// The defaults, brought within a policy's ceilings.
    pub fn defaults(policy: &Policy) -> Self {
        let mut settings = Self {
            name: None,
            labels: Labels::new(),
            env: BTreeMap::new(),
            user: User::default(),
            auto_wake: true,
            idle_seconds: DEFAULT_IDLE_SECONDS,
            idle_mode: IdleMode::default(),
            on_idle: OnIdle::default(),
            delete_after_stop_seconds: 0,
            persistent: false,
            timeout_seconds: 0,
            on_lease_end: OnLeaseEnd::default(),
            max_total_cost: None,
            retention_days: None,
            network: policy.network_ceiling().unwrap_or(Rules { internet: true, ..Rules::default() }),
            secrets: None,
        };
        policy.tighten(&mut settings);
        settings
    }

    /// `min_seconds` is the server's shortest idle time and time limit.
    pub fn patched(&self, patch: Patch, min_seconds: u32) -> Result<Self, Refusal> {
        let persistent = patch.persistent.unwrap_or(self.persistent);
        let (implied_idle, implied_timeout) = match (self.persistent, persistent) {
            (false, true) => (0, 0),
            (true, false) if self.idle_seconds == 0 => (DEFAULT_IDLE_SECONDS, 0),
            _ => (self.idle_seconds, self.timeout_seconds),
        };
        let idle_seconds = match patch.idle_seconds {
            None => implied_idle,
            Some(0) => 0,
            Some(given) => within("idlePauseSeconds", given, 0..=MAX_SECONDS)?.max(min_seconds),
        };
        let timeout_seconds = match patch.timeout_seconds {
            None => implied_timeout,
            Some(0) => 0,
            Some(_) if persistent => {
                return Err(Refusal::invalid("timeoutSeconds", "cannot be set on a persistent sandbox")
                    .hint("Send `persistent: false` with it."));
            }
            Some(given) => within("timeoutSeconds", given, min_seconds..=MAX_SECONDS)?,
        };
        let network = patch.network.as_ref().map(RuleSet::parse).transpose()?;
        let mut env = self.env.clone();
        for (name, value) in patch.env {
            match value {
                Some(value) => env.insert(name, value),
                None => env.remove(&name),
            };
        }
        let settings = Self {
            name: patch.name.unwrap_or_else(|| self.name.clone()),
            labels: patch.labels.unwrap_or_else(|| self.labels.clone()),
            env,
            user: patch.user.unwrap_or(self.user),
            auto_wake: patch.auto_wake.unwrap_or(self.auto_wake),
            idle_seconds,
            idle_mode: patch.idle_mode.unwrap_or(self.idle_mode),
            on_idle: patch.on_idle.unwrap_or(self.on_idle),
            delete_after_stop_seconds: patch
                .delete_after_stop_seconds
                .unwrap_or(self.delete_after_stop_seconds),
            persistent,
            timeout_seconds,
            on_lease_end: patch.on_lease_end.unwrap_or(self.on_lease_end),
            max_total_cost: patch.max_total_cost.unwrap_or(self.max_total_cost),
            retention_days: patch.retention_days.unwrap_or(self.retention_days),
            network: network.map_or_else(|| self.network.clone(), |rules| rules.to_rules()),
            secrets: patch.secrets.or_else(|| self.secrets.clone()),
        };
        settings.validate()?;
        Ok(settings)
    }

    fn validate(&self) -> Result<(), Refusal> {
        if let Some(name) = &self.name {
            check_name("name", name)?;
        }
        check_labels(&self.labels)?;
        check_env(&self.env)?;
        let bytes: usize = self.env.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.env.len() > MAX_ENV_VARIABLES || bytes > MAX_ENV_BYTES {
            let message = format!("A sandbox's env holds at most {MAX_ENV_VARIABLES} variables and 32 KiB.");
            return Err(Refusal::new(Code::EnvTooLarge, message).hint("Write larger values to a file."));
        }
        let secrets = self.secrets.as_deref().unwrap_or_default();
        within("the number of secrets", secrets.len(), 0..=secret::MAX_PER_KEY)?;
        secrets.iter().try_for_each(|name| secret::check_variable("secrets", name))?;
        within("deleteAfterStopSeconds", self.delete_after_stop_seconds, 0..=365 * MAX_SECONDS)?;
        self.retention_days.map(|days| within("days", days, RETENTION_DAYS)).transpose()?;
        self.max_total_cost.map(|cap| within("maxTotalCostMicros", cap.0, 0..=Micros::MAX.0)).transpose()?;
        Ok(())
    }
}

pub fn within<T: PartialOrd + Display>(
    field: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, Refusal> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Refusal::invalid(field, format!("must be from {} to {}, not {value}", range.start(), range.end())))
}

/// For the names of sandboxes, labels, keys and accounts.
pub fn check_name(field: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        let problem = format!("must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters");
        return Err(Refusal::invalid(field, problem));
    }
    Ok(())
}

pub fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    if labels.len() > MAX_LABELS {
        return Err(Refusal::invalid("labels", format!("may have at most {MAX_LABELS} entries")));
    }
    labels.iter().try_for_each(|(name, value)| check_label(name, value))
}

pub fn check_label(name: &str, value: &str) -> Result<(), Refusal> {
    check_name("labels", name)?;
    if name.contains(':') {
        return Err(Refusal::invalid(
            "labels",
            "may not have a colon in a name, since filters are `name:value`",
        ));
    }
    if value.len() > MAX_LABEL_VALUE_BYTES || value.contains('\0') {
        let problem = format!("values may be at most {MAX_LABEL_VALUE_BYTES} bytes long, with no NUL");
        return Err(Refusal::invalid("labels", problem));
    }
    Ok(())
}

/// Checks names and values. The refusal never shows a value.
pub fn check_env(env: &BTreeMap<String, String>) -> Result<(), Refusal> {
    for (name, value) in env {
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_name || value.contains('\0') {
            let shown: String = name.chars().take_while(|letter| *letter != '=').take(64).collect();
            return Err(Refusal::new(Code::InvalidEnv, format!("The variable {shown:?} cannot be set."))
                .hint("A name is letters, digits and `_`, not starting with a digit; a value has no NUL."));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(patch: Patch) -> Result<Settings, Refusal> {
        Settings::defaults(&Policy::OPEN).patched(patch, 60)
    }

    #[test]
    fn a_short_idle_time_is_raised_but_a_short_time_limit_is_refused() {
        assert_eq!(patched(Patch { idle_seconds: Some(5), ..Patch::default() }).unwrap().idle_seconds, 60);
        assert!(patched(Patch { timeout_seconds: Some(59), ..Patch::default() }).is_err());
        assert!(patched(Patch { timeout_seconds: Some(60), ..Patch::default() }).is_ok());
    }

    #[test]
    fn persistent_drops_the_idle_time_unless_one_is_given() {
        let persistent = Patch { persistent: Some(true), ..Patch::default() };
        let home = patched(persistent.clone()).unwrap();
        assert_eq!(home.idle_seconds, 0);
        assert_eq!(patched(Patch { idle_seconds: Some(90), ..persistent }).unwrap().idle_seconds, 90);
        let ordinary = home.patched(Patch { persistent: Some(false), ..Patch::default() }, 60).unwrap();
        assert_eq!(ordinary.idle_seconds, DEFAULT_IDLE_SECONDS);
    }

    #[test]
    fn sizes_round_and_reserve() {
        let request =
            SizeRequest { memory_mib: Some(129), cpu: Some(CpuMode::Reserved), ..Default::default() };
        let size = request.resolve(&Policy::OPEN).unwrap();
        assert_eq!((size.memory_mib, size.cpu_floor_millis), (130, 2_000));
    }
}
