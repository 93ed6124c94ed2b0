//! Calling the API in this process, as the sender of a request would have from outside.

use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::Response;
use stint_client::{Client, Identity};
use tower_service::Service;

use super::refuse;

/// The key, and what the API makes its links from.
const PASSED_ON: [HeaderName; 2] = [header::AUTHORIZATION, header::HOST];
const MAX_IDENTITY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Caller {
    api: Router,
    headers: HeaderMap,
    address: Option<ConnectInfo<SocketAddr>>,
}

impl Caller {
    pub fn new(api: Router, request: &Parts) -> Self {
        let given = |name: HeaderName| request.headers.get(&name).map(|value| (name, value.clone()));
        let headers = PASSED_ON.into_iter().filter_map(given).collect();
        Self { api, headers, address: request.extensions.get().copied() }
    }

    /// The id of the caller's key, or else the API's own refusal.
    pub async fn key_id(&self) -> Result<String, Response> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_static("/v1/me");
        let response = self.clone().send(request).await;
        if !response.status().is_success() {
            return Err(response);
        }
        let body = to_bytes(response.into_body(), MAX_IDENTITY_BYTES).await.unwrap_or_default();
        match serde_json::from_slice::<Identity>(&body) {
            Ok(identity) => Ok(identity.credential_id),
            Err(_) => {
                Err(refuse(StatusCode::INTERNAL_SERVER_ERROR, "The server could not identify the key."))
            }
        }
    }

    pub fn client(self) -> stint_client::Result<Client> {
        Client::in_process(move |request| {
            let sent = self.clone().send(request.map(Body::new));
            async { sent.await.map(|body| stint_client::Body::wrap_stream(body.into_data_stream())) }
        })
    }

    async fn send(mut self, mut request: Request) -> Response {
        if let Some(target) = request.uri().path_and_query() {
            *request.uri_mut() = target.clone().into();
        }
        request.headers_mut().extend(self.headers);
        if let Some(address) = self.address {
            request.extensions_mut().insert(address);
        }
        let Ok(response) = self.api.call(request).await;
        response
    }
}
