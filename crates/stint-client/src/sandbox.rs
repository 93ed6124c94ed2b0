//! Creating, finding and ending sandboxes.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Client, Request, Result, segment};

const SANDBOXES: &str = "/v1/sandboxes";
/// Asks for the reply once a change of state has settled.
const WAIT: &str = "wait=120";

/// What to create. The server fills in what is absent.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boundary: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vcpu: Option<u32>,
    #[serde(rename = "memoryMiB", skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u32>,
    #[serde(rename = "diskMiB", skip_serializing_if = "Option::is_none")]
    pub disk_mib: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_pause_seconds: Option<u64>,
    /// Any other field of the create route.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// A sandbox's record. It serialises back to all that the server sent.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxInfo {
    pub id: String,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub state: String,
    pub boundary: String,
    /// A microVM without KVM, which is slow and no security boundary.
    #[serde(default)]
    pub emulated: bool,
    pub vcpu: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    #[serde(rename = "diskMiB")]
    pub disk_mib: u32,
    pub created_at: String,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// Which sandboxes to list. All conditions must hold.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub name: Option<String>,
    pub labels: Vec<(String, String)>,
    /// Any of these; every state if empty.
    pub states: Vec<String>,
    /// Also list stopped sandboxes that have no disk to restart from.
    pub include_stopped: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transition {
    Pause,
    Wake,
    Stop,
    Restart,
}

impl Client {
    pub async fn create(&self, sandbox: &NewSandbox) -> Result<SandboxInfo> {
        self.request(Method::POST, SANDBOXES).header("prefer", WAIT).json(sandbox).call().await
    }

    /// Reads every page, oldest sandbox first.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<SandboxInfo>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            data: Vec<SandboxInfo>,
            next_cursor: Option<String>,
        }

        let mut query = vec![("limit", "100".into()), ("includeStopped", filter.include_stopped.to_string())];
        query.extend(filter.name.iter().map(|name| ("name", name.clone())));
        query.extend(filter.states.iter().map(|state| ("state", state.clone())));
        query.extend(filter.labels.iter().map(|(key, value)| ("label", format!("{key}:{value}"))));
        let (mut sandboxes, mut cursor) = (Vec::new(), None);
        loop {
            let request = self.request(Method::GET, SANDBOXES).query(&query).query(&[("cursor", cursor)]);
            let page: Page = request.call().await?;
            sandboxes.extend(page.data);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(sandboxes);
            }
        }
    }

    /// A handle on the sandbox with this id. Nothing is sent.
    pub fn sandbox(&self, id: &str) -> Sandbox {
        Sandbox { client: self.clone(), id: id.to_owned() }
    }
}

#[derive(Clone)]
pub struct Sandbox {
    pub(crate) client: Client,
    id: String,
}

impl Sandbox {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Starts a call to a route of this sandbox, such as `:extend` or `/files/list`.
    pub fn request(&self, method: Method, route: &str) -> Request {
        self.client.request(method, &format!("{SANDBOXES}/{}{route}", segment(&self.id)))
    }

    pub async fn info(&self) -> Result<SandboxInfo> {
        self.request(Method::GET, "").call().await
    }

    pub async fn change(&self, transition: Transition) -> Result<SandboxInfo> {
        let route = match transition {
            Transition::Pause => ":pause",
            Transition::Wake => ":wake",
            Transition::Stop => ":stop",
            Transition::Restart => ":restart",
        };
        self.request(Method::POST, route).header("prefer", WAIT).json(&json!({})).call().await
    }

    /// Deletes the sandbox and its disk, and returns the server's receipt.
    pub async fn delete(&self) -> Result<Value> {
        self.request(Method::DELETE, "").call().await
    }
}
