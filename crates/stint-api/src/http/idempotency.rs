//! Makes a write that is sent again with its `Idempotency-Key` happen once.
//!
//! A write leaves its receipt in one of three ways. A lifecycle call stores it in its own commit, and
//! says so with [`Receipted`]. A write that must not be repeated even after a crash stores a pending one
//! ahead, through [`Attempt`]. For any other, the reply is stored here.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Json, body};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use stint_control::links::TOKEN_PREFIX;
use stint_control::{Caller, Outcome, Receipt, Vault};
use stint_core::{Code, KeyId, Refusal, Timestamp};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use utoipa::openapi::{ObjectBuilder, Type};
use uuid::Uuid;

use super::context::{Admitted, Context};
use super::error::{Result, internal};
use super::openapi::{Describe, Draft};
use crate::routes::sandbox_object::SandboxObject;
use crate::routes::snapshots::Forked;
use crate::routes::stored;
use crate::routes::webhook_objects::WebhookWithSecret;
use crate::{Api, relay};

const MAX_KEY_BYTES: usize = 128;
const MAX_STORED_REPLY_BYTES: u64 = 32 << 10;
const SEALED_REPLY: &str = "a stored reply";

/// Marks a response whose receipt the control plane has stored.
#[derive(Clone, Copy)]
pub struct Receipted;

/// Marks a response that a pending receipt is enough to give again, because the guest keeps a record.
#[derive(Clone, Copy)]
pub struct Recoverable;

pub async fn write(
    api: Api,
    admitted: Admitted,
    mut parts: Parts,
    body: Bytes,
    next: Next,
) -> Result<Response> {
    let Some(name) = idempotency_key(&parts)? else {
        parts.extensions.insert(admitted);
        return Ok(next.run(Request::from_parts(parts, body.into())).await);
    };
    let key = admitted.caller.key.id;
    let turn = Arc::new(api.turns.take((key, name.clone())).await);
    // All requests about one sandbox reach one host.
    if api.relay.is_none() || parts.uri.path().starts_with("/v1/sandboxes/") {
        return write_once(api, admitted, Request::from_parts(parts, body), next, turn).await;
    }
    let shared_turn = api.control.take_turn(key, &name).await?;
    let outcome = write_once(api, admitted, Request::from_parts(parts, body), next, turn.clone()).await;
    shared_turn.release().await;
    outcome
}

async fn write_once(
    api: Api,
    mut admitted: Admitted,
    request: Request<Bytes>,
    next: Next,
    turn: Arc<Turn>,
) -> Result<Response> {
    let ((mut parts, body), (key, name)) = (request.into_parts(), turn.queue.name.clone());
    let (control, fingerprint) = (api.control.clone(), fingerprint(&parts, &body));
    let inside = api.relay.as_ref().and_then(|_| relay::call_into(parts.uri.path()));
    let mut receipt = match control.receipt(key, &name, inside).await? {
        Some(earlier) if earlier.fingerprint != fingerprint => {
            return Err(Refusal::new(
                Code::IdempotencyKeyReused,
                "This Idempotency-Key was used for another request.",
            )
            .hint("Use a new key for each request, and the same one only to retry it."));
        }
        Some(earlier) => {
            if let Some(response) = replay(&api, parts.uri.path(), &admitted.caller, &earlier.outcome).await?
            {
                return Ok(mark_replayed(response));
            }
            admitted.is_retry = true;
            earlier
        }
        None => Receipt {
            key,
            idempotency_key: name,
            fingerprint,
            created_at: control.now(),
            outcome: Outcome::Pending,
            inside,
        },
    };
    admitted.caller.receipt = Some(receipt.clone());
    parts.extensions.insert(admitted);
    let response = next.run(Request::from_parts(parts, body.into())).await;
    if !response.status().is_success() || response.extensions().get::<Receipted>().is_some() {
        return Ok(response);
    }

    let recoverable = response.extensions().get::<Recoverable>().is_some();
    let (response, stored) = storable(control.vault(), response).await?;
    receipt.outcome = stored;
    // The work is done, so the caller gets its reply even if saving fails. The store logs why.
    if !recoverable {
        let _ = control.save_receipt(receipt).await;
    } else if receipt.outcome != Outcome::TooLarge {
        tokio::spawn(async move {
            let _ = control.save_receipt_unhurried(receipt).await;
            drop(turn);
        });
    }
    Ok(response)
}

