//! One client, on standard input and output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{RoleServer, ServiceExt};
use stint_client::Client;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::Offer;
use crate::call::{MAX_CALLS, Shared};
use crate::server::{Server, Tenant};
use crate::workspace::{self, Workspace};

/// For calls in progress to end, and then again for the sandboxes to be deleted.
const PARTING_TIME: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum StdioError {
    #[error("cannot ask the server whose workspace this is")]
    Identity(#[source] stint_client::Error),
    #[error("the client did not begin as the Model Context Protocol requires")]
    Handshake(#[source] Box<ServerInitializeError>),
    #[error("sandboxes may be left, which will pause and expire; `stint ls --label stint=mcp` lists them")]
    Left(#[source] Option<stint_client::Error>),
}

struct Sole {
    workspace: Workspace,
    has_called: AtomicBool,
}

impl Tenant for Arc<Sole> {
    fn workspace(&self, _: &RequestContext<RoleServer>) -> Option<Workspace> {
        self.has_called.store(true, Ordering::Relaxed);
        Some(self.workspace.clone())
    }
}

/// Serves until the input ends or `interrupted` does. Then it deletes the client's sandboxes, unless they
/// are those of a `named` workspace.
pub async fn serve_stdio(
    client: Client,
    offer: Offer,
    named: Option<&str>,
    interrupted: impl Future<Output = ()>,
) -> Result<(), StdioError> {
    let labels = offer.sandbox.labels.clone();
    let name = match named {
        Some(_) => {
            workspace::shared_name(&client.key_id().await.map_err(StdioError::Identity)?, named, &labels)
        }
        None => workspace::private_name(),
    };
    let workspace = Workspace { client, offer: Arc::new(offer), name, labels };
    let sole = Arc::new(Sole { workspace, has_called: AtomicBool::new(false) });
    let (shared, ending) = (Arc::new(Shared::default()), CancellationToken::new());

    let server = Server { tenant: sole.clone(), shared: shared.clone() };
    let serving = async {
        match server.serve_with_ct(rmcp::transport::stdio(), ending.clone()).await {
            Ok(running) => drop(running.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(StdioError::Handshake(error.into())),
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        () = interrupted => Ok(()),
    };
    ending.cancel();
    // A create that is under way must be seen through, or its sandbox would be missed.
    let _all_places = timeout(PARTING_TIME, shared.calls.acquire_many(MAX_CALLS)).await;
    if named.is_none() && sole.has_called.load(Ordering::Relaxed) {
        let deleted = timeout(PARTING_TIME, sole.workspace.delete_all()).await;
        deleted.map_err(|_| StdioError::Left(None))?.map_err(|error| StdioError::Left(Some(error)))?;
    }
    outcome
}
