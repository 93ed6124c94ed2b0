//! A key's webhooks and their deliveries.

use std::str::FromStr;

use axum::Json;
use axum::extract::{FromRef, State};
use serde::{Deserialize, Serialize};
use stint_control::{WebhookPatch, Webhooks};
use stint_core::Refusal;
use stint_core::webhook::{DeliveryState, no_such};
use utoipa::{IntoParams, ToSchema};

use super::events::page_size;
use super::webhook_objects::{DeliveryObject, WebhookObject, WebhookWithSecret};
use crate::Api;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::{Body, Empty, Query, nullable};
use crate::http::router::Routes;

const DEFAULT_OVERLAP_SECONDS: u32 = 86_400;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/webhooks", create, "Have events sent to a URL");
    routes.get("/v1/webhooks", list, "List this key's webhooks, oldest first");
    routes.get("/v1/webhooks/{webhook}", get, "Get a webhook");
    routes.post("/v1/webhooks/{webhook}:update", update, "Change a webhook");
    routes.post("/v1/webhooks/{webhook}:rotate-secret", rotate, "Give a webhook a new secret");
    routes.post("/v1/webhooks/{webhook}:test", test, "Send a test event, and wait for the answer");
    routes.post("/v1/webhooks/{webhook}:delete", delete, "Delete a webhook and its deliveries");
    routes.get("/v1/webhooks/{webhook}/deliveries", deliveries, "List a webhook's deliveries, newest first");
    routes.post(
        "/v1/webhook-deliveries/{delivery}:retry",
        retry,
        "Send a delivery now, and wait for the answer",
    );
}

type Service = State<Webhooks>;

impl FromRef<Api> for Webhooks {
    fn from_ref(api: &Api) -> Self {
        api.webhooks.clone()
    }
}

fn id<Id: FromStr>(cx: &Context, name: &str) -> Result<Id, Refusal> {
    cx.id(name).parse().map_err(|_| no_such(name))
}

#[derive(Deserialize, ToSchema)]
struct CreateWebhook {
    /// A public HTTPS address, unless the operator has opened others.
    url: String,
    /// Event types, or `*`, which is the default.
    events: Option<Vec<String>>,
    description: Option<String>,
}

async fn create(cx: Context, service: Service, Body(new): Body<CreateWebhook>) -> Answer<WebhookWithSecret> {
    let rest =
        WebhookPatch { events: new.events, description: Some(new.description), ..WebhookPatch::default() };
    Ok(WebhookWithSecret::new(&service, service.create(&cx.caller, new.url, rest).await?, false)?)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct WebhookPage {
    data: Vec<WebhookObject>,
    /// Always null.
    next_cursor: Option<String>,
}

async fn list(cx: Context, service: Service) -> Answer<Json<WebhookPage>> {
    let own = service.list(&cx.caller).await?.into_iter();
    let data = own.map(|webhook| WebhookObject::new(webhook, service.now())).collect();
    Ok(Json(WebhookPage { data, next_cursor: None }))
}

async fn get(cx: Context, service: Service) -> Answer<Json<WebhookObject>> {
    Ok(Json(WebhookObject::new(service.get(&cx.caller, id(&cx, "webhook")?).await?, service.now())))
}

#[derive(Deserialize, ToSchema)]
struct UpdateWebhook {
    url: Option<String>,
    events: Option<Vec<String>>,
    /// Null removes it.
    #[serde(default, deserialize_with = "nullable")]
    description: Option<Option<String>>,
    enabled: Option<bool>,
}

async fn update(
    cx: Context,
    service: Service,
    Body(fields): Body<UpdateWebhook>,
) -> Answer<Json<WebhookObject>> {
    let UpdateWebhook { url, events, description, enabled } = fields;
    let patch = WebhookPatch { url, events, description, enabled };
    Ok(Json(WebhookObject::new(service.update(&cx.caller, id(&cx, "webhook")?, patch).await?, service.now())))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RotateSecret {
    /// How long the old secret goes on signing, up to a week. Default a day.
    keep_previous_seconds: Option<u32>,
}

async fn rotate(
    cx: Context,
    service: Service,
    Body(fields): Body<RotateSecret>,
) -> Answer<WebhookWithSecret> {
    let overlap = fields.keep_previous_seconds.unwrap_or(DEFAULT_OVERLAP_SECONDS);
    Ok(WebhookWithSecret::new(
        &service,
        service.rotate(&cx.caller, id(&cx, "webhook")?, overlap).await?,
        false,
    )?)
}

async fn test(cx: Context, service: Service, _: Body<Empty>) -> Answer<Json<DeliveryObject>> {
    Ok(Json(service.test(&cx.caller, id(&cx, "webhook")?).await?.into()))
}

async fn delete(cx: Context, service: Service, _: Body<Empty>) -> Answer<Json<WebhookObject>> {
    Ok(Json(WebhookObject::new(service.delete(&cx.caller, id(&cx, "webhook")?).await?, service.now())))
}

#[derive(Deserialize, IntoParams)]
struct DeliveryQuery {
    #[param(inline)]
    state: Option<DeliveryState>,
    /// From 1 to 200. Default 50.
    limit: Option<u32>,
    /// The `nextCursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DeliveryPage {
    data: Vec<DeliveryObject>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

async fn deliveries(
    cx: Context,
    service: Service,
    Query(query): Query<DeliveryQuery>,
) -> Answer<Json<DeliveryPage>> {
    let (webhook, limit) = (id(&cx, "webhook")?, page_size(query.limit)?);
    let page = service.deliveries(&cx.caller, webhook, query.state, query.cursor, limit).await?;
    let data = page.items.into_iter().map(Into::into).collect();
    Ok(Json(DeliveryPage { data, next_cursor: page.next.map(|cursor| cursor.to_string()) }))
}

async fn retry(cx: Context, service: Service, _: Body<Empty>) -> Answer<Json<DeliveryObject>> {
    Ok(Json(service.retry(&cx.caller, id(&cx, "delivery")?).await?.into()))
}
