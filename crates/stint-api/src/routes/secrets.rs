//! Egress secrets. A value goes in and never comes out.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stint_control::{Applied, NewSecret};
use stint_core::Refusal;
use stint_core::secret::{Scope, Secret, Usage};
use stint_wire::network::RequestRule;
use utoipa::{IntoParams, ToSchema};

use super::sandbox_fields::refuse_if_given;
use super::sandbox_object::Time;
use super::sandboxes::page_size;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Query};
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/egress-secrets", list, "List the key's secrets, by name");
    routes.put("/v1/egress-secrets/{name}", set, "Store or replace a secret");
    routes.delete("/v1/egress-secrets/{name}", delete, "Delete a secret");
    routes.put("/v1/egress-secrets/{name}/sandboxes", scope, "Choose which sandboxes get a secret");
    routes.put("/v1/egress-secrets/{name}/rules", narrow, "Narrow a secret's hosts or rules");
}

#[derive(Deserialize, Serialize, ToSchema)]
struct SecretRule {
    /// Any method if empty.
    #[serde(default)]
    methods: Vec<String>,
    /// Exact, or prefixes that end in `*`.
    paths: Vec<String>,
}

fn request_rules(rules: Vec<SecretRule>) -> Vec<RequestRule> {
    rules.into_iter().map(|SecretRule { methods, paths }| RequestRule { methods, paths }).collect()
}

/// Empty means every sandbox.
#[derive(Deserialize, Serialize, ToSchema)]
struct SecretScope {
    /// Sandboxes that carry every label of any one selector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sandboxes: Vec<String>,
}

impl SecretScope {
    fn parse(self) -> Result<Scope> {
        let ids: Result<_, _> = self.sandboxes.iter().map(|id| id.parse()).collect();
        let sandboxes = ids.map_err(|_| Refusal::invalid("sandboxes", "must be ids of sandboxes"))?;
        Ok(Scope { labels: self.labels, sandboxes })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Secret)]
struct SecretObject {
    name: String,
    /// The variable that holds the placeholder.
    env: String,
    placeholder: String,
    hosts: Vec<String>,
    header: Option<String>,
    format: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<SecretRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    only: Option<SecretScope>,
    /// Made by an account-wide key, and so offered to every key's sandboxes.
    shared: bool,
    value_bytes: usize,
    created_at: Time,
    updated_at: Time,
    /// After a change: whether every sandbox's gateway has confirmed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    enforced: Option<bool>,
}

impl From<Secret> for SecretObject {
    fn from(secret: Secret) -> Self {
        let only = Some(secret.scope).filter(|scope| *scope != Scope::default()).map(|scope| SecretScope {
            labels: scope.labels,
            sandboxes: scope.sandboxes.iter().map(ToString::to_string).collect(),
        });
        let rules = secret
            .usage
            .rules
            .into_iter()
            .map(|RequestRule { methods, paths }| SecretRule { methods, paths });
        Self {
            name: secret.name,
            env: secret.env,
            placeholder: secret.placeholder,
            hosts: secret.usage.hosts,
            header: secret.usage.header,
            format: secret.usage.format,
            rules: rules.collect(),
            only,
            shared: secret.shared,
            value_bytes: secret.value_bytes,
            created_at: Time(secret.created_at),
            updated_at: Time(secret.updated_at),
            enforced: None,
        }
    }
}

fn applied(Applied { secret, enforced }: Applied) -> Json<SecretObject> {
    Json(SecretObject { enforced: Some(enforced), ..secret.into() })
}

#[derive(Deserialize, IntoParams)]
struct ListQuery {
    /// From 1 to 1000. Default 50.
    limit: Option<u32>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct SecretPage {
    secrets: Vec<SecretObject>,
    /// Null on the last page.
    next: Option<String>,
}

async fn list(cx: Context, Query(query): Query<ListQuery>) -> Answer<Json<SecretPage>> {
    let limit = page_size(query.limit)? as usize;
    let mut secrets = cx.control.secrets(&cx.caller).await?;
    secrets.retain(|secret| Some(&secret.name) > query.after.as_ref());
    let next = (secrets.len() > limit).then(|| secrets[limit - 1].name.clone());
    Ok(Json(SecretPage { secrets: secrets.into_iter().take(limit).map(Into::into).collect(), next }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SetSecret {
    /// Visible ASCII and spaces, up to 8 KiB.
    value: String,
    /// From 1 to 16 names, or `*.domain`.
    hosts: Vec<String>,
    /// Sets this header on every request, whether or not it holds the placeholder.
    header: Option<String>,
    /// The header's value, with `{value}` in it.
    format: Option<String>,
    /// If given, only requests that match one get the value.
    rules: Option<Vec<SecretRule>>,
    /// On a replacement, an absent `only` or `env` stays as it was.
    only: Option<SecretScope>,
    env: Option<String>,
    /// Not offered.
    github_app: Option<Value>,
    /// Not offered.
    git: Option<Value>,
    /// Not offered.
    api: Option<Value>,
}

async fn set(cx: Context, Body(body): Body<SetSecret>) -> Answer<Json<SecretObject>> {
    for (field, given) in [("githubApp", &body.github_app), ("git", &body.git), ("api", &body.api)] {
        refuse_if_given(field, given.as_ref())?;
    }
    let rules = request_rules(body.rules.unwrap_or_default());
    let new = NewSecret {
        name: cx.id("name"),
        value: body.value,
        usage: Usage { hosts: body.hosts, header: body.header, format: body.format, rules },
        scope: body.only.map(SecretScope::parse).transpose()?,
        env: body.env,
    };
    Ok(applied(cx.control.set_secret(&cx.caller, new).await?))
}

async fn scope(cx: Context, Body(scope): Body<SecretScope>) -> Answer<Json<SecretObject>> {
    Ok(applied(cx.control.scope_secret(&cx.caller, cx.id("name"), scope.parse()?).await?))
}

#[derive(Deserialize, ToSchema)]
struct NarrowSecret {
    hosts: Option<Vec<String>>,
    rules: Option<Vec<SecretRule>>,
}

async fn narrow(cx: Context, Body(body): Body<NarrowSecret>) -> Answer<Json<SecretObject>> {
    let rules = body.rules.map(request_rules);
    Ok(applied(cx.control.narrow_secret(&cx.caller, cx.id("name"), body.hosts, rules).await?))
}

#[derive(Serialize, ToSchema)]
struct DeletedSecret {
    name: String,
    deleted: bool,
    enforced: bool,
}

async fn delete(cx: Context) -> Answer<Json<DeletedSecret>> {
    let Applied { secret, enforced } = cx.control.delete_secret(&cx.caller, cx.id("name")).await?;
    Ok(Json(DeletedSecret { name: secret.name, deleted: true, enforced }))
}
