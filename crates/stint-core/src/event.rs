//! Events, which tell programs what happened, and audit entries, which tell people who did it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::person::PersonId;
use crate::sandbox::{REGION, Sandbox, State};
use crate::stored::Stored;
use crate::time::MINUTE;
use crate::{AccountId, EventId, KeyId, Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub account: AccountId,
    /// The key whose resource it is about. Absent for the account's own events, which every key sees.
    pub owner: Option<KeyId>,
    /// The key whose request caused it. Absent when a timer, a limit or a person did.
    pub caused_by: Option<KeyId>,
    /// Such as `sandbox.paused`.
    pub kind: String,
    pub resource: Option<String>,
    pub at: Timestamp,
    pub data: Value,
}

impl Event {
    /// `what` is `ready`, `failed` or `deleted`.
    pub fn about_stored(id: EventId, what: &str, stored: &Stored, at: Timestamp) -> Self {
        let kind = stored.kind().name();
        let data = json!({ kind: {
            "id": stored.id,
            "name": stored.name,
            "labels": stored.labels,
            "state": stored.state(),
            "error": stored.error,
            "sourceSandboxId": stored.snapshot().map(|snapshot| snapshot.source.id),
            "meteredBytes": stored.footprint_bytes(),
            "chargedMicros": stored.tally.charged,
        }});
        Self {
            id,
            account: stored.account,
            owner: Some(stored.key),
            caused_by: stored.caused_by,
            kind: format!("{kind}.{what}"),
            resource: Some(stored.id.to_string()),
            at,
            data,
        }
    }

    pub fn about(id: EventId, kind: &str, sandbox: &Sandbox, previous: Option<State>, at: Timestamp) -> Self {
        let data = json!({ "sandbox": {
            "id": sandbox.id,
            "name": sandbox.settings.name,
            "labels": sandbox.settings.labels,
            "state": sandbox.state,
            "previousState": previous,
            "stopReason": sandbox.stop_reason,
            "vcpu": sandbox.size.vcpu,
            "memoryMiB": sandbox.size.memory_mib,
            "diskMiB": sandbox.size.disk_mib,
            "region": REGION,
            "funding": "paid",
            "pausable": true,
            "saveError": sandbox.saving.error(),
            "chargedMicros": sandbox.meter.charged(),
        }});
        Self {
            id,
            account: sandbox.account,
            owner: Some(sandbox.key),
            caused_by: sandbox.caused_by,
            kind: kind.to_owned(),
            resource: Some(sandbox.id.to_string()),
            at,
            data,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    /// At the host's command line, by their login name.
    Person(String),
    /// A person who is signed in.
    Console {
        id: PersonId,
        name: String,
        origin: Origin,
    },
    Key {
        id: KeyId,
        name: String,
        origin: Origin,
    },
    /// Stint itself, acting on a timer or a limit.
    Stint,
}

/// Where a request came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub request_id: Option<String>,
    pub ip: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub id: EventId,
    pub account: AccountId,
    /// The key that it concerns, which may read it. Account-wide keys read every entry.
    pub key: Option<KeyId>,
    pub at: Timestamp,
    /// Such as `key.created`; the part before the dot is the target's type.
    pub action: String,
    pub actor: Actor,
    pub target: String,
    /// Never holds a secret.
    pub detail: Value,
}

/// Notices a key that creates sandboxes in a burst.
#[derive(Debug, Clone, Copy, Default)]
pub struct BurstWatch {
    since: Timestamp,
    creates: u32,
    quiet_until: Timestamp,
}

impl BurstWatch {
    /// Counts a create. True when it is the `threshold`th in a minute, at most once in ten minutes.
    pub fn count(&mut self, threshold: u32, now: Timestamp) -> bool {
        if now.since(self.since) >= MINUTE {
            (self.since, self.creates) = (now, 0);
        }
        self.creates += 1;
        let burst = self.creates == threshold && now >= self.quiet_until;
        if burst {
            self.quiet_until = now + MINUTE * 10;
        }
        burst
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::T0;
    use crate::time::seconds;

    #[test]
    fn a_burst_is_reported_once_and_a_steady_pace_never() {
        let bursts = |gap: u32| {
            let mut watch = BurstWatch::default();
            (0..100).filter(|create| watch.count(10, T0 + seconds(create * gap))).count()
        };
        assert_eq!((bursts(1), bursts(10)), (1, 0));
    }
}
