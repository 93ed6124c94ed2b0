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
