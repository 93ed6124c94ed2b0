//! One caller's connection, in frames, without blocking.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use stint_wire::frame::{CHUNK_BYTES, Frame, HEADER_BYTES};
use stint_wire::guest::{ErrorCode, Failure, Reply};

use crate::failure::failure;
use crate::poller::{Key, Read, Source, Watched, read_some};

pub struct Connection {
    socket: Watched,
    header: Option<[u8; HEADER_BYTES]>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    sent: usize,
    input_ended: bool,
    broken: bool,
}

impl Connection {
    pub fn new(socket: Watched) -> Self {
        let (incoming, outgoing) = (Vec::new(), Vec::new());
        Self { socket, header: None, incoming, outgoing, sent: 0, input_ended: false, broken: false }
    }

    /// The next frame, if all of it has come. Reads no further, so a worker can take over after it.
    pub fn receive(&mut self) -> Option<Frame> {
        while !self.input_ended {
            let Ok(wanted) = self.header.map_or(Ok(HEADER_BYTES), Frame::payload_length) else {
                self.input_ended = true;
                break;
            };
            if self.incoming.len() < wanted {
                match read_some(&self.socket, CHUNK_BYTES.min(wanted - self.incoming.len())) {
                    Read::Bytes(bytes) => self.incoming.extend(bytes),
                    Read::Later => break,
                    Read::Ended => self.input_ended = true,
                }
            } else if let Some(header) = self.header.take() {
                let frame = Frame::decode(header, mem::take(&mut self.incoming)).ok();
                self.input_ended = frame.is_none();
                return frame;
            } else {
                self.header = mem::take(&mut self.incoming).try_into().ok();
            }
        }
        None
    }

    /// Whether no more frames will come. The caller may still be reading.
    pub fn input_ended(&self) -> bool {
        self.input_ended
    }

    pub fn reply(&mut self, reply: &Reply) {
        match Frame::message(reply).and_then(|frame| frame.encode()) {
            Ok(bytes) => self.queue(bytes),
            Err(error) => {
                self.reply(&Reply::Failed(failure(
                    ErrorCode::SizeExceeded,
                    format!("Cannot reply: {error}."),
                )));
            }
        }
    }

    pub fn send(&mut self, frame: &Frame) {
        match frame.encode() {
            Ok(bytes) => self.queue(bytes),
            Err(_) => self.broken = true,
        }
    }

    fn queue(&mut self, bytes: Vec<u8>) {
        if self.outgoing.is_empty() { self.outgoing = bytes } else { self.outgoing.extend(bytes) }
    }

    /// Writes what the socket takes, and says whether that was everything.
    pub fn flush(&mut self) -> bool {
        while self.sent < self.outgoing.len() && !self.broken {
            match rustix::io::write(&self.socket, &self.outgoing[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(Errno::AGAIN | Errno::INTR) => return false,
                Err(_) => self.broken = true,
            }
        }
        (self.outgoing, self.sent) = (Vec::new(), 0);
        !self.broken
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Finds out whether the caller has closed both directions.
    pub fn check_for_hang_up(&mut self) {
        let mut fds = [PollFd::new(&self.socket, PollFlags::empty())];
        self.broken |= poll(&mut fds, Some(&Timespec::default())) == Ok(1);
    }

    pub fn watch(&mut self, source: Source, key: Key, wants_input: bool) {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, wants_input && !self.input_ended);
        flags.set(EventFlags::OUT, !self.outgoing.is_empty());
        self.socket.watch(source, key, flags);
    }

    pub fn unwatch(&mut self) {
        self.socket.unwatch();
    }

    /// Nothing was sent on the socket yet, so it has room for this.
    pub fn refuse(mut self, failure: Failure) {
        self.reply(&Reply::Failed(failure));
        self.flush();
    }

    pub fn into_socket(self) -> Watched {
        self.socket
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
