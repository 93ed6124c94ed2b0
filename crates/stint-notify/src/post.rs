//! One attempt at a webhook: a connection of its own to a checked address, with no proxy and no redirect.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use stint_control::Webhooks;
use stint_core::webhook::{Delivery, Webhook};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Position;

use crate::signature;

/// How long one address may take while there is another to try.
const CONNECT_TIME: Duration = Duration::from_secs(3);
const MAX_ANSWER_HEAD_BYTES: usize = 64 << 10;

/// Trusts the system's store, or `SSL_CERT_FILE` and `SSL_CERT_DIR` where they are set.
static TLS: LazyLock<Result<TlsConnector, rustls::Error>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "ring is the provider that builds without CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
});

/// Gives the answer's status. An error quotes neither the URL nor the answer.
pub async fn send(webhooks: &Webhooks, webhook: &Webhook, delivery: &Delivery) -> Result<u16, String> {
    let secrets = webhooks.signing_secrets(webhook).map_err(failed("Rotate the webhook's secret"))?;
    let target = webhooks.target(&webhook.url).await.map_err(|refusal| refusal.to_string())?;
    let request = Request::post(&target.url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &target.url[Position::BeforeHost..Position::AfterPort])
        .header(header::CONNECTION, "close")
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, concat!("Stint/", env!("CARGO_PKG_VERSION")))
        .header("Runtime-Signature", signature::header(&secrets, webhooks.now(), &delivery.body))
        .header("Runtime-Webhook-Id", delivery.event.to_string())
        .header("Runtime-Event-Type", &delivery.kind)
        .header("Runtime-Delivery-Id", delivery.id.to_string())
        .header("Runtime-Delivery-Attempt", delivery.attempts + 1)
        .body(delivery.body.clone())
        .map_err(failed("The URL cannot be requested"))?;
    let stream = connect(&target.addresses).await.map_err(failed("The connection failed"))?;
    if target.url.scheme() == "http" {
        return exchange(stream, request).await;
    }
    let host = target.url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let name = ServerName::try_from(host).map_err(failed("TLS failed"))?;
    let stream = TLS.as_ref().map_err(failed("TLS failed"))?.connect(name, stream).await;
    exchange(stream.map_err(failed("TLS failed"))?, request).await
}

fn failed<E: std::fmt::Display>(what: &str) -> impl Fn(E) -> String {
    move |error| format!("{what}: {error}.")
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::AddrNotAvailable)?;
    for address in others {
        if let Ok(Ok(stream)) = timeout(CONNECT_TIME, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

/// The answer's body is never read.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> Result<u16, String> {
    let answer = async {
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(MAX_ANSWER_HEAD_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        let mut answer = std::pin::pin!(sender.send_request(request));
        tokio::select! {
            answer = &mut answer => answer,
            // By now it has handed over the answer, or the reason that there is none.
            _ = connection => answer.await,
        }
    };
    answer.await.map(|answer| answer.status().as_u16()).map_err(failed("The request failed"))
}
