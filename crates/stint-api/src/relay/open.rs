//! Requests that the API's front does not admit: previews, links, the console's pages about a sandbox, and MCP.
//! Their bodies are passed on as they come.

use axum::body::{Body, HttpBody};
use axum::http::Request;
use axum::http::request::Parts;
use axum::response::Response;
use sha2::{Digest, Sha256};
use stint_cluster::SendError;
use stint_core::SandboxId;
use stint_core::cluster::Member;
use stint_core::preview::Site;

use super::{Hops, Relay};
use crate::http::error::Result;
use crate::http::front::bearer;

const MCP_PATH: &str = "/mcp";
const MOST_HOPS: Hops = Hops(2);

/// Another host's answer, or the request back for this host to serve.
pub enum Passage {
    Answered(Response),
    Here(Request<Body>),
}

impl Relay {
    /// `preview` is the host that the request names, if that is a preview's.
    pub async fn divert(&self, request: Request<Body>, preview: Option<(&Site, &str)>) -> Result<Passage> {
        let (parts, body) = request.into_parts();
        let host = match preview {
            Some((site, host)) => self.home_of(site.address(host).map(|address| address.sandbox)).await,
            None => self.host_for(&parts).await,
        };
        let Some(host) = host.filter(|_| Hops::of(&parts.extensions) < MOST_HOPS) else {
            return Ok(Passage::Here(Request::from_parts(parts, body)));
        };
        let is_repeatable = body.is_end_stream();
        match self.send(&host, parts.clone(), None, body).await {
            Err(SendError::Unsent) if is_repeatable => {
                // Now that its host is known to be down, another may take the sandbox over.
                let mut again = Request::from_parts(parts, Body::empty());
                let hops = Hops(Hops::of(again.extensions()).0 + 1);
                again.extensions_mut().insert(hops);
                Box::pin(self.divert(again, preview)).await
            }
            outcome => Ok(Passage::Answered(outcome?)),
        }
    }

    async fn host_for(&self, parts: &Parts) -> Option<Member> {
        let path: Vec<_> = parts.uri.path().split(['/', ':']).skip(1).take(7).collect();
        let sandbox = match path[..] {
            ["links", token, ..] => self.control.sandbox_of_link(token),
            ["console", "api", "accounts", _, "sandboxes", id, ..]
            | ["console", "api", "accounts", _, "v1", "sandboxes", id] => id.parse().ok(),
            _ if parts.uri.path() == MCP_PATH && !Hops::of(&parts.extensions).is_relayed() => {
                // A key's sessions are in one host's memory.
                let digest = Sha256::digest(bearer(&parts.headers)?);
                let point = uuid::Uuid::from_bytes(std::array::from_fn(|index| digest[index]));
                return self.other_host_at(point).await.ok()?;
            }
            _ => None,
        };
        self.home_of(sandbox).await
    }

    /// If it cannot be found, serving the request here says why, in the form that its kind has.
    async fn home_of(&self, sandbox: Option<SandboxId>) -> Option<Member> {
        self.control.locate(sandbox?, false).await.ok()?
    }
}
