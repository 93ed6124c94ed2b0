//! Starts a command under a supervisor of its own.
//!
//! The supervisor is a subreaper, so all that the command starts stays below it, where a timeout
//! can find it. When the command ends, the supervisor exits without reaping it. PID 1 then inherits
//! the command's status, and any children that it left in the background.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::fs::{Access, FileType, Mode, OFlags};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, Rlimit, Uid};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use stint_wire::guest::{Command, ErrorCode, Input, Spawn, User, WindowSize};
use stint_wire::watch::Watch;

use crate::failure::{Context, Outcome, failure};
use crate::identity::{self, WORKSPACE, account};
use crate::poller::Poller;
use crate::watch::Watcher;
use crate::{gvisor, image, sys};

const PATH: &str = "/workspace/.local/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
const SHELLS: [&str; 5] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh"];
const MAX_CWD_BYTES: usize = 4095;
/// Left for calls, so that processes can still be listed and killed when no more can start.
const RESERVED_DESCRIPTORS: u64 = 64;

/// What the child writes to its report pipe, in one write, just before it execs: its pid.
pub type Report = Outcome<i32>;

/// PID 1's ends of a command's streams.
#[derive(Default)]
pub struct Streams {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
}

pub struct Launched {
    pub supervisor: Pid,
    pub report: OwnedFd,
    pub streams: Streams,
}

pub fn working_directory(spawn: &Spawn) -> String {
    let cwd = spawn.cwd.clone().or_else(|| image::defaults().workdir);
    Path::new(WORKSPACE).join(cwd.as_deref().unwrap_or(WORKSPACE)).to_string_lossy().into_owned()
}

/// `shed` runs in the supervisor, to free its copy of memory that PID 1 is about to change.
pub fn launch(spawn: &Spawn, poller: &Poller, open_files: Rlimit, shed: impl FnOnce()) -> Outcome<Launched> {
    validate(spawn)?;
    let (streams, stdio) = match spawn.pty {
        Some(size) => open_terminal(size).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::NOSPC) => {
                failure(ErrorCode::ProcessLimit, "No pty is free. End a process that has one.")
            }
            _ => failure(ErrorCode::OperationFailed, format!("Cannot open a pty: {error}.")),
        })?,
        None => open_pipes(spawn.input).cannot("start", "the command")?,
    };
    let (report, reporter) =
        pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).cannot("start", "the command")?;
    if !poller.leaves_free(&reporter, RESERVED_DESCRIPTORS) {
        return Err(Errno::MFILE).cannot("start", "the command");
    }
    let keep: Vec<_> = stdio.iter().chain([&reporter]).map(AsFd::as_fd).collect();
    let supervisor = sys::fork(&keep, || {
        // It starts nothing, and so is its own supervisor.
        if let Command::Watch(watch) = &spawn.command {
            shed();
            return run_watch(spawn, watch, &stdio, reporter.as_fd());
        }
        sys::block_all_signals();
        let _ = rustix::process::set_child_subreaper(Some(Pid::INIT));
        let mut command = || run(spawn, &stdio, reporter.as_fd(), open_files);
        let borrows_memory = gvisor::is_here();
        let command = if borrows_memory { sys::vfork(&mut command) } else { sys::fork(&keep, command) };
        match command.cannot("start", "the command") {
            Ok(command) => {
                sys::close_all_but(&[]);
                if !borrows_memory {
                    shed();
                }
                sys::reap_until_exit_of(command);
            }
            Err(failure) => send(reporter.as_fd(), &Err(failure)),
        }
        0
    });
    Ok(Launched { supervisor: supervisor.cannot("start", "the command")?, report, streams })
}

fn validate(spawn: &Spawn) -> Outcome<()> {
    let words = match &spawn.command {
        Command::Shell(script) => std::slice::from_ref(script),
        Command::Argv(argv) | Command::AsUser { argv, .. } => argv,
        Command::LoginShell => &[],
        Command::Watch(_) => return Ok(()),
    };
    let mut texts = words.iter().chain(&spawn.cwd).chain(spawn.env.keys()).chain(spawn.env.values());
    let problem = if words.is_empty() && spawn.command != Command::LoginShell {
        "argv is empty. Name a program to run."
    } else if texts.any(|text| text.contains('\0')) {
        "A command, its cwd and its env cannot hold a NUL character. Pass such data on stdin."
    } else if spawn.env.keys().any(|name| name.is_empty() || name.contains('=')) {
        "The name of an environment variable cannot be empty or hold '='."
    } else if spawn.cwd.as_ref().is_some_and(|cwd| cwd.len() > MAX_CWD_BYTES) {
        "cwd is longer than a path can be."
    } else {
        return Ok(());
    };
    Err(failure(ErrorCode::InvalidRequest, problem))
}

/// Returns PID 1's ends, and the command's standard input, output and error.
fn open_pipes(input: Input) -> io::Result<(Streams, [OwnedFd; 3])> {
    let pipe = || pipe_with(PipeFlags::CLOEXEC);
    let ((stdin, feed), (out, stdout), (err, stderr)) = (pipe()?, pipe()?, pipe()?);
    let feed = (input != Input::None).then_some(feed);
    for end in feed.iter().chain([&out, &err]) {
        ioctl_fionbio(end, true)?;
    }
    Ok((
        Streams { stdin: feed, stdout: Some(out), stderr: Some(err), terminal: None },
        [stdin, stdout, stderr],
    ))
}

/// Leaves a pty alone: its master is the `/dev/ptmx` that all users share.
pub fn give_pipe(stream: impl AsFd, user: User) {
    if rustix::fs::fstat(&stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo) {
        let _ = rustix::fs::fchown(stream, Some(Uid::from_raw(account(user).uid)), None);
    }
}

