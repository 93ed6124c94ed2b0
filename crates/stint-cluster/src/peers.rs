//! HTTP to other hosts, over mutual TLS, on connections that are kept.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Response, Uri, Version};
use futures_util::future::BoxFuture;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::net::sockopt;
use stint_control::cluster::{Answer, Peers, Question};
use stint_core::{Code, Refusal};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::identity::{Identity, NAME};

pub const QUESTION_PATH: &str = "/peer/v1";

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// Below the time after which a host closes an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(60);
const IDLE_PER_HOST: usize = 64;
/// A host that acknowledges nothing for this long is gone.
const SILENCE_MS: u32 = 60_000;
const PROBE_GAP: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SendError {
    /// The host has seen nothing of the request.
    Unsent,
    Broken,
}

impl From<SendError> for Refusal {
    fn from(error: SendError) -> Self {
        let message = match error {
            SendError::Unsent => "The host that has it cannot be reached.",
            SendError::Broken => "The host that has it did not answer.",
        };
        Refusal::new(Code::HostUnavailable, message)
            .hint("Try again. `stint host ls` shows each host's state.")
    }
}

#[derive(Clone)]
pub struct PeerClient(Client<Connector, Body>);

impl PeerClient {
    pub fn new(identity: &Identity) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .pool_max_idle_per_host(IDLE_PER_HOST);
        // The host that a client named decides what a preview is, and goes into links.
        Self(builder.set_host(false).build(Connector(identity.client.clone().into())))
    }

    pub async fn send(&self, address: &str, mut request: Request<Body>) -> Result<Response<Body>, SendError> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let uri = Uri::builder().scheme("https").authority(address).path_and_query(target).build();
        (*request.uri_mut(), *request.version_mut()) =
            (uri.map_err(|_| SendError::Unsent)?, Version::HTTP_11);
        match self.0.request(request).await {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) if error.is_connect() => Err(SendError::Unsent),
            Err(_) => Err(SendError::Broken),
        }
    }
}

#[async_trait::async_trait]
impl Peers for PeerClient {
    async fn ask(&self, address: &str, question: Question) -> Result<Answer, Refusal> {
        let request = Request::post(QUESTION_PATH).body(serde_json::json!(question).to_string().into());
        let response = self.send(address, request.map_err(|_| SendError::Unsent)?).await?;
        let is_answer = response.status().is_success();
        let body =
            axum::body::to_bytes(response.into_body(), MAX_ANSWER_BYTES).await.ok().filter(|_| is_answer);
        Ok(body.and_then(|body| serde_json::from_slice(&body).ok()).ok_or(SendError::Broken)?)
    }
}

#[derive(Clone)]
struct Connector(TlsConnector);

impl tower_service::Service<Uri> for Connector {
    type Response = Line;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Line>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let tls = self.0.clone();
        let connect = async move {
            let stream = TcpStream::connect(uri.authority().map_or("", |address| address.as_str())).await?;
            stream.set_nodelay(true)?;
            sockopt::set_socket_keepalive(&stream, true)?;
            sockopt::set_tcp_keepidle(&stream, PROBE_GAP)?;
            sockopt::set_tcp_keepintvl(&stream, PROBE_GAP)?;
            sockopt::set_tcp_user_timeout(&stream, SILENCE_MS)?;
            Ok(Line(TokioIo::new(tls.connect(NAME.try_into().map_err(io::Error::other)?, stream).await?)))
        };
        Box::pin(async move { timeout(CONNECT_TIME, connect).await? })
    }
}

struct Line(TokioIo<TlsStream<TcpStream>>);

impl Connection for Line {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Line {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl Write for Line {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
