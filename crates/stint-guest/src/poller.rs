//! Level-triggered epoll, with descriptors that deregister themselves.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Names a call or a process. Never reused, so a late event finds nothing.
pub type Key = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Listener,
    Children,
    Call,
    Discard,
    Report,
    Stdin,
    Stdout,
    Stderr,
    Reader,
    Tunnel,
    SudoListener,
    SudoCall,
}

impl Source {
    const BITS: u32 = 4;
    const ALL: [Self; 12] = [
        Self::Listener,
        Self::Children,
        Self::Call,
        Self::Discard,
        Self::Report,
        Self::Stdin,
        Self::Stdout,
        Self::Stderr,
        Self::Reader,
        Self::Tunnel,
        Self::SudoListener,
        Self::SudoCall,
    ];
}

pub struct Event {
    pub source: Source,
    pub key: Key,
    pub hung_up: bool,
}

#[derive(Clone)]
pub struct Poller {
    epoll: Rc<OwnedFd>,
    descriptor_limit: u64,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let descriptor_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self { epoll: Rc::new(epoll::create(CreateFlags::CLOEXEC)?), descriptor_limit })
    }

    pub fn adopt(&self, fd: OwnedFd) -> Watched {
        Watched { fd, epoll: Rc::clone(&self.epoll), registered: None }
    }

    /// Whether `fd`, just opened and so the lowest that was free, leaves `reserve` numbers above it.
    pub fn leaves_free(&self, fd: impl AsFd, reserve: u64) -> bool {
        u64::from(fd.as_fd().as_raw_fd().cast_unsigned()) + reserve < self.descriptor_limit
    }

    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<Vec<Event>> {
        // An hour always fits the call's milliseconds; a later deadline just takes several waits.
        let timeout = deadline
            .and_then(|deadline| Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok())
            .map(|timeout| Timespec { tv_sec: timeout.tv_sec.min(3600), ..timeout });
        let mut buffer = [MaybeUninit::uninit(); 64];
        let events = match epoll::wait(&*self.epoll, &mut buffer, timeout.as_ref()) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => return Ok(Vec::new()),
            Err(error) => return Err(error.into()),
        };
        let decode = |&epoll::Event { flags, data, .. }: &epoll::Event| {
            let source =
                Source::ALL.into_iter().find(|&source| source as u64 == data.u64() % (1 << Source::BITS))?;
            let hung_up = flags.intersects(EventFlags::HUP | EventFlags::ERR);
            Some(Event { source, key: data.u64() >> Source::BITS, hung_up })
        };
        Ok(events.iter().filter_map(decode).collect())
    }
}

/// A non-blocking descriptor and its registration.
pub struct Watched {
    fd: OwnedFd,
    epoll: Rc<OwnedFd>,
    registered: Option<(u64, EventFlags)>,
}

impl Watched {
    /// A hang-up is reported whatever `flags` are.
    pub fn watch(&mut self, source: Source, key: Key, flags: EventFlags) {
        let token = key << Source::BITS | source as u64;
        let result = match self.registered {
            Some(current) if current == (token, flags) => return,
            Some(_) => epoll::modify(&*self.epoll, &self.fd, EventData::new_u64(token), flags),
            None => epoll::add(&*self.epoll, &self.fd, EventData::new_u64(token), flags),
        };
        if result.is_ok() {
            self.registered = Some((token, flags));
        }
    }

    pub fn unwatch(&mut self) {
        if self.registered.take().is_some() {
            let _ = epoll::delete(&*self.epoll, &self.fd);
        }
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Watched {
    /// Closing is not enough while a child still has a copy.
    fn drop(&mut self) {
        self.unwatch();
    }
}

pub enum Read {
    Bytes(Vec<u8>),
    Later,
    Ended,
}

/// Reads up to `limit` bytes, which must not be zero. Any error counts as the end.
pub fn read_some(fd: impl AsFd, limit: usize) -> Read {
    let mut bytes = Vec::with_capacity(limit);
    match rustix::io::read(fd, rustix::buffer::spare_capacity(&mut bytes)) {
        Ok(1..) => Read::Bytes(bytes),
        Err(Errno::AGAIN | Errno::INTR) => Read::Later,
        Ok(0) | Err(_) => Read::Ended,
    }
}
