//! A watch's changes as a stream of JSON lines.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use futures_util::stream;
use stint_core::{Code, Refusal};
use tokio::time::Instant;
use uuid::Uuid;

use super::objects::WatchLine;
use crate::guest::{Guest, Reading};
use crate::http::context::Context;
use crate::http::error::ErrorObject;
use crate::http::openapi::{Describe, Draft, NDJSON};
use crate::routes::event_stream::{KEEP_ALIVE, RESPONSE_TIME, json_lines};

pub struct WatchStream {
    id: String,
    cursor: u64,
    /// Absent if the sandbox is paused.
    guest: Option<Guest>,
    /// Read ahead, so that a wrong request is refused with a status.
    first: Option<Reading>,
    request_id: Uuid,
    ends_at: Instant,
}

impl WatchStream {
    pub fn new(cx: &Context, cursor: u64, start: Option<(Guest, Reading)>) -> Self {
        let ((guest, first), ends_at) = (start.unzip(), Instant::now() + RESPONSE_TIME);
        Self { id: cx.id("watch"), cursor, guest, first, request_id: cx.request_id, ends_at }
    }

    /// The next lines, perhaps none, and the stream if more will follow.
    async fn advance(mut self) -> (Vec<WatchLine>, Option<Self>) {
        let (cursor, time_left) = (self.cursor, self.ends_at.saturating_duration_since(Instant::now()));
        let read = match (self.first.take(), &self.guest) {
            (Some(first), _) => Ok(first),
            (None, None) => return (vec![WatchLine::Paused { cursor }], None),
            (None, Some(_)) if time_left == Duration::ZERO => {
                return (vec![WatchLine::Continue { cursor }], None);
            }
            (None, Some(guest)) => guest.read_watch(&self.id, cursor, time_left.min(KEEP_ALIVE)).await,
        };
        let reading = match read {
            Ok(reading) => reading,
            Err(refusal) if refusal.code == Code::SandboxPaused => {
                return (vec![WatchLine::Paused { cursor }], None);
            }
            Err(refusal) => return (vec![self.failure(refusal)], None),
        };
        self.cursor = reading.cursor;
        let mut lines: Vec<_> = reading.records.into_iter().map(WatchLine::of).collect();
        lines.push(match reading.end {
            None => return (lines, Some(self)),
            Some(Some(ending)) => WatchLine::end(ending, self.cursor),
            Some(None) => self.failure(
                Refusal::new(Code::WatchFailed, "The watch's process was killed inside the sandbox.")
                    .hint("Start another watch, and list the directory for what was missed."),
            ),
        });
        (lines, None)
    }

    fn failure(&self, refusal: Refusal) -> WatchLine {
        WatchLine::Failure { cursor: self.cursor, error: ErrorObject::new(refusal, self.request_id) }
    }
}

impl IntoResponse for WatchStream {
    fn into_response(self) -> Response {
        json_lines(stream::unfold(Some(self), |stream| async { Some(stream?.advance().await) }))
    }
}

impl Describe for WatchStream {
    fn describe(draft: &mut Draft<'_>) {
        let schema = draft.schema::<WatchLine>();
        draft.succeeds_with(NDJSON, schema);
    }
}
