//! Passing a request on to the host of a cluster that can serve it.
//!
//! That host checks the request as if it had come straight there. It takes on trust only the client's address
//! and, for the console, who is signed in.

mod envelope;
mod keyed;
mod open;
mod target;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::{self, OnUpgrade};
use parking_lot::Mutex;
use stint_cluster::{PeerClient, SendError};
use stint_control::{Caller, Control};
use stint_core::SandboxId;
use stint_core::cluster::Member;

pub use self::envelope::{Hops, is_wrapped, unwrap};
pub use self::open::Passage;
pub use self::target::call_into;
use crate::http::body;
use crate::http::error::{Result, internal};
use crate::http::listener::Place;
use crate::preview::{headers, proxy};

#[derive(Clone)]
pub struct Relay {
    control: Control,
    client: PeerClient,
    /// Where sandboxes were last found, so that calls into them need no look-up.
    homes: Arc<Mutex<HashMap<SandboxId, Arc<Member>>>>,
}

impl Relay {
    pub fn new(control: Control, client: PeerClient) -> Self {
        Self { control, client, homes: Arc::default() }
    }

    /// Answers another host's own question.
    pub async fn answer(&self, mut question: Body) -> Result<Response> {
        let question = serde_json::from_slice(&body::read(&mut question).await?).map_err(internal)?;
        Ok(Json(self.control.answer(question).await).into_response())
    }

    /// `parts` has the address as the client wrote it.
    async fn send(
        &self,
        host: &Member,
        mut parts: Parts,
        person: Option<&Caller>,
        body: Body,
    ) -> Result<Response, SendError> {
        let is_websocket = headers::is_websocket(&parts.headers);
        headers::next_hop(&mut parts.headers, is_websocket);
        for settled in [header::CONTENT_LENGTH, header::EXPECT] {
            parts.headers.remove(settled);
        }
        envelope::wrap(&mut parts, person);
        let mut local = std::mem::take(&mut parts.extensions);
        let sent = self.client.send(&host.profile.address, Request::from_parts(parts, body)).await;
        let mut response = sent.inspect_err(|error| {
            if *error == SendError::Unsent {
                self.control.shun(host.id);
            }
        })?;
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switches {
            let client = local.remove::<OnUpgrade>().ok_or(SendError::Broken)?;
            tokio::spawn(proxy::join(client, upgrade::on(&mut response), local.remove::<Place>()));
        }
        let (mut head, body) = response.into_parts();
        headers::next_hop(&mut head.headers, switches);
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        Ok(response)
    }
}
