//! Directories as tar archives. The guest packs and unpacks them; the server only passes bytes on.

use axum::Json;
use serde::Deserialize;
use stint_core::settings::User;
use stint_wire::guest::FileOperation;
use utoipa::IntoParams;

use super::command::guest_user;
use super::file_fields::absolute;
use super::{DONE, Done};
use crate::guest::Download;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::{Query, Raw};
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/sandboxes/{sandbox}/files/archive", pack, "Read a directory's contents as a tar");
    routes.put(
        "/v1/sandboxes/{sandbox}/files/archive",
        unpack,
        "Merge a tar of up to 1 MiB into a directory",
    );
}

#[derive(Deserialize, IntoParams)]
struct PackQuery {
    path: String,
    gzip: Option<bool>,
    #[param(inline)]
    user: Option<User>,
    /// Paths to leave out, relative to `path`.
    #[serde(default)]
    exclude: Vec<String>,
}

async fn pack(cx: Context, Query(query): Query<PackQuery>) -> Answer<Download> {
    let (path, gzip) = (absolute("path", query.path)?, query.gzip == Some(true));
    let operation = FileOperation::Pack { path, gzip, exclude: query.exclude };
    Ok(cx.guest().await?.download(guest_user(query.user.unwrap_or_default()), operation).await?)
}

#[derive(Deserialize, IntoParams)]
struct UnpackQuery {
    /// The directory, which is made if need be. The tar may be gzipped.
    path: String,
    #[param(inline)]
    user: Option<User>,
}

async fn unpack(cx: Context, Query(query): Query<UnpackQuery>, Raw(tar): Raw) -> Answer<Json<Done>> {
    let operation = FileOperation::Unpack { path: absolute("path", query.path)? };
    cx.guest().await?.change(guest_user(query.user.unwrap_or_default()), operation, Some(&tar)).await?;
    Ok(DONE)
}
