//! One connection from a guest, from its accept to its end.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stint_core::network::Name;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::time::{sleep, timeout};

use crate::greeting::Greeting;
use crate::link::Sandbox;
use crate::meter::Direction;
use crate::namespace::{Attachment, DNS_PORT};
use crate::policy::Policy;
use crate::refusal::Refused;
use crate::relay::{self, Cut, Socket};
use crate::{dns, secrets};

const HTTPS_PORT: u16 = 443;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_ADDRESSES_TRIED: usize = 3;
/// Behind a proxy, the host may have no resolver that answers.
const LOOK_UP_BEFORE_PROXY: Duration = Duration::from_secs(1);
/// For the server to send secrets again, after the host process has restarted.
const SECRETS_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn accept_all(sandbox: Arc<Sandbox>, listener: TcpListener, _steering: Attachment) {
    loop {
        match listener.accept().await {
            Ok((guest, _)) => drop(admit(&sandbox, guest)),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a sandbox's connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
        sandbox.connection_pace.wait().await;
    }
}

fn admit(sandbox: &Arc<Sandbox>, guest: TcpStream) -> io::Result<()> {
    relay::prepare(&guest)?;
    let SocketAddr::V4(asked) = guest.local_addr()? else { return Ok(()) };
    let name = sandbox.names().name_of(*asked.ip());
    let connection = Connection {
        sandbox: sandbox.clone(),
        host: name.as_ref().map_or_else(|| asked.ip().to_string(), Name::to_string),
        address: Mutex::new(name.is_none().then_some(*asked.ip())),
        port: asked.port(),
        name,
    };
    match sandbox.connections.take() {
        Some(permit) => sandbox.spawn(async move {
            connection.serve(guest).await;
            drop(permit);
        }),
        None => connection.refuse(Refused::TooManyConnections, Some(guest)),
    }
    Ok(())
}

struct Connection {
    sandbox: Arc<Sandbox>,
    /// As the guest asked for it.
    host: String,
    name: Option<Name>,
    /// For a name, known once it is being dialled.
    address: Mutex<Option<Ipv4Addr>>,
    port: u16,
}

impl Connection {
    async fn serve(&self, guest: TcpStream) {
        if self.port == DNS_PORT {
            let _ = dns::serve_tcp(&self.sandbox, guest).await;
            return;
        }
        // Emptied once the guest can no longer be told of a refusal.
        let mut guest = Some(guest);
        let (policy, mut notice) = self.sandbox.subscribe();
        let forbidden = async {
            let mut verdict = self.check(&policy);
            drop(policy);
            while verdict.is_ok() {
                let _ = notice.changed().await;
                let (policy, next) = self.sandbox.subscribe();
                verdict = self.check(&policy);
                if verdict.is_ok() {
                    notice = next;
                }
            }
            verdict
        };
        let outcome = tokio::select! {
            biased;
            verdict = forbidden => verdict.map_err(Cut::from),
            outcome = Box::pin(self.pass_on(&mut guest)) => outcome,
        };
        if let Err(Cut::Refused(refused)) = outcome {
            self.refuse(refused, guest.take());
        }
        // Whoever changed the rules waits for this.
        drop(notice);
    }

    fn check(&self, policy: &Policy) -> Result<(), Refused> {
        policy.admits(self.name.as_ref(), *self.address.lock(), self.port)
    }

    fn refuse(&self, refused: Refused, guest: Option<TcpStream>) {
        self.sandbox.log.note(&self.host, Some(self.port), Some(&refused));
        if let Some((guest, permit)) = guest.zip(self.sandbox.refusals.take()) {
            self.sandbox.spawn(async move {
                let _ = refused.tell(guest).await;
                drop(permit);
            });
        }
    }

    async fn pass_on(&self, guest: &mut Option<TcpStream>) -> Result<(), Cut> {
        let sandbox = &*self.sandbox;
        sandbox.meter.await_room(Direction::Sent, 1).await?;
        let secret_host = self
            .name
            .as_ref()
            .filter(|name| self.port == HTTPS_PORT && sandbox.policy().has_secret_for(name));
        if secret_host.is_some() {
            let lost = |_| Refused::Secret("the server has not yet sent it to the restarted host process");
            timeout(SECRETS_TIMEOUT, sandbox.await_secrets()).await.map_err(lost)?;
        }
        let outside = self.dial().await?;
        relay::prepare(&outside)?;
        let tally = sandbox.log.note(&self.host, Some(self.port), None);
        let guest = guest.take().ok_or(Cut::Broken)?;

        let Some(name) = secret_host else {
            return sandbox
                .relay(Socket::Tcp(&guest), Socket::Tcp(&outside), Some(&tally))
                .run(self.screen(&guest))
                .await;
        };
        // The same relay meters what the gateway itself says upstream.
        let _permit = sandbox.connections.take().ok_or(Refused::TooManyConnections)?;
        let (near, far) = UnixStream::pair()?;
        let relayed = async move {
            sandbox
                .relay(Socket::Unix(&far), Socket::Tcp(&outside), Some(&tally))
                .run(async { Ok(Vec::new()) })
                .await
        };
        let mut intercepted = Box::pin(secrets::intercept(sandbox, name, guest, near));
        tokio::select! {
            outcome = &mut intercepted => outcome,
            outcome = relayed => match outcome {
                Err(Cut::Refused(refused)) => Err(refused.into()),
                _ => intercepted.await,
            },
        }
    }

    /// Holds back the guest's first bytes until the host that they name has passed the rules too.
    async fn screen(&self, guest: &TcpStream) -> Result<Vec<u8>, Cut> {
        if !self.sandbox.policy().is_selective {
            return Ok(Vec::new());
        }
        let (greeting, bytes) = Greeting::read(guest).await?;
        let admits = |name| self.sandbox.policy().admits(name, *self.address.lock(), self.port).is_ok();
        let refused = match &greeting {
            Greeting::Names(name) if !admits(Some(name)) => Refused::Fronted(name.to_string()),
            Greeting::Unreadable if !admits(None) => {
                Refused::Fronted("a host that cannot be read".to_owned())
            }
            _ => return Ok(bytes),
        };
        if let Some(answer) = refused.answer_to(&bytes) {
            let _ = guest.try_write(&answer);
            relay::close_gently(guest);
        }
        Err(refused.into())
    }

    async fn dial(&self) -> Result<TcpStream, Refused> {
        let upstream = self.sandbox.gateway.upstream();
        let addresses = match (&self.name, &upstream.proxy) {
            (None, _) => Vec::from_iter(*self.address.lock()),
            (Some(name), None) => dns::addresses(&self.sandbox, name).await?,
            (Some(name), Some(proxy)) => {
                match timeout(LOOK_UP_BEFORE_PROXY, dns::addresses(&self.sandbox, name)).await {
                    Ok(Ok(addresses)) if !addresses.is_empty() => addresses,
                    Ok(Err(refused))
                        if !matches!(refused, Refused::NoSuchName | Refused::LookUpFailed(_)) =>
                    {
                        return Err(refused);
                    }
                    _ => return reach(proxy.connect(&self.host, self.port)).await,
                }
            }
        };
        // The proxy picks an address for itself, so all of them must pass.
        let mut ways = Vec::new();
        let mut refusal = Refused::NoSuchName;
        for address in addresses {
            let admitted = self.sandbox.policy().admits(self.name.as_ref(), Some(address), self.port);
            match admitted.and_then(|()| upstream.way_to(address, self.port)) {
                Ok(proxy) => ways.push((address, proxy)),
                Err(refused) if upstream.proxy.is_some() => return Err(refused),
                Err(refused) => refusal = refused,
            }
        }
        for (address, proxy) in ways.into_iter().take(MOST_ADDRESSES_TRIED) {
            *self.address.lock() = Some(address);
            self.check(&self.sandbox.policy())?;
            match proxy {
                Some(proxy) => return reach(proxy.connect(&self.host, self.port)).await,
                None => match reach(TcpStream::connect((address, self.port))).await {
                    Ok(stream) => return Ok(stream),
                    Err(refused) => refusal = refused,
                },
            }
        }
        Err(refusal)
    }
}

async fn reach(connecting: impl Future<Output = io::Result<TcpStream>>) -> Result<TcpStream, Refused> {
    let connected = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
    connected.map_err(|error| Refused::Unreachable(error.to_string()))
}
