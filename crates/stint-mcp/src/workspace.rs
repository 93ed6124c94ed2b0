//! The sandboxes that one client works in: a main one, and its forks.
//!
//! A workspace is only a label. The server's records are the one list of its sandboxes, so it needs no
//! memory between calls, and a sandbox whose reply was lost is found like any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;
use sha2::{Digest, Sha256};
use stint_client::{Client, Filter, NewSandbox, SandboxInfo};
use uuid::Uuid;

use crate::Offer;
use crate::failure::Failure;

/// The handle of the sandbox that a call gets if it names none.
pub const MAIN: &str = "main";
/// Marks every sandbox that the tools make, so that a person can find them.
const KIND_LABEL: (&str, &str) = ("stint", "mcp");
const WORKSPACE_LABEL: &str = "stint.workspace";
const HANDLE_CHARS: usize = 8;

#[derive(Clone)]
pub struct Workspace {
    pub client: Client,
    pub offer: Arc<Offer>,
    /// The value of its label, and the name of its main sandbox.
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

/// A name that no other client will have.
pub fn private_name() -> String {
    format!("mcp-{}", Uuid::new_v4().simple())
}

/// The name that every client gets which has this key, and asks for this workspace with these labels.
pub fn shared_name(key_id: &str, workspace: Option<&str>, labels: &BTreeMap<String, String>) -> String {
    let digest = Sha256::digest(json!([key_id, workspace, labels]).to_string());
    format!("mcp-{}", hex::encode(&digest[..16]))
}

impl Workspace {
    pub async fn sandboxes(&self) -> stint_client::Result<Vec<SandboxInfo>> {
        let labels = vec![(WORKSPACE_LABEL.to_owned(), self.name.clone())];
        self.client.list(&Filter { labels, ..Filter::default() }).await
    }

    /// What a model calls a sandbox: `main`, or the start of a fork's id.
    pub fn handle(&self, sandbox: &SandboxInfo) -> String {
        if sandbox.name.as_ref() == Some(&self.name) {
            MAIN.to_owned()
        } else {
            sandbox.id.chars().take(HANDLE_CHARS).collect()
        }
    }

    /// Gives nothing only for a main sandbox that has yet to be made.
    pub async fn find(&self, handle: &str) -> Result<Option<SandboxInfo>, Failure> {
        let mut all = self.sandboxes().await?;
        match all.iter().position(|sandbox| self.handle(sandbox) == handle || sandbox.id == handle) {
            Some(index) => Ok(Some(all.swap_remove(index))),
            None if handle == MAIN => Ok(None),
            None => {
                let forks = all.iter().map(|sandbox| self.handle(sandbox)).filter(|known| known != MAIN);
                let known: Vec<_> = std::iter::once(MAIN.to_owned()).chain(forks).collect();
                Err(Failure::new(
                    format!("There is no sandbox {handle:?} here; a fork is gone once deleted or expired."),
                    format!("Set `sandbox` to one of: {}.", known.join(", ")),
                ))
            }
        }
    }

    /// Calls that race get the same one.
    pub async fn make_main(&self) -> stint_client::Result<SandboxInfo> {
        let mut wanted = NewSandbox { name: Some(self.name.clone()), ..self.offer.sandbox.clone() };
        wanted.labels.clone_from(&self.labels);
        wanted.labels.insert(KIND_LABEL.0.to_owned(), KIND_LABEL.1.to_owned());
        wanted.labels.insert(WORKSPACE_LABEL.to_owned(), self.name.clone());
        wanted.other.insert("getOrCreate".to_owned(), true.into());
        self.client.create(&wanted).await
    }

    pub async fn delete_all(&self) -> stint_client::Result<()> {
        let all = self.sandboxes().await?;
        let deletes = all.iter().map(async |sandbox| self.client.sandbox(&sandbox.id).delete().await);
        join_all(deletes).await.into_iter().try_for_each(|deleted| deleted.map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_name_depends_on_the_key_the_workspace_and_the_labels() {
        let (none, task) = (BTreeMap::new(), BTreeMap::from([("task".to_owned(), "1".to_owned())]));
        let mut names = vec![
            shared_name("a", None, &none),
            shared_name("b", None, &none),
            shared_name("a", Some(""), &none),
            shared_name("a", Some("w"), &none),
            shared_name("a", None, &task),
        ];
        assert_eq!(names[0], shared_name("a", None, &none));
        names.sort();
        names.dedup();
        assert_eq!(names.len(), 5);
    }
}
