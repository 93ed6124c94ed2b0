//! Key policies: ceilings that a person sets and that a key cannot lift.
//!
//! [`Policy::check`] judges the sandbox that a request would leave behind, not the request, so every
//! route that changes a sandbox is bound by the same few lines.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stint_wire::network::Rules;

use crate::boundary::{Boundary, EMULATION_WARNING, Isolation};
use crate::money::Dollars;
use crate::network::RuleSet;
use crate::sandbox::Sandbox;
use crate::settings::{self, IdleMode, Labels, MAX_SECONDS, Settings, check_label, within};
use crate::time::seconds;
use crate::{Code, Refusal, Timestamp};

pub const FORMAT_VERSION: u32 = 1;
const MAX_LABEL_BUDGETS: usize = 8;

/// The fields are the keys of a policy file. An absent ceiling does not bind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub version: u32,
    /// The weakest boundary. An emulated microVM meets no minimum.
    pub min_boundary: Option<Boundary>,
    /// Also rules out switching idleness off, and the idle mode `unused`.
    pub max_idle_seconds: Option<u32>,
    pub allow_persistent: bool,
    /// Running at once.
    pub max_sandboxes: Option<u32>,
    pub max_vcpu: Option<u32>,
    pub max_memory_mib: Option<u32>,
    pub max_disk_mib: Option<u32>,
    /// A sandbox's whole running time, extensions, wakes and restarts included.
    pub max_timeout_seconds: Option<u32>,
    /// The highest `maxTotalCostMicros`.
    pub max_cost_usd: Option<Dollars>,
    pub max_retention_days: Option<u32>,
    /// All of the key's disks, snapshots, volumes and images, counting the disk of a running sandbox as full.
    pub max_stored_mib: Option<u32>,
    /// One sandbox's traffic in 24 hours, both ways together.
    pub max_traffic_mib_per_day: Option<u32>,
    /// A webhook carries text that the key chose off the host.
    pub allow_webhooks: bool,
    /// A public preview serves a sandbox's data to anyone.
    pub allow_public_previews: bool,
    /// A budget for each value of these labels, which every sandbox must then carry.
    pub budget_per_label_usd: BTreeMap<String, Dollars>,
    pub network: Option<NetworkCeiling>,
}

/// The widest network rules.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkCeiling {
    /// Off unless stated, so that an empty `allow` list closes the network rather than open it.
    pub internet: bool,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub connect: Vec<String>,
}

impl NetworkCeiling {
    fn parse(&self) -> Result<RuleSet, Refusal> {
        let Self { internet, allow, deny, connect } = self.clone();
        RuleSet::parse(&Rules { internet, allow, deny, connect })
    }
}

impl Default for Policy {
    /// What an empty policy file means.
    fn default() -> Self {
        Self { allow_persistent: false, allow_webhooks: false, allow_public_previews: false, ..Self::OPEN }
    }
}

/// What a key's sandboxes take together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fleet {
    pub active: u32,
    pub kept: u32,
    /// Snapshots, volumes and images, whose bytes are in the footprint too.
    pub stored: u32,
    pub footprint_bytes: u64,
}

impl Policy {
    pub const OPEN: Self = Self {
        version: FORMAT_VERSION,
        min_boundary: None,
        max_idle_seconds: None,
        allow_persistent: true,
        max_sandboxes: None,
        max_vcpu: None,
        max_memory_mib: None,
        max_disk_mib: None,
        max_timeout_seconds: None,
        max_cost_usd: None,
        max_retention_days: None,
        max_stored_mib: None,
        allow_webhooks: true,
        allow_public_previews: true,
        budget_per_label_usd: BTreeMap::new(),
        max_traffic_mib_per_day: None,
        network: None,
    };

