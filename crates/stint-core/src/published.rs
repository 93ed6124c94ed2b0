//! Events and audit entries as the API, webhooks and the command line show them.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::event::{Actor, AuditEntry, Event, Origin};
use crate::key::Key;

#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventObject {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub created_at: String,
    pub resource_id: Option<String>,
    /// The key whose resource it is about. Null for the account's own events.
    pub owner: Option<KeyName>,
    /// The key whose request caused it. Null when a timer, a limit or a person did.
    pub caused_by: Option<KeyName>,
    /// The resource as it then was.
    #[schema(value_type = Object)]
    pub data: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct KeyName {
    pub id: String,
    pub name: String,
}

impl EventObject {
    pub fn new(event: Event, owner: Option<Key>, caused_by: Option<Key>) -> Self {
        let name = |key: Key| KeyName { id: key.id.to_string(), name: key.name };
        Self {
            id: event.id.to_string(),
            kind: event.kind,
            created_at: event.at.to_string(),
            resource_id: event.resource,
            owner: owner.map(name),
            caused_by: caused_by.map(name),
            data: event.data,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditObject {
    pub seq: String,
    pub id: String,
    pub at: String,
    pub action: String,
    pub actor: AuditActor,
    pub target: AuditTarget,
    #[schema(value_type = Object)]
    pub detail: Value,
    pub ip: Option<String>,
    pub request_id: Option<String>,
    /// `api`, `console`, `cli` for the host's command line, or `runtime` for Stint itself.
    pub via: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct AuditActor {
    /// `agent` for a key, `person`, or `runtime` for Stint itself.
    pub kind: &'static str,
    pub id: Option<String>,
    pub name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct AuditTarget {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
}

impl AuditObject {
    pub fn new(seq: i64, entry: AuditEntry) -> Self {
        let (kind, id, name, via, origin) = match entry.actor {
            Actor::Key { id, name, origin } => ("agent", Some(id.to_string()), Some(name), "api", origin),
            Actor::Person(name) => ("person", None, Some(name), "cli", Origin::default()),
            Actor::Console { id, name, origin } => {
                ("person", Some(id.to_string()), Some(name), "console", origin)
            }
            Actor::Stint => ("runtime", None, None, "runtime", Origin::default()),
        };
        let target_kind = entry.action.split('.').next().unwrap_or_default().to_owned();
        Self {
            seq: seq.to_string(),
            id: entry.id.to_string(),
            at: entry.at.to_string(),
            action: entry.action,
            actor: AuditActor { kind, id, name },
            target: AuditTarget { kind: target_kind, id: entry.target },
            detail: entry.detail,
            ip: origin.ip,
            request_id: origin.request_id,
            via,
        }
    }
}
