//! One process, from its launch until it is forgotten.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::process::{Pid, Signal, WaitStatus, kill_process, kill_process_group};
use stint_wire::frame::{Frame, Stream};
use stint_wire::guest::{
    Artifacts, Command, ErrorCode, Input, Process, ProcessKind, ProcessState, RETAINED_OUTPUT_BYTES, Reply,
    Request, Spawn, WindowSize,
};
use stint_wire::watch::Watch;

use super::capture::Capture;
use super::input::Stdin;
use super::launch::{self, Launched, Report};
use super::output::Output;
use super::reader::Reader;
use super::sweep::Sweep;
use super::{display, unix_milliseconds};
use crate::artifacts::{Listing, Tracker};
use crate::failure::{Context, Outcome, failure};
use crate::gvisor::window;
use crate::poller::{Event, Key, Poller, Read, Source, Watched, read_some};

/// How far a process may run ahead of a follower. The rest of what is retained covers bytes that
/// were sent, and then lost with a connection.
const FOLLOWER_WINDOW_BYTES: u64 = 128 << 10;
const FOLLOWER_GRACE: Duration = Duration::from_secs(10);
const TERMINAL_GRACE: Duration = Duration::from_secs(60);
const HANG_UP_GRACE: Duration = Duration::from_secs(10);
/// An exec's output is kept so that a stream can resume. If it is large, it is not kept for ever.
const EXEC_OUTPUT_LIFETIME: Duration = Duration::from_secs(300);
const SMALL_OUTPUT_BYTES: usize = 4 << 10;

enum Phase {
    /// Waiting for the child's report.
    Starting(Watched),
    /// The command leads a session and a group with this id.
    Running(Pid),
    Ended,
    NeverStarted,
}

pub struct Record {
    key: Key,
    pub kind: ProcessKind,
    /// Input and output figures are filled in by [`Record::describe`].
    pub facts: Process,
    pub output: Output,
    pub supervisor: Option<Pid>,
    pub oom_kills_before: u32,
    pub watch: Option<Box<Watch>>,
    pub artifacts: Option<Tracker>,
    /// Its caller wants nothing before the end.
    is_buffered: bool,
    phase: Phase,
    stdin: Stdin,
    captures: [Capture; 2],
    /// Held until the end, because closing it hangs up on a command that has only closed its streams.
    terminal: Option<OwnedFd>,
    readers: Vec<Reader>,
    /// The cursor of a follower that has gone, and until when to wait for it.
    absent_follower: Option<(u64, Instant)>,
    timeout_at: Option<Instant>,
    timed_out: bool,
    sweep: Option<Box<Sweep>>,
    hang_up_at: Option<Instant>,
    release_output_at: Option<Instant>,
}

