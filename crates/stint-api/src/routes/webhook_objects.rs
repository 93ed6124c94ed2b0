//! Webhooks and deliveries as the API shows them.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use stint_control::Webhooks;
use stint_core::webhook::{Delivery, DeliveryState, Webhook};
use stint_core::{Refusal, Timestamp};
use utoipa::ToSchema;

use super::is_false;
use crate::http::idempotency::Receipted;
use crate::http::openapi::{Describe, Draft};

fn time(at: Option<Timestamp>) -> Option<String> {
    at.map(|at| at.to_string())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookObject {
    id: String,
    url: String,
    description: Option<String>,
    events: Vec<String>,
    enabled: bool,
    /// The secret's last four characters.
    secret_hint: String,
    previous_secret_expires_at: Option<String>,
    created_at: String,
    updated_at: String,
    last_success_at: Option<String>,
    last_failure_at: Option<String>,
    failing_since: Option<String>,
}

impl WebhookObject {
    pub fn new(webhook: Webhook, now: Timestamp) -> Self {
        Self {
            previous_secret_expires_at: time(webhook.previous_secret(now).map(|(_, until)| *until)),
            id: webhook.id.to_string(),
            url: webhook.url,
            description: webhook.description,
            events: webhook.events,
            enabled: webhook.enabled,
            secret_hint: webhook.secret_hint,
            created_at: webhook.created_at.to_string(),
            updated_at: webhook.updated_at.to_string(),
            last_success_at: time(webhook.health.last_success_at),
            last_failure_at: time(webhook.health.last_failure_at),
            failing_since: time(webhook.health.failing_since),
        }
    }
}

/// Never stored as a reply: the control plane has kept a receipt with the secret sealed.
#[derive(Serialize, ToSchema)]
pub struct WebhookWithSecret {
    #[serde(flatten)]
    webhook: WebhookObject,
    /// Shown only here.
    secret: String,
    #[serde(skip_serializing_if = "is_false")]
    #[schema(required = false)]
    replayed: bool,
}

impl WebhookWithSecret {
    pub fn new(webhooks: &Webhooks, webhook: Webhook, replayed: bool) -> Result<Self, Refusal> {
        let secret = webhooks.secret(&webhook)?;
        Ok(Self { webhook: WebhookObject::new(webhook, webhooks.now()), secret, replayed })
    }
}

impl IntoResponse for WebhookWithSecret {
    fn into_response(self) -> Response {
        (Extension(Receipted), Json(self)).into_response()
    }
}

impl Describe for WebhookWithSecret {
    fn describe(draft: &mut Draft<'_>) {
        Json::<Self>::describe(draft);
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryObject {
    id: String,
    endpoint_id: String,
    event_id: String,
    event_type: String,
    resource_id: Option<String>,
    state: DeliveryState,
    attempts: u32,
    max_attempts: u32,
    next_attempt_at: Option<String>,
    last_status: Option<u16>,
    last_error: Option<String>,
    last_duration_ms: Option<u64>,
    last_attempt_at: Option<String>,
    delivered_at: Option<String>,
    created_at: String,
}

impl From<Delivery> for DeliveryObject {
    fn from(delivery: Delivery) -> Self {
        let last = delivery.last.as_ref();
        Self {
            id: delivery.id.to_string(),
            endpoint_id: delivery.endpoint.to_string(),
            event_id: delivery.event.to_string(),
            event_type: delivery.kind,
            resource_id: delivery.resource,
            state: delivery.state,
            attempts: delivery.attempts,
            max_attempts: delivery.max_attempts,
            next_attempt_at: time(delivery.due_at),
            last_status: last.and_then(|last| last.status),
            last_error: last.and_then(|last| last.error.clone()),
            last_duration_ms: last.map(|last| last.duration_ms),
            last_attempt_at: time(last.map(|last| last.at)),
            delivered_at: time(delivery.delivered_at),
            created_at: delivery.created_at.to_string(),
        }
    }
}
