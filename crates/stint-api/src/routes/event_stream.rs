//! A process's output as a stream of JSON lines.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use stint_wire::frame::Stream;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;
use uuid::Uuid;

use super::is_false;
use super::links::{Artifact, Linker};
use super::process_object::Ending;
use crate::guest::text::{Decoder, Piece};
use crate::guest::{Event, Guest, News, Output};
use crate::http::context::Context;
use crate::http::error::ErrorObject;
use crate::http::openapi::{Describe, Draft, NDJSON};

/// A blank line after this much silence keeps proxies from closing the response.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Clients give up on a follow after 180 s without an event, and `continue` counts as one.
pub const RESPONSE_TIME: Duration = Duration::from_secs(110);
/// Once that time is up, the response ends at the first silence of this length.
const LULL: Duration = Duration::from_secs(1);

#[derive(Serialize, ToSchema)]
struct OutputText {
    /// A position in the one sequence of bytes that both streams share.
    offset: u64,
    data: String,
    /// The exact bytes, where `data` differs from them. The next offset then follows from their length.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

/// One line of a stream. Blank lines come between them.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum OutputEvent {
    /// The first event of an exec.
    #[serde(rename_all = "camelCase")]
    Start {
        process_id: String,
        #[serde(skip_serializing_if = "is_false")]
        replayed: bool,
    },
    Stdout(OutputText),
    Stderr(OutputText),
    /// It does not move the cursor, so a follow from where it was found repeats it.
    Artifact(Artifact),
    /// Output that is no longer retained.
    #[serde(rename_all = "camelCase")]
    Truncated {
        dropped_bytes: u64,
        resume_at: u64,
    },
    /// This response ends. Follow the process from `cursor` for the rest.
    #[serde(rename_all = "camelCase")]
    Continue {
        process_id: String,
        cursor: u64,
    },
    Error {
        error: ErrorObject,
        cursor: u64,
    },
    Exit(Ending),
}

impl From<Piece> for OutputEvent {
    fn from(piece: Piece) -> Self {
        let base64 = piece.exact.map(|bytes| BASE64_STANDARD.encode(bytes));
        let text = OutputText { offset: piece.offset, data: piece.text, base64 };
        if piece.stream == Stream::Stdout { Self::Stdout(text) } else { Self::Stderr(text) }
    }
}

pub struct EventStream {
    start: Option<OutputEvent>,
    linker: Linker,
    guest: Guest,
    output: Output,
    decoder: Decoder,
    request_id: Uuid,
    ends_at: Instant,
}

impl EventStream {
    pub fn new(cx: &Context, linker: Linker, guest: Guest, output: Output) -> Self {
        let decoder = Decoder::new(output.position, output.process.base64_output);
        Self {
            start: None,
            linker,
            guest,
            output,
            decoder,
            request_id: cx.request_id,
            ends_at: Instant::now() + RESPONSE_TIME,
        }
    }

    pub fn with_start(self, replayed: bool) -> Self {
        Self {
            start: Some(OutputEvent::Start { process_id: self.output.process.id.clone(), replayed }),
            ..self
        }
    }

    /// The next events, perhaps none, and the stream if more will follow.
    async fn advance(mut self) -> (Vec<OutputEvent>, Option<Self>) {
        let (now, cursor) = (Instant::now(), self.decoder.cursor());
        // A reader that is behind keeps its response: while it reconnected, output could be dropped.
        let Ok(news) =
            timeout_at((now + KEEP_ALIVE).min(self.ends_at.max(now + LULL)), self.output.news()).await
        else {
            if Instant::now() < self.ends_at {
                return (Vec::new(), Some(self));
            }
            return (vec![OutputEvent::Continue { process_id: self.output.process.id, cursor }], None);
        };
        let events =
            |pieces: Vec<Piece>, last| pieces.into_iter().map(OutputEvent::from).chain(last).collect();
        match news {
            Ok(News::Artifact(artifact)) => {
                let event = self.linker.artifact(&self.guest, &artifact).map(OutputEvent::Artifact);
                (Vec::from_iter(event), Some(self))
            }
            Ok(News::Event(Event::Bytes(stream, bytes))) => {
                (events(self.decoder.push(stream, bytes), None), Some(self))
            }
            Ok(News::Event(Event::Gap(dropped_bytes))) => {
                let (pieces, resume_at) = (self.decoder.flush(), self.output.position);
                self.decoder.skip_to(resume_at);
                (events(pieces, Some(OutputEvent::Truncated { dropped_bytes, resume_at })), Some(self))
            }
            Ok(News::Event(Event::End)) => {
                let exit = OutputEvent::Exit(Ending::of(&self.output.process, &self.guest, &self.linker));
                (events(self.decoder.flush(), Some(exit)), None)
            }
            Err(refusal) => {
                (vec![OutputEvent::Error { error: ErrorObject::new(refusal, self.request_id), cursor }], None)
            }
        }
    }
}

pub fn json_lines<T: Serialize>(
    batches: impl futures_util::Stream<Item = Vec<T>> + Send + 'static,
) -> Response {
    let body = Body::from_stream(batches.map(|events| Ok::<_, Infallible>(lines(&events))));
    ([(header::CONTENT_TYPE, NDJSON), (header::CACHE_CONTROL, "no-store")], body).into_response()
}

/// No events make a blank line.
fn lines(events: &[impl Serialize]) -> Vec<u8> {
    let mut lines = Vec::new();
    for event in events {
        // Writing strings and numbers to memory cannot fail.
        let _ = serde_json::to_writer(&mut lines, event);
        lines.push(b'\n');
    }
    if events.is_empty() {
        lines.push(b'\n');
    }
    lines
}

impl IntoResponse for EventStream {
    fn into_response(mut self) -> Response {
        let start = stream::iter(self.start.take().map(|start| vec![start]));
        let rest = stream::unfold(Some(self), |stream| async { Some(stream?.advance().await) });
        json_lines(start.chain(rest))
    }
}

impl Describe for EventStream {
    fn describe(draft: &mut Draft<'_>) {
        let schema = draft.schema::<OutputEvent>();
        draft.succeeds_with(NDJSON, schema);
    }
}
