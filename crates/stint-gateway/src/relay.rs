//! Moves bytes between two sockets through the meter, without copying them where it can.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{RecvFlags, SendFlags, Shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};

use crate::log::Tally;
use crate::meter::{Direction, Meter};
use crate::quota::{Permit, Quota};
use crate::refusal::Refused;

const PIPE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 32 << 10;
const MOST_IDLE_PIPES: usize = 16;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Makes a socket reset its connection if it is dropped, so that a cut stream never looks complete.
pub fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_linger(socket, Some(Duration::ZERO))?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

pub fn close_gently(socket: impl AsFd) {
    let _ = sockopt::set_socket_linger(socket, None);
}

#[derive(Clone, Copy)]
pub enum Socket<'a> {
    Tcp(&'a TcpStream),
    Unix(&'a UnixStream),
}

impl<'a> Socket<'a> {
    fn fd(self) -> BorrowedFd<'a> {
        match self {
            Self::Tcp(stream) => stream.as_fd(),
            Self::Unix(stream) => stream.as_fd(),
        }
    }

    async fn when<T>(self, interest: Interest, call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match self {
            Self::Tcp(stream) => stream.async_io(interest, call).await,
            Self::Unix(stream) => stream.async_io(interest, call).await,
        }
    }

    async fn failure(self) {
        let _ = self.when(Interest::ERROR, || Ok(())).await;
    }
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// Empty pipes. A connection holds one only while bytes are on their way.
#[derive(Default)]
pub struct Pipes(Mutex<Vec<Pipe>>);

impl Pipes {
    fn take(&self) -> Option<Pipe> {
        let idle = self.0.lock().pop();
        idle.or_else(|| {
            let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
            Some(Pipe { reader, writer })
        })
    }

    fn put_back(&self, pipe: Pipe) {
        let mut idle = self.0.lock();
        if idle.len() < MOST_IDLE_PIPES {
            idle.push(pipe);
        }
    }
}

/// Where counted bytes wait to be written.
enum Carrier {
    Pipe { pipe: Pipe, _permit: Permit },
    Buffer(Vec<u8>),
}

impl Carrier {
    fn fill(&mut self, from: BorrowedFd, room: usize) -> io::Result<usize> {
        Ok(match self {
            Self::Pipe { pipe, .. } => splice(from, pipe.writer.as_fd(), room.min(PIPE_BYTES))?,
            Self::Buffer(buffer) => rustix::io::read(from, &mut buffer[..room.min(BUFFER_BYTES)])?,
        })
    }

    async fn drain(&self, to: Socket<'_>, length: usize) -> io::Result<()> {
        let mut done = 0;
        while done < length {
            let write = || match self {
                Self::Pipe { pipe, .. } => splice(pipe.reader.as_fd(), to.fd(), length - done),
                Self::Buffer(buffer) => {
                    rustix::net::send(to.fd(), &buffer[done..length], SendFlags::NOSIGNAL)
                }
            };
            done += to.when(Interest::WRITABLE, || Ok(write()?)).await?;
        }
        Ok(())
    }
}

fn splice(from: BorrowedFd, to: BorrowedFd, length: usize) -> rustix::io::Result<usize> {
    rustix::pipe::splice(from, None, to, None, length, SpliceFlags::NONBLOCK)
}

/// Why a relay ended early.
pub enum Cut {
    Broken,
    Refused(Refused),
}

impl From<io::Error> for Cut {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

impl From<Refused> for Cut {
    fn from(refused: Refused) -> Self {
        Self::Refused(refused)
    }
}

pub struct Relay<'a> {
    pub guest: Socket<'a>,
    pub outside: Socket<'a>,
    pub meter: &'a Meter,
    pub tally: Option<&'a Tally<'a>>,
    pub pipes: &'a Pipes,
    pub pipe_quota: &'a Arc<Quota>,
}

impl Relay<'_> {
    /// Runs until both directions have ended. Nothing is sent before `first` gives the bytes that it has
    /// already read from the guest.
    pub async fn run(&self, first: impl Future<Output = Result<Vec<u8>, Cut>>) -> Result<(), Cut> {
        let mut sending = pin!(async {
            let first = first.await?;
            let length = first.len();
            self.meter.spend(Direction::Sent, length).await?;
            self.tally(Direction::Sent, length);
            let _ = Carrier::Buffer(first).drain(self.outside, length).await;
            self.pump(Direction::Sent, self.guest, self.outside).await
        });
        let mut receiving = pin!(self.pump(Direction::Received, self.outside, self.guest));
        // A side that has finished sending is no longer read, so its death must be watched for.
        tokio::select! {
            ended = &mut sending => finish(ended?, receiving, self.guest).await,
            ended = &mut receiving => finish(ended?, sending, self.outside).await,
        }
    }

    async fn pump(&self, direction: Direction, from: Socket<'_>, to: Socket<'_>) -> Result<Ended, Cut> {
        loop {
            let fill = || {
                let mut carrier = self.carrier();
                match self.meter.count(direction, |room| carrier.fill(from.fd(), room)) {
                    Ok(Some(length @ 1..)) => Ok(Step::Carry(carrier, length)),
                    other => {
                        self.put_back(carrier);
                        // The end of a stream needs no room.
                        let has_more = other?.is_none()
                            && rustix::net::recv(from.fd(), &mut [0], RecvFlags::PEEK)?.0 > 0;
                        Ok(if has_more { Step::Wait } else { Step::End })
                    }
                }
            };
            match from.when(Interest::READABLE, fill).await? {
                Step::Carry(carrier, length) => {
                    self.tally(direction, length);
                    if carrier.drain(to, length).await.is_err() {
                        return Ok(Ended::Unheard);
                    }
                    self.put_back(carrier);
                }
                Step::Wait => self.meter.await_room(direction, 1).await?,
                Step::End => {
                    let _ = rustix::net::shutdown(to.fd(), Shutdown::Write);
                    close_gently(to.fd());
                    return Ok(Ended::Whole);
                }
            }
        }
    }

    fn tally(&self, direction: Direction, length: usize) {
        if let Some(tally) = self.tally {
            tally.add(direction, length);
        }
    }

    fn carrier(&self) -> Carrier {
        let piped = self
            .pipe_quota
            .take()
            .and_then(|permit| Some(Carrier::Pipe { pipe: self.pipes.take()?, _permit: permit }));
        piped.unwrap_or_else(|| Carrier::Buffer(vec![0; BUFFER_BYTES]))
    }

    fn put_back(&self, empty: Carrier) {
        if let Carrier::Pipe { pipe, .. } = empty {
            self.pipes.put_back(pipe);
        }
    }
}

enum Step {
    Carry(Carrier, usize),
    Wait,
    End,
}

#[derive(PartialEq, Eq)]
enum Ended {
    Whole,
    /// The receiver is gone. What it said before it went is still passed on.
    Unheard,
}

async fn finish(
    first: Ended,
    other: impl Future<Output = Result<Ended, Cut>>,
    silent: Socket<'_>,
) -> Result<(), Cut> {
    tokio::select! {
        biased;
        ended = other => ended.map(drop),
        () = silent.failure(), if first == Ended::Whole => Err(Cut::Broken),
    }
}
