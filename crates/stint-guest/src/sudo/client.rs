//! The process that a user starts as `sudo`. It stands in for the command until that ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketType, UCred};
use rustix::process::{Signal, getegid, geteuid, getgid, getpid, getuid, kill_process, umask};
use stint_wire::frame::Frame;

use super::options::{Options, USAGE, shell_line};
use super::terminal::Terminal;
use super::{Ending, Order, address};
use crate::accounts::{self, PASSWD, read_config};
use crate::{image, sys};

const SECURE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const KEPT_VARIABLES: [&str; 8] =
    ["COLORTERM", "DISPLAY", "HOSTNAME", "LANG", "LANGUAGE", "LS_COLORS", "TERM", "TZ"];
const PASSED_SIGNALS: [Signal; 8] = {
    use Signal as S;
    [S::HUP, S::INT, S::QUIT, S::TERM, S::USR1, S::USR2, S::ALARM, S::WINCH]
};

pub fn run(arguments: Vec<OsString>) -> ExitCode {
    match Options::parse(arguments).map_err(io::Error::other).and_then(|options| obey(&options)) {
        Ok(Ending::Exited(code)) => return ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX)),
        Ok(Ending::Killed(signal)) => {
            // A shell tells a command that was killed from one that failed.
            sys::restore_default_signals();
            let _ = Signal::from_named_raw(signal).map(|signal| kill_process(getpid(), signal));
            return ExitCode::from(u8::try_from(128 + signal).unwrap_or(u8::MAX));
        }
        Ok(Ending::Refused(why)) => eprintln!("sudo: {why}"),
        Err(error) => eprintln!("sudo: {error}"),
    }
    ExitCode::FAILURE
}

fn obey(options: &Options) -> io::Result<Ending> {
    let say = |text: &str| writeln!(io::stdout(), "{text}").map(|()| Ending::Exited(0));
    let has_command = !options.command.is_empty() || options.has('i') || options.has('s');
    if options.has('h') {
        say(USAGE)
    } else if options.has('V') {
        say("Stint's sudo")
    } else if options.has('l') || (options.has('v') && !has_command) {
        match converse(None)? {
            Ending::Exited(_) if options.has('l') => say("(ALL : ALL) NOPASSWD: ALL"),
            ending => Ok(ending),
        }
    } else if has_command {
        converse(Some(order(options)?))
    } else if options.has('k') || options.has('K') {
        Ok(Ending::Exited(0))
    } else {
        Ok(Ending::Refused(format!("name a command\n{USAGE}")))
    }
}

fn order(options: &Options) -> io::Result<Order> {
    let users = read_config(PASSWD);
    let (uid, login) = (getuid().as_raw(), options.has('i'));
    let caller = accounts::name_of(&users, uid).unwrap_or_else(|| uid.to_string());
    let user = options.user.as_deref().unwrap_or(if options.group.is_some() { &caller } else { "root" });
    let names = [Some(user), options.group.as_deref()].into_iter().flatten();
    let owner = names.map(|name| name.trim_start_matches('#')).collect::<Vec<_>>().join(":");
    let target = image::owner(&owner)?;
    let entry = users.lines().find(|line| line.split(':').next() == Some(&target.name));
    let shell =
        entry.and_then(|line| line.split(':').nth(6)).filter(|it| !it.is_empty()).unwrap_or("/bin/sh");

    let keeps_all = options.has('E') && !login;
    let listed = |name: &str| options.preserved.iter().any(|it| it == name);
    let kept =
        |name: &str| keeps_all || listed(name) || KEPT_VARIABLES.contains(&name) || name.starts_with("LC_");
    let mut env: BTreeMap<_, _> =
        std::env::vars_os().filter(|(name, _)| kept(&name.to_string_lossy())).collect();
    if options.has('H') {
        env.remove(&OsString::from("HOME"));
    }
    env.entry("HOME".into()).or_insert_with(|| target.home.clone().into());
    env.entry("SHELL".into()).or_insert_with(|| shell.into());
    if !listed("PATH") {
        env.insert("PATH".into(), SECURE_PATH.into());
    }
    let line = options.command.join(" ".as_ref());
    let (uid, gid) = (uid.to_string(), getgid().as_raw().to_string());
    let about = [("USER", &target.name), ("LOGNAME", &target.name), ("SUDO_USER", &caller)];
    let about = about.into_iter().chain([("SUDO_UID", &uid), ("SUDO_GID", &gid)]);
    env.extend(about.map(|(name, value)| (name.into(), value.into())));
    env.insert("SUDO_COMMAND".into(), line.to_string_lossy().chars().take(4096).collect::<String>().into());
    env.extend(options.assignments.iter().cloned());

    let (program, argv) = if login || options.has('s') {
        let program = std::env::var_os("SHELL").filter(|_| !login).unwrap_or_else(|| shell.into());
        let name = if login {
            format!("-{}", shell.rsplit('/').next().unwrap_or(shell)).into()
        } else {
            program.clone()
        };
        let script = (!options.command.is_empty()).then(|| ["-c".into(), shell_line(&options.command)]);
        (program, [name].into_iter().chain(script.into_iter().flatten()).collect())
    } else {
        (options.command[0].clone(), options.command.clone())
    };
    Ok(Order {
        owner,
        program,
        argv,
        env: env.into_iter().collect(),
        umask: umask(Mode::empty()).as_raw_mode() | 0o022,
        directory: options.directory.clone().or(login.then_some(target.home)).map(OsString::from),
        has_terminal: false,
    })
}

