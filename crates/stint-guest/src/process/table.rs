//! Every process that is running or recently ended, and the limits on both.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::process::{Pid, Rlimit, WaitStatus};
use stint_wire::frame::CHUNK_BYTES;
use stint_wire::guest::{
    Artifacts, Command, ErrorCode, MAX_PROCESSES, MAX_TERMINALS, Process, ProcessKind, Spawn, User,
};
use stint_wire::watch::MAX_WATCHES;

use super::launch::{give_pipe, launch};
use super::reader::{Interest, Reader};
use super::record::Record;
use super::unix_milliseconds;
use crate::artifacts::{self, Listing, SHORTEST_LOOK_GAP, Tracker};
use crate::connection::Connection;
use crate::failure::{Outcome, failure};
use crate::poller::{Event, Key, Poller, Read, Source, Watched, read_some};

/// Ended execs and terminals. Their callers were there to see the end.
const MAX_ENDED_FOREGROUND: usize = 64;
const MAX_ENDED_BACKGROUND: usize = MAX_PROCESSES;
const MAX_ENDED_OUTPUT_BYTES: usize = 16 << 20;

pub struct Table {
    poller: Poller,
    oom_counter: Option<File>,
    open_files: Rlimit,
    records: BTreeMap<Key, Box<Record>>,
    /// Streams that outlived their command. They are read so that its children can go on writing.
    discards: BTreeMap<Key, (Watched, User)>,
    last_key: Key,
    /// Every process started after this time is still known.
    remembers_since: i64,
    /// When to look for artifacts. It counts only while somebody follows a command.
    look_at: Option<Instant>,
}

impl Table {
    pub fn new(poller: Poller, oom_counter: Option<File>, open_files: Rlimit) -> Self {
        let (records, discards) = (BTreeMap::new(), BTreeMap::new());
        Self {
            poller,
            oom_counter,
            open_files,
            records,
            discards,
            last_key: 0,
            remembers_since: unix_milliseconds(),
            look_at: None,
        }
    }

    fn live(&self) -> impl Iterator<Item = &Record> {
        self.records.values().map(Box::as_ref).filter(|record| record.is_live())
    }

    pub fn foreground(&self) -> u32 {
        self.live().map(|record| u32::from(record.kind != ProcessKind::Background)).sum()
    }

    /// Whether some call is waiting on a process.
    pub fn is_busy(&self) -> bool {
        self.records.values().any(|record| record.has_readers())
    }

    pub fn list(&self) -> Vec<Process> {
        let commands = self.records.values().filter(|record| record.has_started() && record.watch.is_none());
        commands.map(|record| Process { artifacts: Artifacts::default(), ..record.describe() }).collect()
    }

    pub fn watches(&self) -> Vec<(Process, String)> {
        let started = self.live().filter(|record| record.has_started());
        started
            .filter_map(|record| record.watch.as_ref().map(|watch| (record.describe(), watch.path.clone())))
            .collect()
    }

    pub fn find(&mut self, id: &str) -> Outcome<&mut Record> {
        let record = self.records.values_mut().find(|record| record.facts.id == id && record.has_started());
        record.map(Box::as_mut).ok_or_else(|| {
            let message =
                "The sandbox has no such process. It forgets old ones, and all of them when it stops.";
            failure(ErrorCode::ProcessNotFound, message)
        })
    }

    /// Returns the process's key, and whether its id was already known.
    pub fn spawn(&mut self, spawn: Spawn, body: Vec<u8>) -> Outcome<(Key, bool)> {
        let mut replaced = None;
        if let Some(known) = self.records.values().find(|record| record.facts.id == spawn.id) {
            match &spawn.command {
                Command::Watch(_) if !known.is_live() => replaced = Some(known.key()),
                Command::Watch(watch) if known.watch.as_ref() != Some(watch) => {
                    let message =
                        "A watch with this id and other settings is running. Stop it, or choose another id.";
                    return Err(failure(ErrorCode::AlreadyExists, message));
                }
                _ => return Ok((known.key(), true)),
            }
        }
        self.admit(&spawn)?;
        if let Some(key) = replaced {
            self.records.remove(&key);
        }
        let artifacts = spawn.artifacts.then(|| Tracker::begin(Listing::take()));
        let oom_kills_before = self.oom_kills();
        let launched = launch(&spawn, &self.poller, self.open_files, || {
            let large = self.records.values_mut().filter(|record| record.output.memory_bytes() > CHUNK_BYTES);
            large.for_each(|record| record.output.release());
        })?;
        self.last_key += 1;
        let mut record = Record::new(self.last_key, &spawn, body, launched, &self.poller);
        (record.oom_kills_before, record.artifacts) = (oom_kills_before, artifacts);
        self.records.insert(self.last_key, Box::new(record));
        Ok((self.last_key, false))
    }

    fn admit(&self, spawn: &Spawn) -> Outcome<()> {
        if spawn.first_attempt_at.is_some_and(|at| at <= self.remembers_since) {
            let message =
                "The sandbox no longer knows whether this command ran. Check, then send it as a new one.";
            return Err(failure(ErrorCode::OperationOutcomeUnknown, message));
        }
        if matches!(spawn.command, Command::Watch(_))
            && self.live().filter(|record| record.watch.is_some()).count() >= MAX_WATCHES
        {
            let message = format!("The sandbox already has {MAX_WATCHES} watches. Stop one first.");
            return Err(failure(ErrorCode::WatchLimit, message));
        }
        let is_terminal = |kind| kind == ProcessKind::Terminal;
        let (limit, things) = if self.live().count() >= MAX_PROCESSES {
            (MAX_PROCESSES, "commands")
        } else if is_terminal(spawn.kind)
            && self.live().filter(|record| is_terminal(record.kind)).count() >= MAX_TERMINALS
        {
            (MAX_TERMINALS, "terminals")
        } else {
            return Ok(());
        };
        Err(failure(
            ErrorCode::ProcessLimit,
            format!("The sandbox already runs {limit} {things}. End one first."),
        ))
    }

