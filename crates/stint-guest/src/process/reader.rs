//! A call that waits on a process: for its start, its output or its exit.

use std::time::Instant;

use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::{ErrorCode, Process, Reply};

use super::output::Output;
use crate::artifacts::Tracker;
use crate::connection::Connection;
use crate::failure::failure;

#[derive(Clone, Copy)]
pub enum Interest {
    Start { known: bool, attach: bool },
    Follow { cursor: u64 },
    Poll { cursor: u64, until: Instant },
}

#[derive(Clone, Copy)]
enum Stage {
    New(Interest),
    Following,
    Waiting { until: Instant },
    Polling { end: u64 },
    Closing,
}

pub struct Reader {
    pub connection: Connection,
    stage: Stage,
    cursor: u64,
    first_cursor: u64,
    /// The sequence of the last artifact sent.
    last_artifact: u64,
}

impl Reader {
    pub fn new(connection: Connection, interest: Interest) -> Self {
        Self { connection, stage: Stage::New(interest), cursor: 0, first_cursor: 0, last_artifact: 0 }
    }

    /// A follower's place in the output, which the process may not leave far behind.
    pub fn hold(&self) -> Option<u64> {
        matches!(self.stage, Stage::Following).then_some(self.cursor)
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Stage::Waiting { until } = self.stage { Some(until) } else { None }
    }

    /// Sends as much as the connection takes, and says whether the call goes on.
    pub fn feed(
        &mut self,
        output: &Output,
        artifacts: Option<&Tracker>,
        ended: bool,
        describe: &dyn Fn() -> Process,
    ) -> bool {
        if let Stage::New(interest) = self.stage {
            self.greet(interest, output, describe());
            self.first_cursor = self.cursor;
        }
        // Checked before the flush, so that a wait which is over never stays a deadline.
        if let Stage::Waiting { until } = self.stage
            && (ended || self.cursor < output.end() || until <= Instant::now())
        {
            self.stage = Stage::Polling { end: output.end() };
        }
        while self.connection.flush() {
            let follows = matches!(self.stage, Stage::Following);
            let found =
                artifacts.filter(|_| follows).and_then(|it| it.next(self.last_artifact, self.first_cursor));
            if let Some(found) = found.filter(|found| found.offset <= self.cursor) {
                self.last_artifact = found.artifact.sequence;
                self.connection.reply(&Reply::Artifact(found.artifact.clone()));
                continue;
            }
            match self.stage {
                Stage::Closing => return false,
                Stage::Polling { end } if self.cursor >= end => self.close_with(&Reply::Process(describe())),
                Stage::Following | Stage::Polling { .. } if self.cursor < output.end() => {
                    self.send_next(output, found.map(|found| found.offset))
                }
                Stage::Following if ended => self.close_with(&Reply::Exited(describe())),
                _ => break,
            }
        }
        !self.connection.is_broken()
    }

    fn greet(&mut self, interest: Interest, output: &Output, process: Process) {
        (self.cursor, self.stage) = match interest {
            Interest::Start { known, attach } => {
                self.connection.reply(&Reply::Started { process: process.clone(), known });
                (0, if attach { Stage::Following } else { Stage::Closing })
            }
            Interest::Follow { cursor } => (cursor, Stage::Following),
            Interest::Poll { cursor, until } => (cursor, Stage::Waiting { until }),
        };
        if self.cursor > output.end() {
            let message =
                format!("Cursor {} is past the {} bytes written so far.", self.cursor, output.end());
            self.close_with(&Reply::Failed(failure(ErrorCode::CursorAhead, message)));
        } else if !matches!(self.stage, Stage::Closing) {
            self.connection.reply(&Reply::Process(process));
        }
    }

    /// Goes no further than `stop`, so that no cursor is ever past an artifact that was not sent.
    fn send_next(&mut self, output: &Output, stop: Option<u64>) {
        let offset = self.cursor;
        let room = stop.and_then(|stop| usize::try_from(stop - offset).ok()).unwrap_or(usize::MAX);
        if let Some((stream, bytes)) = output.read(offset, room.min(CHUNK_BYTES)) {
            self.cursor += bytes.len() as u64;
            self.connection.send(&Frame::Output { stream, offset, bytes });
        } else {
            self.cursor = output.start();
            self.connection.reply(&Reply::Dropped { bytes: self.cursor - offset, resume_at: self.cursor });
        }
    }

    fn close_with(&mut self, reply: &Reply) {
        self.connection.reply(reply);
        self.stage = Stage::Closing;
    }
}
