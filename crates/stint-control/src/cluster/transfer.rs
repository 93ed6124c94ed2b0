//! Carrying one parcel between this host and the object store.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use stint_core::time::HOUR;
use stint_core::{Code, Refusal, Timestamp};
use stint_store::{Parcel, Scope};
use stint_wire::frame::{CHUNK_BYTES, Frame, FrameError};
use stint_wire::host::{ErrorCode, Failure, Reply, Request};
use stint_wire::parcel::Subject;
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::time::timeout;

use super::Membership;
use crate::{Control, GuestStream, HostError};

pub(super) const UPLOADS_AT_ONCE: usize = 4;
const DOWNLOADS_AT_ONCE: usize = 8;
const UPLOAD_TIME: Duration = HOUR.saturating_mul(5);
/// What a killed server was uploading is deleted after this long.
const UNFINISHED_FOR: Duration = HOUR.saturating_mul(6);

pub type Download = BoxStream<'static, io::Result<Vec<u8>>>;

/// All that the control plane knows of the object store.
#[async_trait::async_trait]
pub trait Depot: Send + Sync {
    /// Succeeds if the store answers, and admits this host.
    async fn check(&self) -> io::Result<()>;
    fn put(&self, object: &str) -> Box<dyn Upload>;
    async fn get(&self, object: &str) -> io::Result<Download>;
    /// Succeeds if there is no such object.
    async fn delete(&self, object: &str) -> io::Result<()>;
}

#[async_trait::async_trait]
pub trait Upload: Send {
    async fn write(&mut self, bytes: Vec<u8>) -> io::Result<()>;
    /// Returns once the object is durable.
    async fn finish(self: Box<Self>) -> io::Result<()>;
    async fn abort(self: Box<Self>);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Up,
    Down,
}

type Lock = tokio::sync::Mutex<()>;

pub(super) struct Transfers {
    uploads: Semaphore,
    downloads: Semaphore,
    locks: Mutex<HashMap<(Subject, Direction), Weak<Lock>>>,
    /// When a boot last needed each snapshot or image.
    pub needed_at: Mutex<HashMap<Subject, Timestamp>>,
}

impl Default for Transfers {
    fn default() -> Self {
        let (uploads, downloads) = (Semaphore::new(UPLOADS_AT_ONCE), Semaphore::new(DOWNLOADS_AT_ONCE));
        Self { uploads, downloads, locks: Mutex::default(), needed_at: Mutex::default() }
    }
}

impl Transfers {
    /// Lets those who want the same transfer wait for the first.
    pub async fn turn(&self, subject: &Subject, direction: Direction) -> OwnedMutexGuard<()> {
        let lock = {
            let (mut locks, name) = (self.locks.lock(), (subject.clone(), direction));
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(name, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

pub(super) fn depot_failed(error: io::Error) -> Refusal {
    tracing::warn!(%error, "the object store failed");
    if error.kind() == io::ErrorKind::NotFound {
        return damaged("is missing");
    }
    Refusal::new(Code::HostUnavailable, "The host cannot use the object store.")
        .hint("Try again. If it persists, the server's log has the cause.")
}

fn damaged(problem: &str) -> Refusal {
    Refusal::new(Code::OperationFailed, format!("What this needs from the object store {problem}."))
        .hint("Restore the object there; the server's log names it.")
}

fn host_failed(frame: Result<Frame, FrameError>) -> Refusal {
    match frame.and_then(|frame| frame.parse()) {
        Ok(Reply::Failed(failure)) => HostError::Refused(failure),
        Ok(_) => HostError::out_of_turn(),
        Err(error) => HostError::Unreachable(error.to_string()),
    }
    .into()
}

fn hex(digest: Context) -> String {
    digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn send_up(mut from: Box<dyn GuestStream>, to: &mut dyn Upload) -> Result<String, Refusal> {
    let mut digest = Context::new(&SHA256);
    loop {
        match Frame::receive(&mut from).await {
            Ok(Frame::Data(bytes)) if bytes.is_empty() => return Ok(hex(digest)),
            Ok(Frame::Data(bytes)) => {
                digest.update(&bytes);
                to.write(bytes).await.map_err(depot_failed)?;
            }
            other => return Err(host_failed(other)),
        }
    }
}

impl Control {
    pub(super) async fn host_holds(&self, subject: &Subject) -> Result<bool, Refusal> {
        match self.0.host.call(Request::Holds(subject.clone())).await {
            Ok(_) => Ok(true),
            Err(HostError::Refused(Failure { code: ErrorCode::NotFound, .. })) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// The object is deleted again unless the caller has the store keep it.
    pub(super) async fn upload(&self, membership: &Membership, subject: Subject) -> Result<Parcel, Refusal> {
        let (depot, _slot) = (&membership.links()?.depot, membership.transfers.uploads.acquire().await);
        let object = format!("v1/{}/{}/{}", subject.kind(), subject.id(), self.0.environment.new_id());
        let (about, name, deadline) = (subject.clone(), object.clone(), self.now() + UNFINISHED_FOR);
        self.store().write_in(Scope::Rows, move |tx| Ok(tx.begin_parcel(&about, &name, deadline)?)).await?;
        let mut upload = depot.put(&object);
        let send = async {
            send_up(self.0.host.transfer(Request::Export(subject.clone())).await?, &mut *upload).await
        };
        let late = |_| Err(depot_failed(io::ErrorKind::TimedOut.into()));
        let outcome = match timeout(UPLOAD_TIME, send).await.unwrap_or_else(late) {
            Ok(sha256) => upload.finish().await.map(|()| sha256).map_err(depot_failed),
            Err(refusal) => {
                upload.abort().await;
                Err(refusal)
            }
        };
        if outcome.is_err() {
            self.give_up(object.clone()).await;
        }
        outcome.map(|sha256| Parcel { subject, object, sha256 })
    }

    /// Only hastens what its deadline would do.
    pub(super) async fn give_up(&self, object: String) {
        let _ = self.store().write_in(Scope::Rows, move |tx| Ok(tx.doom_object(&object)?)).await;
    }

    /// Says whether the object store had it. The host uses none of it unless all of it is as it was uploaded.
    pub(super) async fn download(&self, membership: &Membership, subject: &Subject) -> Result<bool, Refusal> {
        let (wanted, _slot) = (subject.clone(), membership.transfers.downloads.acquire().await);
        let Some(parcel) = self.store().look_up(move |tx| Ok(tx.parcel(&wanted)?)).await? else {
            return Ok(false);
        };
        let mut from = membership.links()?.depot.get(&parcel.object).await.map_err(depot_failed)?;
        let (mut to, mut digest) =
            (self.0.host.transfer(Request::Import(subject.clone())).await?, Context::new(&SHA256));
        let mut is_heard = true;
        // If the host gives up, the digest tells whether the object is to blame.
        while let Some(bytes) = from.next().await.transpose().map_err(depot_failed)? {
            digest.update(&bytes);
            for piece in bytes.chunks(CHUNK_BYTES) {
                is_heard = is_heard && Frame::Data(piece.to_vec()).send(&mut to).await.is_ok();
            }
        }
        if hex(digest) != parcel.sha256 {
            tracing::error!(object = parcel.object, "an object does not match its checksum");
            return Err(damaged("is damaged"));
        }
        let _ = Frame::Data(Vec::new()).send(&mut to).await;
        match Frame::receive(&mut to).await {
            Ok(frame) if matches!(frame.parse(), Ok(Reply::Done)) => Ok(true),
            other => Err(host_failed(other)),
        }
    }
}
