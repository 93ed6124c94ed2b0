//! Stint's HTTP API: routes, authentication, errors, idempotency and the OpenAPI document.
//!
//! To add a route, write a handler in a module of `routes`, and name it in that module's `add`.

#![forbid(unsafe_code)]

mod console;
mod guest;
mod http;
mod mount;
mod preview;
mod relay;
mod routes;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::InvalidHeaderValue;
use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use stint_build::Images;
use stint_cluster::{PeerClient, QUESTION_PATH};
use stint_control::previews::Previews;
use stint_control::{AfterBoot, Control, Host, Webhooks};
use tower_service::Service;

use self::console::Console;
use self::http::error::{Refused, Result};
pub use self::http::listener::{ListenError, Listener, Port, Tls};
use self::http::{body::Allowances, front, idempotency::Turns, router::routable};
use self::relay::{Passage, Relay};

/// What every request can reach.
#[derive(Clone)]
struct Api {
    control: Control,
    host: Arc<dyn Host>,
    webhooks: Webhooks,
    previews: Previews,
    images: Images,
    /// Kept here, since the control plane holds it only weakly.
    _after_boot: Arc<AfterBoot>,
    turns: Arc<Turns>,
    allowances: Arc<Allowances>,
    document: Bytes,
    /// Absent on a single machine.
    relay: Option<Relay>,
}

/// All that a [`Listener`] serves.
#[derive(Clone)]
pub struct App {
    api: Router,
    console: Console,
    previews: Previews,
    control: Control,
    relay: Option<Relay>,
    /// Whether every client has proved to be a host of the cluster.
    serves_hosts: bool,
}

impl App {
    /// The same, for the listener that only other hosts can use.
    #[must_use]
    pub fn for_hosts(self) -> Self {
        Self { serves_hosts: true, ..self }
    }

    async fn answer(mut self, request: Request<Incoming>) -> Result<Response, Infallible> {
        let request = request.map(Body::new);
        // The host alone decides, before any routing, whether a request is a preview's.
        let preview_host = preview::claimed_host(&request);
        let mut request = match self.relay.clone() {
            None => request,
            Some(relay) => match self.relay(&relay, request, preview_host.as_deref()).await {
                Ok(Passage::Here(request)) => request,
                Ok(Passage::Answered(response)) => return Ok(response),
                Err(refusal) => {
                    let mut response = Refused(refusal).into_response();
                    http::error::render(&mut response, uuid::Uuid::new_v4());
                    return Ok(response);
                }
            },
        };
        if let Some(host) = preview_host {
            return Ok(preview::serve(&self.previews, &host, request).await);
        }
        if Console::claims(request.uri().path()) {
            return Ok(self.console.answer(request).await);
        }
        if let Some(uri) = routable(request.uri()) {
            *request.uri_mut() = uri;
        }
        self.api.call(request).await
    }

    async fn relay(
        &self,
        relay: &Relay,
        mut request: Request<Body>,
        preview_host: Option<&str>,
    ) -> Result<Passage> {
        if self.serves_hosts {
            // Whatever path a client asks for, it is passed on in an envelope.
            if !relay::is_wrapped(&request) && request.uri().path() == QUESTION_PATH {
                return relay.answer(request.into_body()).await.map(Passage::Answered);
            }
            relay::unwrap(&self.control, &mut request).await?;
        }
        relay.divert(request, preview_host.map(|host| (self.previews.site(), host))).await
    }
}

fn run_start_commands(images: Images) -> Arc<AfterBoot> {
    Arc::new(move |caller, sandbox| {
        let images = images.clone();
        Box::pin(async move {
            images.start(&caller, &sandbox).await;
        })
    })
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot write the OpenAPI document")]
    Document(#[from] serde_json::Error),
    #[error("cannot name the preview domain in the console's content policy")]
    Policy(#[from] InvalidHeaderValue),
}

/// The whole API, the console and the previews, for [`Listener::serve`].
pub fn router(
    control: Control,
    host: Arc<dyn Host>,
    webhooks: Webhooks,
    previews: Previews,
    images: Images,
    peers: Option<PeerClient>,
) -> Result<App, SetupError> {
    let relay = peers.map(|client| Relay::new(control.clone(), client));
    let (router, document) = routes::all().finish();
    let document = serde_json::to_vec(&document)?.into();
    let after_boot = run_start_commands(images.clone());
    control.after_boot_on_access(&after_boot);
    let api = Api {
        control: control.clone(),
        host,
        webhooks,
        previews: previews.clone(),
        images,
        _after_boot: after_boot,
        turns: Arc::default(),
        allowances: Arc::default(),
        document,
        relay: relay.clone(),
    };
    let api = router
        .fallback(routes::unoffered::no_route)
        .method_not_allowed_fallback(routes::unoffered::wrong_method)
        .layer(middleware::from_fn_with_state(api.clone(), front::receive))
        .with_state(api);
    let console = Console::new(control.clone(), api.clone(), previews.site())?;
    Ok(App { api, console, previews, control, relay, serves_hosts: false })
}
