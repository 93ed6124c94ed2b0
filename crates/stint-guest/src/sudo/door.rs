//! PID 1's part: it finds out who is calling, and forks a monitor.

use std::collections::BTreeMap;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketFlags, SocketType, UCred,
    sockopt,
};
use rustix::process::{Pid, Rlimit};
use stint_wire::frame::Frame;
use stint_wire::guest::{PROGRAM_PATH, SUDO_LINK, User};

use super::{Ending, address, monitor};
use crate::identity::account;
use crate::poller::{Key, Poller, Source, Watched};
use crate::process::lineage;
use crate::sys;

const BACKLOG: i32 = 1024;
/// Callers that have connected and said nothing. The oldest makes way.
const MAX_SILENT: usize = 256;

pub fn image_has_one() -> bool {
    ["/usr/bin/sudo", "/bin/sudo"].into_iter().any(|path| std::fs::exists(path).unwrap_or(false))
}

/// Returns the socket for a [`Door`].
pub fn install() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let listener = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&listener, &address()?)?;
    rustix::net::listen(&listener, BACKLOG)?;
    // With a full disk, or a `sudo` of the user's own there, the program still works by its own path.
    let _ = std::fs::create_dir_all("/usr/local/bin").and_then(|()| symlink(PROGRAM_PATH, SUDO_LINK));
    Ok(listener)
}

pub struct Door {
    poller: Poller,
    open_files: Rlimit,
    silent: BTreeMap<Key, Watched>,
    last_key: Key,
}

impl Door {
    pub fn new(poller: Poller, open_files: Rlimit) -> Self {
        Self { poller, open_files, silent: BTreeMap::new(), last_key: 0 }
    }

    pub fn add(&mut self, socket: OwnedFd) {
        if self.silent.len() >= MAX_SILENT {
            self.silent.pop_first();
        }
        if sockopt::set_socket_passcred(&socket, true).is_ok() {
            self.last_key += 1;
            self.silent.insert(self.last_key, self.poller.adopt(socket));
            self.advance(self.last_key);
        }
    }

    pub fn advance(&mut self, key: Key) {
        let Some(mut socket) = self.silent.remove(&key) else { return };
        match credentials(&socket) {
            Ok(caller) => match self.admit(&socket, caller) {
                Ok(monitor) => lineage::foster(monitor, caller.pid),
                Err(why) => {
                    let answer = Frame::message(&Ending::Refused(why)).and_then(|frame| frame.encode());
                    let _ = rustix::io::write(&socket, &answer.unwrap_or_default());
                }
            },
            Err(Errno::AGAIN | Errno::INTR) => {
                socket.watch(Source::SudoCall, key, EventFlags::IN);
                self.silent.insert(key, socket);
            }
            Err(_) => {}
        }
    }

    fn admit(&self, socket: &Watched, caller: UCred) -> Result<Pid, String> {
        if ![User::Root, User::Sandbox].iter().any(|user| account(*user).uid == caller.uid.as_raw()) {
            return Err(format!("only root and {} may use sudo here", account(User::Sandbox).name));
        }
        let socket = socket.as_fd();
        sys::fork(&[socket], || monitor::run(socket, self.open_files))
            .map_err(|error| format!("cannot start the command: {error}"))
    }
}

/// From the first byte, because gVisor's `SO_PEERCRED` describes whoever asks.
fn credentials(socket: &Watched) -> rustix::io::Result<UCred> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmCredentials(caller)) if received.bytes == 1 => Ok(caller),
        _ => Err(Errno::INVAL),
    }
}
