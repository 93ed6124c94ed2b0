//! Carries calls between a Unix socket and a wired guest's control port. They are not traffic: nothing
//! here is metered or subject to rules.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::Shutdown;
use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::{Reply, Request};
use stint_wire::network::CONTROL_ADDRESS;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::link::Sandbox;
use crate::namespace::inside;
use crate::relay;

/// Any more wait in the listener's queue.
const MOST_CALLS: usize = 1280;
const RETRY: Duration = Duration::from_millis(100);
/// A guest's answer to [`Request::Connect`] is a few words.
const LONGEST_ANSWER_BYTES: u64 = 1024;

pub async fn relay_all(sandbox: Arc<Sandbox>, namespace: Arc<OwnedFd>, listener: UnixListener) {
    let turns = Arc::new(Semaphore::new(MOST_CALLS));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((caller, _)) => {
                let namespace = namespace.clone();
                sandbox.spawn(async move {
                    let _ = relay_one(caller, &namespace).await;
                    drop(turn);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a call to a guest");
                sleep(RETRY).await;
            }
        }
    }
}

/// TCP cannot tell a caller that has left from one that has only finished sending. So the first becomes a reset.
async fn relay_one(mut caller: UnixStream, namespace: &OwnedFd) -> io::Result<()> {
    let mut left = pin!(hang_up(caller.as_fd().try_clone_to_owned()?));
    let mut guest = tokio::select! {
        guest = dial(namespace) => guest?,
        _ = &mut left => return Ok(()),
    };
    let ((from_caller, mut to_caller), (from_guest, mut to_guest)) = (caller.split(), guest.split());
    let inwards = async {
        let mut from_caller = BufReader::with_capacity(CHUNK_BYTES, from_caller);
        if tokio::io::copy_buf(&mut from_caller, &mut to_guest).await.is_ok() {
            let _ = to_guest.shutdown().await;
        } else {
            // What the guest said before it closed must still be passed on.
            rustix::net::shutdown(from_caller.get_ref().as_ref(), Shutdown::Read)?;
        }
        std::future::pending().await
    };
    let outwards = async {
        tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK_BYTES, from_guest), &mut to_caller).await?;
        to_caller.shutdown().await?;
        std::future::pending().await
    };
    tokio::select! {
        outcome = inwards => outcome,
        outcome = outwards => outcome,
        outcome = left => outcome,
    }
}

/// Returns once both directions of a Unix socket are closed. It needs a descriptor of its own to wait on.
async fn hang_up(socket: OwnedFd) -> io::Result<()> {
    let socket = UnixStream::from_std(socket.into())?;
    let closed = || match poll(&mut [PollFd::new(&socket, PollFlags::empty())], Some(&Timespec::default()))? {
        0 => Err(io::ErrorKind::WouldBlock.into()),
        _ => Ok(()),
    };
    socket.async_io(Interest::WRITABLE, closed).await
}

/// Waits for as long as the guest is frozen. Dropping the connection resets it.
async fn dial(namespace: &OwnedFd) -> io::Result<TcpStream> {
    let guest = inside(namespace.as_fd(), TcpSocket::new_v4)?.connect(CONTROL_ADDRESS.into()).await?;
    relay::prepare(&guest).map(|()| guest)
}

/// Has the guest connect to a port on its own loopback. `None` if it cannot.
pub async fn connect(namespace: &OwnedFd, port: u16) -> Option<TcpStream> {
    let mut guest = dial(namespace).await.ok()?;
    Frame::message(&Request::Connect { port }).ok()?.send(&mut guest).await.ok()?;
    let answer = Frame::receive(&mut (&mut guest).take(LONGEST_ANSWER_BYTES)).await.ok()?;
    matches!(answer.parse(), Ok(Reply::Done)).then_some(guest)
}
