//! Sharing a sandbox's ports. Visits are served by [`crate::preview`].

use std::num::NonZeroU16;

use axum::Json;
use axum::extract::{FromRef, State};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use stint_control::previews::{Previews, Shown};
use stint_core::Timestamp;
use stint_core::preview::{self, Address, not_shared};
use utoipa::{IntoParams, ToSchema};

use super::is_false;
use super::ledger::instant;
use crate::Api;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Empty, Query};
use crate::http::idempotency::{Receipted, mark_replayed};
use crate::http::openapi::{Describe, Draft};
use crate::http::router::Routes;
use crate::preview::TOKEN_PARAMETER;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/sandboxes/{sandbox}/previews", share, "Share a port, or change how it is shared");
    routes.get("/v1/sandboxes/{sandbox}/previews", list, "List the shared ports, with fresh tokens");
    routes.get("/v1/sandboxes/{sandbox}/previews/{port}", get, "Get a preview, with a fresh token");
    routes.post("/v1/sandboxes/{sandbox}/previews/{port}:rotate", rotate, "End a preview's tokens so far");
    routes.delete("/v1/sandboxes/{sandbox}/previews/{port}", delete, "Stop sharing a port");
}

type Service = State<Previews>;

impl FromRef<Api> for Previews {
    fn from_ref(api: &Api) -> Self {
        api.previews.clone()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Visibility {
    #[default]
    Private,
    Public,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreviewObject {
    id: String,
    sandbox_id: String,
    port: u16,
    visibility: Visibility,
    url: String,
    /// For the header `x-runtime-preview-token`. Only the sandbox's own key gets one, of a private preview.
    token: Option<String>,
    token_expires_at: Option<String>,
    /// The link for a browser.
    pub url_with_token: Option<String>,
    /// Always false.
    disabled: bool,
    /// Empty if any site may frame it.
    embed_origins: Vec<String>,
    created_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<&'static str>,
    #[serde(skip_serializing_if = "is_false")]
    replayed: bool,
}

impl PreviewObject {
    fn new(service: &Previews, Shown { preview, is_public, token }: Shown) -> Self {
        let url = format!("{}/", service.site().origin(preview.address));
        let (token, end) = token.unzip();
        Self {
            id: preview.id.to_string(),
            sandbox_id: preview.address.sandbox.to_string(),
            port: preview.address.port,
            visibility: if is_public { Visibility::Public } else { Visibility::Private },
            url_with_token: token.as_ref().map(|token| format!("{url}?{TOKEN_PARAMETER}={token}")),
            url,
            token,
            token_expires_at: end.map(|end| end.to_string()),
            disabled: false,
            hint: (preview.wants_public && !is_public)
                .then_some("It is private for as long as its key's policy lacks allow_public_previews."),
            embed_origins: preview.embed_origins,
            created_at: preview.created_at.to_string(),
            replayed: false,
        }
    }

    async fn of(cx: &Context, service: &Previews, address: Address, token_end: Timestamp) -> Result<Self> {
        let shown = service.list(&cx.caller, address.sandbox, Some(address.port), token_end).await?.pop();
        let object = Self::new(service, shown.ok_or_else(|| not_shared(address.port))?);
        Ok(Self { replayed: cx.is_retry, ..object })
    }
}

/// Shares a port of the route's sandbox, privately whatever it was before.
pub async fn share_privately(cx: &Context, service: &Previews, port: u16) -> Result<PreviewObject> {
    let address = Address { sandbox: cx.sandbox_id()?, port };
    service.share(&cx.caller, address, false, None).await?;
    PreviewObject::of(cx, service, address, Lifetime::default().end(service)?).await
}

/// A reply with a token is never stored. The change commits a bare receipt, and a retry reads the preview anew.
impl IntoResponse for PreviewObject {
    fn into_response(self) -> Response {
        let replayed = self.replayed;
        let response = (axum::Extension(Receipted), Json(self)).into_response();
        if replayed { mark_replayed(response) } else { response }
    }
}

impl Describe for PreviewObject {
    fn describe(draft: &mut Draft<'_>) {
        Json::<Self>::describe(draft);
    }
}

fn address(cx: &Context) -> Result<Address> {
    let port = cx.id("port");
    Ok(Address { sandbox: cx.sandbox_id()?, port: port.parse().map_err(|_| not_shared(port))? })
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct Lifetime {
    /// Of the token, from 60 to 604800. Default a day.
    ttl_seconds: Option<u32>,
    /// The token ends by then.
    expires_at: Option<String>,
}

impl Lifetime {
    fn end(self, service: &Previews) -> Result<Timestamp> {
        let at = self.expires_at.map(|text| instant("expiresAt", &text)).transpose()?;
        preview::token_end(self.ttl_seconds, at, service.now())
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SharePort {
    #[schema(value_type = u16, minimum = 1)]
    port: NonZeroU16,
    /// Default `private`, also for a port that is shared already.
    visibility: Option<Visibility>,
    /// Of the token, from 60 to 604800. Default a day.
    ttl_seconds: Option<u32>,
    /// The token ends by then.
    expires_at: Option<String>,
    /// The sites that may frame it, up to 16. Absent keeps the list, and `[]` means any.
    embed_origins: Option<Vec<String>>,
}

async fn share(cx: Context, service: Service, Body(fields): Body<SharePort>) -> Answer<PreviewObject> {
    let SharePort { port, visibility, ttl_seconds, expires_at, embed_origins } = fields;
    let address = Address { sandbox: cx.sandbox_id()?, port: port.get() };
    let token_end = Lifetime { ttl_seconds, expires_at }.end(&service)?;
    if !cx.is_retry {
        service.share(&cx.caller, address, visibility == Some(Visibility::Public), embed_origins).await?;
    }
    Ok(PreviewObject::of(&cx, &service, address, token_end).await?)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PreviewPage {
    data: Vec<PreviewObject>,
    /// Always null.
    next_cursor: Option<String>,
}

async fn list(cx: Context, service: Service) -> Answer<Json<PreviewPage>> {
    let all = service.list(&cx.caller, cx.sandbox_id()?, None, Lifetime::default().end(&service)?).await?;
    let data = all.into_iter().map(|shown| PreviewObject::new(&service, shown)).collect();
    Ok(Json(PreviewPage { data, next_cursor: None }))
}

async fn get(cx: Context, service: Service, Query(lifetime): Query<Lifetime>) -> Answer<PreviewObject> {
    Ok(PreviewObject::of(&cx, &service, address(&cx)?, lifetime.end(&service)?).await?)
}

async fn rotate(cx: Context, service: Service, _: Body<Empty>) -> Answer<PreviewObject> {
    let address = address(&cx)?;
    if !cx.is_retry {
        service.rotate(&cx.caller, address).await?;
    }
    Ok(PreviewObject::of(&cx, &service, address, Lifetime::default().end(&service)?).await?)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DeletedPreview {
    id: String,
    sandbox_id: String,
    port: u16,
    deleted: bool,
}

async fn delete(cx: Context, service: Service) -> Answer<Json<DeletedPreview>> {
    let Address { sandbox, port } = address(&cx)?;
    let id = service.delete(&cx.caller, Address { sandbox, port }).await?.id.to_string();
    Ok(Json(DeletedPreview { id, sandbox_id: sandbox.to_string(), port, deleted: true }))
}
