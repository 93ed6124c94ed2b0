//! The loop: waits for events and deadlines, and hands each to its owner.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Signal, WaitOptions, kill_process, wait};

use crate::boot::{self, Booted, Kind};
use crate::calls::Calls;
use crate::connection::Connection;
use crate::failure::Context;
use crate::gvisor::memory::Killer;
use crate::poller::{Event, Key, Poller, Source, Watched, read_some};
use crate::process::{Table, lineage};
use crate::sudo::Door;
use crate::tunnels::Tunnels;
use crate::workers::Workers;
use crate::{control, sys};

/// Kept free so that a timeout can always read /proc, and a caller always be refused.
const RESERVED_DESCRIPTORS: u64 = 8;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

struct Guest {
    poller: Poller,
    listener: Watched,
    wired: bool,
    sudo_listener: Option<Watched>,
    accept_again_at: Option<Instant>,
    child_signals: Watched,
    calls: Calls,
    processes: Table,
    workers: Workers,
    tunnels: Tunnels,
    sudo: Door,
    oom_killer: Option<Killer>,
}

pub fn run(booted: Booted, machine_id: &str) -> io::Result<Infallible> {
    let poller = Poller::new()?;
    let mut guest = Guest {
        listener: poller.adopt(booted.listener),
        wired: booted.kind != Kind::Container,
        sudo_listener: booted.sudo_listener.map(|listener| poller.adopt(listener)),
        accept_again_at: None,
        child_signals: poller.adopt(booted.child_signals),
        calls: Calls::new(booted.kind),
        processes: Table::new(poller.clone(), booted.oom_counter, booted.open_files),
        workers: Workers::new(),
        tunnels: Tunnels::new(poller.clone()),
        sudo: Door::new(poller.clone(), booted.open_files),
        oom_killer: booted.oom_killer,
        poller,
    };
    guest.listen();
    guest.child_signals.watch(Source::Children, 0, EventFlags::IN);
    // A container's greeting is waiting already, and the create's commit can then overlap this write.
    if !guest.wired {
        guest.take_call();
    }
    boot::take_machine_id(machine_id);
    loop {
        guest.turn()?;
    }
}

impl Guest {
    fn turn(&mut self) -> io::Result<()> {
        let deadlines = [self.accept_again_at, self.processes.deadline(), self.workers.deadline()];
        let deadline =
            deadlines.into_iter().flatten().chain(self.oom_killer.as_ref().and_then(Killer::deadline)).min();
        let events = self.poller.wait(deadline)?;
        events.iter().for_each(|event| self.handle(event));
        let now = Instant::now();
        if let Some(killer) = &mut self.oom_killer {
            killer.tick(now);
        }
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.processes.tick(now);
            self.workers.tick(now);
            if self.accept_again_at.take().is_some() {
                self.listen();
            }
        }
        // While output flows, the next turn would only take the same memory back.
        let flowing =
            |event: &Event| matches!(event.source, Source::Stdout | Source::Stderr | Source::Discard);
        let only_output = !events.is_empty() && events.iter().all(flowing);
        if !only_output && self.calls.is_empty() && self.tunnels.is_empty() && !self.processes.is_busy() {
            sys::release_free_memory();
        }
        Ok(())
    }

    fn handle(&mut self, event: &Event) {
        match event.source {
            Source::Listener => self.take_call(),
            Source::Children => self.reap(),
            Source::Call => self.advance(event.key),
            Source::Tunnel => self.tunnels.handle(event),
            Source::SudoListener => self.take_sudo_call(),
            Source::SudoCall => self.sudo.advance(event.key),
            _ => self.processes.handle(event),
        }
    }

    fn listen(&mut self) {
        self.listener.watch(Source::Listener, 0, EventFlags::IN);
        if let Some(listener) = &mut self.sudo_listener {
            listener.watch(Source::SudoListener, 0, EventFlags::IN);
        }
    }

    fn take_call(&mut self) {
        let socket = accept(&mut self.listener, &mut self.accept_again_at);
        let Some(socket) = socket.filter(|socket| !self.wired || control::admit(socket)) else { return };
        let room =
            if self.poller.leaves_free(&socket, RESERVED_DESCRIPTORS) { Ok(()) } else { Err(Errno::MFILE) };
        let connection = Connection::new(self.poller.adopt(socket));
        match room.cannot("take", "another call") {
            Ok(()) => {
                let key = self.calls.add(connection);
                self.advance(key);
            }
            Err(failure) => connection.refuse(failure),
        }
    }

    fn advance(&mut self, call: Key) {
        self.calls.advance(call, &mut self.processes, &mut self.workers, &mut self.tunnels);
    }

    fn take_sudo_call(&mut self) {
        let socket = self.sudo_listener.as_mut().and_then(|it| accept(it, &mut self.accept_again_at));
        if let Some(socket) = socket.filter(|socket| self.poller.leaves_free(socket, RESERVED_DESCRIPTORS)) {
            self.sudo.add(socket);
        }
    }

    fn reap(&mut self) {
        read_some(&self.child_signals, 1024);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if !status.stopped() {
                lineage::forget(pid);
                self.workers.reaped(pid);
                self.processes.reaped(pid, status);
            } else if self.workers.contains(pid) || self.processes.is_working_supervisor(pid) {
                // Callers wait on these, so a stray `kill -STOP -1` must not hold them.
                let _ = kill_process(pid, Signal::CONT);
            }
        }
    }
}

fn accept(listener: &mut Watched, again_at: &mut Option<Instant>) -> Option<OwnedFd> {
    match accept_with(&*listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
        Ok(socket) => return Some(socket),
        Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
        Err(_) => {
            // The caller stays in the queue, and would otherwise wake the loop without end.
            listener.unwatch();
            *again_at = Some(Instant::now() + ACCEPT_RETRY);
        }
    }
    None
}