/// Without an order, only finds out whether one would be taken.
fn converse(mut order: Option<Order>) -> io::Result<Ending> {
    let signals = sys::catch_signals(&PASSED_SIGNALS)?;
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::net::connect(&socket, &address()?)
        .map_err(|error| io::Error::other(format!("cannot reach the sandbox's first process: {error}")))?;
    let mut socket = UnixStream::from(socket);
    let mut terminal = if order.is_some() { Terminal::open()? } else { None };
    order.iter_mut().for_each(|order| order.has_terminal = terminal.is_some());

    if send_order(&mut socket, order.as_ref(), terminal.as_mut()).is_err() {
        // The answer says why: the caller was refused, or the order did not arrive whole.
        let _ = socket.shutdown(Shutdown::Write);
    }
    loop {
        let mut watched = vec![PollFd::new(&socket, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        watched.extend(terminal.iter().flat_map(Terminal::watched));
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[0].revents().is_empty() {
            terminal.iter_mut().for_each(Terminal::drain);
            let ending = Frame::read(&mut socket).and_then(|frame| frame.parse());
            return ending
                .map_err(|_| io::Error::other("the command's monitor was killed, or could not start"));
        }
        terminal.iter_mut().for_each(Terminal::relay);
        if let Some(signal) = sys::next_signal(signals.as_fd()) {
            if i32::from(signal) == Signal::WINCH.as_raw() {
                terminal.iter().for_each(Terminal::resize);
            }
            let _ = socket.write_all(&[signal]);
        }
    }
}

fn send_order(
    socket: &mut UnixStream,
    order: Option<&Order>,
    terminal: Option<&mut Terminal>,
) -> io::Result<()> {
    // The first byte shows PID 1 who is calling, and the second brings the monitor the descriptors.
    let caller = UCred { pid: getpid(), uid: geteuid(), gid: getegid() };
    send_byte(socket, SendAncillaryMessage::ScmCredentials(caller))?;
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    let directory = rustix::fs::open(".", flags, Mode::empty())
        .or_else(|_| rustix::fs::open("/proc/self/cwd", flags, Mode::empty()))
        .or_else(|_| rustix::fs::open("/", flags, Mode::empty()))?;
    let inner = terminal.and_then(Terminal::take_inner_end);
    let stream = |own: BorrowedFd<'static>| match &inner {
        Some(inner) if rustix::termios::isatty(own) => inner.as_fd(),
        _ => own,
    };
    let [stdin, stdout, stderr] = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let descriptors = [directory.as_fd(), stream(stdin), stream(stdout), stream(stderr)];
    send_byte(socket, SendAncillaryMessage::ScmRights(&descriptors))?;
    Frame::message(&order).and_then(|frame| frame.write(socket)).map_err(io::Error::other)
}

fn send_byte(socket: &UnixStream, with: SendAncillaryMessage) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4), ScmCredentials(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(with);
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
