//! A command's output, resumed from its cursor whenever the connection ends before the command.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Response;
use serde::Deserialize;

use crate::lines::Lines;
use crate::{ApiError, Artifact, Error, Exit, Process, Result, Sandbox};

#[derive(Debug, Clone)]
pub enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// This many bytes were no longer retained.
    Dropped(u64),
    /// A file is ready. One that is written again comes again.
    Artifact(Artifact),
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
    Artifact(Artifact),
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
    /// The sequence number of the latest artifact. A resumed stream may repeat earlier ones.
    last_artifact: u64,
    lines: Option<Lines>,
    /// Since the last progress.
    failures: u32,
}

impl Output {
    pub(crate) fn new(sandbox: Sandbox, process: Option<Process>, cursor: u64, response: Response) -> Self {
        Self { sandbox, process, cursor, last_artifact: 0, lines: Some(Lines::new(response)), failures: 0 }
    }

    /// The process whose output this is.
    pub async fn process(&mut self) -> Result<Process> {
        if self.process.is_none() {
            let first = self.read_line().await?;
            self.interpret(first)?;
        }
        self.process.clone().ok_or_else(|| Error::protocol("the stream names no process"))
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
                    self.lines = None;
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
            Line::Artifact(artifact) if artifact.sequence > self.last_artifact => {
                self.last_artifact = artifact.sequence;
                return Ok(Some(Event::Artifact(artifact)));
            }
            Line::Exit(exit) => return Ok(Some(Event::Exit(exit))),
            Line::Error { error } => return Err(error.into()),
            Line::Start { process_id } => self.process = Some(self.sandbox.process(&process_id)),
            Line::Continue => (self.lines, self.failures) = (None, 0),
            Line::Artifact(_) | Line::Unknown => {}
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
        let lines = match (&mut self.lines, &self.process) {
            (Some(lines), _) => lines,
            (vacant, Some(process)) => {
                vacant.insert(Lines::new(process.output_from(self.cursor).attempt().await?))
            }
            (None, None) => return Err(Error::protocol("the stream names no process")),
        };
        lines.next(&self.sandbox.client).await
    }
}
