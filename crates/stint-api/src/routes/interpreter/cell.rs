//! Follows one cell from its request to its execution.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use rustix::process::Signal;
use stint_core::time::millis;
use stint_core::{Refusal, Timestamp};
use tokio::time::{Instant, timeout_at};

use super::language::Language;
use super::objects::{CellError, CellEvent, CellStatus, Execution};
use super::programs::{self, Exit};
use super::supervisor::{Supervisor, broken};
use super::transcript::Transcript;
use crate::guest::{Event, Output};
use crate::http::error::Result;
use crate::http::idempotency::Attempt;

/// A context that was just started can be lost again to a cell that got in first.
const MOST_TRIES: u32 = 8;

/// Ends after an error, or after [`CellEvent::Execution`].
pub type Events = BoxStream<'static, Result<CellEvent>>;

pub struct Order {
    pub context: String,
    pub language: Language,
    pub code: String,
    pub timeout: Option<Duration>,
    pub interrupt_on_disconnect: bool,
    pub attempt: Attempt,
}

pub struct Cell {
    supervisor: Supervisor,
    order: Order,
    output: Output,
    transcript: Transcript,
    /// How often it was launched, and did not run.
    tries: u32,
    context_started: bool,
    /// The guest knew it from an earlier request.
    pub replayed: bool,
    /// While it is queued, when to give up.
    wait_ends: Option<Instant>,
    waited_in_vain: bool,
    is_over: bool,
}

impl Cell {
    pub async fn start(supervisor: Supervisor, order: Order) -> Result<Self> {
        let (output, replayed) = launch(&supervisor, &order, 0).await?;
        let transcript = Transcript::new(&order.context, &order.attempt.id);
        let (wait_ends, waited_in_vain, is_over) = (None, false, false);
        Ok(Self {
            supervisor,
            order,
            output,
            transcript,
            tries: 0,
            context_started: false,
            replayed,
            wait_ends,
            waited_in_vain,
            is_over,
        })
    }

    /// Dropping these early is a disconnect.
    pub fn events(self) -> Events {
        let batches = stream::try_unfold(self, |mut cell| async move {
            if cell.is_over {
                return Ok(None);
            }
            let events = cell.advance().await.inspect_err(|_| cell.is_over = true)?;
            Ok::<_, Refusal>(Some((stream::iter(events).map(Ok), cell)))
        });
        batches.try_flatten().boxed()
    }

    async fn advance(&mut self) -> Result<Vec<CellEvent>> {
        let mut events = Vec::new();
        let event = match self.wait_ends.filter(|_| self.transcript.count.is_none()) {
            Some(wait_ends) => timeout_at(wait_ends, self.output.next()).await.ok(),
            None => Some(self.output.next().await),
        };
        match event.transpose()? {
            None => {
                (self.wait_ends, self.waited_in_vain) = (None, true);
                self.supervisor.guest.signal(self.output.process.id.clone(), Signal::INT.as_raw()).await?;
            }
            Some(Event::Bytes(stream, bytes)) => {
                self.transcript.push(stream, bytes, &mut events);
                if self.wait_ends.is_none() && matches!(events.last(), Some(CellEvent::Queued)) {
                    self.wait_ends = self.order.timeout.map(|timeout| Instant::now() + timeout);
                }
                self.spill(false).await;
            }
            Some(Event::Gap(bytes)) => self.transcript.splitter.skip(bytes),
            Some(Event::End) => match Exit::of(&self.output.process) {
                Exit::Absent => {
                    self.start_context().await?;
                    self.try_again().await?;
                }
                Exit::CellUnreachable => self.try_again().await?,
                _ => {
                    self.is_over = true;
                    self.finish(&mut events).await?;
                }
            },
        }
        Ok(events)
    }

    async fn spill(&mut self, last: bool) {
        self.transcript.stdout.spill(&self.supervisor, last).await;
        self.transcript.stderr.spill(&self.supervisor, last).await;
    }

    async fn start_context(&mut self) -> Result<()> {
        let Order { context, language, .. } = &self.order;
        let definition = self.supervisor.definition(context).await?;
        definition.language.confirmed(Some(*language), context)?;
        self.context_started = true;
        self.supervisor.revive(context, &definition).await
    }

    async fn try_again(&mut self) -> Result<()> {
        self.tries += 1;
        if self.tries == MOST_TRIES {
            return Err(broken("keeps failing to hand the cell to its context", b""));
        }
        self.transcript = Transcript::new(&self.order.context, &self.order.attempt.id);
        self.wait_ends = None;
        (self.output, self.replayed) = launch(&self.supervisor, &self.order, self.tries).await?;
        Ok(())
    }

