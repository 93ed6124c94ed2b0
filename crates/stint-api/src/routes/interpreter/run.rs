//! The route that runs a cell, and its three ways to answer.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, future, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stint_core::settings::within;
use stint_core::{Code, Refusal};
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::ToSchema;
use uuid::Uuid;

use super::cell::{Cell, Events, Order};
use super::contexts::withdrawn;
use super::language::{Language, context_id};
use super::objects::{CellEvent, Execution};
use super::supervisor::Supervisor;
use crate::http::context::Context;
use crate::http::error::{Answer, ErrorObject, Result, internal};
use crate::http::extract::Body;
use crate::http::hangup::Hangup;
use crate::http::idempotency::{Attempt, Attempted};
use crate::http::openapi::{Describe, Draft, JSON, NDJSON};
use crate::routes::command::MAX_TIMEOUT_MS;

const DEFAULT_TIMEOUT_MS: u64 = 60_000;
/// Clients give up on an answer that has not begun after 125 s.
const ANSWER_TIME: Duration = Duration::from_secs(90);
/// A blank line after this much silence keeps proxies from closing the response.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunCell {
    code: String,
    /// Default: the context's, or `python`.
    #[schema(value_type = Option<Language>)]
    language: Option<String>,
    /// Default: the language's name, which is a context that starts on first use.
    context: Option<String>,
    /// Interrupts the cell after this long, and also bounds its wait for its turn. Default 60000; 0 is none.
    timeout_ms: Option<u64>,
    /// Whether hanging up interrupts the cell. Default true.
    interrupt_on_disconnect: Option<bool>,
    /// Replies with events as they happen, and with no limit on output.
    stream: Option<bool>,
}

pub enum Reply {
    Whole(Box<Execution>),
    /// Blank lines, and then the execution or an error's envelope.
    Late(Events, Uuid),
    Stream(Events, Uuid),
}

pub async fn run(cx: Context, mut hangup: Hangup, Body(fields): Body<RunCell>) -> Answer<Attempted<Reply>> {
    let answer_at = Instant::now() + ANSWER_TIME;
    let asked = Language::asked(fields.language.as_deref())?;
    let context = fields.context.unwrap_or_else(|| asked.unwrap_or_default().name().to_owned());
    let context = context_id("context", context)?;
    let timeout_ms =
        within("timeoutMs", fields.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS), 0..=MAX_TIMEOUT_MS)?;

    let supervisor = Supervisor::new(cx.guest().await?);
    let language = match Language::named(&context) {
        Some(language) => language,
        None => supervisor.definition(&context).await?.language,
    };
    let order = Order {
        language: language.confirmed(asked, &context)?,
        context,
        code: fields.code,
        timeout: (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms)),
        interrupt_on_disconnect: fields.interrupt_on_disconnect != Some(false),
        attempt: Attempt::begin(&cx).await?,
    };
    let (mut events, replayed) = match hand_over(supervisor, order, answer_at).await {
        Ok(handed) => handed,
        Err(refusal) => return Err(withdrawn(&cx, refusal).await.into()),
    };
    if fields.stream == Some(true) {
        return Ok(Attempted { reply: Reply::Stream(events, cx.request_id), replayed });
    }
    let execution = tokio::select! {
        execution = timeout_at(answer_at, last(&mut events)) => execution,
        () = hangup.happened() => return Err(Refusal::new(Code::RequestTimeout, "The client hung up.").into()),
    };
    let reply = match execution {
        Ok(execution) => Reply::Whole(execution?),
        Err(_) => Reply::Late(events, cx.request_id),
    };
    Ok(Attempted { reply, replayed })
}

/// Sees the cell into a running context, so that a refusal has its status and a hang-up cannot strand the cell.
async fn hand_over(supervisor: Supervisor, order: Order, answer_at: Instant) -> Result<(Events, bool)> {
    let cell = Cell::start(supervisor, order).await?;
    let (replayed, mut events) = (cell.replayed, cell.events());
    let first = timeout_at(answer_at, events.next()).await.ok().flatten().transpose()?;
    Ok((stream::iter(first.map(Ok)).chain(events).boxed(), replayed))
}

/// Cancel-safe.
async fn last(events: &mut Events) -> Result<Box<Execution>> {
    while let Some(event) = events.next().await {
        if let CellEvent::Execution { execution } = event? {
            return Ok(execution);
        }
    }
    Err(internal("a cell ended without an execution"))
}

fn line(value: &impl Serialize) -> Vec<u8> {
    // Writing strings and numbers to memory cannot fail.
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

fn kept_alive(lines: stream::BoxStream<'static, Vec<u8>>) -> axum::body::Body {
    axum::body::Body::from_stream(stream::unfold(lines, |mut lines| async {
        let line = timeout(KEEP_ALIVE, lines.next()).await.unwrap_or_else(|_| Some(b"\n".to_vec()))?;
        Some((Ok::<_, Infallible>(line), lines))
    }))
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        match self {
            Self::Whole(execution) => Json(execution).into_response(),
            Self::Late(events, request_id) => {
                let answer = events.filter_map(move |event| {
                    future::ready(match event {
                        Ok(CellEvent::Execution { execution }) => Some(line(&execution)),
                        Ok(_) => None,
                        Err(refusal) => {
                            Some(line(&json!({ "error": ErrorObject::new(refusal, request_id) })))
                        }
                    })
                });
                let headers = [("content-type", JSON), ("runtime-late-answer", "true")];
                (headers, kept_alive(answer.boxed())).into_response()
            }
            Self::Stream(events, request_id) => {
                let failure = move |refusal| CellEvent::Failure(ErrorObject::new(refusal, request_id));
                let lines = events.map(move |event| line(&event.unwrap_or_else(failure)));
                let headers = [(header::CONTENT_TYPE, NDJSON), (header::CACHE_CONTROL, "no-store")];
                (headers, kept_alive(lines.boxed())).into_response()
            }
        }
    }
}

impl Describe for Reply {
    fn describe(draft: &mut Draft<'_>) {
        Json::<Execution>::describe(draft);
        let schema = draft.schema::<CellEvent>();
        draft.succeeds_with(NDJSON, schema);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_late_answer_leaves_out_the_events_and_carries_a_refusal_in_its_envelope() {
        let events =
            stream::iter([Ok(CellEvent::Queued), Err(Refusal::new(Code::SandboxStopped, "Stopped."))]);
        let response = Reply::Late(events.boxed(), Uuid::nil()).into_response();
        assert_eq!(response.headers()["runtime-late-answer"], "true");
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(
            (&body["error"]["code"], &body["error"]["status"]),
            (&json!("sandbox_stopped"), &json!(409))
        );
    }
}