    pub fn attach(&mut self, key: Key, connection: Connection, interest: Interest) {
        let was_looking = self.next_look().is_some();
        if let Some(record) = self.records.get_mut(&key) {
            record.attach(Reader::new(connection, interest));
            if record.awaits_artifacts() && !was_looking {
                self.look_at = Some(Instant::now() + SHORTEST_LOOK_GAP);
            }
        }
    }

    pub fn handle(&mut self, event: &Event) {
        if event.source == Source::Discard {
            if self
                .discards
                .get(&event.key)
                .is_some_and(|(stream, _)| matches!(read_some(stream, CHUNK_BYTES), Read::Ended))
            {
                self.discards.remove(&event.key);
            }
        } else if let Some(record) = self.records.get_mut(&event.key) {
            record.handle(event);
            if !record.is_live() && !record.has_readers() {
                self.forget_old();
            }
        }
    }

    pub fn is_working_supervisor(&self, pid: Pid) -> bool {
        self.live().any(|record| record.supervisor == Some(pid) && !record.is_being_swept())
    }

    pub fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        let mut ended = None;
        let mut changed = false;
        for record in self.records.values_mut().filter(|record| record.is_live()) {
            // A quick command can end before the report of its pid has been read.
            record.read_report();
            record.supervisor.take_if(|supervisor| *supervisor == pid);
            changed |= !record.is_live();
            if record.pid() == Some(pid) {
                ended = Some(record.key());
            }
        }
        if let Some(key) = ended {
            self.end(key, status);
        }
        if changed || ended.is_some() {
            self.forget_old();
        }
    }

    fn end(&mut self, key: Key, status: WaitStatus) {
        let oom_kills = if status.exit_status() == Some(0) { 0 } else { self.oom_kills() };
        let Some(record) = self.records.get_mut(&key) else { return };
        record.facts.oom_kills = oom_kills.saturating_sub(record.oom_kills_before);
        for mut stream in record.end(Some(status)) {
            self.last_key += 1;
            stream.watch(Source::Discard, self.last_key, EventFlags::IN);
            self.discards.insert(self.last_key, (stream, record.facts.user));
        }
    }

    /// Applies the bounds on ended processes, keeping those that ended last and those being read.
    fn forget_old(&mut self) {
        self.records.retain(|_, record| record.is_live() || record.has_started());
        let mut ended: Vec<_> =
            self.records.values_mut().filter(|record| !record.is_live() && !record.has_readers()).collect();
        ended.sort_by_key(|record| record.facts.ended_at);
        let (mut foreground, mut background, mut bytes) = (MAX_ENDED_FOREGROUND, MAX_ENDED_BACKGROUND, 0);
        let mut forgotten = Vec::new();
        for record in ended.into_iter().rev() {
            let places =
                if record.kind == ProcessKind::Background { &mut background } else { &mut foreground };
            if *places == 0 {
                self.remembers_since = self.remembers_since.max(record.facts.started_at);
                forgotten.push(record.key());
                continue;
            }
            *places -= 1;
            if bytes + record.memory_bytes() > MAX_ENDED_OUTPUT_BYTES {
                record.release();
            }
            bytes += record.memory_bytes();
        }
        for key in forgotten {
            self.records.remove(&key);
        }
    }

    fn next_look(&self) -> Option<Instant> {
        self.look_at.filter(|_| self.live().any(Record::awaits_artifacts))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.records.values().filter_map(|record| record.deadline()).chain(self.next_look()).min()
    }

    pub fn tick(&mut self, now: Instant) {
        let due = self.records.values_mut().filter(|record| record.deadline().is_some_and(|at| at <= now));
        due.for_each(|record| record.tick(now));
        if self.look_at.take_if(|at| *at <= now).is_some() {
            self.look_for_artifacts();
        }
    }

    fn look_for_artifacts(&mut self) {
        let mut followed: Vec<_> =
            self.records.values_mut().filter(|record| record.awaits_artifacts()).collect();
        if followed.is_empty() {
            return;
        }
        let commands = followed.iter_mut().filter_map(|record| {
            let offset = record.output.end();
            record.artifacts.as_mut().map(|tracker| (tracker, offset))
        });
        self.look_at = Some(artifacts::look(commands.collect()));
        followed.into_iter().for_each(|record| record.advance());
    }

    /// A restored sandbox is in a new cgroup, which counts from zero.
    pub fn restart_oom_count(&mut self) {
        self.records.values_mut().for_each(|record| record.oom_kills_before = 0);
    }

    /// CRIU restores every pipe as root's, which keeps other users from opening `/dev/stdout`.
    pub fn give_back_pipes(&self) {
        for record in self.live() {
            record.streams().for_each(|stream| give_pipe(stream, record.facts.user));
        }
        self.discards.values().for_each(|(stream, user)| give_pipe(stream, *user));
    }

    fn oom_kills(&self) -> u32 {
        let mut buffer = [0; 4096];
        let length =
            self.oom_counter.as_ref().and_then(|file| file.read_at(&mut buffer, 0).ok()).unwrap_or(0);
        let text = String::from_utf8_lossy(&buffer[..length]);
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}
