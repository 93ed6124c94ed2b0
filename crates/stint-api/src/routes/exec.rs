//! Running a command to its end.

use std::time::Duration;

use axum::Json;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use stint_core::settings::User;
use stint_core::time::millis;
use stint_core::{Code, Refusal};
use stint_wire::guest::ProcessKind;
use utoipa::ToSchema;

use super::command::{Launch, MAX_TIMEOUT_MS, with_command};
use super::event_stream::EventStream;
use super::is_false;
use super::links::Linker;
use super::process_object::Ending;
use crate::guest::text::whole_characters;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::Body;
use crate::http::idempotency::Attempted;
use crate::http::openapi::Either;
use crate::http::router::Routes;

const DEFAULT_TIMEOUT_MS: u64 = 60_000;
const OUTPUT_BYTES: usize = 64 << 10;
/// For a command whose timeout is longer than the default.
const LONG_OUTPUT_BYTES: usize = 1 << 20;

pub fn add(routes: &mut Routes) {
    routes.post(
        "/v1/sandboxes/{sandbox}:exec",
        run,
        "Run a command, for up to 60 s unless `timeoutMs` is given",
    );
}

with_command! {
    Exec {
        /// Replies with events as they happen, and with no limit on output.
        stream: Option<bool>,
    }
}

/// Each stream keeps its first 64 KiB, or 1 MiB if `timeoutMs` is over 60000.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ExecResult {
    process_id: String,
    #[serde(flatten)]
    ending: Ending,
    stdout: String,
    stderr: String,
    stdout_truncated: bool,
    stderr_truncated: bool,
    /// The exact bytes, if they are not valid UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    replayed: bool,
}

async fn run(
    cx: Context,
    linker: Linker,
    Body(mut exec): Body<Exec>,
) -> Answer<Attempted<Either<Json<ExecResult>, EventStream>>> {
    let mut launch = exec.take_launch(ProcessKind::Exec)?;
    let guest = cx.guest().await?;
    // A retry attaches to a command whose timeout was settled when it started.
    let time_left = guest.sandbox().ends_at().filter(|_| !cx.is_retry).map(|end| end.since(cx.control.now()));
    let timeout_ms = timeout_ms(exec.timeout_ms, time_left)?;
    launch.spawn.timeout_ms = Some(timeout_ms);

    if exec.stream == Some(true) {
        let (output, replayed) = launch.start(&cx, &guest).await?;
        let events = EventStream::new(&cx, linker, guest, output).with_start(replayed);
        return Ok(Attempted { reply: Either::Right(events), replayed });
    }

    let limit = if exec.timeout_ms > Some(DEFAULT_TIMEOUT_MS) { LONG_OUTPUT_BYTES } else { OUTPUT_BYTES };
    launch.spawn.output_limit = Some(limit as u64);
    let (mut output, replayed) = launch.start(&cx, &guest).await?;
    let collected = output.collect(limit, Duration::from_millis(timeout_ms)).await?;
    let process = output.process;
    let (stdout, stdout_base64) = text(collected.stdout, process.stdout_truncated);
    let (stderr, stderr_base64) = text(collected.stderr, process.stderr_truncated);
    let result = ExecResult {
        ending: Ending::of(&process, &guest, &linker),
        process_id: process.id,
        stdout,
        stderr,
        stdout_truncated: process.stdout_truncated || collected.has_gap,
        stderr_truncated: process.stderr_truncated || collected.has_gap,
        stdout_base64,
        stderr_base64,
        replayed,
    };
    Ok(Attempted { reply: Either::Left(Json(result)), replayed })
}

/// A timeout that the caller chose must fit in the sandbox's time, and the default is cut to it.
fn timeout_ms(asked: Option<u64>, time_left: Option<Duration>) -> Result<u64> {
    let left_ms = time_left.map_or(u64::MAX, millis);
    match asked {
        None => Ok(DEFAULT_TIMEOUT_MS.min(left_ms).max(1)),
        // The SDK sends the maximum when its user chose none. Cutting it would void a later extension.
        Some(MAX_TIMEOUT_MS) => Ok(MAX_TIMEOUT_MS),
        Some(asked) if asked <= left_ms => Ok(asked),
        Some(_) => {
            let seconds = left_ms / 1_000;
            Err(Refusal::new(
                Code::TimeLimitTooShort,
                format!("The sandbox's time limit ends in {seconds} s."),
            )
            .hint("Extend the sandbox, or lower timeoutMs.")
            .detail("secondsLeft", seconds))
        }
    }
}

/// The text, and the bytes in base64 if the text cannot hold them.
fn text(mut bytes: Vec<u8>, truncated: bool) -> (String, Option<String>) {
    let cut_in_a_character =
        |bytes: &[u8]| std::str::from_utf8(bytes).is_err_and(|error| error.error_len().is_none());
    if truncated && cut_in_a_character(&bytes) {
        bytes.truncate(whole_characters(&bytes));
    }
    match String::from_utf8(bytes) {
        Ok(text) => (text, None),
        Err(invalid) => {
            let bytes = invalid.as_bytes();
            (String::from_utf8_lossy(bytes).into_owned(), Some(BASE64_STANDARD.encode(bytes)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_timeout_that_the_caller_chose_can_be_too_long() {
        let left = Some(Duration::from_secs(30));
        assert_eq!(timeout_ms(None, None), Ok(DEFAULT_TIMEOUT_MS));
        assert_eq!(timeout_ms(None, left), Ok(30_000));
        assert_eq!(timeout_ms(Some(MAX_TIMEOUT_MS), left), Ok(MAX_TIMEOUT_MS));
        assert_eq!(timeout_ms(Some(30_000), left), Ok(30_000));
        assert_eq!(timeout_ms(Some(30_001), left).unwrap_err().details["secondsLeft"], 30);
    }

    #[test]
    fn the_limit_does_not_make_valid_text_invalid() {
        assert_eq!(text(b"a\xc3".to_vec(), true), ("a".to_owned(), None));
        assert_eq!(text(b"a\xc3".to_vec(), false), ("a\u{fffd}".to_owned(), Some("YcM=".to_owned())));
    }
}
