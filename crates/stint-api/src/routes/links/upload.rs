//! Uploads through links. The body is passed on as it comes, and takes the file's place only once it is whole.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use serde::Serialize;
use sha2::{Digest, Sha256};
use stint_control::links::Grant;
use stint_core::{Code, Refusal};
use tokio::time::timeout;
use utoipa::ToSchema;

use super::bearer::{Presented, discreetly, wrong_method};
use crate::http::body;
use crate::http::error::{Answer, Result};
use crate::http::extract::Raw;
use crate::http::openapi::{Describe, Draft, JSON};

const SILENCE: Duration = Duration::from_secs(60);

pub async fn serve(presented: Presented, Unread(mut body): Unread) -> Answer<LinkUpload> {
    let outcome = receive(presented, &mut body).await;
    body::discard(body);
    Ok(outcome?)
}

async fn receive(presented: Presented, body: &mut Body) -> Result<LinkUpload> {
    let admitted = presented.admit().await?;
    let Grant::Write(max_bytes) = admitted.terms().grant else { return Err(wrong_method("GET")) };
    let too_large =
        || Refusal::new(Code::BodyTooLarge, format!("This link takes {max_bytes} bytes at most."));
    if body.size_hint().lower() > max_bytes {
        return Err(too_large());
    }
    let (transfer, path) = (admitted.begin().await?, admitted.terms().path.clone());
    let mut upload = transfer.guest.upload(path.clone()).await.map_err(discreetly)?;
    let (mut size, mut digest) = (0, Sha256::new());
    while let Some(frame) = timeout(SILENCE, body.frame()).await.map_err(|_| stalled())? {
        let frame = frame.map_err(|_| Refusal::invalid("body", "was cut short"))?;
        let Some(bytes) = frame.data_ref() else { continue };
        size += bytes.len() as u64;
        if size > max_bytes {
            return Err(too_large());
        }
        transfer.check()?;
        digest.update(bytes);
        upload.send(bytes).await.map_err(discreetly)?;
    }
    transfer.check()?;
    upload.finish().await.map_err(discreetly)?;
    Ok(LinkUpload { path, size, sha256: hex::encode(digest.finalize()) })
}

fn stalled() -> Refusal {
    Refusal::new(Code::RequestTimeout, format!("No more of the body came for {} s.", SILENCE.as_secs()))
}

/// A body of any size, still on its way.
pub struct Unread(Body);

impl<S: Sync> FromRequest<S> for Unread {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_body()))
    }
}

impl Describe for Unread {
    fn describe(draft: &mut Draft<'_>) {
        Raw::describe(draft);
    }
}

#[derive(Serialize, ToSchema)]
pub struct LinkUpload {
    path: String,
    size: u64,
    /// In hex.
    sha256: String,
}

impl IntoResponse for LinkUpload {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self)).into_response()
    }
}

impl Describe for LinkUpload {
    fn describe(draft: &mut Draft<'_>) {
        let schema = draft.schema::<Self>();
        draft.replies("201", "The file was written", Some((JSON, schema)));
    }
}