impl Record {
    pub fn new(key: Key, spawn: &Spawn, body: Vec<u8>, launched: Launched, poller: &Poller) -> Self {
        let Launched { supervisor, report, streams } = launched;
        let adopt = |fd: Option<OwnedFd>| fd.map(|fd| poller.adopt(fd));
        let mut stdin = Stdin::new(adopt(streams.stdin), spawn.pty.is_some());
        if spawn.input == Input::Body {
            stdin.supply(body);
        }
        let mut report = poller.adopt(report);
        report.watch(Source::Report, key, EventFlags::IN);
        let facts = Process {
            id: spawn.id.clone(),
            state: ProcessState::Running,
            exit_code: None,
            command: display(&spawn.command),
            user: spawn.user,
            cwd: launch::working_directory(spawn),
            pty: spawn.pty.is_some(),
            stdin_open: false,
            stdin_offset: 0,
            base64_output: spawn.base64_output,
            started_at: unix_milliseconds(),
            ended_at: None,
            timeout_ms: spawn.timeout_ms,
            output_bytes: 0,
            first_offset: 0,
            stdout_truncated: false,
            stderr_truncated: false,
            oom_kills: 0,
            artifacts: Artifacts::default(),
        };
        Self {
            key,
            kind: spawn.kind,
            facts,
            output: Output::new(RETAINED_OUTPUT_BYTES),
            supervisor: Some(supervisor),
            oom_kills_before: 0,
            watch: if let Command::Watch(watch) = &spawn.command { Some(watch.clone()) } else { None },
            artifacts: None,
            is_buffered: spawn.output_limit.is_some(),
            phase: Phase::Starting(report),
            stdin,
            captures: [(Stream::Stdout, streams.stdout), (Stream::Stderr, streams.stderr)]
                .map(|(stream, fd)| Capture::new(stream, adopt(fd), spawn.output_limit)),
            terminal: streams.terminal,
            readers: Vec::new(),
            absent_follower: None,
            timeout_at: spawn.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms))),
            timed_out: false,
            sweep: None,
            hang_up_at: None,
            release_output_at: None,
        }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn pid(&self) -> Option<Pid> {
        if let Phase::Running(pid) = self.phase { Some(pid) } else { None }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Starting(_) | Phase::Running(_))
    }

    pub fn has_started(&self) -> bool {
        matches!(self.phase, Phase::Running(_) | Phase::Ended)
    }

    pub fn has_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Whether a follower would hear of an artifact that was found now.
    pub fn awaits_artifacts(&self) -> bool {
        self.artifacts.is_some() && !self.is_buffered && self.is_live() && self.has_readers()
    }

    pub fn memory_bytes(&self) -> usize {
        self.output.memory_bytes() + self.artifacts.as_ref().map_or(0, Tracker::memory_bytes)
    }

    pub fn release(&mut self) {
        self.output.release();
        self.artifacts.iter_mut().for_each(Tracker::release);
    }

    /// PID 1's ends of the standard streams, of those that are still open.
    pub fn streams(&self) -> impl Iterator<Item = &Watched> {
        self.captures.iter().filter_map(Capture::source).chain(self.stdin.sink())
    }

    pub fn is_being_swept(&self) -> bool {
        self.sweep.is_some()
    }

    pub fn describe(&self) -> Process {
        Process {
            stdin_open: self.stdin.is_open(),
            stdin_offset: self.stdin.offset(),
            output_bytes: self.output.end(),
            first_offset: self.output.start(),
            stdout_truncated: self.captures[0].truncated,
            stderr_truncated: self.captures[1].truncated,
            artifacts: self
                .artifacts
                .as_ref()
                .filter(|_| !self.is_live())
                .map(Tracker::describe)
                .unwrap_or_default(),
            ..self.facts.clone()
        }
    }

    pub fn write(&mut self, offset: Option<u64>, body: &[u8], eof: bool) -> Outcome<u64> {
        let written = self.stdin.write(offset, body, eof);
        self.advance();
        written
    }

    pub fn signal(&self, number: i32) -> Outcome<Process> {
        let signal = Signal::from_named_raw(number)
            .ok_or_else(|| failure(ErrorCode::InvalidRequest, format!("{number} is not a signal.")))?;
        if let Some(pid) = self.pid() {
            let _ = kill_process_group(pid, signal);
        }
        Ok(self.describe())
    }

    pub fn resize(&self, size: WindowSize) -> Outcome<Process> {
        if !self.facts.pty {
            return Err(failure(
                ErrorCode::NotATerminal,
                "The process has no pty. Start it with one to resize it.",
            ));
        }
        if let Some(terminal) = &self.terminal {
            launch::resize(terminal, size).cannot("resize", "the terminal")?;
            self.pid().into_iter().for_each(window::announce_resize);
        }
        Ok(self.describe())
    }

    pub fn attach(&mut self, reader: Reader) {
        self.readers.push(reader);
        self.advance();
    }

    pub fn handle(&mut self, event: &Event) {
        let hold = self.hold();
        match event.source {
            Source::Report => return self.read_report(),
            Source::Stdout => drop(self.captures[0].read(&mut self.output, hold)),
            Source::Stderr => drop(self.captures[1].read(&mut self.output, hold)),
            Source::Stdin if event.hung_up => self.stdin.close(),
            Source::Reader => self.hear_readers(event.hung_up),
            _ => {}
        }
        self.advance();
    }

    pub fn read_report(&mut self) {
        let Phase::Starting(pipe) = &self.phase else { return };
        let report = match read_some(pipe, 4096) {
            Read::Later => return,
            Read::Bytes(json) => serde_json::from_slice::<Report>(&json).ok(),
            Read::Ended => None,
        };
        let failure = match report.map(|report| report.map(|pid| Pid::from_raw(pid.max(0)))) {
            Some(Ok(Some(pid))) if !pid.is_init() => {
                self.phase = Phase::Running(pid);
                return self.advance();
            }
            Some(Err(failure)) => failure,
            _ if self.timed_out => {
                self.end(None);
                return;
            }
            _ => failure(
                ErrorCode::MemoryFull,
                "The command was killed as it started. Free some memory and retry.",
            ),
        };
        self.phase = Phase::NeverStarted;
        for mut reader in self.readers.drain(..) {
            reader.connection.reply(&Reply::Failed(failure.clone()));
            reader.connection.flush();
        }
    }

    /// Takes keys and sizes from followers, and notices those that have gone.
    fn hear_readers(&mut self, hung_up: bool) {
        let session = self.pid();
        for reader in &mut self.readers {
            while reader.hold().is_some()
                && self.stdin.has_room()
                && let Some(frame) = reader.connection.receive()
            {
                let Some(terminal) = &self.terminal else { continue };
                if let Frame::Data(keys) = &frame {
                    self.stdin.enqueue(keys);
                } else if let Ok(Request::Resize { size, .. }) = frame.parse() {
                    let _ = launch::resize(terminal, size);
                    session.into_iter().for_each(window::announce_resize);
                }
            }
            if hung_up {
                reader.connection.check_for_hang_up();
            }
        }
    }

    /// The first offset that some follower still needs.
    fn hold(&self) -> Option<u64> {
        self.readers
            .iter()
            .filter_map(Reader::hold)
            .chain(self.absent_follower.map(|(cursor, _)| cursor))
            .min()
    }

    /// Moves whatever can move, and then waits for the events that would let more.
    pub fn advance(&mut self) {
        if !self.has_started() {
            return self.readers.iter_mut().for_each(|reader| reader.connection.unwatch());
        }
        self.stdin.flush(self.key);
        let live = self.is_live();
        let mut departed = None;
        let mut readers = std::mem::take(&mut self.readers);
        let artifacts = self.artifacts.as_ref().filter(|_| !self.is_buffered);
        readers.retain_mut(|reader| {
            let stays = reader.feed(&self.output, artifacts, !live, &|| self.describe());
            if stays {
                reader.connection.watch(
                    Source::Reader,
                    self.key,
                    reader.hold().is_some() && self.stdin.has_room(),
                );
            } else {
                departed = departed.or(reader.hold());
            }
            stays
        });
        if !readers.is_empty() {
            self.readers = readers;
        }
        if !live {
            return;
        }

        if self.readers.iter().any(|reader| reader.hold().is_some()) {
            self.absent_follower = None;
            // A terminal that was already hung up on is not saved by a follower.
            self.hang_up_at.take_if(|_| self.terminal.is_some());
        } else {
            let now = Instant::now();
            self.absent_follower =
                departed.map(|cursor| (cursor, now + FOLLOWER_GRACE)).or(self.absent_follower);
            if self.kind == ProcessKind::Terminal {
                self.hang_up_at.get_or_insert(now + TERMINAL_GRACE);
            }
        }
        let has_room = self.hold().is_none_or(|hold| self.output.end() - hold < FOLLOWER_WINDOW_BYTES);
        self.captures.iter_mut().for_each(|capture| capture.watch(self.key, has_room));
    }

    pub fn deadline(&self) -> Option<Instant> {
        let timers = [
            self.timeout_at,
            self.hang_up_at,
            self.release_output_at,
            self.absent_follower.map(|(_, until)| until),
            self.sweep.as_ref().map(|sweep| sweep.next_pass),
        ];
        timers.into_iter().flatten().chain(self.readers.iter().filter_map(Reader::deadline)).min()
    }

    pub fn tick(&mut self, now: Instant) {
        let due = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
        self.absent_follower.take_if(|(_, until)| *until <= now);
        if due(&mut self.timeout_at)
            && let Some(root) = self.supervisor.or(self.pid())
        {
            self.timed_out = true;
            self.sweep = Some(Box::new(Sweep::begin(root, self.pid(), now)));
        }
        self.sweep.take_if(|sweep| sweep.next_pass <= now && sweep.pass());
        if due(&mut self.hang_up_at) {
            self.hang_up(now);
        }
        if due(&mut self.release_output_at) && !self.has_readers() {
            self.output.release();
        }
        self.advance();
    }

    /// Ends an abandoned terminal: first as a dropped line would, and the second time by force.
    fn hang_up(&mut self, now: Instant) {
        let first_time = self.terminal.take().is_some();
        self.stdin.close();
        self.captures.iter_mut().for_each(Capture::close);
        self.hang_up_at = Some(now + HANG_UP_GRACE);
        if let Some(pid) = self.pid() {
            let _ = kill_process_group(pid, if first_time { Signal::HUP } else { Signal::KILL });
        }
    }

    /// Records the end, and returns the streams that background children still hold.
    pub fn end(&mut self, status: Option<WaitStatus>) -> Vec<Watched> {
        let (hold, pty) = (self.hold(), self.facts.pty);
        let output = &mut self.output;
        let inherited =
            self.captures.iter_mut().filter_map(|capture| capture.finish(output, hold, pty)).collect();
        if let Some(artifacts) = &mut self.artifacts {
            artifacts.finish(&Listing::take(), self.output.end());
        }
        (self.facts.state, self.facts.exit_code) = match status.filter(|_| !self.timed_out) {
            None => (ProcessState::TimedOut, None),
            Some(status) => match status.terminating_signal() {
                Some(signal) => (ProcessState::Killed, Some(-signal)),
                None => (ProcessState::Exited, status.exit_status()),
            },
        };
        self.facts.ended_at = Some(unix_milliseconds());
        self.phase = Phase::Ended;
        self.stdin.close();
        (self.terminal, self.absent_follower, self.timeout_at, self.hang_up_at) = (None, None, None, None);
        if let (Some(_), Some(stopped)) = (self.sweep.take(), self.supervisor) {
            let _ = kill_process(stopped, Signal::KILL);
        }
        if self.kind != ProcessKind::Background && self.output.memory_bytes() > SMALL_OUTPUT_BYTES {
            self.release_output_at = Some(Instant::now() + EXEC_OUTPUT_LIFETIME);
        }
        self.advance();
        inherited
    }
}
