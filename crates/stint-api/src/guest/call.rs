//! One connection to a guest, on which nothing waits without a bound.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stint_control::GuestStream;
use stint_core::{Code, Refusal};
use stint_wire::frame::{CHUNK_BYTES, Frame, FrameError};
use stint_wire::guest::{Reply, Request};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::Guest;
use super::failure::{failed, out_of_turn, refused};
use super::frames::Frames;
use crate::http::error::{Result, internal};

/// For an answer that no command has to produce. Clients give up on a request at 125 s.
pub const ANSWER_TIME: Duration = Duration::from_secs(110);
/// A connection breaks a little before the control plane learns that its sandbox has ended.
const VERDICT_TIME: Duration = Duration::from_secs(2);

pub struct Call {
    /// Also holds the sandbox's `Access`, for as long as it runs.
    halt: Halt,
    frames: Frames<ReadHalf<Box<dyn GuestStream>>>,
    /// Waits through a pause instead of reporting it.
    pub outlasts_pause: bool,
    pub sender: Option<Sender>,
}

pub enum Received {
    Reply(Reply),
    /// Any frame but a message.
    Bulk(Frame),
}

pub struct Sender(WriteHalf<Box<dyn GuestStream>>);

impl Sender {
    pub async fn send(&mut self, frame: &Frame) -> Result<(), FrameError> {
        Ok(self.0.write_all(&frame.encode()?).await?)
    }

    async fn send_request(&mut self, request: Frame, body: Option<&[u8]>) -> Result<(), FrameError> {
        self.send(&request).await?;
        if let Some(body) = body {
            for chunk in body.chunks(CHUNK_BYTES).chain([&[][..]]) {
                self.send(&Frame::Data(chunk.to_vec())).await?;
            }
        }
        Ok(())
    }
}

/// Why the sandbox halted under a call, once it has. One wait spans the call, since it keeps a clock.
#[derive(Clone)]
struct Halt(Shared<BoxFuture<'static, Refusal>>);

impl Halt {
    /// The reason for a lost connection.
    async fn or(self, otherwise: Refusal) -> Refusal {
        let halt = timeout(VERDICT_TIME, self.0).await.ok();
        halt.filter(|halt| halt.code != Code::SandboxPaused).unwrap_or(otherwise)
    }
}

impl Guest {
    pub(super) async fn call(&self, request: &Request, body: Option<&[u8]>) -> Result<Call> {
        let request = Frame::message(request).map_err(internal)?;
        let access = self.0.clone();
        let halt = Halt(async move { access.interrupted().await }.boxed().shared());
        let (reader, writer) = match self.0.connect().await {
            Ok(stream) => tokio::io::split(stream),
            Err(refusal) => return Err(halt.or(refusal).await),
        };
        let mut sender = Sender(writer);
        in_time(async {
            tokio::select! {
                biased;
                // A guest that refuses may hang up before the body is sent. Its answer says why.
                _ = sender.send_request(request, body) => Ok(()),
                halt = halt.0.clone() => Err(halt),
            }
        })
        .await?;
        let frames = Frames::new(reader);
        Ok(Call { frames, halt, outlasts_pause: false, sender: Some(sender) })
    }

    /// A call with one reply.
    pub(super) async fn ask(&self, request: &Request, body: Option<&[u8]>) -> Result<Reply> {
        self.call(request, body).await?.reply().await
    }
}

impl Call {
    /// Waits for as long as the sandbox runs. Cancel-safe.
    pub async fn receive(&mut self) -> Result<Received> {
        let frame = tokio::select! {
            biased;
            frame = self.frames.next() => frame,
            halt = self.halt.0.clone(), if !self.outlasts_pause => return Err(halt),
        };
        match frame {
            Ok(message @ Frame::Message(_)) => match message.parse().map_err(|_| out_of_turn())? {
                Reply::Failed(failure) => Err(refused(failure)),
                reply => Ok(Received::Reply(reply)),
            },
            Ok(bulk) => Ok(Received::Bulk(bulk)),
            Err(FrameError::Closed | FrameError::Io(_)) => Err(self.halt.clone().or(failed("hung up")).await),
            Err(_) => Err(out_of_turn()),
        }
    }

    pub async fn reply(&mut self) -> Result<Reply> {
        match in_time(self.receive()).await? {
            Received::Reply(reply) => Ok(reply),
            Received::Bulk(_) => Err(out_of_turn()),
        }
    }
}

pub async fn in_time<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    within(ANSWER_TIME, answer).await
}

pub async fn within<T>(patience: Duration, answer: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(patience, answer).await.unwrap_or_else(|_| Err(failed("did not answer in time")))
}

#[cfg(test)]
impl Call {
    /// A call to a guest that sends these frames and hangs up, in a sandbox that is then found stopped.
    pub(super) async fn scripted(script: impl IntoIterator<Item = Frame>) -> Self {
        let (mut guest, server) = tokio::io::duplex(1 << 20);
        for frame in script {
            guest.write_all(&frame.encode().unwrap()).await.unwrap();
        }
        let (reader, _) = tokio::io::split(Box::new(server) as Box<dyn GuestStream>);
        let halt = Halt(async { Refusal::new(Code::SandboxStopped, "") }.boxed().shared());
        Self { halt, frames: Frames::new(reader), outlasts_pause: false, sender: None }
    }
}
