//! Uploads in chunks: of one large file, or of an archive to unpack.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_core::Refusal;
use stint_core::settings::User;
use stint_wire::guest::{self as wire, FileOperation, UPLOAD_CHUNK_BYTES};
use utoipa::{IntoParams, ToSchema};

use super::command::guest_user;
use super::file_fields::{absolute, permissions};
use super::{DONE, Done};
use crate::guest::is_the_guests_own;
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Empty, Query, Raw};
use crate::http::idempotency::Attempt;
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    let file = "/v1/sandboxes/{sandbox}/uploads";
    routes.post(file, begin_file, "Begin uploading a large file");
    routes.put(&format!("{file}/{{upload}}"), chunk, "Send a chunk of a file, in any order");
    routes.post(&format!("{file}/{{upload}}:commit"), commit, "Check the digest, and put the file in place");
    routes.post(&format!("{file}/{{upload}}:abort"), abort, "Give up an upload, leaving the old file");

    let archive = "/v1/sandboxes/{sandbox}/files/archive/uploads";
    routes.post(archive, begin_archive, "Begin uploading a large tar to unpack");
    routes.put(&format!("{archive}/{{upload}}"), chunk, "Send the next part of a tar");
    routes.post(&format!("{archive}/{{upload}}:commit"), commit, "Finish unpacking");
    routes.post(
        &format!("{archive}/{{upload}}:abort"),
        abort,
        "Give up an upload, leaving what was unpacked",
    );
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Upload {
    upload_id: String,
    /// The size of every chunk but the last.
    chunk_bytes: u64,
    /// As it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct BeginFileUpload {
    path: String,
    size: u64,
    /// Of the whole file, in hex.
    sha256: String,
    /// Octal. Default `644`.
    mode: Option<String>,
}

async fn begin_file(cx: Context, Body(file): Body<BeginFileUpload>) -> Answer<Json<Upload>> {
    let (path, mode) = (absolute("path", file.path)?, file.mode.as_deref().map(permissions).transpose()?);
    let digest = hex::decode(&file.sha256).ok().filter(|digest| digest.len() == 32);
    let sha256 = hex::encode(digest.ok_or_else(|| Refusal::invalid("sha256", "must be 64 hex digits"))?);
    let operation = |upload| FileOperation::BeginUpload { upload, path, size: file.size, sha256, mode };
    Ok(Json(Upload { mode: file.mode, ..begin(&cx, User::Sandbox, operation).await? }))
}

#[derive(Deserialize, ToSchema)]
struct BeginArchiveUpload {
    /// The directory to unpack in.
    path: String,
    /// Ignored: gzip is recognised from the bytes.
    #[serde(rename = "gzip")]
    _gzip: Option<bool>,
    user: Option<User>,
}

async fn begin_archive(cx: Context, Body(archive): Body<BeginArchiveUpload>) -> Answer<Json<Upload>> {
    let path = absolute("path", archive.path)?;
    let operation = |upload| FileOperation::BeginArchiveUpload { upload, path };
    Ok(Json(begin(&cx, archive.user.unwrap_or_default(), operation).await?))
}

async fn begin(cx: &Context, user: User, operation: impl FnOnce(String) -> FileOperation) -> Result<Upload> {
    let guest = cx.guest().await?;
    let upload_id = Attempt::begin(cx).await?.id;
    let begun = guest.change(guest_user(user), operation(upload_id.clone()), None).await;
    if begun.as_ref().is_err_and(is_the_guests_own) {
        Attempt::withdraw(cx).await?;
    }
    begun.map(|()| Upload { upload_id, chunk_bytes: UPLOAD_CHUNK_BYTES, mode: None })
}

#[derive(Deserialize, IntoParams)]
struct ChunkQuery {
    offset: u64,
}

async fn chunk(
    cx: Context,
    Query(ChunkQuery { offset }): Query<ChunkQuery>,
    Raw(bytes): Raw,
) -> Answer<Json<Done>> {
    carry_on(&cx, FileOperation::UploadChunk { upload: cx.id("upload"), offset }, Some(&bytes)).await
}

async fn commit(cx: Context, _: Body<Empty>) -> Answer<Json<Done>> {
    carry_on(&cx, FileOperation::CommitUpload { upload: cx.id("upload") }, None).await
}

async fn abort(cx: Context, _: Body<Empty>) -> Answer<Json<Done>> {
    carry_on(&cx, FileOperation::AbortUpload { upload: cx.id("upload") }, None).await
}

/// An upload keeps the rights of the user who began it.
async fn carry_on(cx: &Context, operation: FileOperation, body: Option<&[u8]>) -> Answer<Json<Done>> {
    cx.guest().await?.change(wire::User::Sandbox, operation, body).await?;
    Ok(DONE)
}