    /// Refuses a policy that no sandbox could meet.
    pub fn validate(&self) -> Result<(), Refusal> {
        for (name, ceiling, range) in [
            ("version", Some(self.version), FORMAT_VERSION..=FORMAT_VERSION),
            ("max_idle_seconds", self.max_idle_seconds, 1..=MAX_SECONDS),
            ("max_sandboxes", self.max_sandboxes, 1..=1_000_000),
            ("max_vcpu", self.max_vcpu, settings::VCPU),
            ("max_memory_mib", self.max_memory_mib, settings::MEMORY_MIB),
            ("max_disk_mib", self.max_disk_mib, settings::DISK_MIB),
            ("max_timeout_seconds", self.max_timeout_seconds, 1..=365 * MAX_SECONDS),
            ("max_retention_days", self.max_retention_days, settings::RETENTION_DAYS),
            ("max_stored_mib", self.max_stored_mib, *settings::DISK_MIB.start()..=u32::MAX),
        ] {
            ceiling.map(|ceiling| within(name, ceiling, range)).transpose()?;
        }
        self.network.as_ref().map(NetworkCeiling::parse).transpose()?;
        if self.budget_per_label_usd.len() > MAX_LABEL_BUDGETS {
            return Err(Refusal::invalid(
                "budget_per_label_usd",
                format!("may name at most {MAX_LABEL_BUDGETS} labels"),
            ));
        }
        self.budget_per_label_usd.keys().try_for_each(|name| check_label(name, ""))
    }

    /// The one check behind create, update, extend, wake and restart.
    pub fn check(&self, sandbox: &Sandbox, now: Timestamp) -> Result<(), Refusal> {
        let Sandbox { size, settings, .. } = sandbox;
        self.check_boundary(sandbox.isolation())?;
        if settings.persistent && !self.allow_persistent {
            return Err(refusal("allow_persistent", false, "a persistent sandbox"));
        }
        let idle = unless_off(settings.idle_seconds).filter(|_| settings.idle_mode != IdleMode::Unused);
        at_most("max_idle_seconds", self.max_idle_seconds, "idle time", idle)?;
        at_most("max_vcpu", self.max_vcpu, "vcpu", Some(size.vcpu))?;
        at_most("max_memory_mib", self.max_memory_mib, "memoryMiB", Some(size.memory_mib))?;
        at_most("max_disk_mib", self.max_disk_mib, "diskMiB", Some(size.disk_mib))?;
        at_most(
            "max_timeout_seconds",
            self.max_timeout_seconds,
            "timeoutSeconds",
            unless_off(settings.timeout_seconds),
        )?;
        at_most("max_cost_usd", self.max_cost_usd.map(|cap| cap.0), "cost cap", settings.max_total_cost)?;
        at_most("max_retention_days", self.max_retention_days, "retention in days", settings.retention_days)?;
        self.check_labels(&settings.labels, "sandbox")?;
        if let (Some(ceiling), Some(left), true) =
            (self.max_timeout_seconds, self.time_left(sandbox, now), sandbox.state.is_active())
            && (left.is_zero() || sandbox.lease_end.is_none_or(|end| end.since(now) > left))
        {
            let what = format!("running this sandbox for more than another {} s", left.as_secs());
            return Err(refusal("max_timeout_seconds", ceiling, &what));
        }
        Ok(())
    }

    pub fn check_boundary(&self, isolation: Isolation) -> Result<(), Refusal> {
        let Some(minimum) = self.min_boundary.filter(|minimum| !isolation.meets(*minimum)) else {
            return Ok(());
        };
        let what = match isolation.emulated {
            true => format!("emulation: {EMULATION_WARNING}"),
            false => format!("a {} sandbox", isolation.boundary),
        };
        let mut refusal = refusal("min_boundary", minimum, &what);
        refusal.details.remove("max");
        Err(refusal.detail("min", minimum.name()).hint(
            "Create a sandbox on that boundary or a stronger one; a disk snapshot carries files over. \
             Only a person can change a policy.",
        ))
    }

    /// The boundary of a sandbox that names none, and would otherwise get `default`.
    pub fn raise(&self, default: Boundary) -> Boundary {
        self.min_boundary.map_or(default, |minimum| minimum.max(default))
    }

    /// Judges rules that a key asks for. Rules older than the policy are left as they are, since replacing
    /// them could open what they closed; the gateway enforces the ceiling on top of them.
    pub fn check_network(&self, rules: &Rules) -> Result<(), Refusal> {
        let Some(ceiling) = &self.network else { return Ok(()) };
        if RuleSet::parse(rules)?.is_within(&ceiling.parse()?) {
            return Ok(());
        }
        let shown = serde_json::to_string(&self.network_ceiling()).unwrap_or_default();
        Err(refusal("network", shown, "rules that reach further"))
    }

    /// A ceiling that cannot be read closes the network.
    pub fn network_ceiling(&self) -> Option<Rules> {
        self.network.as_ref().map(|ceiling| ceiling.parse().unwrap_or_default().to_rules())
    }

