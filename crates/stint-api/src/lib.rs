//! Stint's HTTP API: routes, authentication, errors, idempotency and the OpenAPI document.
//!
//! To add a route, write a handler in a module of `routes`, and name it in that module's `add`.

#![forbid(unsafe_code)]

mod console;
mod guest;
mod http;
mod mount;
mod preview;
mod routes;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::InvalidHeaderValue;
use axum::response::Response;
use axum::{Router, middleware};
use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use stint_build::Images;
use stint_control::previews::Previews;
use stint_control::{AfterBoot, Control, Host, Webhooks};
use tower_service::Service;

use self::console::Console;
pub use self::http::listener::{ListenError, Listener, Port, Tls};
use self::http::{body::Allowances, front, idempotency::Turns, router::routable};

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
}

/// All that a [`Listener`] serves.
#[derive(Clone)]
pub struct App {
    api: Router,
    console: Console,
    previews: Previews,
}

impl App {
    /// The host alone decides, before any routing, whether a request is a preview's.
    async fn answer(mut self, mut request: Request<Incoming>) -> Result<Response, Infallible> {
        if let Some(host) = preview::claimed_host(&request) {
            return Ok(preview::serve(&self.previews, &host, request).await);
        }
        if Console::claims(request.uri().path()) {
            return Ok(self.console.answer(request.map(Body::new)).await);
        }
        if let Some(uri) = routable(request.uri()) {
            *request.uri_mut() = uri;
        }
        self.api.call(request).await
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
) -> Result<App, SetupError> {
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
    };
    let api = router
        .fallback(routes::unoffered::no_route)
        .method_not_allowed_fallback(routes::unoffered::wrong_method)
        .layer(middleware::from_fn_with_state(api.clone(), front::receive))
        .with_state(api);
    let console = Console::new(control, api.clone(), previews.site())?;
    Ok(App { api, console, previews })
}
