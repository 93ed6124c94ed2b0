//! The host's way to a guest that has a network stack of its own: calls are TCP connections, made from
//! inside the sandbox's network namespace.

use std::fs::File;
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
pub use stint_gateway::Device;
use stint_gateway::WiredNamespace;
use stint_wire::frame::{Frame, FrameError};
use stint_wire::guest::{Failure, Fresh, Reply, Request};
use stint_wire::network::CONTROL_ADDRESS;

use crate::error::{Context, HostError, Result};

/// A guest whose device is not up yet drops a first packet, and TCP would wait a second to repeat it.
const FIRST_PATIENCE: Duration = Duration::from_millis(20);
const LONGEST_PATIENCE: Duration = Duration::from_secs(2);
/// After a refusal, a guest is left alone for this share of the time that it has had so far.
const PAUSE_ONE_IN: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LIFE_CHECK: Duration = Duration::from_millis(100);
const LONGEST_QUOTE: usize = 300;

pub struct Wire(WiredNamespace);

impl Wire {
    pub fn new(device: Device) -> Result<Self> {
        let action = match device {
            Device::Veth => "make the sandbox's network (it needs the kernel's veth module)",
            Device::Tap => "make the sandbox's network (it needs /dev/net/tun)",
        };
        WiredNamespace::new(device).map(Self).to(action)
    }

    pub fn namespace(&self) -> BorrowedFd<'_> {
        self.0.namespace.as_fd()
    }

    pub fn tap(&self) -> Option<BorrowedFd<'_>> {
        self.0.tap.as_ref().map(AsFd::as_fd)
    }
}

/// Tries until the guest listens, and gives up as soon as `is_alive` fails.
pub fn dial(
    namespace: BorrowedFd,
    timeout: Duration,
    is_alive: impl Fn() -> Result<()>,
) -> Result<TcpStream> {
    let (start, mut patience) = (Instant::now(), FIRST_PATIENCE);
    while start.elapsed() < timeout {
        is_alive()?;
        match connect(namespace, patience) {
            Ok(guest) => return prepare(guest, timeout).to("connect to the guest"),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                patience = LONGEST_PATIENCE.min(patience * 2);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                std::thread::sleep(SHORTEST_PAUSE.max(start.elapsed() / PAUSE_ONE_IN));
            }
            Err(error) => return Err(error).to("connect to the guest"),
        }
    }
    Err(HostError::Failed(format!("the guest did not answer within {} s", timeout.as_secs())))
}

fn connect(namespace: BorrowedFd, patience: Duration) -> io::Result<TcpStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let new = || Ok(rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?);
    let socket = stint_gateway::inside(namespace, new)?;
    match rustix::net::connect(&socket, &CONTROL_ADDRESS) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
    let mut settled = [PollFd::new(&socket, PollFlags::OUT)];
    if rustix::io::retry_on_intr(|| rustix::event::poll(&mut settled, Some(&patience)))? == 0 {
        return Err(io::ErrorKind::TimedOut.into());
    }
    sockopt::socket_error(&socket)??;
    Ok(socket.into())
}

fn prepare(guest: TcpStream, timeout: Duration) -> io::Result<TcpStream> {
    guest.set_nonblocking(false)?;
    guest.set_nodelay(true)?;
    guest.set_write_timeout(Some(timeout))?;
    Ok(guest)
}

/// One request and its answer, by `deadline` however slowly the guest sends it.
pub fn exchange(
    guest: &TcpStream,
    request: &Request,
    deadline: Instant,
    is_alive: impl Fn() -> Result<()>,
) -> Result<Reply, FrameError> {
    Frame::message(request)?.write(&mut &*guest)?;
    guest.set_read_timeout(Some(LIFE_CHECK))?;
    Frame::read(&mut While { guest, goes_on: || Instant::now() < deadline && is_alive().is_ok() })?.parse()
}

/// A guest that dies closes nothing, since its network stack dies with it.
struct While<'a, F> {
    guest: &'a TcpStream,
    goes_on: F,
}

impl<F: Fn() -> bool> Read for While<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while (self.goes_on)() {
            match self.guest.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                other => return other,
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

/// A guest's words, made fit for a log.
pub fn quote(failure: &Failure) -> String {
    failure.message.escape_debug().take(LONGEST_QUOTE).collect()
}

/// What a guest kernel that was saved must be told.
pub fn fresh() -> Result<Fresh> {
    let mut entropy = [0; 32];
    File::open("/dev/urandom").and_then(|mut it| it.read_exact(&mut entropy)).to("read random bytes")?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(Fresh { unix_ns: now.as_nanos().try_into().unwrap_or(u64::MAX), entropy })
}
