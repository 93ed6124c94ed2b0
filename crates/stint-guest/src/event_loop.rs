//! The loop: waits for events and deadlines, and hands each to its owner.

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Signal, WaitOptions, kill_process, wait};
use stint_wire::guest::Reply;

use crate::boot::Booted;
use crate::calls::Calls;
use crate::connection::Connection;
use crate::failure::Context;
use crate::poller::{Event, Poller, Source, Watched, read_some};
use crate::process::Table;
use crate::sys;
use crate::workers::Workers;

/// Kept free so that a timeout can always read /proc, and a caller always be refused.
const RESERVED_DESCRIPTORS: u64 = 8;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

struct Guest {
    poller: Poller,
    listener: Watched,
    accept_again_at: Option<Instant>,
    child_signals: Watched,
    calls: Calls,
    processes: Table,
    workers: Workers,
}

pub fn run(booted: Booted) -> io::Result<Infallible> {
    let poller = Poller::new()?;
    let mut guest = Guest {
        listener: poller.adopt(booted.listener),
        accept_again_at: None,
        child_signals: poller.adopt(booted.child_signals),
        calls: Calls::default(),
        processes: Table::new(poller.clone(), booted.oom_counter, booted.open_files),
        workers: Workers::new(),
        poller,
    };
    guest.listener.watch(Source::Listener, 0, EventFlags::IN);
    guest.child_signals.watch(Source::Children, 0, EventFlags::IN);
    loop {
        guest.turn()?;
    }
}

impl Guest {
    fn turn(&mut self) -> io::Result<()> {
        let deadlines = [self.accept_again_at, self.processes.deadline(), self.workers.deadline()];
        let deadline = deadlines.into_iter().flatten().min();
        let events = self.poller.wait(deadline)?;
        events.iter().for_each(|event| self.handle(event));
        let now = Instant::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.processes.tick(now);
            self.workers.tick(now);
            if self.accept_again_at.take().is_some() {
                self.listener.watch(Source::Listener, 0, EventFlags::IN);
            }
        }
        // While output flows, the next turn would only take the same memory back.
        let flowing =
            |event: &Event| matches!(event.source, Source::Stdout | Source::Stderr | Source::Discard);
        let only_output = !events.is_empty() && events.iter().all(flowing);
        if !only_output && self.calls.is_empty() && !self.processes.is_busy() {
            sys::release_free_memory();
        }
        Ok(())
    }

    fn handle(&mut self, event: &Event) {
        match event.source {
            Source::Listener => self.accept(),
            Source::Children => self.reap(),
            Source::Call => self.calls.advance(event.key, &mut self.processes, &mut self.workers),
            _ => self.processes.handle(event),
        }
    }

    fn accept(&mut self) {
        let socket = match accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => socket,
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return,
            Err(_) => {
                // The caller stays in the queue, and would otherwise wake the loop without end.
                self.listener.unwatch();
                self.accept_again_at = Some(Instant::now() + ACCEPT_RETRY);
                return;
            }
        };
        let room =
            if self.poller.leaves_free(&socket, RESERVED_DESCRIPTORS) { Ok(()) } else { Err(Errno::MFILE) };
        let mut connection = Connection::new(self.poller.adopt(socket));
        match room.cannot("take", "another call") {
            Ok(()) => {
                let key = self.calls.add(connection);
                self.calls.advance(key, &mut self.processes, &mut self.workers);
            }
            Err(failure) => {
                connection.reply(&Reply::Failed(failure));
                connection.flush();
            }
        }
    }

    fn reap(&mut self) {
        read_some(&self.child_signals, 1024);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if !status.stopped() {
                self.workers.reaped(pid);
                self.processes.reaped(pid, status);
            } else if self.workers.contains(pid) || self.processes.is_working_supervisor(pid) {
                // Callers wait on these, so a stray `kill -STOP -1` must not hold them.
                let _ = kill_process(pid, Signal::CONT);
            }
        }
    }
}
