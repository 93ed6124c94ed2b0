//! Messages from the host process to a launcher and its children: one packet of JSON, with descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sockopt,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::boundary::BOOT_TIMEOUT;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(32));
const PACKET_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The host's uid and gid for the sandbox's root.
    pub first_id: u32,
    pub machine_id: String,
    pub shared_memory_bytes: u64,
}

/// The pid, sent with a pidfd, or what went wrong.
pub type Answer = Result<i32, String>;

/// The descriptors that a sandbox is built from.
pub struct Parts<'a> {
    pub cgroup: BorrowedFd<'a>,
    pub image: BorrowedFd<'a>,
    pub guest: BorrowedFd<'a>,
    pub listener: BorrowedFd<'a>,
    pub oom_counter: BorrowedFd<'a>,
    /// The child reads its [`Order`] and its mounted disk from here, and writes why it could not become the guest.
    pub host: BorrowedFd<'a>,
    pub v1_entrances: Vec<BorrowedFd<'a>>,
}

impl<'a> Parts<'a> {
    pub fn into_list(self) -> Vec<BorrowedFd<'a>> {
        let Self { cgroup, image, guest, listener, oom_counter, host, v1_entrances } = self;
        [cgroup, image, guest, listener, oom_counter, host].into_iter().chain(v1_entrances).collect()
    }

    pub fn from_list(list: &'a [OwnedFd]) -> Option<Self> {
        let (fixed, rest) = list.split_first_chunk()?;
        let [cgroup, image, guest, listener, oom_counter, host] = fixed.each_ref().map(OwnedFd::as_fd);
        let v1_entrances = rest.iter().map(OwnedFd::as_fd).collect();
        Some(Self { cgroup, image, guest, listener, oom_counter, host, v1_entrances })
    }
}

/// Reads of the first end give up after [`BOOT_TIMEOUT`].
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_timeout(&ours, sockopt::Timeout::Recv, Some(BOOT_TIMEOUT))?;
    Ok((ours, theirs))
}

pub fn send(socket: impl AsFd, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let packet = serde_json::to_vec(message)?;
    rustix::net::sendmsg(socket, &[IoSlice::new(&packet)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// A closed socket is `UnexpectedEof`.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut packet = [0; PACKET_BYTES];
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut packet)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    // A sandbox that lost a descriptor on the way could miss one of its cgroups.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE.into());
    }
    let descriptors = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Ok((serde_json::from_slice(&packet[..received.bytes])?, descriptors))
}
