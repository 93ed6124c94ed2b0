//! A process's output, checked to be one unbroken sequence.

use std::time::Duration;

use stint_wire::frame::{Frame, Stream};
use stint_wire::guest::{Process, Reply};

use super::Sender;
use super::call::{ANSWER_TIME, Call, Received, within};
use super::failure::out_of_turn;
use crate::http::error::Result;

pub struct Output {
    call: Call,
    /// As of the start, and later as of [`Event::End`].
    pub process: Process,
    /// The offset of the next byte.
    pub position: u64,
}

pub enum Event {
    Bytes(Stream, Vec<u8>),
    /// This many bytes, up to [`Output::position`], are no longer retained.
    Gap(u64),
    /// The process has exited, or a poll is over.
    End,
}

/// All the output of a process that has exited.
#[derive(Default)]
pub struct Collected {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub has_gap: bool,
}

impl Output {
    pub(super) fn new(call: Call, process: Process, position: u64) -> Self {
        Self { call, process, position }
    }

    /// Waits for as long as the process is quiet. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event> {
        match self.call.receive().await? {
            Received::Bulk(Frame::Output { stream, offset, bytes }) if offset == self.position => {
                self.position = offset.checked_add(bytes.len() as u64).ok_or_else(out_of_turn)?;
                Ok(Event::Bytes(stream, bytes))
            }
            Received::Reply(Reply::Dropped { resume_at, .. }) if resume_at > self.position => {
                Ok(Event::Gap(resume_at - std::mem::replace(&mut self.position, resume_at)))
            }
            Received::Reply(Reply::Exited(process) | Reply::Process(process))
                if process.id == self.process.id =>
            {
                self.process = process;
                Ok(Event::End)
            }
            _ => Err(out_of_turn()),
        }
    }

    /// For a process that was started with this `limit` on each stream, and with a timeout.
    pub async fn collect(&mut self, limit: usize, timeout: Duration) -> Result<Collected> {
        within(timeout + ANSWER_TIME, async {
            let mut collected = Collected::default();
            loop {
                let (kept, bytes) = match self.next().await? {
                    Event::Bytes(Stream::Stdout, bytes) => (&mut collected.stdout, bytes),
                    Event::Bytes(Stream::Stderr, bytes) => (&mut collected.stderr, bytes),
                    Event::Gap(_) => {
                        collected.has_gap = true;
                        continue;
                    }
                    Event::End => return Ok(collected),
                };
                if kept.len() + bytes.len() > limit {
                    return Err(out_of_turn());
                }
                kept.extend(bytes);
            }
        })
        .await
    }

    /// Makes this a terminal's connection, which takes input and stays open across a pause.
    pub fn interact(&mut self) -> Option<Sender> {
        self.call.outlasts_pause = true;
        self.call.sender.take()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stint_core::Code;

    use super::*;

    fn process(id: &str) -> Process {
        let record = json!({
            "id": id, "state": "exited", "command": "", "user": "root", "cwd": "/", "pty": false,
            "stdin_open": false, "stdin_offset": 0, "base64_output": false, "started_at": 0, "output_bytes": 0,
            "first_offset": 0, "stdout_truncated": false, "stderr_truncated": false, "oom_kills": 0,
        });
        serde_json::from_value(record).unwrap()
    }

    fn stdout(offset: u64, text: &str) -> Frame {
        Frame::Output { stream: Stream::Stdout, offset, bytes: text.into() }
    }

    fn message(value: impl serde::Serialize) -> Frame {
        Frame::message(&value).unwrap()
    }

    async fn collect(script: Vec<Frame>) -> Result<Vec<u8>, Code> {
        let mut output = Output::new(Call::scripted(script).await, process("own"), 0);
        let collected = output.collect(4, Duration::ZERO).await;
        collected.map(|collected| collected.stdout).map_err(|refusal| refusal.code)
    }

    #[tokio::test]
    async fn a_guest_is_held_to_the_sequence_the_limit_and_its_own_errors() {
        let exit = message(Reply::Exited(process("own")));
        assert_eq!(collect(vec![stdout(0, "ab"), stdout(2, "cd"), exit.clone()]).await, Ok(b"abcd".to_vec()));
        for lie in [
            stdout(1, "c"),
            stdout(3, "c"),
            stdout(2, "cde"),
            Frame::Data(b"c".to_vec()),
            message(Reply::Dropped { bytes: 1, resume_at: 1 }),
            message(Reply::Exited(process("another"))),
            message(json!({ "failed": { "code": "insufficient_funds", "message": "" } })),
        ] {
            let script = vec![stdout(0, "ab"), lie.clone(), exit.clone()];
            assert_eq!(collect(script).await, Err(Code::GuestFailed), "{lie:?}");
        }
    }

    #[tokio::test]
    async fn a_connection_that_breaks_is_explained_by_the_halt() {
        assert_eq!(collect(vec![stdout(0, "ab")]).await, Err(Code::SandboxStopped));
    }
}