pub fn key_schema() -> ObjectBuilder {
    let text = ObjectBuilder::new().schema_type(Type::String).max_length(Some(MAX_KEY_BYTES));
    text.pattern(Some("^[A-Za-z0-9][A-Za-z0-9_.:-]*$"))
}

fn idempotency_key(parts: &Parts) -> Result<Option<String>> {
    let Some(given) = parts.headers.get("idempotency-key") else { return Ok(None) };
    let key = given.to_str().unwrap_or_default();
    if key.len() <= MAX_KEY_BYTES
        && key.starts_with(|first: char| first.is_ascii_alphanumeric())
        && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.:-".contains(letter))
    {
        return Ok(Some(key.to_owned()));
    }
    let rule = format!("must be 1 to {MAX_KEY_BYTES} of `A-Za-z0-9_.:-`, starting with a letter or digit");
    Err(Refusal::invalid("Idempotency-Key", rule))
}

fn fingerprint(parts: &Parts, body: &[u8]) -> String {
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let line = format!("{} {target}\n", parts.method);
    hex::encode(Sha256::new().chain_update(line).chain_update(body).finalize())
}

async fn storable(vault: &Vault, response: Response) -> Result<(Response, Outcome)> {
    if response.body().size_hint().exact().is_none_or(|size| size > MAX_STORED_REPLY_BYTES) {
        return Ok((response, Outcome::TooLarge));
    }
    let (head, body) = response.into_parts();
    let bytes = body::to_bytes(body, usize::MAX).await.map_err(internal)?;
    let text = String::from_utf8_lossy(&bytes);
    // A copy of the database must open no file of a sandbox.
    let body = if text.contains(TOKEN_PREFIX) { vault.seal(SEALED_REPLY, &text)? } else { text.into_owned() };
    let outcome = Outcome::Reply { status: head.status.as_u16(), body };
    Ok((Response::from_parts(head, Body::from(bytes)), outcome))
}

/// `None` if the earlier attempt did not finish.
async fn replay(
    Api { control, webhooks, images, .. }: &Api,
    path: &str,
    caller: &Caller,
    outcome: &Outcome,
) -> Result<Option<Response>> {
    Ok(Some(match outcome {
        Outcome::Pending => return Ok(None),
        Outcome::Sandbox { id, reused } => {
            let sandbox = control.recall(caller, *id).await?;
            // The first attempt may have ended between the boot and the start command.
            let boots = ["sandboxes", "restart", "resize"].iter().any(|end| path.ends_with(end));
            if boots && sandbox.state.is_active() {
                control.check_is_here(*id).await?;
            }
            let start = if boots { images.start(caller, &sandbox).await.map(Into::into) } else { None };
            SandboxObject { reused: *reused, replayed: true, start, ..sandbox.into() }.into_response()
        }
        Outcome::Stored { id } => stored::replay(control, caller, *id).await?,
        Outcome::Fork(outcome) => Forked::new(control, caller, outcome, true).await?.into_response(),
        Outcome::WebhookSecret(webhook) => {
            WebhookWithSecret::new(webhooks, (**webhook).clone(), true)?.into_response()
        }
        Outcome::Reply { status, body } => {
            let unsealed = Vault::is_sealed(body).then(|| control.vault().unseal(SEALED_REPLY, body));
            let mut fields: Map<String, Value> =
                serde_json::from_str(unsealed.transpose()?.as_ref().unwrap_or(body)).map_err(internal)?;
            fields.insert("replayed".to_owned(), true.into());
            (StatusCode::from_u16(*status).map_err(internal)?, Json(fields)).into_response()
        }
        Outcome::TooLarge => {
            return Err(Refusal::new(
                Code::OperationConflict,
                "This request succeeded, with a reply too large to keep.",
            )
            .hint("Read the result from the resource itself."));
        }
    }))
}

