//! The gateway of one boot of one sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use stint_wire::network::{LogEntry, Network, Traffic, TrafficGrant};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket, UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::dns::names::Names;
use crate::error::{Context, GatewayError, Result};
use crate::gateway::Gateway;
use crate::log::{Log, Tally};
use crate::meter::{Direction, Meter};
use crate::namespace::{Foothold, Namespace, inside};
use crate::policy::{Policy, Stored};
use crate::quota::{Pace, Permit, Quota};
use crate::refusal::Refused;
use crate::relay::{self, Relay, Socket};
use crate::store::{self, SandboxFiles};
use crate::{calls, connection, dns};

const MOST_CONNECTIONS: usize = 512;
const MOST_TUNNELS: usize = 256;
/// Refused connections that are being told why. Any more are reset.
const MOST_REFUSALS: usize = 64;
const MOST_PIPES: usize = 16;
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(10);

/// What a sandbox's connections and look-ups share.
pub(crate) struct Sandbox {
    pub gateway: Arc<Gateway>,
    pub meter: Meter,
    pub log: Log,
    pub connections: Arc<Quota>,
    pub refusals: Arc<Quota>,
    pub look_ups: Arc<Quota>,
    pub connection_pace: Pace,
    pub look_up_pace: Pace,
    tunnels: Arc<Quota>,
    pipes: Arc<Quota>,
    policy: Mutex<Arc<Policy>>,
    names: OnceLock<Mutex<Names>>,
    files: SandboxFiles,
    /// Every task holds a receiver, and ends when this turns true.
    closed: watch::Sender<bool>,
}

impl Sandbox {
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.lock().clone()
    }

    /// The policy, and the notice of its end, which a change of rules waits to see dropped.
    pub fn subscribe(&self) -> (Arc<Policy>, watch::Receiver<()>) {
        let policy = self.policy.lock();
        (policy.clone(), policy.superseded.subscribe())
    }

    pub async fn await_secrets(&self) {
        loop {
            let (policy, mut notice) = self.subscribe();
            if policy.complete {
                return;
            }
            let _ = notice.changed().await;
        }
    }

    pub fn names(&self) -> MutexGuard<'_, Names> {
        self.names.get_or_init(|| Mutex::new(Names::load(self.files.names.clone()))).lock()
    }

    pub fn relay<'a>(
        &'a self,
        guest: Socket<'a>,
        outside: Socket<'a>,
        tally: Option<&'a Tally>,
    ) -> Relay<'a> {
        Relay {
            guest,
            outside,
            tally,
            meter: &self.meter,
            pipes: &self.gateway.pipes,
            pipe_quota: &self.pipes,
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut closed = self.closed.subscribe();
        self.gateway.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = closed.wait_for(|closed| *closed) => {}
                () = task => {}
            }
        });
    }
}

/// Dropping it closes the sandbox's network.
pub struct Link {
    sandbox: Arc<Sandbox>,
    namespace: Arc<OwnedFd>,
    wired: bool,
}

impl Link {
    pub(crate) fn open(
        gateway: &Arc<Gateway>,
        namespace: Namespace,
        files: SandboxFiles,
        meter: Meter,
        policy: Policy,
    ) -> Result<Self> {
        let Foothold { listener, dns, steering } = gateway.namespaces.settle(&namespace)?;
        let _runtime = gateway.runtime.enter();
        let listener = TcpListener::from_std(listener).to("watch the sandbox's listener")?;
        let dns = UdpSocket::from_std(dns).to("watch the sandbox's name server")?;
        let sockets = |most| Quota::new(&gateway.socket_supply, most);
        let sandbox = Arc::new(Sandbox {
            gateway: gateway.clone(),
            meter,
            log: Log::new(files.log.clone()),
            connections: sockets(MOST_CONNECTIONS),
            refusals: sockets(MOST_REFUSALS),
            look_ups: sockets(2 * dns::MOST_LOOK_UPS),
            connection_pace: Pace::default(),
            look_up_pace: Pace::default(),
            tunnels: sockets(MOST_TUNNELS),
            pipes: Quota::new(&gateway.pipe_supply, MOST_PIPES),
            policy: Mutex::new(Arc::new(policy)),
            names: OnceLock::new(),
            files,
            closed: watch::Sender::new(false),
        });
        let own = sandbox.clone();
        sandbox.spawn(async move {
            let connections = connection::accept_all(own.clone(), listener, steering);
            tokio::join!(connections, dns::serve_udp(own.clone(), dns), keep_log(own));
        });
        Ok(Self { sandbox, namespace: namespace.fd.into(), wired: namespace.wired })
    }

