//! Custom images: pulling, importing and building them in sandboxes.
//!
//! Every source becomes a Dockerfile, then a plan of steps, which an ordinary sandbox of the calling key
//! carries out. Layers are unpacked only there, so a build is metered and confined like any other work.

#![forbid(unsafe_code)]

mod archive;
mod budget;
mod built_in;
mod cache;
mod catalog;
mod context;
mod dockerfile;
mod guest;
mod job;
mod log;
mod logins;
mod oci;
mod plan;
mod registry;
mod request;
mod runner;
mod spool;
mod start;
mod sweep;
mod uploads;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
pub use context::Dockerignore;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
pub use registry::reference::DefaultRegistry;
pub use request::{File, NewImage, Recipe, Source};
pub use start::Started;
use stint_control::Control;
use stint_core::address::Reachable;
use stint_core::image::ImageId;
use stint_core::{Code, Refusal};
pub use stint_store::ImageFilter;
use stint_store::Store;
use tokio::sync::{Notify, RwLock, Semaphore, watch};
pub use uploads::Upload;

type Result<T, E = Refusal> = std::result::Result<T, E>;
type Body = BoxStream<'static, Result<Bytes>>;

const BUILDS_AT_ONCE: usize = 8;

pub struct Config {
    pub data_dir: PathBuf,
    pub cache_dir: PathBuf,
    pub reachable: Reachable,
    /// Where the API listens, which no build may reach.
    pub api: SocketAddr,
    pub default_registry: Option<DefaultRegistry>,
}

#[derive(Clone)]
pub struct Images(Arc<Shared>);

struct Shared {
    control: Control,
    config: Config,
    slots: Semaphore,
    /// The builds of this process, and what cancels each.
    jobs: Mutex<HashMap<ImageId, Arc<Notify>>>,
    /// Changes whenever a log grows or a build ends.
    progress: watch::Sender<()>,
    /// Shared by builds while the host has an image file that no record names yet.
    publishing: RwLock<()>,
    built_in: Mutex<HashMap<&'static str, built_in::Build>>,
}

impl Images {
    /// Fails the builds that an earlier server left unfinished. Spawn [`Images::run`] next.
    pub async fn open(control: Control, config: Config) -> Result<Self> {
        let (jobs, progress, publishing, built_in) = Default::default();
        let slots = Semaphore::new(BUILDS_AT_ONCE);
        let images = Self(Arc::new(Shared { control, config, slots, jobs, progress, publishing, built_in }));
        images.fail_orphans().await?;
        Ok(images)
    }

    fn control(&self) -> &Control {
        &self.0.control
    }

    fn store(&self) -> &Store {
        self.control().store()
    }

    fn directory(&self) -> PathBuf {
        self.0.config.data_dir.join("images")
    }
}

/// Why a build cannot go on.
fn failed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidRequest, format!("{cause}."))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let interrupted = |_| Refusal::new(Code::InternalError, "The operation was interrupted.");
    tokio::task::spawn_blocking(work).await.map_err(interrupted)?
}

async fn collect(mut body: Body, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(piece) = body.next().await.transpose()? {
        bytes.extend(piece);
        if bytes.len() as u64 > limit {
            return Err(failed(format!("A document of the image is larger than {} MiB", limit >> 20)));
        }
    }
    Ok(bytes)
}

fn body_of(bytes: impl Into<Bytes>) -> Body {
    futures_util::stream::iter([Ok(bytes.into())]).boxed()
}
