//! Reading a process's output from a cursor.

use std::time::Duration;

use axum::Json;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use stint_wire::frame::Stream;
use stint_wire::guest::{ProcessState, RETAINED_OUTPUT_BYTES};
use tokio::time::{Instant, timeout_at};
use utoipa::{IntoParams, ToSchema};

use super::event_stream::EventStream;
use super::links::Linker;
use super::process_object::ProcessObject;
use crate::guest::text::{Decoder, Piece};
use crate::guest::{Event, Guest};
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::Query;
use crate::http::openapi::Either;
use crate::http::router::Routes;

const MAX_WAIT_MS: u64 = 60_000;
/// How long after the wait a page is sent as it stands.
const OVERTIME: Duration = Duration::from_secs(10);
const MAX_PAGE_CHUNKS: usize = 4_096;

pub fn add(routes: &mut Routes) {
    routes.get(
        "/v1/sandboxes/{sandbox}/processes/{process}/output",
        read,
        "Read or follow a process's output",
    );
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct OutputQuery {
    /// The offset to start at. Default 0.
    cursor: Option<u64>,
    /// Streams events until the process exits.
    follow: Option<bool>,
    /// Without `follow`: how long to wait for output or the exit. More than 60000 counts as 60000.
    wait_ms: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct OutputChunk {
    offset: u64,
    /// `stdout` or `stderr`.
    stream: &'static str,
    text: String,
    /// The exact bytes, where `text` differs from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

impl From<Piece> for OutputChunk {
    fn from(piece: Piece) -> Self {
        Self {
            offset: piece.offset,
            stream: if piece.stream == Stream::Stdout { "stdout" } else { "stderr" },
            text: piece.text,
            base64: piece.exact.map(|bytes| BASE64_STANDARD.encode(bytes)),
        }
    }
}

/// All has been read once the process has ended and `nextCursor` is its `outputBytes`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OutputPage {
    chunks: Vec<OutputChunk>,
    next_cursor: u64,
    /// Whether output from the cursor on is no longer retained.
    truncated: bool,
    dropped_bytes: u64,
    process: ProcessObject,
}

async fn read(
    cx: Context,
    linker: Linker,
    Query(query): Query<OutputQuery>,
) -> Answer<Either<Json<OutputPage>, EventStream>> {
    let (guest, id, cursor) = (cx.guest().await?, cx.id("process"), query.cursor.unwrap_or(0));
    if query.follow == Some(true) {
        let output = guest.output(id, cursor, None).await?;
        return Ok(Either::Right(EventStream::new(&cx, linker, guest, output)));
    }
    let wait = Duration::from_millis(query.wait_ms.unwrap_or(0).min(MAX_WAIT_MS));
    Ok(Either::Left(Json(page(&guest, &linker, id, cursor, wait).await?)))
}

async fn page(guest: &Guest, linker: &Linker, id: String, cursor: u64, wait: Duration) -> Result<OutputPage> {
    let wait_ends = Instant::now() + wait;
    let mut output = guest.output(id.clone(), cursor, Some(wait)).await?;
    let mut decoder = Decoder::new(cursor, output.process.base64_output);
    let (mut pieces, mut dropped_bytes) = (Vec::new(), 0);
    while pieces.len() < MAX_PAGE_CHUNKS
        && output.position - cursor - dropped_bytes <= RETAINED_OUTPUT_BYTES as u64
        && Instant::now() < wait_ends + OVERTIME
        && let Ok(event) = timeout_at(wait_ends + OVERTIME, output.next()).await
    {
        match event? {
            Event::Bytes(stream, bytes) => pieces.extend(decoder.push(stream, bytes)),
            Event::Gap(bytes) => {
                pieces.extend(decoder.flush());
                decoder.skip_to(output.position);
                dropped_bytes += bytes;
            }
            Event::End if output.process.state != ProcessState::Running => {
                if output.position >= output.process.output_bytes {
                    pieces.extend(decoder.flush());
                }
                break;
            }
            // Only the start of a character has come, and the caller asked to wait for text.
            Event::End
                if pieces.is_empty() && decoder.cursor() < output.position && Instant::now() < wait_ends =>
            {
                let rest = wait_ends.saturating_duration_since(Instant::now());
                output = guest.output(id.clone(), output.position, Some(rest)).await?;
            }
            Event::End => break,
        }
    }
    Ok(OutputPage {
        chunks: pieces.into_iter().map(OutputChunk::from).collect(),
        next_cursor: decoder.cursor(),
        truncated: dropped_bytes > 0,
        dropped_bytes,
        process: ProcessObject::of(output.process, guest, linker),
    })
}