/// The master, which does not block, and the slave.
pub fn open_pty() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let master = rustix::fs::open(c"/dev/ptmx", flags, Mode::empty())?;
    rustix::pty::unlockpt(&master)?;
    let slave = rustix::fs::open(rustix::pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    ioctl_fionbio(&slave, false)?;
    Ok((master, slave))
}

fn open_terminal(size: WindowSize) -> io::Result<(Streams, [OwnedFd; 3])> {
    let (master, slave) = open_pty()?;
    resize(&master, size)?;
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    let (stdin, stdout) = (Some(master.try_clone()?), Some(master.try_clone()?));
    let stdio = [slave.try_clone()?, slave.try_clone()?, slave];
    Ok((Streams { stdin, stdout, stderr: None, terminal: Some(master) }, stdio))
}

pub fn resize(terminal: impl AsFd, size: WindowSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

fn send(reporter: BorrowedFd<'_>, report: &Report) {
    let _ = rustix::io::write(reporter, &serde_json::to_vec(report).unwrap_or_default());
}

/// Becomes the command, or returns the status of a failure to.
fn run(spawn: &Spawn, stdio: &[OwnedFd; 3], reporter: BorrowedFd<'_>, open_files: Rlimit) -> i32 {
    let prepared = prepare(spawn, stdio).cannot("start", "the command").and_then(|()| enter_directory(spawn));
    let report = prepared.map(|()| rustix::process::getpid().as_raw_pid());
    let mut command = command(spawn);
    send(reporter, &report);
    if report.is_err() {
        return 1;
    }
    let _ = rustix::process::setrlimit(Resource::Nofile, open_files);
    sys::restore_default_signals();
    let error = match become_step_user(spawn, &mut command) {
        Ok(()) => command.envs(image::defaults().env).envs(&spawn.env).exec(),
        Err(error) => error,
    };
    let (status, cause) = match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::NOTDIR) => (127, "command not found".to_owned()),
        Some(Errno::TOOBIG) => {
            (126, "the command or its environment is too long; use a file or stdin".to_owned())
        }
        _ => (126, error.to_string()),
    };
    eprintln!("{}: {cause}", command.get_program().display());
    status
}

/// Reports only once the watch is in place.
fn run_watch(spawn: &Spawn, watch: &Watch, stdio: &[OwnedFd; 3], reporter: BorrowedFd<'_>) -> i32 {
    match prepare(spawn, stdio).cannot("start", "the watch").and_then(|()| Watcher::begin(watch)) {
        Ok(watcher) => {
            send(reporter, &Ok(rustix::process::getpid().as_raw_pid()));
            watcher.run(&mut io::stdout()).map_or(1, |ending| ending as i32)
        }
        Err(failure) => {
            send(reporter, &Err(failure));
            1
        }
    }
}

fn become_step_user(spawn: &Spawn, command: &mut std::process::Command) -> io::Result<()> {
    let Command::AsUser { user, .. } = &spawn.command else { return Ok(()) };
    let owner = image::owner(user)?;
    command.envs([("HOME", &owner.home), ("USER", &owner.name), ("LOGNAME", &owner.name)]);
    for stream in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let _ = rustix::fs::fchown(stream, Some(Uid::from_raw(owner.uid)), None);
    }
    owner.assume()
}

fn prepare(spawn: &Spawn, stdio: &[OwnedFd; 3]) -> io::Result<()> {
    let [stdin, stdout, stderr] = stdio;
    rustix::process::setsid()?;
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    if spawn.pty.is_some() {
        rustix::process::ioctl_tiocsctty(stdin)?;
    } else if spawn.input == Input::None
        && let Ok(null) = File::open("/dev/null")
    {
        // Tools such as ripgrep search a pipe, even an empty one, instead of the directory.
        rustix::stdio::dup2_stdin(null)?;
    }
    for stream in stdio {
        // Opening /dev/stdout checks who owns what it leads to.
        let _ = rustix::fs::fchown(stream, Some(Uid::from_raw(account(spawn.user).uid)), None);
    }
    identity::assume(spawn.user)
}

fn enter_directory(spawn: &Spawn) -> Outcome<()> {
    let cwd = working_directory(spawn);
    // Cut so that the report fits one atomic write to a pipe.
    let shown: String = cwd.chars().take(512).collect();
    match rustix::process::chdir(cwd) {
        Err(Errno::NOENT | Errno::NOTDIR) => Err(failure(
            ErrorCode::CwdNotFound,
            format!("{shown} is not a directory. Make it, or choose another cwd."),
        )),
        result => result.cannot("enter", shown),
    }
}

fn command(spawn: &Spawn) -> std::process::Command {
    let shell = SHELLS.into_iter().find(|&shell| rustix::fs::access(shell, Access::EXEC_OK).is_ok());
    let argv = match &spawn.command {
        Command::Argv(argv) | Command::AsUser { argv, .. } => argv.iter().map(String::as_str).collect(),
        Command::Shell(script) => vec![shell.unwrap_or("sh"), "-c", script],
        Command::LoginShell => vec![shell.unwrap_or("sh"), "-l"],
        Command::Watch(_) => unreachable!("a watch runs no program"),
    };
    let user = account(spawn.user);
    let mut command = std::process::Command::new(argv[0]);
    command.args(&argv[1..]).env_clear();
    command.envs([("PATH", PATH), ("HOME", user.home), ("USER", user.name), ("LOGNAME", user.name)]);
    // Without it, bash would look the user up at every start.
    command.envs(shell.map(|shell| ("SHELL", shell)));
    command.env("LANG", "C.UTF-8").envs(spawn.pty.map(|_| ("TERM", "xterm-256color")));
    command
}
