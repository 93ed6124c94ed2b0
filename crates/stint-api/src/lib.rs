//! Stint's HTTP API: routes, authentication, errors, idempotency and the OpenAPI document.
//!
//! To add a route, write a handler in a module of `routes`, and name it in that module's `add`.

#![forbid(unsafe_code)]

mod guest;
mod http;
mod routes;

use std::sync::Arc;

use axum::{Router, middleware};
use bytes::Bytes;
use stint_control::{Control, Host, Webhooks};

pub use self::http::listener::{ListenError, Listener, Port, Tls};
use self::http::{body::Allowances, front, idempotency::Turns};

/// What every request can reach.
#[derive(Clone)]
struct Api {
    control: Control,
    host: Arc<dyn Host>,
    webhooks: Webhooks,
    turns: Arc<Turns>,
    allowances: Arc<Allowances>,
    document: Bytes,
}

/// The whole API, for [`Listener::serve`].
pub fn router(
    control: Control,
    host: Arc<dyn Host>,
    webhooks: Webhooks,
) -> Result<Router, serde_json::Error> {
    let (router, document) = routes::all().finish();
    let document = serde_json::to_vec(&document)?.into();
    let api = Api { control, host, webhooks, turns: Arc::default(), allowances: Arc::default(), document };
    Ok(router
        .fallback(routes::unoffered::no_route)
        .method_not_allowed_fallback(routes::unoffered::wrong_method)
        .layer(middleware::from_fn_with_state(api.clone(), front::receive))
        .with_state(api))
}
