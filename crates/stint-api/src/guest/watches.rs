//! File watches, each of which is a process that prints its changes.

use std::time::Duration;

use rustix::process::Signal;
use stint_core::{Code, Refusal};
use stint_wire::guest::{Command, Process, ProcessState, RETAINED_OUTPUT_BYTES, Reply, Request};
use stint_wire::watch::{Ending, MAX_WATCHES, Watch};
use tokio::time::{Instant, sleep, timeout};

use super::call::{ANSWER_TIME, within};
use super::failure::out_of_turn;
use super::lines::{Lines, Record};
use super::{Event, Guest, Program};
use crate::http::error::Result;

const PROCESS_PREFIX: &str = "watch-";
/// For a watch to send what it has and end, before it is killed.
const STOP_TIME: Duration = Duration::from_secs(5);
const MAX_READ_BYTES: usize = 2 * RETAINED_OUTPUT_BYTES;
/// Keeps a guest that answers early from making the server spin.
const READ_GAP: Duration = Duration::from_millis(20);

pub struct Running {
    pub id: String,
    pub path: String,
    pub process: Process,
}

pub struct Reading {
    /// Each with the cursor after it.
    pub records: Vec<(Record, u64)>,
    pub cursor: u64,
    /// Present once all has been read of a watch that has ended. It holds nothing if the watch was killed.
    pub end: Option<Option<Ending>>,
}

impl Guest {
    /// A running watch with this id and these settings is returned as it is.
    pub async fn start_watch(&self, id: String, watch: Watch) -> Result<Running> {
        let (path, mut program) = (watch.path.clone(), Program::new([""; 0]).id(process_id(&id)));
        program.spawn.command = Command::Watch(Box::new(watch));
        match self.start(program).await {
            Ok((process, _)) => Ok(Running { id, path, process }),
            Err(refusal) if refusal.code == Code::UnsupportedOperation => {
                let message = "This sandbox was started by a release of Stint that cannot watch files.";
                Err(Refusal::new(refusal.code, message).hint("Stop and restart the sandbox."))
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub async fn watches(&self) -> Result<Vec<Running>> {
        let running = |(process, path): (Process, String)| {
            let id = process.id.strip_prefix(PROCESS_PREFIX).ok_or_else(out_of_turn)?.to_owned();
            Ok(Running { id, path, process })
        };
        match self.ask(&Request::Watches, None).await {
            Ok(Reply::Watches(watches)) if watches.len() <= MAX_WATCHES => {
                watches.into_iter().map(running).collect()
            }
            Ok(_) => Err(out_of_turn()),
            Err(refusal) if refusal.code == Code::UnsupportedOperation => Ok(Vec::new()),
            Err(refusal) => Err(refusal),
        }
    }

    /// Returns once it has ended, and says whether it was running.
    pub async fn stop_watch(&self, id: &str) -> Result<bool> {
        let process = match self.signal(process_id(id), Signal::TERM.as_raw()).await {
            Ok(process) if process.state == ProcessState::Running => process,
            Err(refusal) if refusal.code != Code::ProcessNotFound => return Err(refusal),
            _ => return Ok(false),
        };
        let mut output = self.output(process_id(id), process.output_bytes, None).await?;
        let mut end = std::pin::pin!(async {
            while !matches!(output.next().await?, Event::End) {}
            Ok(true)
        });
        if let Ok(ended) = timeout(STOP_TIME, &mut end).await {
            return ended;
        }
        self.signal(process_id(id), Signal::KILL.as_raw()).await?;
        within(ANSWER_TIME, end).await
    }

    /// What there is from `cursor` on, as soon as that is anything or `wait` is over.
    pub async fn read_watch(&self, id: &str, cursor: u64, wait: Duration) -> Result<Reading> {
        let (until, mut lines, mut bytes_read) = (Instant::now() + wait, Lines::at(cursor), 0);
        let read = within(wait + ANSWER_TIME, async {
            loop {
                let wait = until.saturating_duration_since(Instant::now());
                let mut output = self.output(process_id(id), lines.position(), Some(wait)).await?;
                loop {
                    match output.next().await? {
                        Event::Bytes(_, bytes) => {
                            bytes_read += bytes.len();
                            lines.push(&bytes);
                        }
                        Event::Gap(bytes) => lines.skip(bytes),
                        Event::End => break,
                    }
                    if bytes_read > MAX_READ_BYTES {
                        return Err(out_of_turn());
                    }
                }
                let Process { state, exit_code, output_bytes, .. } = output.process;
                if state != ProcessState::Running && output.position >= output_bytes {
                    lines.skip(0);
                    return Ok(Some(exit_code.and_then(Ending::of)));
                }
                if !lines.records.is_empty() || Instant::now() >= until {
                    return Ok(None);
                }
                sleep(READ_GAP).await;
            }
        });
        let end = read.await.map_err(|refusal| match refusal.code {
            Code::ProcessNotFound => Refusal::new(Code::WatchNotFound, "The sandbox has no such watch.")
                .hint("Watches end when it stops. Start another."),
            _ => refusal,
        })?;
        Ok(Reading { records: lines.records, cursor: lines.cursor, end })
    }
}

fn process_id(watch: &str) -> String {
    format!("{PROCESS_PREFIX}{watch}")
}
