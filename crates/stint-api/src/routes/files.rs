//! Files, with the rights of the sandbox's user. Paths are absolute.

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_core::Timestamp;
use stint_core::settings::within;
use stint_wire::guest::{self as wire, EntryKind, FileOperation, User};
use utoipa::{IntoParams, ToSchema};

use super::file_fields::{MAX_GLOB_BYTES, absolute, permissions};
use super::sandbox_object::Time;
use super::{DONE, Done};
use crate::guest::Download;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::{Body, Query, Raw};
use crate::http::router::Routes;

const DEFAULT_ENTRIES: u32 = 2_000;
const MAX_ENTRIES: u32 = 50_000;
const MAX_DEPTH: u32 = 64;

pub fn add(routes: &mut Routes) {
    routes.get("/v1/sandboxes/{sandbox}/files/content", read, "Read a file of any size");
    routes.put(
        "/v1/sandboxes/{sandbox}/files/content",
        write,
        "Replace a file with up to 1 MiB, in one step",
    );
    routes.get("/v1/sandboxes/{sandbox}/files/stat", stat, "Describe a path, or say that it does not exist");
    routes.get("/v1/sandboxes/{sandbox}/files/list", list, "List a directory, in path order");
    routes.post("/v1/sandboxes/{sandbox}/files:mkdir", mkdir, "Make a directory");
    routes.post("/v1/sandboxes/{sandbox}/files:remove", remove, "Remove a file or directory");
    routes.post("/v1/sandboxes/{sandbox}/files:rename", rename, "Move a file or directory");
    routes.post("/v1/sandboxes/{sandbox}/files:chmod", chmod, "Set permissions");
}

#[derive(Deserialize, IntoParams)]
struct PathQuery {
    path: String,
}

async fn read(cx: Context, Query(query): Query<PathQuery>) -> Answer<Download> {
    let operation = FileOperation::Read { path: absolute("path", query.path)? };
    Ok(cx.guest().await?.download(User::Sandbox, operation).await?)
}

