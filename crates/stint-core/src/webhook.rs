//! Webhooks, and the deliveries that carry events to them or to the operator's mailbox.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::event::Event;
use crate::key::Key;
use crate::time::MINUTE;
use crate::{AccountId, Code, EventId, KeyId, Refusal, Timestamp, id_type, policy};

id_type!(DeliveryId);
id_type!(WebhookId);

pub const MAX_PER_ACCOUNT: usize = 16;
pub const EVERY_EVENT: &str = "*";
/// The events that also go to the operator by email.
pub const EMAILED: [&str; 2] = ["credit.low", "credit.empty"];
/// An attempt that has not succeeded by now has failed.
pub const ATTEMPT_TIME: Duration = Duration::from_secs(10);
const RETRY_GAP_MINUTES: [u32; 9] = [1, 5, 15, 60, 180, 360, 720, 1_440, 1_440];
const MAX_ATTEMPTS: u32 = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Webhook {
    pub id: WebhookId,
    pub account: AccountId,
    pub key: KeyId,
    pub url: String,
    pub description: Option<String>,
    pub events: Vec<String>,
    pub enabled: bool,
    pub sealed_secret: String,
    pub secret_hint: String,
    /// Signs beside the present one until this time.
    pub previous_sealed_secret: Option<(String, Timestamp)>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub health: Health,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub last_success_at: Option<Timestamp>,
    pub last_failure_at: Option<Timestamp>,
    pub failing_since: Option<Timestamp>,
}

/// Asked when a webhook is changed, when an event is queued for it, and again before each attempt.
/// A blocked key's webhooks go on, since they may be how its owner learns of the block.
pub fn may_use_webhooks(key: &Key) -> Result<(), Refusal> {
    key.may_write_unless_blocked()?;
    if key.ceilings().allow_webhooks {
        Ok(())
    } else {
        Err(policy::refusal("allow_webhooks", false, "webhooks"))
    }
}

pub fn no_such(what: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("This key has no such {what}."))
        .hint("GET /v1/webhooks lists the key's webhooks.")
}

impl Webhook {
    pub fn is_live(&self, owner: &Key) -> bool {
        self.enabled && may_use_webhooks(owner).is_ok()
    }

    pub fn wants(&self, owner: &Key, event: &Event) -> bool {
        self.is_live(owner)
            && owner.sees(event.account, event.owner.unwrap_or(owner.id))
            && self.events.iter().any(|kind| kind == EVERY_EVENT || *kind == event.kind)
    }

    pub fn previous_secret(&self, now: Timestamp) -> Option<&(String, Timestamp)> {
        self.previous_sealed_secret.as_ref().filter(|(_, until)| now < *until)
    }
}

impl Health {
    pub fn note(&mut self, attempt: &Attempt) {
        if attempt.error.is_none() {
            (self.last_success_at, self.failing_since) = (Some(attempt.at), None);
        } else {
            self.last_failure_at = Some(attempt.at);
            self.failing_since.get_or_insert(attempt.at);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Webhook(WebhookId),
    Email,
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Webhook(id) => id.fmt(formatter),
            Self::Email => formatter.write_str("email"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Pending,
    Succeeded,
    Failed,
    Cancelled,
}

impl DeliveryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    pub endpoint: Endpoint,
    pub event: EventId,
    pub kind: String,
    pub resource: Option<String>,
    /// The same bytes at every attempt.
    pub body: String,
    pub state: DeliveryState,
    pub attempts: u32,
    pub max_attempts: u32,
    /// Present exactly while it is pending.
    pub due_at: Option<Timestamp>,
    pub last: Option<Attempt>,
    pub delivered_at: Option<Timestamp>,
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// When it ended.
    pub at: Timestamp,
    pub duration_ms: u64,
    pub status: Option<u16>,
    /// Absent on success.
    pub error: Option<String>,
}

impl Delivery {
    pub fn new(endpoint: Endpoint, event: &Event, body: String) -> Self {
        // Derived, so that queueing needs no source of randomness and a simulation repeats itself.
        let digest = Sha256::digest(format!("{endpoint} {}", event.id));
        let id = uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index])).into_uuid();
        Self {
            id: id.into(),
            endpoint,
            event: event.id,
            kind: event.kind.clone(),
            resource: event.resource.clone(),
            body,
            state: DeliveryState::Pending,
            attempts: 0,
            max_attempts: MAX_ATTEMPTS,
            due_at: Some(event.at),
            last: None,
            delivered_at: None,
            created_at: event.at,
        }
    }

    /// Ends the delivery or schedules its next attempt, after the usual gap divided by `speedup`.
    pub fn note(&mut self, attempt: Attempt, speedup: u32) {
        let gap =
            RETRY_GAP_MINUTES.get(self.attempts as usize).map(|minutes| MINUTE * *minutes / speedup.max(1));
        self.attempts += 1;
        (self.state, self.due_at) = match gap.filter(|_| self.attempts < self.max_attempts) {
            _ if attempt.error.is_none() => {
                self.delivered_at = Some(attempt.at);
                (DeliveryState::Succeeded, None)
            }
            Some(gap) => (DeliveryState::Pending, Some(attempt.at + gap)),
            None => (DeliveryState::Failed, None),
        };
        self.last = Some(attempt);
    }

    pub fn cancel(&mut self) {
        (self.state, self.due_at) = (DeliveryState::Cancelled, None);
    }

    /// Brings the next attempt forward or, if the delivery had ended, allows one more.
    pub fn retry(&mut self, now: Timestamp) {
        if self.state != DeliveryState::Pending {
            self.max_attempts = self.attempts + 1;
        }
        (self.state, self.due_at) =
            (DeliveryState::Pending, Some(self.due_at.map_or(now, |due| due.min(now))));
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::testing::{T0, running};

    fn delivery() -> Delivery {
        let sandbox = running(Default::default(), &policy::Policy::OPEN);
        let event = Event::about(Uuid::nil().into(), "sandbox.created", &sandbox, None, T0);
        Delivery::new(Endpoint::Email, &event, String::new())
    }

    fn attempt(at: Timestamp, error: Option<&str>) -> Attempt {
        Attempt { at, duration_ms: 1, status: None, error: error.map(str::to_owned) }
    }

    #[test]
    fn ten_attempts_follow_the_schedule() {
        let (mut delivery, mut minutes) = (delivery(), Vec::new());
        while let Some(at) = delivery.due_at {
            delivery.note(attempt(at, Some("refused")), 1);
            minutes.extend(delivery.due_at.map(|next| next.since(at).as_secs() / 60));
        }
        assert_eq!(minutes, [1, 5, 15, 60, 3 * 60, 6 * 60, 12 * 60, 24 * 60, 24 * 60]);
        assert_eq!((delivery.state, delivery.attempts), (DeliveryState::Failed, 10));
    }

    #[test]
    fn a_retry_keeps_the_schedule_of_a_pending_delivery_and_gives_an_ended_one_a_single_attempt() {
        let mut delivery = delivery();
        delivery.note(attempt(T0, Some("refused")), 1);
        delivery.retry(T0);
        assert_eq!((delivery.due_at, delivery.max_attempts), (Some(T0), 10));
        delivery.note(attempt(T0, None), 1);
        assert_eq!(delivery.state, DeliveryState::Succeeded);
        delivery.retry(T0);
        delivery.note(attempt(T0, Some("refused")), 1);
        assert_eq!((delivery.state, delivery.attempts, delivery.due_at), (DeliveryState::Failed, 3, None));
    }
}
