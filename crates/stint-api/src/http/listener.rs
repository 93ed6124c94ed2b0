//! Accepting connections, in plain text or TLS.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

use super::cord::Cord;
use crate::App;

const MAX_CONNECTIONS: u32 = 4_096;
/// Bounds a request's line and headers, and what is queued for a slow reader.
const BUFFER_BYTES: usize = 128 << 10;
/// For a request's headers, and so also for an idle connection.
const HEADER_TIME: Duration = Duration::from_secs(75);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A peer that takes no bytes for this long is dropped, so that it cannot keep a sandbox awake for good.
const STALL_MS: u32 = 600_000;
const PROBE_AFTER: Duration = Duration::from_secs(60);
/// How long requests in progress get when the server ends.
const PARTING_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {0}; choose another address with --listen")]
    Bind(SocketAddr, #[source] io::Error),
    #[error("cannot read a PEM {what} from {}", path.display())]
    Pem { what: &'static str, path: PathBuf, source: pem::Error },
    #[error("cannot use the TLS certificate with this key")]
    Tls(#[from] rustls::Error),
}

/// A certificate chain and its key.
pub struct Tls(TlsAcceptor);

impl From<Arc<ServerConfig>> for Tls {
    fn from(config: Arc<ServerConfig>) -> Self {
        Self(config.into())
    }
}

impl Tls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, ListenError> {
        let chain = read_pem("certificate", certificate, |text| {
            let chain: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        })?;
        let key = read_pem("private key", key, PrivateKeyDer::from_pem_slice)?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is light to build")]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

fn read_pem<T>(
    what: &'static str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, ListenError> {
    std::fs::read(path)
        .map_err(pem::Error::Io)
        .and_then(|text| parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)))
        .map_err(|source| ListenError::Pem { what, path: path.to_owned(), source })
}

/// An address that is claimed, but refuses connections until [`Port::open`].
pub struct Port {
    socket: TcpSocket,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Port {
    pub fn claim(address: SocketAddr, tls: Option<Tls>) -> Result<Self, ListenError> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Accepted connections inherit these.
            socket.set_nodelay(true)?;
            socket.set_keepalive(true)?;
            sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
            sockopt::set_tcp_user_timeout(&socket, STALL_MS)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket, tls })
        };
        bind().map_err(|error| ListenError::Bind(address, error))
    }

    /// With the port that the kernel chose, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn open(self) -> Result<Listener, ListenError> {
        let Self { socket, address, tls } = self;
        let socket = socket.listen(MAX_CONNECTIONS).map_err(|error| ListenError::Bind(address, error))?;
        Ok(Listener { socket, tls: tls.map(|tls| tls.0) })
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// Serves until `shutdown`, and then gives requests in progress a moment to finish.
    pub async fn serve(self, app: App, shutdown: impl Future<Output = ()>) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let (end, ending) = watch::channel(());
        tokio::select! {
            () = self.accept(app, &places, ending) => {}
            () = shutdown => {}
        }
        drop(end);
        let _ = timeout(PARTING_TIME, places.acquire_many(MAX_CONNECTIONS)).await;
    }

    async fn accept(self, app: App, places: &Arc<Semaphore>, ending: watch::Receiver<()>) {
        while let Ok(place) = places.clone().acquire_owned().await {
            let (stream, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (tls, app, ending) = (self.tls.clone(), app.clone(), ending.clone());
            tokio::spawn(async move {
                let Some(tls) = tls else { return converse((stream, place), peer, app, ending).await };
                if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, tls.accept(stream)).await {
                    converse((stream, place), peer, app, ending).await;
                }
            });
        }
    }
}

/// A connection's share of [`MAX_CONNECTIONS`]. A handler that takes the connection over keeps it.
#[derive(Clone)]
pub struct Place(#[expect(dead_code, reason = "held until dropped")] Arc<OwnedSemaphorePermit>);

async fn converse(
    (stream, place): (impl AsyncRead + AsyncWrite + Send + Unpin + 'static, OwnedSemaphorePermit),
    peer: SocketAddr,
    app: App,
    mut ending: watch::Receiver<()>,
) {
    let place = Place(Arc::new(place));
    let (stream, cord) = Cord::attach(stream);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        request.extensions_mut().insert(place.clone());
        request.extensions_mut().insert(cord.clone());
        app.clone().answer(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    tokio::pin!(connection);
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = ending.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