    async fn finish(&mut self, events: &mut Vec<CellEvent>) -> Result<()> {
        let (status, error) = self.verdict()?;
        self.transcript.finish(events);
        self.spill(true).await;
        let (process, transcript) = (&self.output.process, &mut self.transcript);
        let ended_at = Timestamp(process.ended_at.unwrap_or(i64::MIN));
        let execution = Execution {
            id: self.order.attempt.id.clone(),
            context_id: self.order.context.clone(),
            language: self.order.language,
            execution_count: transcript.count,
            status,
            overflow: transcript.overflow(),
            stdout: std::mem::take(&mut transcript.stdout.kept),
            stderr: std::mem::take(&mut transcript.stderr.kept),
            results: std::mem::take(&mut transcript.results),
            error: error.clone(),
            duration_ms: millis(ended_at.since(Timestamp(process.started_at))),
            context_started: self.context_started,
            lost_bytes: transcript.splitter.lost_bytes,
            replayed: self.replayed,
        };
        events.extend(error.map(CellEvent::Error));
        events.extend([CellEvent::End { status }, CellEvent::Execution { execution: execution.into() }]);
        Ok(())
    }

    fn verdict(&mut self) -> Result<(CellStatus, Option<CellError>)> {
        const EMPTIED: &str = "Its variables are gone, and the next cell starts it again.";
        let (raised, limit_ms) = (self.transcript.error.take(), self.order.timeout.map_or(0, millis));
        let told = |name: &str, value: String| {
            // Where the cell was when it was broken off.
            let place = raised.as_ref().map_or("", |raised| &raised.traceback);
            CellError { name: name.to_owned(), traceback: format!("{place}{name}: {value}\n"), value }
        };
        let exit = match Exit::of(&self.output.process) {
            Exit::Signalled(signal) if signal == Signal::INT.as_raw() => Exit::CellInterrupted,
            exit => exit,
        };
        let (status, error) = match exit {
            Exit::Done => return Ok((CellStatus::Ok, None)),
            Exit::CellFailed => {
                let unknown = told("Error", "The cell failed, and its error was lost.".to_owned());
                (CellStatus::Error, raised.unwrap_or(unknown))
            }
            Exit::CellInterrupted if self.waited_in_vain => {
                let value = format!("The context was still busy with another cell after {limit_ms} ms.");
                (CellStatus::Timeout, told("Timeout", value))
            }
            Exit::CellInterrupted => {
                let unknown = told("Interrupted", "The cell was interrupted.".to_owned());
                (CellStatus::Interrupted, raised.unwrap_or(unknown))
            }
            Exit::CellTimedOut => {
                let value = format!(
                    "The cell was interrupted after {limit_ms} ms. Its context's variables are kept."
                );
                (CellStatus::Timeout, told("Timeout", value))
            }
            Exit::CellOverran => {
                let value = format!(
                    "The cell ran past {limit_ms} ms and an interrupt, so its context was killed. {EMPTIED}"
                );
                (CellStatus::Timeout, told("Timeout", value))
            }
            Exit::CellLost => {
                (CellStatus::Lost, told("ContextLost", format!("{} {EMPTIED}", self.cause_of_loss())))
            }
            Exit::Signalled(_) => {
                let value =
                    "The cell's process was killed. Its code may still be running: restart the context.";
                (CellStatus::Lost, told("CellLost", value.to_owned()))
            }
            _ => {
                return Err(broken(
                    "could not run the cell",
                    self.transcript.early.as_deref().unwrap_or_default(),
                ));
            }
        };
        Ok((status, Some(error)))
    }

    fn cause_of_loss(&self) -> String {
        match self.transcript.ended {
            // A shell reports death by signal N as 128 + N.
            Some(137) | None if self.output.process.oom_kills > 0 => {
                let memory_mib = self.supervisor.guest.sandbox().size.memory_mib;
                format!(
                    "The context was killed because the sandbox, which may use {memory_mib} MiB, ran out of memory."
                )
            }
            Some(status @ 129..=192) => format!("The context was killed by signal {}.", status - 128),
            Some(status) => format!("The context exited with status {status}."),
            None => "The context was restarted, deleted or killed.".to_owned(),
        }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        if !self.is_over
            && self.order.interrupt_on_disconnect
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (guest, process) = (self.supervisor.guest.clone(), self.output.process.id.clone());
            runtime.spawn(async move { guest.signal(process, Signal::INT.as_raw()).await });
        }
    }
}

/// Each try has an id that follows from the request's, so a retry walks the same tries and runs nothing twice.
async fn launch(supervisor: &Supervisor, order: &Order, tries: u32) -> Result<(Output, bool)> {
    let Attempt { id, first_at } = &order.attempt;
    let seconds = order.timeout.unwrap_or_default().as_secs_f64().to_string();
    let arguments = [supervisor.directory(&order.context), id.clone(), seconds];
    let mut program = programs::script(programs::CELL, supervisor.user, arguments)
        .id(format!("{id}-{tries}"))
        .input(order.code.as_bytes());
    program.spawn.first_attempt_at = first_at.map(|at| at.0);
    supervisor.guest.launch(program).await
}
