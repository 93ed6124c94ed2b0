//! Which workspace a request works in.
//!
//! A session has one of its own, which ends with it. Newer versions of the protocol have no sessions, and
//! never say that a client has left, so there a workspace goes by the key and the URL, and ends by expiring.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use axum::http::request::Parts;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::service::RequestContext;
use stint_client::Client;
use stint_core::settings::{check_labels, check_name};

use crate::Offer;
use crate::server::Tenant;
use crate::workspace::{self, Workspace};

const USAGE: &str = "The URL's query takes only one workspace=NAME, and label=NAME:VALUE.";

/// What one request asks for.
#[derive(Clone)]
pub struct Visit {
    shared: Workspace,
    is_named: bool,
}

impl Visit {
    pub fn new(client: Client, offer: Arc<Offer>, key_id: &str, query: &str) -> Result<Self, String> {
        let pairs: Vec<(String, String)> = serde_html_form::from_str(query).map_err(|_| USAGE)?;
        let (mut named, mut labels) = (None, BTreeMap::new());
        for (parameter, given) in &pairs {
            match (parameter.as_str(), given.split_once(':')) {
                ("workspace", _) if named.is_none() => named = Some(given.as_str()),
                ("label", Some((name, value))) => drop(labels.insert(name.to_owned(), value.to_owned())),
                _ => return Err(USAGE.to_owned()),
            }
        }
        let checked = named.map_or(Ok(()), |name| check_name("workspace", name));
        checked.and_then(|()| check_labels(&labels)).map_err(|refusal| refusal.message)?;
        let name = workspace::shared_name(key_id, named, &labels);
        Ok(Self { shared: Workspace { client, offer, name, labels }, is_named: named.is_some() })
    }
}

/// Lasts for a session and the calls that it began, or else for one request.
#[derive(Default)]
pub struct Visitor {
    session_name: OnceLock<String>,
    /// The session's workspace, as its last call had it.
    to_delete: Mutex<Option<Workspace>>,
}

impl Tenant for Visitor {
    fn begin_session(&self) {
        self.session_name.get_or_init(workspace::private_name);
    }

    fn workspace(&self, context: &RequestContext<RoleServer>) -> Option<Workspace> {
        let visit = context.extensions.get::<Parts>()?.extensions.get::<Visit>()?.clone();
        let Some(name) = self.session_name.get().filter(|_| !visit.is_named) else {
            return Some(visit.shared);
        };
        let own = Workspace { name: name.clone(), ..visit.shared };
        *self.to_delete.lock() = Some(own.clone());
        Some(own)
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        // While the server ends there is no runtime, and the sandboxes are left to pause and expire.
        if let Some(workspace) = self.to_delete.get_mut().take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                if let Err(error) = workspace.delete_all().await {
                    tracing::warn!(
                        error = error.code(),
                        "the sandboxes of an MCP session are left to expire"
                    );
                }
            });
        }
    }
}
