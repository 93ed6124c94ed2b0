//! Signed file links: making and revoking them with a key, and using them without one.

mod artifacts;
mod bearer;
mod download;
mod linker;
mod upload;

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_control::links::{Grant, Terms};
use stint_core::settings::within;
use stint_core::time::seconds;
use stint_core::{Refusal, Timestamp};
use utoipa::ToSchema;

pub use self::artifacts::{Artifact, Artifacts};
pub use self::linker::Linker;
use super::file_fields::absolute;
use super::sandbox_object::Time;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Empty};
use crate::http::router::Routes;

const DEFAULT_SECONDS: u32 = 3_600;
const MIN_SECONDS: u32 = 60;
const MAX_SECONDS: u32 = 604_800;
const MAX_UPLOAD_BYTES: u64 = 5 << 30;
const MAX_FILENAME_BYTES: usize = 255;

pub fn add(routes: &mut Routes) {
    routes.post(
        "/v1/sandboxes/{sandbox}/files:link",
        make,
        "Make a URL that reads or writes a file with no key",
    );
    routes.post("/v1/sandboxes/{sandbox}/files:revoke-links", revoke, "End all of a sandbox's links so far");
    routes.get("/links/{token}/{name}", download::serve, "Download through a link; takes a Range header");
    routes.put("/links/{token}/{name}", upload::serve, "Replace a file through a link, in one step");
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
enum LinkMethod {
    #[default]
    Get,
    Put,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NewFileLink {
    /// It need not exist yet.
    path: String,
    /// Default `GET`.
    method: Option<LinkMethod>,
    /// From 60 to 604800. Default 3600.
    expires_in_seconds: Option<u32>,
    /// For `GET`: the name to save it under.
    filename: Option<String>,
    /// For `GET`: `path` is a directory, to be sent as a gzipped tar.
    archive: Option<bool>,
    /// For `PUT`: the largest body. Default, and at most, 5 GiB.
    max_bytes: Option<u64>,
    /// Whether it wakes the sandbox as its key would. Default true.
    wake: Option<bool>,
}

impl NewFileLink {
    fn terms(self, now: Timestamp) -> Result<Terms> {
        let misplaced = |field, method| Err(Refusal::invalid(field, format!("is only for a {method} link")));
        let grant = match (self.method.unwrap_or_default(), self.archive == Some(true)) {
            (LinkMethod::Get, _) if self.max_bytes.is_some() => return misplaced("maxBytes", "PUT"),
            (LinkMethod::Get, false) => Grant::Read,
            (LinkMethod::Get, true) => Grant::Pack,
            (LinkMethod::Put, true) => return misplaced("archive", "GET"),
            (LinkMethod::Put, false) if self.filename.is_some() => return misplaced("filename", "GET"),
            (LinkMethod::Put, false) => Grant::Write(within(
                "maxBytes",
                self.max_bytes.unwrap_or(MAX_UPLOAD_BYTES),
                0..=MAX_UPLOAD_BYTES,
            )?),
        };
        let is_name = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.len() <= MAX_FILENAME_BYTES
                && !name.contains(|letter: char| letter.is_control() || letter == '/')
        };
        if !self.filename.as_deref().is_none_or(is_name) {
            let rule = format!(
                "must be a name of at most {MAX_FILENAME_BYTES} bytes, with no slash or control code"
            );
            return Err(Refusal::invalid("filename", rule));
        }
        let lifetime = self.expires_in_seconds.unwrap_or(DEFAULT_SECONDS);
        Ok(Terms {
            path: absolute("path", self.path)?,
            grant,
            filename: self.filename,
            wakes: self.wake != Some(false),
            expires_at: now + seconds(within("expiresInSeconds", lifetime, MIN_SECONDS..=MAX_SECONDS)?),
        })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FileLink {
    /// Whoever has it may use it.
    url: String,
    method: LinkMethod,
    path: String,
    sandbox_id: String,
    expires_at: Time,
}

async fn make(cx: Context, linker: Linker, Body(fields): Body<NewFileLink>) -> Answer<Json<FileLink>> {
    let method = fields.method.unwrap_or_default();
    let link = cx.control.make_link(&cx.caller, cx.sandbox_id()?, fields.terms(cx.control.now())?).await?;
    Ok(Json(FileLink {
        url: linker.url(&link),
        method,
        sandbox_id: link.sandbox.to_string(),
        expires_at: Time(link.terms.expires_at),
        path: link.terms.path,
    }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RevokedLinks {
    sandbox_id: String,
    revoked_at: Time,
}

async fn revoke(cx: Context, _: Body<Empty>) -> Answer<Json<RevokedLinks>> {
    let id = cx.sandbox_id()?;
    cx.control.revoke_links(&cx.caller, id).await?;
    Ok(Json(RevokedLinks { sandbox_id: id.to_string(), revoked_at: Time(cx.control.now()) }))
}
