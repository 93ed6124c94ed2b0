//! The host process of this machine, reached through the data directory's sockets.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use stint_core::SandboxId;
use stint_wire::frame::{Frame, FrameError};
use stint_wire::host::{self, Capacity, Reply, Report, Request};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use crate::host::{GuestStream, Host, HostError};

/// How long to wait for a host process that is starting, or for room in a guest's backlog.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_GAP: Duration = Duration::from_millis(10);
/// A stop writes back everything that the sandbox left dirty.
const CALL_PATIENCE: Duration = Duration::from_secs(110);
/// Packing an image copies and hashes all of it.
const FLATTEN_PATIENCE: Duration = Duration::from_secs(1_500);

pub struct LocalHost {
    run_dir: PathBuf,
    capacity: Capacity,
}

fn no_answer(error: impl std::fmt::Display) -> HostError {
    HostError::Unreachable(error.to_string())
}

/// The guest's backlog is full, or its socket is that of a host process which is being replaced.
fn will_pass(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionRefused)
}

impl LocalHost {
    pub fn new(data_dir: &Path, capacity: Capacity) -> Self {
        Self { run_dir: data_dir.join(host::RUN_DIR), capacity }
    }

    /// Waits for the host process, and gives it the settings.
    pub async fn hello(&self) -> Result<(), HostError> {
        match self.call(Request::Hello(self.capacity.clone())).await? {
            Reply::Hello { .. } => Ok(()),
            _ => Err(HostError::out_of_turn()),
        }
    }

    /// Ends the host process, and leaves sandboxes as they are.
    pub async fn exit(&self) -> Result<(), HostError> {
        self.exchange(&Request::Exit).await.map(drop).map_err(no_answer)
    }

    async fn connect(&self, socket: &str) -> io::Result<UnixStream> {
        // A socket's address holds 108 bytes, and a data directory's path may be longer.
        let directory = File::open(&self.run_dir)?;
        UnixStream::connect(format!("/proc/self/fd/{}/{socket}", directory.as_raw_fd())).await
    }

    async fn exchange(&self, request: &Request) -> Result<(UnixStream, Reply), FrameError> {
        let mut stream = self.connect(host::HOST_SOCKET).await?;
        Frame::message(request)?.send(&mut stream).await?;
        let reply = Frame::receive(&mut stream).await?.parse()?;
        Ok((stream, reply))
    }

    /// Repeating a call changes nothing, so one that met a dying host process goes to its successor.
    async fn insist(&self, request: &Request) -> Result<(UnixStream, Reply), HostError> {
        let deadline = Instant::now() + CONNECT_PATIENCE;
        let flattens = matches!(request, Request::Storage(stint_wire::storage::Request::Flatten { .. }));
        let patience = if flattens { FLATTEN_PATIENCE } else { CALL_PATIENCE };
        loop {
            match timeout(patience, self.exchange(request)).await.map_err(no_answer)? {
                Ok((_, Reply::Failed(failure))) => return Err(HostError::Refused(failure)),
                Ok(answer) => return Ok(answer),
                Err(FrameError::Closed | FrameError::Io(_)) if Instant::now() < deadline => {
                    sleep(RETRY_GAP).await
                }
                Err(FrameError::Io(error)) => return Err(no_answer(error)),
                Err(error) => return Err(no_answer(error)),
            }
        }
    }
}

#[async_trait::async_trait]
impl Host for LocalHost {
    async fn call(&self, request: Request) -> Result<Reply, HostError> {
        Ok(self.insist(&request).await?.1)
    }

    async fn watch(&self) -> Result<BoxStream<'static, Report>, HostError> {
        // A watch begins anew whenever the host process has, which is when it needs the settings.
        self.hello().await?;
        let (stream, _) = self.insist(&Request::Watch).await?;
        let reports = futures_util::stream::unfold(stream, |mut stream| async move {
            match Frame::receive(&mut stream).await.and_then(|frame| frame.parse()) {
                Ok(Reply::Report(report)) => Some((report, stream)),
                _ => None,
            }
        });
        Ok(reports.boxed())
    }

    async fn connect_port(&self, id: SandboxId, port: u16) -> Result<Box<dyn GuestStream>, HostError> {
        self.transfer(Request::Tunnel { id: id.to_string(), port }).await
    }

    async fn transfer(&self, request: Request) -> Result<Box<dyn GuestStream>, HostError> {
        Ok(Box::new(self.insist(&request).await?.0))
    }

    async fn connect_guest(&self, id: SandboxId) -> Result<Box<dyn GuestStream>, HostError> {
        let (socket, deadline) = (host::guest_socket(&id.to_string()), Instant::now() + CONNECT_PATIENCE);
        loop {
            match self.connect(&socket).await {
                Ok(stream) => return Ok(Box::new(stream)),
                Err(error) if will_pass(&error) && Instant::now() < deadline => {
                    sleep(RETRY_GAP).await;
                }
                Err(error) => return Err(no_answer(error)),
            }
        }
    }
}
