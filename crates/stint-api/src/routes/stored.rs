//! What the routes of snapshots and volumes share.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use stint_control::{Caller, Control};
use stint_core::StoredId;
use stint_core::stored::Kind;

use super::snapshots::SnapshotObject;
use super::volumes::{VolumeObject, volume_object};
use crate::http::context::Context;
use crate::http::error::{Result, excerpt};
use crate::http::idempotency::Receipted;
use crate::http::openapi::{Describe, Draft};

const MAX_ID_CHARS: usize = 64;

pub fn parse_id(kind: Kind, text: &str) -> Result<StoredId> {
    text.parse().map_err(|_| kind.not_found(excerpt(text, MAX_ID_CHARS)))
}

/// The id that stands in the route for `{snapshot}`, `{volume}` or `{image}`.
pub fn path_id(cx: &Context, kind: Kind) -> Result<StoredId> {
    parse_id(kind, &cx.id(kind.name()))
}

/// Declares `ListQuery`, with the fields that every kind has and any others. Flattening a shared struct
/// would hide unknown fields from the parser.
macro_rules! list_query {
    ($($more:tt)*) => {
        #[derive(serde::Deserialize, utoipa::IntoParams)]
        #[serde(rename_all = "camelCase")]
        struct ListQuery {
            $($more)*
            name: Option<String>,
            /// Default: any but `failed` and `deleted`.
            state: Option<String>,
            /// From 1 to 1000. Default 50.
            limit: Option<u32>,
            /// The `nextCursor` of the page before.
            #[param(value_type = Option<String>)]
            cursor: Option<i64>,
        }

        impl ListQuery {
            fn filter(self) -> $crate::http::error::Result<stint_control::StoredFilter> {
                let Self { name, state, cursor, limit, .. } = self;
                let limit = $crate::routes::sandboxes::page_size(limit)?;
                Ok(stint_control::StoredFilter { name, state, cursor, limit, source: None })
            }
        }
    };
}
pub(super) use list_query;

/// The reply of a call whose receipt went into the commit that completed it.
pub struct Made<T>(pub T);

impl<T: Serialize> IntoResponse for Made<T> {
    fn into_response(self) -> Response {
        (Extension(Receipted), Json(self.0)).into_response()
    }
}

impl<T> Describe for Made<T>
where
    Json<T>: Describe,
{
    fn describe(draft: &mut Draft<'_>) {
        Json::<T>::describe(draft);
    }
}

/// What an earlier request with the same idempotency key made, as it is now.
pub async fn replay(control: &Control, caller: &Caller, id: StoredId) -> Result<Response> {
    if let Ok(volume) = control.stored(caller, Kind::Volume, id).await {
        let volume = volume_object(control, volume).await?;
        return Ok(Made(VolumeObject { replayed: true, ..volume }).into_response());
    }
    let snapshot = control.stored(caller, Kind::Snapshot, id).await?.try_into()?;
    Ok(Made(SnapshotObject { replayed: true, ..snapshot }).into_response())
}
