//! A sandbox's network rules, and the log of where it went.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_core::Timestamp;
use stint_core::network::FORBIDDEN_PORTS;
use stint_core::sandbox::Sandbox;
use stint_core::settings::Patch;
use stint_wire::network::{self, LogEntry, Rules};
use utoipa::ToSchema;

use super::sandbox_object::Time;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::Body;
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/sandboxes/{sandbox}/network", get, "Get a sandbox's network rules");
    routes.put("/v1/sandboxes/{sandbox}/network", replace, "Replace its rules, and cut what they forbid");
    routes.get(
        "/v1/sandboxes/{sandbox}/network/log",
        log,
        "List what it reached and was refused, latest first",
    );
}

/// An entry of `allow` or `deny` is a host name, `*.domain`, an address or a CIDR range.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct NetworkRules {
    /// Default true. False closes everything, unless there is an `allow` list.
    internet: Option<bool>,
    /// If not empty, nothing else is reachable.
    allow: Option<Vec<String>>,
    /// Wins over `allow` and `connect`.
    deny: Option<Vec<String>>,
    /// Single destinations to add to `allow`, as `host:port`.
    connect: Option<Vec<String>>,
}

impl From<NetworkRules> for Rules {
    fn from(NetworkRules { internet, allow, deny, connect }: NetworkRules) -> Self {
        let [allow, deny, connect] = [allow, deny, connect].map(Option::unwrap_or_default);
        Self { internet: internet.unwrap_or(true), allow, deny, connect }
    }
}

impl From<Rules> for NetworkRules {
    fn from(Rules { internet, allow, deny, connect }: Rules) -> Self {
        Self { internet: Some(internet), allow: Some(allow), deny: Some(deny), connect: Some(connect) }
    }
}

/// Payload bytes through the gateway and through previews.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    sent_bytes: u64,
    received_bytes: u64,
}

impl From<network::Traffic> for Traffic {
    fn from(network::Traffic { sent_bytes, received_bytes }: network::Traffic) -> Self {
        Self { sent_bytes, received_bytes }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NetworkPolicy {
    sandbox_id: String,
    #[serde(flatten)]
    rules: NetworkRules,
    /// The key's policy. A destination must pass this too.
    ceiling: Option<NetworkRules>,
    version: u64,
    /// Whether the host has confirmed `version`.
    enforced: bool,
    enforced_version: Option<u64>,
    /// Always empty, since `openPorts` is always true.
    ports: Vec<u16>,
    /// Every port but `forbiddenPorts` is open.
    open_ports: bool,
    connect_allowed: bool,
    connect_reason: &'static str,
    forbidden_ports: Vec<u16>,
    updated_at: Time,
    /// Over the sandbox's whole life.
    traffic: Traffic,
}

fn policy(cx: &Context, sandbox: Sandbox) -> Json<NetworkPolicy> {
    let enforced = cx.control.is_network_enforced(&sandbox);
    Json(NetworkPolicy {
        sandbox_id: sandbox.id.to_string(),
        rules: sandbox.settings.network.into(),
        ceiling: sandbox.network.ceiling.map(Into::into),
        version: sandbox.network.version,
        enforced,
        enforced_version: enforced.then_some(sandbox.network.version),
        ports: Vec::new(),
        open_ports: true,
        connect_allowed: true,
        connect_reason: "granted",
        forbidden_ports: FORBIDDEN_PORTS.into(),
        updated_at: Time(sandbox.network.updated_at),
        traffic: sandbox.meter.traffic.total.into(),
    })
}

async fn get(cx: Context) -> Answer<Json<NetworkPolicy>> {
    Ok(policy(&cx, cx.control.get(&cx.caller, cx.sandbox_id()?).await?))
}

async fn replace(mut cx: Context, Body(rules): Body<NetworkRules>) -> Answer<Json<NetworkPolicy>> {
    // The reply is no sandbox object, so it is stored whole afterwards rather than in the update's commit.
    cx.caller.receipt = None;
    let patch = Patch { network: Some(rules.into()), ..Patch::default() };
    Ok(policy(&cx, cx.control.update(&cx.caller, cx.sandbox_id()?, patch).await?))
}

#[derive(Serialize, ToSchema)]
struct NetworkLog {
    data: Vec<Destination>,
}

/// One destination and one verdict, with totals over the attempts that had it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Destination {
    /// A name or an address, as the sandbox asked for it.
    host: String,
    /// Null for a look-up.
    port: Option<u16>,
    /// Null if it was reached; otherwise a code such as `rule-not-allowed`.
    refused: Option<String>,
    explanation: Option<String>,
    attempts: u64,
    #[serde(flatten)]
    traffic: Traffic,
    first_at: Time,
    last_at: Time,
}

async fn log(cx: Context) -> Answer<Json<NetworkLog>> {
    let destination = |entry: LogEntry| Destination {
        host: entry.host,
        port: entry.port,
        refused: entry.refused,
        explanation: entry.explanation,
        attempts: entry.attempts,
        traffic: entry.traffic.into(),
        first_at: Time(Timestamp(entry.first_at)),
        last_at: Time(Timestamp(entry.last_at)),
    };
    let entries = cx.control.network_log(&cx.caller, cx.sandbox_id()?).await?;
    Ok(Json(NetworkLog { data: entries.into_iter().map(destination).collect() }))
}
