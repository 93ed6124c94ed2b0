//! A socket of QEMU's that carries lines. Neither it nor its guest is trusted to be brief or prompt.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};

use crate::data_dir::path_of;

/// A longer line is cut into pieces, which then make no sense.
const LONGEST_LINE: usize = 16 << 10;

pub struct Socket {
    fd: OwnedFd,
    unread: Mutex<Vec<u8>>,
}

/// The right to read, which one caller has at a time.
pub struct Reader<'a> {
    fd: &'a OwnedFd,
    unread: MutexGuard<'a, Vec<u8>>,
}

impl Socket {
    /// Does not wait for QEMU, which may be frozen.
    pub fn connect(root: impl AsFd, name: &str) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let fd = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&fd, &SocketAddrUnix::new(path_of(&root).join(name))?)?;
        Ok(Self::new(fd))
    }

    fn new(fd: OwnedFd) -> Self {
        Self { fd, unread: Mutex::default() }
    }

    /// Never blocks. The first line break ends whatever an earlier sender left unfinished.
    pub fn send(&self, message: &impl serde::Serialize, descriptor: Option<BorrowedFd>) -> io::Result<()> {
        let line = format!("\n{}\n", serde_json::to_string(message)?);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let sent = rustix::net::sendmsg(&self.fd, &[IoSlice::new(line.as_bytes())], &mut control, flags)?;
        if sent == line.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    pub fn reader(&self, deadline: Instant) -> io::Result<Reader<'_>> {
        Ok(Reader {
            fd: &self.fd,
            unread: self.unread.try_lock_until(deadline).ok_or(io::ErrorKind::TimedOut)?,
        })
    }
}

impl Reader<'_> {
    /// `None` if no whole line came within `patience`, or of one read.
    pub fn line(&mut self, patience: Duration) -> io::Result<Option<String>> {
        if let Some(line) = self.take_line() {
            return Ok(Some(line));
        }
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        let mut ready = [PollFd::new(self.fd, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, Some(&patience)))? == 0 {
            return Ok(None);
        }
        let mut buffer = [0; 4096];
        match rustix::io::read(self.fd, &mut buffer) {
            Ok(0) | Err(Errno::CONNRESET) => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => self.unread.extend_from_slice(&buffer[..length?]),
        }
        Ok(self.take_line())
    }

    fn take_line(&mut self) -> Option<String> {
        let end = self.unread.iter().position(|byte| *byte == b'\n');
        let end = end.or((self.unread.len() > LONGEST_LINE).then_some(LONGEST_LINE))?;
        Some(String::from_utf8_lossy(self.unread.drain(..=end).as_slice()).into_owned())
    }
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// With the end that stands in for QEMU.
    pub fn pair() -> (Socket, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (Socket::new(ours.into()), theirs)
    }

    #[test]
    fn an_endless_line_is_held_only_in_pieces() {
        let (socket, mut qemu) = pair();
        qemu.write_all(&[b'x'; 4 * LONGEST_LINE]).and_then(|()| qemu.write_all(b"\nshort\n")).unwrap();
        drop(qemu);
        let mut reader = socket.reader(Instant::now()).unwrap();
        let lines: Vec<_> = std::iter::from_fn(|| reader.line(Duration::ZERO).ok()).flatten().collect();
        assert!(lines.iter().all(|line| line.len() <= LONGEST_LINE + 4096));
        assert_eq!(lines.last().unwrap(), "short\n");
    }
}
