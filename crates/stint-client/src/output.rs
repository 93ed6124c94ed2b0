//! A command's output, resumed from its cursor whenever the connection ends before the command.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::BytesMut;
use reqwest::Response;
use serde::Deserialize;

use crate::transport::MAX_REPLY_BYTES;
use crate::{ApiError, Error, Exit, Process, Result, Sandbox};

#[derive(Debug, Clone)]
pub enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// This many bytes were no longer retained.
    Dropped(u64),
    /// The last event.
    Exit(Exit),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Line {
    Start {
        process_id: String,
    },
    Stdout(Chunk),
    Stderr(Chunk),
    Truncated {
        dropped_bytes: u64,
        resume_at: u64,
    },
    Continue,
    Error {
        error: ApiError,
    },
    Exit(Exit),
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
struct Chunk {
    offset: u64,
    #[serde(default)]
    data: String,
    base64: Option<String>,
}

pub struct Output {
    sandbox: Sandbox,
    /// Unknown until an exec's first line.
    process: Option<Process>,
    cursor: u64,
    response: Option<Response>,
    unread: BytesMut,
    /// Since the last progress.
    failures: u32,
}

impl Output {
    pub(crate) fn new(sandbox: Sandbox, process: Option<Process>, cursor: u64, response: Response) -> Self {
        Self { sandbox, process, cursor, response: Some(response), unread: BytesMut::new(), failures: 0 }
    }

    /// Waits for the next event. Stop at [`Event::Exit`].
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            match self.read_line().await.and_then(|line| self.interpret(line)) {
                Ok(Some(event)) => {
                    self.failures = 0;
                    return Ok(event);
                }
                Ok(None) => {}
                Err(error) if self.process.is_none() => return Err(error),
                Err(error) => {
                    self.response = None;
                    self.sandbox.client.back_off(&mut self.failures, error).await?;
                }
            }
        }
    }

    fn interpret(&mut self, line: Line) -> Result<Option<Event>> {
        match line {
            Line::Stdout(chunk) => return Ok(Some(Event::Stdout(self.advance(chunk)?))),
            Line::Stderr(chunk) => return Ok(Some(Event::Stderr(self.advance(chunk)?))),
            Line::Truncated { dropped_bytes, resume_at } => {
                self.cursor = resume_at;
                return Ok(Some(Event::Dropped(dropped_bytes)));
            }
            Line::Exit(exit) => return Ok(Some(Event::Exit(exit))),
            Line::Error { error } => return Err(error.into()),
            Line::Start { process_id } => self.process = Some(self.sandbox.process(&process_id)),
            Line::Continue => (self.response, self.failures) = (None, 0),
            Line::Unknown => {}
        }
        Ok(None)
    }

    fn advance(&mut self, chunk: Chunk) -> Result<Vec<u8>> {
        if chunk.offset != self.cursor {
            return Err(Error::Protocol(format!("output jumps from {} to {}", self.cursor, chunk.offset)));
        }
        let bytes = match chunk.base64 {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(Error::protocol)?,
            None => chunk.data.into_bytes(),
        };
        self.cursor = self.cursor.saturating_add(bytes.len() as u64);
        Ok(bytes)
    }

    async fn read_line(&mut self) -> Result<Line> {
        let response = match (&mut self.response, &self.process) {
            (Some(response), _) => response,
            (vacant, Some(process)) => {
                self.unread.clear();
                vacant.insert(process.output_from(self.cursor).attempt().await?)
            }
            (None, None) => return Err(Error::protocol("the stream names no process")),
        };
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                let line = self.unread.split_to(searched + end + 1);
                // A blank line only keeps the connection alive.
                let is_blank = line.trim_ascii().is_empty();
                return if is_blank {
                    Ok(Line::Unknown)
                } else {
                    serde_json::from_slice(&line).map_err(Error::protocol)
                };
            }
            searched = self.unread.len();
            if searched > MAX_REPLY_BYTES {
                return Err(Error::protocol("a line is larger than 64 MiB"));
            }
            let client = &self.sandbox.client;
            let chunk = client.next_chunk(response).await?;
            self.unread.extend_from_slice(&chunk.ok_or_else(|| client.broken("the output ended early"))?);
        }
    }
}
