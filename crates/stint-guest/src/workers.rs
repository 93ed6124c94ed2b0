//! Forks a worker for each file operation, a bounded number at a time.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::process::Pid;
use stint_wire::guest::{ErrorCode, FileOperation, User};

use crate::connection::Connection;
use crate::failure::{Context, failure};
use crate::files::{self, Staging};
use crate::sys;

const MAX_WORKERS: usize = 32;
const MAX_WAITING: usize = 256;

pub struct Workers {
    running: Vec<Pid>,
    waiting: VecDeque<(Connection, User, FileOperation)>,
    staging: Staging,
    /// When to clear away uploads that were left unfinished.
    sweep_at: Option<Instant>,
}

impl Workers {
    pub fn new() -> Self {
        let staging = Staging::for_this_boot();
        let sweep_at = staging.has_leftovers().then(Instant::now);
        Self { running: Vec::new(), waiting: VecDeque::new(), staging, sweep_at }
    }

    pub fn submit(&mut self, mut connection: Connection, user: User, operation: FileOperation) {
        connection.unwatch();
        if self.waiting.len() >= MAX_WAITING {
            let message =
                "Too many file operations are under way in this sandbox. Retry when some have ended.";
            return connection.refuse(failure(ErrorCode::TransferLimit, message));
        }
        if files::upload_id(&operation).is_some() {
            self.sweep_at = Some(Instant::now() + Staging::SWEEP_AFTER);
        }
        self.waiting.push_back((connection, user, operation));
        self.start_waiting();
    }

    fn start_waiting(&mut self) {
        while self.running.len() < MAX_WORKERS
            && let Some((connection, user, operation)) = self.waiting.pop_front()
        {
            let socket = connection.as_fd();
            let worker = sys::fork(&[socket], || files::serve(socket, user, operation, &self.staging));
            match worker.cannot("start", "the file operation") {
                Ok(pid) => self.running.push(pid),
                Err(failure) => connection.refuse(failure),
            }
        }
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.running.contains(&pid)
    }

    pub fn reaped(&mut self, pid: Pid) {
        self.running.retain(|&worker| worker != pid);
        self.start_waiting();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }

    pub fn tick(&mut self, now: Instant) {
        if self.sweep_at.take_if(|at| *at <= now).is_some() {
            // If this cannot start, the next upload sweeps instead.
            let _ = sys::fork(&[], || i32::from(self.staging.sweep().is_err()));
        }
    }
}
