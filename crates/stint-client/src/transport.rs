//! Requests: authentication, idempotency keys, retries and the error envelope.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Body, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ApiError, Error, Result};

const RETRIES: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// A server that asks for a longer wait gets no retry.
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server speaks at least every two minutes, even on a quiet stream.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(300);
pub(crate) const MAX_REPLY_BYTES: usize = 64 << 20;

/// Answers a request in place of a network. It supplies the key.
type Local = dyn Fn(http::Request<Body>) -> BoxFuture<'static, http::Response<Body>> + Send + Sync;

/// A connection pool to one server, with one key. Clones share the pool.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    origin: Arc<str>,
    retries: u32,
    local: Option<Arc<Local>>,
}

impl Client {
    /// `url` is an origin, and must use HTTPS unless it is on loopback. Certificates are checked against
    /// the system's trust store, or against `SSL_CERT_FILE`.
    pub fn new(url: &str, key: &str) -> Result<Self> {
        let url = parse_origin(url)?;
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Key);
        }
        let mut bearer = HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| Error::Key)?;
        bearer.set_sensitive(true);
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("stint/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .http1_only()
            // Reading the trust store takes longer than starting a sandbox, so only HTTPS does it.
            .tls_built_in_root_certs(false);
        if url.scheme() == "https" {
            http = http.use_preconfigured_tls(crate::tls::config()?);
        }
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        let origin = url.origin().ascii_serialization();
        match http.build() {
            Ok(http) => Ok(Self { http, origin: origin.into(), retries: RETRIES, local: None }),
            Err(error) => Err(Error::Transport { origin, source: error.into() }),
        }
    }

    /// A client of a server in this process. `answer` gets each request without a key, and must add one.
    /// Terminals and tunnels need a real connection.
    pub fn in_process<F>(answer: impl Fn(http::Request<Body>) -> F + Send + Sync + 'static) -> Result<Self>
    where
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        /// It only builds requests, so one serves all.
        static TEMPLATE: OnceLock<Client> = OnceLock::new();
        let template = match TEMPLATE.get() {
            Some(template) => template,
            None => {
                let made = Self::new("http://localhost", "unused")?;
                TEMPLATE.get_or_init(|| made)
            }
        };
        Ok(Self { local: Some(Arc::new(move |request| Box::pin(answer(request)))), ..template.clone() })
    }

    /// Reports every failure instead of trying again.
    #[must_use]
    pub fn without_retries(self) -> Self {
        Self { retries: 0, ..self }
    }

    /// Starts a call to any route. `path` begins with `/`; pass its variable parts through [`segment`].
    pub fn request(&self, method: Method, path: &str) -> Request {
        let is_write = !method.is_safe();
        let builder = self.http.request(method, format!("{}{path}", self.origin));
        let request = Request { client: self.clone(), builder };
        if is_write { request.header("idempotency-key", &uuid::Uuid::new_v4().to_string()) } else { request }
    }

    /// The id of the key that the client has.
    pub async fn key_id(&self) -> Result<String> {
        Ok(self.request(Method::GET, "/v1/me").call::<Identity>().await?.credential_id)
    }

    /// Waits for the next attempt, or gives `error` back if there should be none.
    pub(crate) async fn back_off(&self, failures: &mut u32, error: Error) -> Result<()> {
        let asked = match &error {
            Error::Api(refusal) => refusal.retry_after_ms.map(Duration::from_millis),
            _ => None,
        };
        let delay = asked.unwrap_or(FIRST_DELAY * (1 << *failures));
        if !error.is_retryable() || *failures >= self.retries || delay > LONGEST_DELAY {
            return Err(error);
        }
        *failures += 1;
        tokio::time::sleep(delay).await;
        Ok(())
    }

    pub(crate) fn broken(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::Transport { origin: self.origin.to_string(), source: cause.into() }
    }

    pub(crate) async fn next_chunk(&self, response: &mut Response) -> Result<Option<Bytes>> {
        response.chunk().await.map_err(|error| self.broken(error.without_url()))
    }

    async fn send(&self, builder: RequestBuilder) -> reqwest::Result<Response> {
        match &self.local {
            Some(answer) => Ok(answer(builder.build()?.try_into()?).await.into()),
            None => builder.send().await,
        }
    }

    async fn whole_body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Error::protocol("it is larger than 64 MiB"));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

