//! HTTPS to a secret's host: the gateway ends the guest's TLS, swaps, and starts TLS of its own.

pub mod authority;
pub mod scrub;
pub mod swap;

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

pub use authority::Authority;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1 as client;
use hyper::server::conn::http1 as server;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use scrub::{ScrubbedBody, Scrubber};
use stint_core::network::Name;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::link::Sandbox;
use crate::refusal::{self, Refused};
use crate::relay::{self, Cut};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// For the whole head of a request, from the handshake or the last answer.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// Also the largest head of a request or a response.
const BUFFER_BYTES: usize = 128 << 10;

type Answer = Response<Either<ScrubbedBody, Full<Bytes>>>;

/// `outside` leads to `name`, whose certificate is checked before anything is sent.
pub async fn intercept(
    sandbox: &Sandbox,
    name: &Name,
    guest: TcpStream,
    outside: UnixStream,
) -> Result<(), Cut> {
    let authority = &sandbox.gateway.authority;
    let acceptor = TlsAcceptor::from(authority.server_for(name).map_err(tls_failed)?);
    let connecting = async {
        let name = ServerName::try_from(name.to_string()).map_err(tls_failed)?;
        let stream =
            TlsConnector::from(authority.client.clone()).connect(name, outside).await.map_err(tls_failed)?;
        let mut builder = client::Builder::new();
        builder.preserve_header_case(true).max_buf_size(BUFFER_BYTES);
        builder.handshake(TokioIo::new(stream)).await.map_err(tls_failed)
    };
    // TLS marks the end of a stream itself.
    relay::close_gently(&guest);
    let handshakes = timeout(HANDSHAKE_TIMEOUT, async { tokio::join!(acceptor.accept(guest), connecting) });
    let (guest, connected) = handshakes.await.map_err(tls_failed)?;
    let guest = guest
        .map_err(|error| tls_failed(format!("{error}; the program must trust the gateway's certificate")))?;
    let (sender, upstream) = match connected {
        Ok((sender, upstream)) => (Ok(sender), Some(upstream.with_upgrades())),
        Err(refused) => (Err(refused), None),
    };

    let session = Session {
        sandbox,
        name,
        sender: sender.into(),
        scrubber: Mutex::default(),
        upgrade: Mutex::default(),
    };
    let service = hyper::service::service_fn(|request| session.answer(request));
    let builder = guest_server(HEAD_TIMEOUT);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(guest), service).with_upgrades());
    let mut upstream = pin!(async {
        match upstream {
            Some(upstream) => drop(upstream.await),
            None => pending().await,
        }
    });
    tokio::select! {
        _ = &mut serving => {
            if session.upgrade.lock().is_some() {
                upstream.await;
            }
        }
        () = &mut upstream => {
            // Finish the answer under way, which may be an upgrade, then close as the host did.
            if !is_done(serving.as_mut()).await {
                if session.upgrade.lock().is_none() {
                    serving.as_mut().graceful_shutdown();
                }
                let _ = serving.await;
            }
        }
    }
    let upgrade = session.upgrade.lock().take();
    if let Some((guest, outside)) = upgrade
        && let (Ok(guest), Ok(outside)) = (guest.await, outside.await)
    {
        tokio::io::copy_bidirectional(&mut TokioIo::new(guest), &mut TokioIo::new(outside)).await?;
    }
    Ok(())
}

fn guest_server(head_timeout: Duration) -> server::Builder {
    let mut builder = server::Builder::new();
    builder.preserve_header_case(true).max_buf_size(BUFFER_BYTES).auto_date_header(false);
    builder.timer(TokioTimer::new()).header_read_timeout(head_timeout);
    builder
}

/// Polls once.
async fn is_done(mut future: std::pin::Pin<&mut impl Future>) -> bool {
    std::future::poll_fn(|context| future.as_mut().poll(context).is_ready().into()).await
}

fn tls_failed(error: impl ToString) -> Refused {
    Refused::Tls(error.to_string())
}

struct Session<'a> {
    sandbox: &'a Sandbox,
    name: &'a Name,
    sender: tokio::sync::Mutex<Result<client::SendRequest<Incoming>, Refused>>,
    scrubber: Mutex<Scrubber>,
    /// The guest's side and the host's, once the host has agreed to one.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

impl Session<'_> {
    /// An error closes the connection, as the host has.
    async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
        let (mut head, body) = request.into_parts();
        let mut sender = self.sender.lock().await;
        let sender = match &mut *sender {
            Ok(sender) => sender,
            Err(refused) => return Ok(self.refuse(refused)?),
        };
        sender.ready().await?;
        // From the latest policy, so that a secret that was taken away is not used again.
        let policy = self.sandbox.policy();
        let swapped =
            swap::swap(&mut head, self.name, policy.secrets_for(self.name), &mut self.scrubber.lock());
        if let Err(refused) = swapped {
            return Ok(self.refuse(&refused)?);
        }
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let (mut head, body) = sender.send_request(Request::from_parts(head, body)).await?.into_parts();
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            *self.upgrade.lock() = upgrade.zip(head.extensions.remove());
        }
        let scrubber = self.scrubber.lock().clone();
        scrubber.scrub_headers(&mut head.headers);
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        Ok(Response::from_parts(head, Either::Left(ScrubbedBody::new(body, scrubber))))
    }

    fn refuse(&self, refused: &Refused) -> http::Result<Answer> {
        self.sandbox.log.note(self.name.as_str(), Some(443), Some(refused));
        Response::builder()
            .status(refused.status())
            .header(refusal::HEADER, refused.code())
            .header(http::header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(http::header::CONNECTION, "close")
            .body(Either::Right(refused.page().into()))
    }
}

#[tokio::test]
async fn a_head_must_arrive_in_time() {
    use tokio::io::AsyncWriteExt;

    for (rest, is_late) in [("", true), ("Connection: close\r\n\r\n", false)] {
        let (mut guest, gateway) = tokio::io::duplex(1024);
        guest.write_all(format!("GET / HTTP/1.1\r\n{rest}").as_bytes()).await.unwrap();
        let service = hyper::service::service_fn(|_| async { Response::builder().body(String::new()) });
        let serving =
            guest_server(Duration::from_millis(50)).serve_connection(TokioIo::new(gateway), service);
        let outcome = timeout(HEAD_TIMEOUT, serving).await.unwrap();
        assert_eq!(outcome.err().map(|error| error.is_timeout()), is_late.then_some(true));
    }
}