    /// Passes every connection to `listener` on to a wired guest's control port, until the link closes.
    pub fn relay_calls(&self, listener: std::os::unix::net::UnixListener) -> Result<()> {
        let _runtime = self.sandbox.gateway.runtime.enter();
        let listener = listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener));
        let listener = listener.to("watch the guest's socket")?;
        self.sandbox.spawn(calls::relay_all(self.sandbox.clone(), self.namespace.clone(), listener));
        Ok(())
    }

    pub fn grant(&self, grant: TrafficGrant) {
        self.sandbox.meter.grant(grant);
    }

    pub fn traffic(&self) -> Traffic {
        self.sandbox.meter.traffic()
    }

    /// `None` until [`Link::set_network`] has brought back what a restart lost.
    pub fn network_version(&self) -> Option<u64> {
        Some(self.sandbox.policy()).filter(|policy| policy.complete).map(|policy| policy.version)
    }

    pub fn log(&self) -> Vec<LogEntry> {
        self.sandbox.log.entries()
    }

    /// Returns once forbidden connections are cut. An older version changes nothing. Calls must not overlap.
    pub async fn set_network(&self, network: Network) -> Result<()> {
        let sandbox = self.sandbox.clone();
        let change = self.sandbox.gateway.runtime.spawn_blocking(move || {
            if network.version < sandbox.policy().version {
                return Ok(None);
            }
            let policy = Arc::new(Policy::new(&network)?);
            if let Err(error) = store::save(&sandbox.files.rules, &Stored::of(&network)) {
                // The new rules hold all the same. A restart must not bring back the old ones.
                tracing::error!(%error, "cannot save a sandbox's network rules");
                std::fs::remove_file(&sandbox.files.rules).to("remove the old network rules")?;
            }
            Ok(Some(std::mem::replace(&mut *sandbox.policy.lock(), policy)))
        });
        if let Some(old) = change.await.to("change the network rules")?? {
            old.superseded.send_replace(());
            old.superseded.closed().await;
        }
        Ok(())
    }

    /// Connects to a port on the guest's loopback.
    pub async fn tunnel(&self, port: u16) -> Result<Tunnel> {
        let limit = |refused: Refused| GatewayError::Limit(refused.to_string());
        let sandbox = self.sandbox.clone();
        let permit = sandbox.tunnels.take().ok_or(Refused::TooManyConnections).map_err(limit)?;
        sandbox.meter.await_room(Direction::Sent, 1).await.map_err(limit)?;
        let guest = if self.wired {
            timeout(TUNNEL_TIMEOUT, calls::connect(&self.namespace, port)).await.ok().flatten()
        } else {
            self.connect_on_loopback(port).await?
        };
        let guest = guest.ok_or(GatewayError::PortClosed(port))?;
        let guest = relay::prepare(&guest).and_then(|()| guest.into_std()).to("prepare a tunnel")?;
        Ok(Tunnel { sandbox, guest, permit })
    }

    async fn connect_on_loopback(&self, port: u16) -> Result<Option<TcpStream>> {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let new = if address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
            let socket = match inside(self.namespace.as_fd(), new) {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => continue,
                other => other.to("make a socket in the sandbox")?,
            };
            // A socket whose port happens to be the one it dials connects to itself.
            if let Ok(Ok(guest)) = timeout(TUNNEL_TIMEOUT, socket.connect((address, port).into())).await
                && guest.local_addr().is_ok_and(|own| own.port() != port)
            {
                return Ok(Some(guest));
            }
        }
        Ok(None)
    }

    /// Stops all traffic at once, and makes [`Link::traffic`] final.
    pub fn close(&self) {
        self.sandbox.meter.close();
        self.sandbox.closed.send_replace(true);
    }

    /// Closes, and blocks until the gateway has no socket left in the namespace and the log is saved.
    /// The same boot can be attached again.
    pub fn detach(&self) {
        self.close();
        self.sandbox.gateway.runtime.block_on(self.sandbox.closed.closed());
        self.sandbox.log.save();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

async fn keep_log(sandbox: Arc<Sandbox>) {
    loop {
        sandbox.log.due().await;
        let sandbox = sandbox.clone();
        let _ = tokio::task::spawn_blocking(move || sandbox.log.save()).await;
    }
}

/// A connection to a guest's port that has no other end yet.
pub struct Tunnel {
    sandbox: Arc<Sandbox>,
    guest: std::net::TcpStream,
    permit: Permit,
}

impl Tunnel {
    /// Relays in the background. `outside` must be non-blocking.
    pub fn join(self, outside: std::os::unix::net::UnixStream) {
        let Self { sandbox, guest, permit } = self;
        sandbox.clone().spawn(async move {
            if let (Ok(guest), Ok(outside)) = (TcpStream::from_std(guest), UnixStream::from_std(outside)) {
                let relay = sandbox.relay(Socket::Tcp(&guest), Socket::Unix(&outside), None);
                let _ = relay.run(async { Ok(Vec::new()) }).await;
            }
            drop(permit);
        });
    }
}