/// The reply of `GET /v1/me`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub credential_id: String,
}

/// One call. All of its attempts share one idempotency key.
#[must_use]
pub struct Request {
    pub(crate) client: Client,
    builder: RequestBuilder,
}

impl Request {
    pub fn query(self, pairs: &(impl Serialize + ?Sized)) -> Self {
        Self { builder: self.builder.query(pairs), ..self }
    }

    pub fn header(self, name: &'static str, value: &str) -> Self {
        Self { builder: self.builder.header(name, value), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Self { builder: self.builder.json(body), ..self }
    }

    pub fn bytes(self, body: impl Into<Bytes>) -> Self {
        let builder = self.builder.header(CONTENT_TYPE, "application/octet-stream").body(body.into());
        Self { builder, ..self }
    }

    /// Sends the request and reads its JSON reply.
    pub async fn call<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.read().await?).map_err(Error::protocol)
    }

    /// Sends the request and reads its whole reply.
    pub async fn read(self) -> Result<Vec<u8>> {
        let mut failures = 0;
        loop {
            match async { self.client.whole_body(self.attempt().await?).await }.await {
                Ok(body) => return Ok(body),
                Err(error) => self.client.back_off(&mut failures, error).await?,
            }
        }
    }

    /// Sends the request, and leaves the reply's body to the caller.
    pub(crate) async fn open(self) -> Result<Response> {
        let mut failures = 0;
        loop {
            match self.attempt().await {
                Ok(response) => return Ok(response),
                Err(error) => self.client.back_off(&mut failures, error).await?,
            }
        }
    }

    pub(crate) async fn attempt(&self) -> Result<Response> {
        #[derive(Deserialize)]
        struct Envelope {
            error: ApiError,
        }

        let builder = self.builder.try_clone().ok_or(Error::Url("and the request do not fit together"))?;
        let response =
            self.client.send(builder).await.map_err(|error| self.client.broken(error.without_url()))?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let error = match serde_json::from_slice::<Envelope>(&self.client.whole_body(response).await?) {
            Ok(envelope) => envelope.error,
            Err(_) => ApiError {
                code: "unexpected_reply".into(),
                message: format!("{} answered {status}", self.client.origin),
                hint: Some("Check that the URL is that of a Stint server.".into()),
                ..ApiError::default()
            },
        };
        Err(ApiError { status: status.as_u16(), ..error }.into())
    }
}

/// Escapes `text` as one segment of a path.
pub fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

// The errors do not repeat the URL, which may hold a password.
fn parse_origin(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(Error::Url("must look like https://HOST:PORT or http://127.0.0.1:PORT"))?;
    if url.as_str().trim_end_matches('/') != url.origin().ascii_serialization() {
        return Err(Error::Url("must have only a scheme, a host and a port"));
    }
    if url.scheme() == "http" && !is_loopback(&url) {
        return Err(Error::Url("must use https unless it is on loopback, or the key would travel in clear"));
    }
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_origins_that_keep_the_key_private_are_accepted() {
        for url in ["http://127.0.0.1:7420", "http://localhost/", "http://[::1]:1", "https://example.com"] {
            assert!(parse_origin(url).is_ok(), "{url}");
        }
        for url in [
            "",
            "localhost:7420",
            "http://example.com",
            "http://localhost.example.com",
            "https://example.com/v1",
            "https://example.com?a",
            "https://me:secret@example.com",
        ] {
            assert!(parse_origin(url).is_err(), "{url}");
        }
    }
}