pub fn mark_replayed(mut response: Response) -> Response {
    response.headers_mut().insert("idempotency-replayed", HeaderValue::from_static("true"));
    response
}

/// A write to a guest that names what it makes, so that a retry finds it instead of making another.
pub struct Attempt {
    /// The same for every attempt with one idempotency key.
    pub id: String,
    /// On a retry, when the first attempt began.
    pub first_at: Option<Timestamp>,
}

impl Attempt {
    /// Returns once the intent is durable.
    pub async fn begin(cx: &Context) -> Result<Self> {
        let Some(receipt) = &cx.caller.receipt else {
            return Ok(Self { id: Uuid::new_v4().to_string(), first_at: None });
        };
        let mut receipt = receipt.clone();
        if !cx.is_retry {
            // After any wake, or a retry would take the boot that it caused for one that lost the process.
            receipt.created_at = cx.control.now();
            cx.control.save_receipt(receipt.clone()).await?;
        }
        let Receipt { key, idempotency_key, created_at, .. } = receipt;
        let digest = Sha256::digest(format!("{key} {idempotency_key} {}", created_at.0));
        let id = uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index])).into_uuid();
        Ok(Self { id: id.to_string(), first_at: cx.is_retry.then_some(created_at) })
    }

    /// Leaves the idempotency key unused, after a refusal that did no work.
    pub async fn withdraw(cx: &Context) -> Result<()> {
        match &cx.caller.receipt {
            Some(receipt) if !cx.is_retry => cx.control.forget_receipt(receipt).await,
            _ => Ok(()),
        }
    }
}

/// The reply to an [`Attempt`].
pub struct Attempted<T> {
    pub reply: T,
    /// The guest knew the attempt's id.
    pub replayed: bool,
}

impl<T: IntoResponse> IntoResponse for Attempted<T> {
    fn into_response(self) -> Response {
        let response = (axum::Extension(Recoverable), self.reply).into_response();
        if self.replayed { mark_replayed(response) } else { response }
    }
}

impl<T: Describe> Describe for Attempted<T> {
    fn describe(draft: &mut Draft<'_>) {
        T::describe(draft);
    }
}

type TurnName = (KeyId, String);

/// Lets requests that share an idempotency key run one after another.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<TurnName, Weak<Queue>>>);

struct Queue {
    lock: Arc<AsyncMutex<()>>,
    turns: Arc<Turns>,
    name: TurnName,
}

struct Turn {
    _lock: OwnedMutexGuard<()>,
    queue: Arc<Queue>,
}

impl Turns {
    async fn take(self: &Arc<Self>, name: TurnName) -> Turn {
        let queue = {
            let mut queues = self.0.lock();
            queues.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
                let queue = Arc::new(Queue { lock: Arc::default(), turns: self.clone(), name: name.clone() });
                queues.insert(name, Arc::downgrade(&queue));
                queue
            })
        };
        Turn { _lock: queue.lock.clone().lock_owned().await, queue }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut queues = self.turns.0.lock();
        // A new queue may have taken the name already.
        if queues.get(&self.name).is_some_and(|queue| queue.strong_count() == 0) {
            queues.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn one_name_has_one_turn_at_a_time_and_leaves_nothing() {
        let (turns, key) = (Arc::<Turns>::default(), KeyId(Uuid::new_v4()));
        let take = |name: &str| turns.take((key, name.to_owned()));
        let first = take("a").await;
        assert!(take("a").now_or_never().is_none());
        assert!(take("b").now_or_never().is_some());
        drop(first);
        assert!(take("a").now_or_never().is_some());
        assert!(turns.0.lock().is_empty());
    }
}
