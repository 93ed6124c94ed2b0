//! Calls to the guest of a build's sandbox, or of one that has a start command.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use stint_control::{Access, GuestStream};
use stint_core::{Code, Refusal};
use stint_wire::frame::{CHUNK_BYTES, Frame, Stream};
use stint_wire::guest::{
    Command, FileOperation, Input, PROGRAM_PATH, Process, ProcessKind, Reply, Request, SUDO_LINK, Spawn, User,
};
use stint_wire::image::BUILD_MARK;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Body, Result, failed};

#[derive(Clone)]
pub struct Guest(pub Arc<Access>);

fn lost<E>(_: E) -> Refusal {
    Refusal::new(Code::GuestFailed, "The sandbox stopped answering.")
}

/// A failure is the guest's word, and so is cut short.
fn reply(frame: &Frame) -> Result<Reply> {
    match frame.parse().map_err(lost)? {
        Reply::Failed(failure) => Err(failed(format!("{:.1000}", failure.message.trim_end_matches('.')))),
        reply => Ok(reply),
    }
}

async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> Result<Frame> {
    Frame::receive(stream).await.map_err(lost)
}

/// A guest that has hung up gives its reason in its reply.
async fn send_body(stream: &mut (impl AsyncWrite + Unpin), mut body: Body) -> Result<()> {
    while let Some(piece) = body.next().await.transpose()? {
        for chunk in piece.chunks(CHUNK_BYTES) {
            if Frame::Data(chunk.to_vec()).send(stream).await.is_err() {
                return Ok(());
            }
        }
    }
    let _ = Frame::Data(Vec::new()).send(stream).await;
    Ok(())
}

pub fn spawn(command: Command, user: User, cwd: Option<String>, env: BTreeMap<String, String>) -> Spawn {
    Spawn {
        id: uuid::Uuid::new_v4().to_string(),
        first_attempt_at: None,
        kind: ProcessKind::Exec,
        command,
        user,
        cwd,
        env,
        input: Input::None,
        pty: None,
        timeout_ms: None,
        base64_output: false,
        attach: true,
        output_limit: None,
        artifacts: false,
    }
}

impl Guest {
    /// Ends `work` if the sandbox is halted under it, as for want of money.
    pub async fn while_running<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            halt = self.0.interrupted() => {
                let reason = halt.details.get("stopReason").and_then(|reason| reason.as_str());
                let message = format!("The sandbox was halted ({}).", reason.unwrap_or("on request"));
                Err(Refusal::new(halt.code, message))
            }
        }
    }

    async fn call(&self, request: &Request) -> Result<Box<dyn GuestStream>> {
        let mut stream = self.0.connect().await?;
        Frame::message(request).map_err(lost)?.send(&mut stream).await.map_err(lost)?;
        Ok(stream)
    }

    pub async fn ask(&self, request: &Request) -> Result<Reply> {
        reply(&receive(&mut self.call(request).await?).await?)
    }

    pub async fn file(&self, operation: FileOperation) -> Result<Reply> {
        self.ask(&Request::File { user: User::Root, operation }).await
    }

    /// The body's own fault comes first: a wrong digest explains an archive that the guest cannot read.
    pub async fn send(&self, operation: FileOperation, body: Body) -> Result<()> {
        let mut stream = self.call(&Request::File { user: User::Root, operation }).await?;
        send_body(&mut stream, body).await?;
        reply(&receive(&mut stream).await?).map(drop)
    }

    pub async fn write(&self, path: &str, content: String) -> Result<()> {
        self.send(FileOperation::Write { path: path.to_owned(), mode: Some(0o644) }, crate::body_of(content))
            .await
    }

    /// Removes what belongs to the build or to its boundary, and so not in the image.
    pub async fn tidy(&self) -> Result<()> {
        let remove =
            |path: &str| self.file(FileOperation::Remove { path: path.to_owned(), recursive: false });
        if let Reply::Entry(Some(link)) =
            self.file(FileOperation::Stat { path: SUDO_LINK.to_owned() }).await?
            && link.symlink_target.as_deref() == Some(PROGRAM_PATH)
        {
            remove(SUDO_LINK).await?;
        }
        remove(BUILD_MARK).await.map(drop)
    }

    pub async fn fetch(&self, operation: FileOperation) -> Result<Body> {
        let mut stream = self.call(&Request::File { user: User::Root, operation }).await?;
        reply(&receive(&mut stream).await?)?;
        let next = |(mut stream, guest): (Box<dyn GuestStream>, Self)| async move {
            match receive(&mut stream).await? {
                Frame::Data(bytes) if bytes.is_empty() => Ok(None),
                Frame::Data(bytes) => Ok(Some((bytes.into(), (stream, guest)))),
                other => Err(reply(&other).map_or_else(|failure| failure, lost)),
            }
        };
        Ok(stream::try_unfold((stream, self.clone()), next).boxed())
    }

    pub async fn run(&self, spawn: Spawn, output: impl Fn(Stream, &[u8])) -> Result<Process> {
        let mut stream = self.call(&Request::Spawn(spawn)).await?;
        loop {
            match receive(&mut stream).await? {
                Frame::Output { stream, bytes, .. } => output(stream, &bytes),
                frame => {
                    if let Reply::Exited(process) = reply(&frame)? {
                        return Ok(process);
                    }
                }
            }
        }
    }
}
