//! The server itself, and who is calling it.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use stint_core::{Code, Refusal};
use stint_wire::host::Request;
use utoipa::ToSchema;
use utoipa::openapi::Object;

use super::{DONE, Done};
use crate::Api;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::openapi::{Describe, Draft, JSON};
use crate::http::router::Routes;

const HEALTH_TIME: Duration = Duration::from_secs(2);

pub fn add(routes: &mut Routes) {
    routes.get("/healthz", health, "Succeed if sandboxes can be created");
    routes.get("/openapi.json", openapi, "Get this document");
    routes.get("/v1/me", me, "Describe the calling key");
}

async fn health(State(api): State<Api>) -> Answer<Json<Done>> {
    // Anyone may ask, so the answer gives no detail.
    match tokio::time::timeout(HEALTH_TIME, api.host.call(Request::Inspect(Some(Vec::new())))).await {
        Ok(Ok(_)) if api.control.has_database() => Ok(DONE),
        Ok(Ok(_)) => Err(Refusal::new(Code::DatabaseUnavailable, "The database is not answering.").into()),
        _ => Err(Refusal::new(Code::HostUnavailable, "The host process is not answering.").into()),
    }
}

struct Document(Bytes);

impl IntoResponse for Document {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, JSON)], self.0).into_response()
    }
}

impl Describe for Document {
    fn describe(draft: &mut Draft<'_>) {
        draft.succeeds_with(JSON, Object::new().into());
    }
}

async fn openapi(State(api): State<Api>) -> Answer<Document> {
    Ok(Document(api.document))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Identity {
    /// The account.
    org_id: String,
    org_name: String,
    /// The key, as is `credentialId`.
    principal_id: String,
    credential_id: String,
    /// Always `developer`: no key administers an account.
    role: &'static str,
    key_name: String,
    read_only: bool,
    account_wide: bool,
}

async fn me(cx: Context) -> Answer<Json<Identity>> {
    let key = cx.caller.key;
    let account = cx.control.store().read(move |tx| Ok(tx.account(key.account)?)).await?;
    Ok(Json(Identity {
        org_id: account.id.to_string(),
        org_name: account.name,
        principal_id: key.id.to_string(),
        credential_id: key.id.to_string(),
        role: "developer",
        key_name: key.name,
        read_only: key.read_only,
        account_wide: key.account_wide,
    }))
}