    /// The server's daily cap on one sandbox's traffic, or this policy's if that is lower.
    pub fn daily_traffic_mib(&self, server_mib: u32) -> u32 {
        self.max_traffic_mib_per_day.map_or(server_mib, |ceiling| ceiling.min(server_mib))
    }

    /// Judges a key's sandboxes together, as a create, wake or restart would leave them.
    pub fn check_fleet(&self, fleet: Fleet) -> Result<(), Refusal> {
        at_most("max_sandboxes", self.max_sandboxes, "sandboxes at once", Some(fleet.active))?;
        self.check_footprint(fleet)
    }

    /// `what` must carry every label that the policy gives a budget.
    pub fn check_labels(&self, labels: &Labels, what: &str) -> Result<(), Refusal> {
        let missing = self.budget_per_label_usd.keys().find(|name| !labels.contains_key(*name));
        missing.map_or(Ok(()), |name| {
            Err(refusal("budget_per_label_usd", name, &format!("a {what} without the label {name:?}")))
        })
    }

    pub fn check_footprint(&self, fleet: Fleet) -> Result<(), Refusal> {
        let stored_mib = fleet.footprint_bytes.div_ceil(1 << 20);
        at_most("max_stored_mib", self.max_stored_mib.map(u64::from), "MiB of disk in all", Some(stored_mib))
    }

    /// The shortest idle time and time limit for this key: a ceiling below the server's minimum must be
    /// one that the key can ask for.
    pub fn min_seconds(&self, of_server: u32) -> u32 {
        [self.max_idle_seconds, self.max_timeout_seconds].into_iter().flatten().fold(of_server, u32::min)
    }

    pub fn binds_fleet(&self) -> bool {
        self.max_sandboxes.is_some() || self.max_stored_mib.is_some()
    }

    /// Brings settings within the ceilings: the defaults, or those of a sandbox older than the policy.
    pub fn tighten(&self, settings: &mut Settings) {
        fn lowest<T: Ord>(value: Option<T>, ceiling: Option<T>) -> Option<T> {
            value.into_iter().chain(ceiling).min()
        }
        settings.persistent &= self.allow_persistent && self.max_timeout_seconds.is_none();
        settings.idle_seconds = lowest(unless_off(settings.idle_seconds), self.max_idle_seconds).unwrap_or(0);
        if self.max_idle_seconds.is_some() && settings.idle_mode == IdleMode::Unused {
            settings.idle_mode = IdleMode::Activity;
        }
        let timeout = lowest(unless_off(settings.timeout_seconds), self.max_timeout_seconds);
        settings.timeout_seconds = timeout.map_or(0, |length| length.min(MAX_SECONDS));
        settings.max_total_cost = lowest(settings.max_total_cost, self.max_cost_usd.map(|cap| cap.0));
        settings.retention_days = lowest(settings.retention_days, self.max_retention_days);
    }

    /// Cuts an active sandbox's lease to the running time that it has left.
    pub fn shorten_lease(&self, sandbox: &mut Sandbox, now: Timestamp) {
        if let Some(left) = self.time_left(sandbox, now).filter(|_| sandbox.state.is_active()) {
            let end = sandbox.lease_end.unwrap_or(now + seconds(sandbox.settings.timeout_seconds));
            sandbox.lease_end = Some(end.min(now + left));
        }
    }

    fn time_left(&self, sandbox: &Sandbox, now: Timestamp) -> Option<Duration> {
        let left = seconds(self.max_timeout_seconds?).saturating_sub(sandbox.time_against_policy(now));
        // A lease starts just before the sandbox runs, so one that ran out leaves a few milliseconds.
        let crumbs = sandbox.state != crate::sandbox::State::Running && left < Duration::from_secs(1);
        Some(if crumbs { Duration::ZERO } else { left })
    }
}

fn unless_off(count: u32) -> Option<u32> {
    (count > 0).then_some(count)
}

/// An absent `value` is unbounded.
pub(crate) fn at_most<T: PartialOrd + Display>(
    name: &str,
    ceiling: Option<T>,
    what: &str,
    value: Option<T>,
) -> Result<(), Refusal> {
    match (ceiling, value) {
        (Some(ceiling), None) => Err(refusal(name, ceiling, &format!("an unlimited {what}"))),
        (Some(ceiling), Some(value)) if value > ceiling => {
            Err(refusal(name, ceiling, &format!("{what}: {value}")))
        }
        _ => Ok(()),
    }
}

