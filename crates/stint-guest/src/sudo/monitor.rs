//! The parent of one command that `sudo` runs. It lasts while anything that the command started does, so
//! that a timeout can find all of it.

use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, kill_process_group, wait};
use stint_wire::frame::Frame;
use stint_wire::guest::User;

use super::{Ending, Order};
use crate::gvisor::window;
use crate::{identity, image, sys};

pub fn run(socket: BorrowedFd, open_files: Rlimit) -> i32 {
    sys::block_all_signals();
    let _ = rustix::process::set_child_subreaper(Some(Pid::INIT));
    // Above the standard streams, which PID 1 has closed here and the command is about to be given.
    let Ok(mut client) = rustix::io::fcntl_dupfd_cloexec(socket, 3).map(UnixStream::from) else { return 1 };
    sys::close_all_but(&[client.as_fd()]);
    let ending = serve(&mut client, open_files).unwrap_or_else(|error| Ending::Refused(error.to_string()));
    let _ = Frame::message(&ending).and_then(|frame| frame.write(&mut client));
    drop(client);
    while matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    0
}

fn serve(client: &mut UnixStream, open_files: Rlimit) -> io::Result<Ending> {
    client.set_nonblocking(false)?;
    let descriptors = receive_descriptors(client)?;
    let order: Option<Order> = Frame::read(client).and_then(|it| it.parse()).map_err(io::Error::other)?;
    let Some(order) = order else { return Ok(Ending::Exited(0)) };
    let keep = descriptors.each_ref().map(AsFd::as_fd);
    let command = sys::fork(&keep, || {
        let Err(error) = become_command(&order, keep, open_files);
        let cause = if error.kind() == io::ErrorKind::NotFound {
            "command not found".to_owned()
        } else {
            error.to_string()
        };
        eprintln!("sudo: {}: {cause}", order.program.display());
        1
    })?;
    drop(descriptors);
    watch(client, command, order.has_terminal)
}

fn receive_descriptors(client: &UnixStream) -> io::Result<[OwnedFd; 4]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4), ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(client, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut received = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            received.extend(descriptors);
        }
    }
    let raised: Result<Vec<_>, _> =
        received.iter().map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 3)).collect();
    raised?.try_into().map_err(|_| io::Error::other("the caller's streams did not arrive"))
}

fn become_command(
    order: &Order,
    [directory, stdin, stdout, stderr]: [BorrowedFd; 4],
    open_files: Rlimit,
) -> io::Result<std::convert::Infallible> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    rustix::process::setsid()?;
    if order.has_terminal {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    rustix::process::fchdir(directory)?;
    identity::assume(User::Root)?;
    image::owner(&order.owner)?.assume()?;
    if let Some(directory) = &order.directory
        && let Err(error) = std::env::set_current_dir(directory)
    {
        eprintln!("sudo: cannot enter {}: {error}", directory.display());
        if !order.argv[0].as_encoded_bytes().starts_with(b"-") {
            return Err(io::Error::other("it was not run"));
        }
    }
    rustix::process::umask(Mode::from_raw_mode(order.umask));
    let _ = rustix::process::setrlimit(Resource::Nofile, open_files);
    sys::restore_default_signals();
    let (name, arguments) = order.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = std::process::Command::new(&order.program);
    Err(command.arg0(name).args(arguments).env_clear().envs(order.env.iter().cloned()).exec())
}

/// Passes on signals until the command ends. If the client is killed, so is the command.
fn watch(client: &mut UnixStream, command: Pid, has_terminal: bool) -> io::Result<Ending> {
    let children = sys::catch_signals(&[Signal::CHILD])?;
    // It has no group of its own for its first instant.
    let send = |signal| kill_process_group(command, signal).or_else(|_| kill_process(command, signal));
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == command {
                let exited = Ending::Exited(status.exit_status().unwrap_or(1));
                return Ok(status.terminating_signal().map_or(exited, Ending::Killed));
            }
        }
        let mut watched = [PollFd::new(client, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        sys::next_signal(children.as_fd());
        if !watched[0].revents().is_empty() {
            let mut signal = [0];
            client.read_exact(&mut signal).inspect_err(|_| _ = send(Signal::KILL))?;
            match Signal::from_named_raw(signal[0].into()) {
                Some(Signal::WINCH) if has_terminal => window::announce_resize(command),
                signal => _ = signal.map(send),
            }
        }
    }
}
