//! One connection to a guest, on which nothing waits without a bound.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stint_control::GuestStream;
use stint_core::{Code, Refusal};
use stint_wire::frame::{CHUNK_BYTES, Frame, FrameError};
use stint_wire::guest::{Reply, Request};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::Guest;
use super::failure::{failed, out_of_turn, refused};
use super::frames::Frames;
use crate::http::error::{Result, internal};

/// For an answer that no command has to produce. Clients give up on a request at 125 s.
pub const ANSWER_TIME: Duration = Duration::from_secs(110);
/// A connection breaks a little before the control plane learns that its sandbox has ended.
const VERDICT_TIME: Duration = Duration::from_secs(2);
/// A wired guest's connections break when the host process restarts, and on gVisor at every snapshot.
const MOST_REPEATS: u32 = 3;
const REPEAT_GAP: Duration = Duration::from_millis(20);

pub struct Call {
    /// Also holds the sandbox's `Access`, for as long as it runs.
    halt: Halt,
    frames: Frames<ReadHalf<Box<dyn GuestStream>>>,
    /// Waits through a pause instead of reporting it.
    pub outlasts_pause: bool,
    pub sender: Sender,
}

pub enum Received {
    Reply(Reply),
    /// Any frame but a message.
    Bulk(Frame),
}

/// Goes on working when its call moves to a new connection.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<WriteHalf<Box<dyn GuestStream>>>>);

impl Sender {
    fn new(writer: WriteHalf<Box<dyn GuestStream>>) -> Self {
        Self(Arc::new(Mutex::new(writer)))
    }

    pub async fn send(&self, frame: &Frame) -> Result<(), FrameError> {
        Ok(self.0.lock().await.write_all(&frame.encode()?).await?)
    }

    async fn send_request(&self, request: Frame, body: Option<&[u8]>) -> Result<(), FrameError> {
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
        let access = self.0.clone();
        let halt = Halt(async move { access.interrupted().await }.boxed().shared());
        self.connect(halt, request, body).await
    }

    async fn connect(&self, halt: Halt, request: &Request, body: Option<&[u8]>) -> Result<Call> {
        let request = Frame::message(request).map_err(internal)?;
        let (reader, writer) = match self.0.connect().await {
            Ok(stream) => tokio::io::split(stream),
            Err(refusal) => return Err(halt.or(refusal).await),
        };
        let sender = Sender::new(writer);
        in_time(async {
            tokio::select! {
                biased;
                // A guest that refuses may hang up before the body is sent. Its answer says why.
                _ = sender.send_request(request, body) => Ok(()),
                halt = halt.0.clone() => Err(halt),
            }
        })
        .await?;
        Ok(Call { frames: Frames::new(reader), halt, outlasts_pause: false, sender })
    }

    /// A call and its first reply. One that is safe to repeat is repeated if its connection breaks.
    pub(super) async fn open(&self, request: &Request, body: Option<&[u8]>) -> Result<(Call, Reply)> {
        let call = self.call(request, body).await?;
        self.insist(call, request, body).await
    }

    /// A call with one reply.
    pub(super) async fn ask(&self, request: &Request, body: Option<&[u8]>) -> Result<Reply> {
        Ok(self.open(request, body).await?.1)
    }

    /// The call that takes the place of one whose connection broke, and its first reply.
    pub(super) fn replace(
        &self,
        broken: &Call,
        request: Request,
    ) -> BoxFuture<'static, Result<(Call, Reply)>> {
        let (guest, halt, sender) = (self.clone(), broken.halt.clone(), broken.sender.clone());
        let outlasts_pause = broken.outlasts_pause;
        Box::pin(async move {
            // Whatever is typed meanwhile waits for the new connection.
            let mut writer = sender.0.lock().await;
            let call = guest.repeat(halt, outlasts_pause, &request, None).await?;
            let (call, reply) = guest.insist(call, &request, None).await?;
            std::mem::swap(&mut *writer, &mut *call.sender.0.lock().await);
            drop(writer);
            Ok((Call { sender, ..call }, reply))
        })
    }

    async fn insist(&self, mut call: Call, request: &Request, body: Option<&[u8]>) -> Result<(Call, Reply)> {
        let mut repeats_left = if request.is_repeatable() { MOST_REPEATS } else { 0 };
        loop {
            match in_time(call.receive_unless_broken()).await? {
                Some(Received::Reply(reply)) => return Ok((call, reply)),
                Some(Received::Bulk(_)) => return Err(out_of_turn()),
                None if repeats_left == 0 => return Err(call.explain_break().await),
                None => repeats_left -= 1,
            }
            call = self.repeat(call.halt, call.outlasts_pause, request, body).await?;
        }
    }

    async fn repeat(
        &self,
        halt: Halt,
        outlasts_pause: bool,
        request: &Request,
        body: Option<&[u8]>,
    ) -> Result<Call> {
        // After a halt, the next guest to answer could be another boot's.
        tokio::select! {
            biased;
            halt = halt.0.clone() => return Err(halt),
            () = sleep(REPEAT_GAP) => {}
        }
        Ok(Call { outlasts_pause, ..self.connect(halt, request, body).await? })
    }
}

impl Call {
    /// Waits for as long as the sandbox runs. Cancel-safe.
    pub async fn receive(&mut self) -> Result<Received> {
        match self.receive_unless_broken().await? {
            Some(received) => Ok(received),
            None => Err(self.explain_break().await),
        }
    }

    pub async fn receive_unless_broken(&mut self) -> Result<Option<Received>> {
        let frame = tokio::select! {
            biased;
            frame = self.frames.next() => frame,
            halt = self.halt.0.clone(), if !self.outlasts_pause => return Err(halt),
        };
        match frame {
            Ok(message @ Frame::Message(_)) => match message.parse().map_err(|_| out_of_turn())? {
                Reply::Failed(failure) => Err(refused(failure)),
                reply => Ok(Some(Received::Reply(reply))),
            },
            Ok(bulk) => Ok(Some(Received::Bulk(bulk))),
            Err(FrameError::Closed | FrameError::Io(_)) => Ok(None),
            Err(_) => Err(out_of_turn()),
        }
    }

    pub fn explain_break(&self) -> impl Future<Output = Refusal> + use<> {
        self.halt.clone().or(failed("hung up"))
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
        let (reader, writer) = tokio::io::split(Box::new(server) as Box<dyn GuestStream>);
        let halt = Halt(async { Refusal::new(Code::SandboxStopped, "") }.boxed().shared());
        Self { halt, frames: Frames::new(reader), outlasts_pause: false, sender: Sender::new(writer) }
    }
}