pub fn refusal(name: &str, ceiling: impl Display, what: &str) -> Refusal {
    Refusal::new(
        Code::Forbidden,
        format!("This key's policy sets {name} = {ceiling}, which rules out {what}."),
    )
    .hint("Stay within the ceiling; GET /v1/policy shows them all. Only a person can change a policy.")
    .detail("ceiling", name)
    .detail("max", ceiling.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;
    use crate::Micros;
    use crate::lifecycle::Lease;
    use crate::meter::Reading;
    use crate::sandbox::Halt;
    use crate::settings::Patch;
    use crate::testing::{T0, running};

    fn ceiling(refusal: &Refusal) -> &str {
        refusal.details["ceiling"].as_str().unwrap()
    }

    #[test]
    fn each_loosening_is_refused_by_name() {
        let policy = Policy {
            max_idle_seconds: Some(120),
            max_timeout_seconds: Some(600),
            max_cost_usd: Some(Dollars(Micros(1_000))),
            max_retention_days: Some(7),
            ..Policy::default()
        };
        let none = Patch::default;
        for (patch, name) in [
            (Patch { idle_seconds: Some(0), ..none() }, "max_idle_seconds"),
            (Patch { idle_seconds: Some(121), ..none() }, "max_idle_seconds"),
            (Patch { idle_mode: Some(IdleMode::Unused), ..none() }, "max_idle_seconds"),
            (Patch { persistent: Some(true), ..none() }, "allow_persistent"),
            (Patch { timeout_seconds: Some(0), ..none() }, "max_timeout_seconds"),
            (Patch { max_total_cost: Some(None), ..none() }, "max_cost_usd"),
            (Patch { retention_days: Some(Some(8)), ..none() }, "max_retention_days"),
        ] {
            assert!(running(none(), &policy).update(patch.clone(), &Policy::OPEN, 60, T0).is_ok());
            assert_eq!(ceiling(&running(none(), &policy).update(patch, &policy, 60, T0).unwrap_err()), name);
        }
    }

    #[test]
    fn extensions_and_wakes_share_one_allowance_of_running_time() {
        let policy = Policy { max_timeout_seconds: Some(100), ..Policy::default() };
        let mut sandbox = running(Patch { timeout_seconds: Some(60), ..Patch::default() }, &policy);
        assert_eq!(ceiling(&sandbox.clone().extend(41, &policy, T0).unwrap_err()), "max_timeout_seconds");
        assert!(sandbox.clone().extend(40, &policy, T0).is_ok());

        sandbox.meter.read(Reading { running_ms: 60_000, cpu_us: 0 }, T0);
        sandbox.finish_halt(Halt::Pause, T0);
        assert!(sandbox.clone().begin_run(Lease::Of(60), &policy, 60, T0).is_err());
        sandbox.begin_run(Lease::Fresh, &policy, 60, T0).unwrap();
        assert_eq!(sandbox.ends_at(), Some(T0 + seconds(40)));

        sandbox.meter.read(Reading { running_ms: 99_990, cpu_us: 0 }, T0);
        sandbox.finish_halt(Halt::Stop, T0);
        assert_eq!(
            ceiling(&sandbox.begin_run(Lease::Fresh, &policy, 60, T0).unwrap_err()),
            "max_timeout_seconds"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_defaults_meet_every_valid_policy(
            (max_idle_seconds, max_timeout_seconds) in (of(1..=MAX_SECONDS), of(1..=10 * MAX_SECONDS)),
            (max_vcpu, max_memory_mib, max_disk_mib) in (of(settings::VCPU), of(128..9_000_u32), of(64..9_000_u32)),
            (cap, max_retention_days) in (of(0..1_000_000_u64), of(settings::RETENTION_DAYS)),
        ) {
            let policy = Policy {
                max_idle_seconds, max_timeout_seconds, max_vcpu, max_memory_mib, max_disk_mib, max_retention_days,
                max_cost_usd: cap.map(|cap| Dollars(Micros(cap))),
                ..Policy::default()
            };
            prop_assert_eq!(policy.validate(), Ok(()));
            prop_assert_eq!(policy.check(&running(Patch::default(), &policy), T0), Ok(()));
        }
    }
}
