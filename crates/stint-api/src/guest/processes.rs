//! Starting and steering processes.

use std::time::Duration;

use stint_core::time::millis;
use stint_wire::guest::{Input, Process, Reply, Request, Spawn, WindowSize};

use super::call::{Received, in_time};
use super::failure::out_of_turn;
use super::output::Source;
use super::{Guest, Output};
use crate::http::error::Result;

impl Guest {
    /// Also says whether the guest knew the id already. There is output only with [`Spawn::attach`].
    pub async fn spawn(&self, spawn: Spawn, input: &[u8]) -> Result<(Output, bool)> {
        let (id, body) = (spawn.id.clone(), (spawn.input == Input::Body).then_some(input));
        let attach = spawn.attach;
        match self.open(&Request::Spawn(spawn), body).await? {
            (mut call, Reply::Started { mut process, known }) if process.id == id => {
                // If the connection breaks here, the output takes it up again.
                if attach && let Some(received) = in_time(call.receive_unless_broken()).await? {
                    let Received::Reply(reply) = received else { return Err(out_of_turn()) };
                    process = one_process(reply)?;
                }
                Ok((Output::new(call, attach.then(|| Source::Follow(self.clone())), process, 0), known))
            }
            _ => Err(out_of_turn()),
        }
    }

    /// Output from `cursor` to the exit or, with `wait`, as much as there is within that time.
    pub async fn output(&self, id: String, cursor: u64, wait: Option<Duration>) -> Result<Output> {
        let (request, source) = match wait {
            Some(wait) => {
                (Request::Poll { process: id, cursor, wait_ms: millis(wait) }, Source::Poll(self.clone()))
            }
            None => (Request::Follow { process: id, cursor }, Source::Follow(self.clone())),
        };
        let (call, reply) = self.open(&request, None).await?;
        Ok(Output::new(call, Some(source), one_process(reply)?, cursor))
    }

    pub async fn processes(&self) -> Result<Vec<Process>> {
        match self.ask(&Request::Processes, None).await? {
            Reply::Processes(processes) => Ok(processes),
            _ => Err(out_of_turn()),
        }
    }

    pub async fn process(&self, id: String) -> Result<Process> {
        one_process(self.ask(&Request::Process { process: id }, None).await?)
    }

    pub async fn signal(&self, id: String, signal: i32) -> Result<Process> {
        one_process(self.ask(&Request::Signal { process: id, signal }, None).await?)
    }

    pub async fn resize(&self, id: String, size: WindowSize) -> Result<Process> {
        one_process(self.ask(&Request::Resize { process: id, size }, None).await?)
    }

    /// Returns how much input the process has taken so far, counting none past the end of `bytes`.
    pub async fn write(&self, id: String, offset: Option<u64>, bytes: &[u8], eof: bool) -> Result<u64> {
        match (self.ask(&Request::Write { process: id, offset, eof }, Some(bytes)).await?, offset) {
            (Reply::Written { offset: taken }, None) => Ok(taken),
            (Reply::Written { offset: taken }, Some(start)) if taken >= start => {
                Ok(taken.min(start.saturating_add(bytes.len() as u64)))
            }
            _ => Err(out_of_turn()),
        }
    }
}

fn one_process(reply: Reply) -> Result<Process> {
    match reply {
        Reply::Process(process) => Ok(process),
        _ => Err(out_of_turn()),
    }
}
