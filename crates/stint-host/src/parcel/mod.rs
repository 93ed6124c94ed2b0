//! Sending what this host keeps to the object store, and taking it back in. `docs/cluster.md` has the format.

mod body;
mod export;
mod format;
mod import;
mod room;

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

pub use room::PROCESSOR;
use stint_wire::frame::Frame;
use stint_wire::host::{Condition, Reply};
use stint_wire::parcel::Subject;

use crate::error::{Context, HostError, Result};
use crate::host::Host;
use crate::storage::open_image;

/// Beside a sandbox's disk and memory: its record, and the gateway's files.
const RECORD: &str = "record";
const NETWORK: &str = "network";
/// A server that moves nothing for this long has given up.
const STALL: Duration = Duration::from_secs(600);

impl Host {
    pub async fn holds(&self, subject: &Subject) -> Result<()> {
        let pool = &self.machine.pool;
        let holds = match subject {
            Subject::Sandbox(id) => self.turn(id).await?.record.condition != Condition::Destroyed,
            Subject::Snapshot(id) => pool.snapshots.contains(id),
            Subject::Volume(id) => pool.volumes.item(id).is_some(),
            Subject::Image(id) => open_image(&self.machine.data.path, id).is_ok(),
        };
        holds
            .then_some(())
            .ok_or_else(|| HostError::Missing(format!("this host has no such {}", subject.kind())))
    }
}

/// Answers the call, and returns its connection for a thread that may block.
fn accept(stream: tokio::net::UnixStream) -> Result<Arc<UnixStream>> {
    let accept = || {
        let mut stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(STALL))?;
        stream.set_write_timeout(Some(STALL))?;
        Frame::message(&Reply::Done).and_then(|done| done.write(&mut stream)).map_err(format::broken)?;
        std::io::Result::Ok(Arc::new(stream))
    };
    accept().to("answer the server")
}

/// The last word on a connection.
async fn conclude(stream: Arc<UnixStream>, outcome: Result<()>) {
    let reply = outcome.map_or_else(|error| Reply::Failed(error.into()), |()| Reply::Done);
    let _ = tokio::task::spawn_blocking(move || Frame::message(&reply)?.write(&mut &*stream)).await;
}
