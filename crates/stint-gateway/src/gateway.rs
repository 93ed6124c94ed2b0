//! What the sandboxes of one data directory share.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Resource;
use stint_wire::network::{GatewaySettings, LogEntry, Network, Traffic};
use tokio::runtime::Handle;

use crate::error::{Context, Result};
use crate::link::Link;
use crate::log::Log;
use crate::meter::Meter;
use crate::namespace::{Namespace, Namespaces};
use crate::policy::{Policy, Stored};
use crate::quota::Supply;
use crate::relay::Pipes;
use crate::secrets::Authority;
use crate::store::{self, SETTINGS, SandboxFiles};
use crate::upstream::Upstream;

/// A connection takes two descriptors, so traffic can take two fifths of them.
const DESCRIPTORS_PER_CONNECTION: u64 = 5;
const MOST_CONNECTIONS: u64 = 65_536;
const MOST_PIPES: usize = 256;

pub struct Gateway {
    pub(crate) runtime: Handle,
    pub(crate) namespaces: Namespaces,
    pub(crate) authority: Authority,
    pub(crate) pipes: Pipes,
    pub(crate) socket_supply: Arc<Supply>,
    pub(crate) pipe_supply: Arc<Supply>,
    directory: PathBuf,
    upstream: Mutex<Arc<Upstream>>,
    alert: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Gateway {
    /// Traffic is moved on `runtime`, which must have threads of its own. `alert` gets the id of a sandbox
    /// that needs a new grant, and must not block.
    pub fn open(
        data_dir: &Path,
        runtime: Handle,
        alert: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let directory = data_dir.join(store::DIRECTORY);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)
            .to("create the gateway's directory")?;
        let settings = store::load(&directory.join(SETTINGS)).unwrap_or_default();
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let connections = (descriptors / DESCRIPTORS_PER_CONNECTION).min(MOST_CONNECTIONS);
        Ok(Arc::new(Self {
            runtime,
            namespaces: Namespaces::new()?,
            authority: Authority::open(&directory).to("prepare the gateway's certificate authority")?,
            pipes: Pipes::default(),
            socket_supply: Supply::new(connections.try_into().unwrap_or(usize::MAX)),
            pipe_supply: Supply::new(MOST_PIPES),
            upstream: Mutex::new(Arc::new(Upstream::new(&settings)?)),
            alert: Arc::new(alert),
            directory,
        }))
    }

    /// Applies to new connections, and is kept for the next host process, less the proxy's password.
    pub fn configure(&self, settings: &GatewaySettings) -> Result<()> {
        let mut current = self.upstream.lock();
        *current = Arc::new(Upstream::new(settings)?);
        let proxy = current.proxy.as_ref().map(|proxy| format!("http://{}", proxy.endpoint));
        let (path, kept) = (self.directory.join(SETTINGS), GatewaySettings { proxy, ..settings.clone() });
        if store::load::<GatewaySettings>(&path).unwrap_or_default() == kept {
            return Ok(());
        }
        store::save(&path, &kept).to("save the network settings")
    }

    /// Opens the network of a namespace whose `lo` is up. Nothing moves until [`Link::grant`].
    ///
    /// Without `network`, the rules last set for `id` apply. Counters carry on if `boot` was attached before.
    pub fn attach(
        self: &Arc<Self>,
        id: &str,
        boot: u32,
        namespace: Namespace,
        network: Option<&Network>,
    ) -> Result<Link> {
        let files = self.files(id);
        let policy = match network {
            Some(network) => {
                let policy = Policy::new(network)?;
                self.store_rules(id, network)?;
                policy
            }
            None => Policy::resume(store::load(&files.rules))?,
        };
        let (alert, id) = (self.alert.clone(), id.to_owned());
        let meter = Meter::new(files.meter.clone(), boot, move || alert(&id));
        Link::open(self, namespace, files, meter, policy)
    }

    /// For a sandbox that is not attached, whose next [`Gateway::attach`] then starts under them.
    pub fn store_rules(&self, id: &str, network: &Network) -> Result<()> {
        store::save_in_place(&self.files(id).rules, &Stored::of(network)).to("save the network rules")
    }

    /// Of a sandbox that is not attached.
    pub fn stored_traffic(&self, id: &str, boot: u32) -> Traffic {
        Meter::stored(&self.files(id).meter, boot)
    }

    /// Of a sandbox that is not attached.
    pub fn stored_log(&self, id: &str) -> Vec<LogEntry> {
        Log::new(self.files(id).log).entries()
    }

    /// Removes what is kept of a sandbox that is not attached.
    pub fn forget(&self, id: &str) -> Result<()> {
        self.files(id).remove().to("remove a sandbox's network files")
    }

    /// Copies what is kept of a sandbox that is not attached into a new directory.
    pub fn copy_files_to(&self, id: &str, directory: &Path) -> Result<()> {
        let copied = DirBuilder::new()
            .create(directory)
            .and_then(|()| self.files(id).copy_to(&SandboxFiles::new(directory, id)));
        copied.to("copy a sandbox's network files")
    }

    /// Undoes [`Gateway::copy_files_to`], on any host.
    pub fn take_files_from(&self, id: &str, directory: &Path) -> Result<()> {
        SandboxFiles::new(directory, id).copy_to(&self.files(id)).to("copy a sandbox's network files")
    }

    /// In PEM.
    pub fn authority_certificate(&self) -> &str {
        &self.authority.certificate
    }

    pub(crate) fn upstream(&self) -> Arc<Upstream> {
        self.upstream.lock().clone()
    }

    fn files(&self, id: &str) -> SandboxFiles {
        SandboxFiles::new(&self.directory, id)
    }
}