#[derive(Deserialize, IntoParams)]
struct WriteQuery {
    /// Its parents are made as needed.
    path: String,
    /// Octal. Default `644`.
    mode: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Written {
    path: String,
    size: usize,
}

async fn write(cx: Context, Query(query): Query<WriteQuery>, Raw(bytes): Raw) -> Answer<Json<Written>> {
    let (path, mode) = (absolute("path", query.path)?, query.mode.as_deref().map(permissions).transpose()?);
    cx.guest()
        .await?
        .change(User::Sandbox, FileOperation::Write { path: path.clone(), mode }, Some(&bytes))
        .await?;
    Ok(Json(Written { path, size: bytes.len() }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    path: String,
    /// `file`, `directory`, `symlink` or `other`.
    #[serde(rename = "type")]
    kind: &'static str,
    size: u64,
    /// Octal, such as `0644`.
    mode: String,
    modified_at: Time,
    uid: u32,
    gid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink_target: Option<String>,
}

impl From<wire::Entry> for Entry {
    fn from(entry: wire::Entry) -> Self {
        Self {
            name: entry.name,
            path: entry.path,
            kind: match entry.kind {
                EntryKind::File => "file",
                EntryKind::Directory => "directory",
                EntryKind::Symlink => "symlink",
                EntryKind::Other => "other",
            },
            size: entry.size,
            mode: format!("{:04o}", entry.mode & 0o7777),
            modified_at: Time(Timestamp(entry.modified_at)),
            uid: entry.uid,
            gid: entry.gid,
            owner: entry.owner,
            group: entry.group,
            symlink_target: entry.symlink_target,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Stat {
    Present(Present),
    Absent(Absent),
}

#[derive(Serialize, ToSchema)]
struct Present {
    #[schema(schema_with = always::<true>)]
    exists: bool,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Serialize, ToSchema)]
struct Absent {
    #[schema(schema_with = always::<false>)]
    exists: bool,
}

fn always<const VALUE: bool>() -> utoipa::openapi::Object {
    let boolean = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::Boolean);
    boolean.enum_values(Some([VALUE])).build()
}

async fn stat(cx: Context, Query(query): Query<PathQuery>) -> Answer<Json<Stat>> {
    let path = absolute("path", query.path)?;
    Ok(Json(match cx.guest().await?.stat(path).await? {
        Some(entry) => Stat::Present(Present { exists: true, entry: entry.into() }),
        None => Stat::Absent(Absent { exists: false }),
    }))
}

#[derive(Deserialize, IntoParams)]
struct ListQuery {
    path: String,
    /// From 1 to 64. Default: what `glob` needs, or 1.
    depth: Option<u32>,
    /// Matches the relative path, with `*`, `**`, `?` and `{a,b}`.
    glob: Option<String>,
    /// Whether to list names that start with a dot. Default true.
    hidden: Option<bool>,
    /// From 1 to 50000. Default 2000.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Listing {
    data: Vec<Entry>,
    /// Whether `limit` left entries out.
    truncated: bool,
}

async fn list(cx: Context, Query(query): Query<ListQuery>) -> Answer<Json<Listing>> {
    let limit = within("limit", query.limit.unwrap_or(DEFAULT_ENTRIES), 1..=MAX_ENTRIES)?;
    within("the length of glob", query.glob.as_ref().map_or(0, String::len), 0..=MAX_GLOB_BYTES)?;
    let operation = FileOperation::List {
        path: absolute("path", query.path)?,
        depth: query.depth.map(|depth| within("depth", depth, 1..=MAX_DEPTH)).transpose()?,
        glob: query.glob,
        hidden: query.hidden.unwrap_or(true),
        limit: limit + 1,
    };
    let entries = cx.guest().await?.list(operation, limit + 1).await?;
    let truncated = entries.len() > limit as usize;
    Ok(Json(Listing { data: entries.into_iter().take(limit as usize).map(Entry::from).collect(), truncated }))
}

async fn change(cx: &Context, operation: FileOperation) -> Answer<Json<Done>> {
    cx.guest().await?.change(User::Sandbox, operation, None).await?;
    Ok(DONE)
}

#[derive(Deserialize, ToSchema)]
struct Mkdir {
    path: String,
    /// Makes its parents too, and accepts a directory that exists. Default true.
    parents: Option<bool>,
}

async fn mkdir(cx: Context, Body(Mkdir { path, parents }): Body<Mkdir>) -> Answer<Json<Done>> {
    change(&cx, FileOperation::Mkdir { path: absolute("path", path)?, parents: parents.unwrap_or(true) })
        .await
}

#[derive(Deserialize, ToSchema)]
struct Remove {
    path: String,
    recursive: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Removed {
    /// False if there was nothing to remove.
    removed: bool,
}

async fn remove(cx: Context, Body(Remove { path, recursive }): Body<Remove>) -> Answer<Json<Removed>> {
    let path = absolute("path", path)?;
    Ok(Json(Removed { removed: cx.guest().await?.remove(path, recursive == Some(true)).await? }))
}

#[derive(Deserialize, ToSchema)]
struct Rename {
    from: String,
    to: String,
    overwrite: Option<bool>,
}

async fn rename(cx: Context, Body(Rename { from, to, overwrite }): Body<Rename>) -> Answer<Json<Done>> {
    let (from, to) = (absolute("from", from)?, absolute("to", to)?);
    change(&cx, FileOperation::Rename { from, to, overwrite: overwrite == Some(true) }).await
}

#[derive(Deserialize, ToSchema)]
struct Chmod {
    path: String,
    /// Octal, such as `755`.
    mode: String,
}

async fn chmod(cx: Context, Body(Chmod { path, mode }): Body<Chmod>) -> Answer<Json<Done>> {
    change(&cx, FileOperation::Chmod { path: absolute("path", path)?, mode: permissions(&mode)? }).await
}
