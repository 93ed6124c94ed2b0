//! Custom images, and the chunks and logins that their builds use.

use axum::Json;
use axum::extract::{FromRef, State};
use serde::{Deserialize, Serialize};
use stint_build::{ImageFilter, Images};
use stint_core::Refusal;
use stint_core::image::{self, ImageId, Login};
use utoipa::{IntoParams, ToSchema};

use super::image_fields::CreateImage;
use super::image_objects::ImageObject;
use super::page::Page;
use super::sandbox_object::Time;
use super::sandboxes::page_size;
use super::unoffered::not_offered;
use super::{DONE, Done, image_logs};
use crate::Api;
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::{Body, Empty, Query, Raw};
use crate::http::router::Routes;

pub fn add(routes: &mut Routes) {
    routes.post("/v1/images", create, "Queue the pull, import or build of an image");
    routes.get("/v1/images", list, "List images, newest first");
    routes.get("/v1/images/resolve", resolve, "Find an image by name, tag or version");
    routes.get("/v1/images/{image}", get, "Get an image");
    routes.get("/v1/images/{image}/logs", image_logs::read, "Read or follow a build's log");
    routes.post("/v1/images/{image}:tag", tag, "Move a tag to this version");
    routes.post("/v1/images/{image}:untag", untag, "Remove a tag");
    routes.post("/v1/images/{image}:delete", delete, "Delete an image, or cancel its build");
    routes.post("/v1/images/context/missing", missing, "Ask which chunks the server lacks");
    routes.put("/v1/images/context/{digest}", put_chunk, "Send a chunk of a context or an archive");
    routes.get("/v1/images/registries", logins, "List this key's registry logins");
    routes.post("/v1/images/registries", log_in, "Store a registry login");
    routes.post("/v1/images/registries:delete", log_out, "Delete a registry login");
}

pub(super) type Service = State<Images>;
type One = Answer<Json<ImageObject>>;

impl FromRef<Api> for Images {
    fn from_ref(api: &Api) -> Self {
        api.images.clone()
    }
}

pub(super) fn id(cx: &Context) -> Result<ImageId, Refusal> {
    cx.id("image").parse().map_err(|_| image::not_found(cx.id("image")))
}

async fn create(cx: Context, images: Service, Body(fields): Body<CreateImage>) -> One {
    Ok(Json(images.create(&cx.caller, fields.try_into()?).await?.into()))
}

#[derive(Deserialize, IntoParams)]
struct ListQuery {
    /// Default: any but `deleted`.
    #[param(inline)]
    state: Option<image::State>,
    name: Option<String>,
    /// From 1 to 1000. Default 50.
    limit: Option<u32>,
    /// The `nextCursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

async fn list(
    cx: Context,
    images: Service,
    Query(query): Query<ListQuery>,
) -> Answer<Json<Page<ImageObject>>> {
    let ListQuery { state, name, limit, cursor } = query;
    let page = images.list(&cx.caller, ImageFilter { name, state, cursor, limit: page_size(limit)? }).await?;
    Ok(Json(Page::new(page.items.into_iter().map(Into::into).collect(), page.next)))
}

#[derive(Deserialize, IntoParams)]
struct ResolveQuery {
    /// `name`, `name:tag` or `name@version`.
    #[serde(rename = "ref")]
    reference: String,
}

async fn resolve(cx: Context, images: Service, Query(query): Query<ResolveQuery>) -> One {
    Ok(Json(images.resolve(&cx.caller, &query.reference).await?.into()))
}

async fn get(cx: Context, images: Service) -> One {
    Ok(Json(images.get(&cx.caller, id(&cx)?).await?.into()))
}

#[derive(Deserialize, ToSchema)]
struct ImageTag {
    tag: String,
}

async fn tag(cx: Context, images: Service, Body(fields): Body<ImageTag>) -> One {
    Ok(Json(images.set_tag(&cx.caller, id(&cx)?, fields.tag, true).await?.into()))
}

async fn untag(cx: Context, images: Service, Body(fields): Body<ImageTag>) -> One {
    Ok(Json(images.set_tag(&cx.caller, id(&cx)?, fields.tag, false).await?.into()))
}

async fn delete(cx: Context, images: Service, _: Body<Empty>) -> One {
    Ok(Json(images.delete(&cx.caller, id(&cx)?).await?.into()))
}

#[derive(Deserialize, ToSchema)]
struct ChunkDigests {
    /// Each a SHA-256 in hexadecimal.
    digests: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct MissingChunks {
    missing: Vec<String>,
}

async fn missing(
    cx: Context,
    images: Service,
    Body(fields): Body<ChunkDigests>,
) -> Answer<Json<MissingChunks>> {
    Ok(Json(MissingChunks { missing: images.missing_chunks(&cx.caller, fields.digests).await? }))
}

async fn put_chunk(cx: Context, images: Service, Raw(bytes): Raw) -> Answer<Json<Done>> {
    images.put_chunk(&cx.caller, &cx.id("digest"), bytes).await?;
    Ok(DONE)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RegistryLogin {
    id: String,
    registry: String,
    /// Always `basic`.
    kind: &'static str,
    username: String,
    created_at: Time,
}

impl From<Login> for RegistryLogin {
    fn from(Login { id, registry, username, created_at, .. }: Login) -> Self {
        Self { id: id.to_string(), registry, kind: "basic", username, created_at: Time(created_at) }
    }
}

#[derive(Serialize, ToSchema)]
struct RegistryLogins {
    data: Vec<RegistryLogin>,
}

async fn logins(cx: Context, images: Service) -> Answer<Json<RegistryLogins>> {
    let data = images.logins(cx.caller.key.id).await?.into_iter().map(Into::into).collect();
    Ok(Json(RegistryLogins { data }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NewLogin {
    /// A host, with its port if references name one.
    registry: String,
    username: Option<String>,
    /// Never returned.
    password: Option<String>,
    /// Not offered.
    access_key_id: Option<String>,
    /// Not offered.
    secret_access_key: Option<String>,
}

async fn log_in(cx: Context, images: Service, Body(new): Body<NewLogin>) -> Answer<Json<RegistryLogin>> {
    if new.access_key_id.or(new.secret_access_key).is_some() {
        return Err(not_offered("logins by access key")
            .hint("Store a user name and a token instead.")
            .into());
    }
    let [username, password] = [new.username, new.password].map(Option::unwrap_or_default);
    Ok(Json(images.log_in(&cx.caller, &new.registry, username, &password).await?.into()))
}

#[derive(Deserialize, ToSchema)]
struct RegistryName {
    registry: String,
}

#[derive(Serialize, ToSchema)]
struct LoginDeleted {
    registry: String,
    /// Whether there was one.
    deleted: bool,
}

async fn log_out(
    cx: Context,
    images: Service,
    Body(fields): Body<RegistryName>,
) -> Answer<Json<LoginDeleted>> {
    let deleted = images.log_out(&cx.caller, &fields.registry).await?;
    Ok(Json(LoginDeleted { registry: fields.registry, deleted }))
}
