//! A process's output, checked to be one unbroken sequence.

use std::time::Duration;

use futures_util::future::BoxFuture;
use stint_wire::frame::{Frame, Stream};
use stint_wire::guest::{Artifact, Process, Reply, Request};

use super::call::{ANSWER_TIME, Call, Received, within};
use super::failure::out_of_turn;
use super::{Guest, Sender};
use crate::http::error::Result;

pub struct Output {
    call: Call,
    /// Absent if a broken connection ends the output.
    source: Option<Source>,
    replacement: Option<BoxFuture<'static, Result<(Call, Reply)>>>,
    /// As of the start, and later as of [`Event::End`].
    pub process: Process,
    /// The offset of the next byte.
    pub position: u64,
    /// The sequence of the last artifact, which a new connection may send again.
    last_artifact: u64,
}

/// Where the rest comes from, if a connection breaks.
pub(super) enum Source {
    Follow(Guest),
    Poll(Guest),
}

pub enum Event {
    Bytes(Stream, Vec<u8>),
    /// This many bytes, up to [`Output::position`], are no longer retained.
    Gap(u64),
    /// The process has exited, or a poll is over.
    End,
}

pub enum News {
    Event(Event),
    Artifact(Artifact),
}

/// All the output of a process that has exited.
#[derive(Default)]
pub struct Collected {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub has_gap: bool,
}

impl Output {
    pub(super) fn new(call: Call, source: Option<Source>, process: Process, position: u64) -> Self {
        Self { call, source, replacement: None, process, position, last_artifact: 0 }
    }

    /// Waits for as long as the process is quiet. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if let News::Event(event) = self.news().await? {
                return Ok(event);
            }
        }
    }

    /// Like [`Output::next`], with the artifacts too.
    pub async fn news(&mut self) -> Result<News> {
        loop {
            match self.receive().await? {
                Received::Reply(Reply::Artifact(artifact)) if artifact.sequence > self.last_artifact => {
                    self.last_artifact = artifact.sequence;
                    return Ok(News::Artifact(artifact));
                }
                Received::Reply(Reply::Artifact(_)) => {}
                received => return self.interpret(received).map(News::Event),
            }
        }
    }

    fn interpret(&mut self, received: Received) -> Result<Event> {
        match received {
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
                if let Some(Source::Follow(guest) | Source::Poll(guest)) = &self.source {
                    guest.note_progress(&process);
                }
                self.process = process;
                Ok(Event::End)
            }
            _ => Err(out_of_turn()),
        }
    }

    async fn receive(&mut self) -> Result<Received> {
        loop {
            if let Some(replacement) = &mut self.replacement {
                let replaced = replacement.await;
                self.replacement = None;
                let (call, Reply::Process(_)) = replaced? else { return Err(out_of_turn()) };
                self.call = call;
            }
            if let Some(received) = self.call.receive_unless_broken().await? {
                return Ok(received);
            }
            let (process, cursor) = (self.process.id.clone(), self.position);
            let (guest, request) = match &self.source {
                Some(Source::Follow(guest)) => (guest, Request::Follow { process, cursor }),
                Some(Source::Poll(guest)) => (guest, Request::Poll { process, cursor, wait_ms: 0 }),
                None => return Err(self.call.explain_break().await),
            };
            self.replacement = Some(guest.replace(&self.call, request));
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
    pub fn interact(&mut self) -> Sender {
        self.call.outlasts_pause = true;
        self.call.sender.clone()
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
        let mut output = Output::new(Call::scripted(script).await, None, process("own"), 0);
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
