//! A build's log, as a page or as a stream of JSON lines.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use stint_core::image::State;
use utoipa::{IntoParams, ToSchema};

use super::image_objects::{BuildLine, ImageObject};
use super::images::{Service, id};
use crate::http::context::Context;
use crate::http::error::{Answer, ErrorObject};
use crate::http::extract::Query;
use crate::http::openapi::{Describe, Draft, Either, NDJSON};

/// After this much silence a stream ends with `continue`, so that no proxy or client gives up on it.
const SILENCE: Duration = Duration::from_secs(25);

#[derive(Deserialize, IntoParams)]
pub struct LogQuery {
    /// The last `seq` that the caller has.
    after: Option<u32>,
    /// Streams lines as they are written.
    follow: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BuildLog {
    lines: Vec<BuildLine>,
    next_after: u32,
    state: State,
    /// The steps wrote more than a log holds.
    truncated: bool,
    done: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum BuildEvent {
    Line(BuildLine),
    Truncated,
    /// Ask again from `after`.
    Continue {
        after: u32,
    },
    Done {
        state: State,
        image: Box<ImageObject>,
    },
    Error {
        error: ErrorObject,
    },
}

pub struct BuildStream(Body);

pub async fn read(
    cx: Context,
    images: Service,
    Query(query): Query<LogQuery>,
) -> Answer<Either<Json<BuildLog>, BuildStream>> {
    let (id, after) = (id(&cx)?, query.after.unwrap_or(0));
    let (image, lines) = images.log(&cx.caller, id, after, Duration::ZERO).await?;
    if query.follow != Some(true) {
        return Ok(Either::Left(Json(BuildLog {
            next_after: lines.last().map_or(after, |line| line.seq),
            lines: lines.into_iter().map(Into::into).collect(),
            state: image.state,
            truncated: image.log.truncated,
            done: !image.state.is_under_way(),
        })));
    }
    let batches = stream::unfold(Some((cx, images, after)), move |state| async move {
        let (cx, images, after) = state?;
        let (events, next) = match images.log(&cx.caller, id, after, SILENCE).await {
            Ok((image, lines)) => {
                let mut next = lines.last().map(|line| line.seq);
                let mut events: Vec<_> =
                    lines.into_iter().map(|line| BuildEvent::Line(line.into())).collect();
                if !image.state.is_under_way() {
                    events.extend(image.log.truncated.then_some(BuildEvent::Truncated));
                    events.push(BuildEvent::Done { state: image.state, image: Box::new(image.into()) });
                    next = None;
                } else if next.is_none() {
                    events.push(BuildEvent::Continue { after });
                }
                (events, next)
            }
            Err(refusal) => {
                (vec![BuildEvent::Error { error: ErrorObject::new(refusal, cx.request_id) }], None)
            }
        };
        let text: String = events.iter().map(|event| serde_json::json!(event).to_string() + "\n").collect();
        Some((Ok::<_, Infallible>(text), next.map(|after| (cx, images, after))))
    });
    Ok(Either::Right(BuildStream(Body::from_stream(batches))))
}

impl IntoResponse for BuildStream {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, NDJSON), (header::CACHE_CONTROL, "no-store")], self.0).into_response()
    }
}

impl Describe for BuildStream {
    fn describe(draft: &mut Draft<'_>) {
        let schema = draft.schema::<BuildEvent>();
        draft.succeeds_with(NDJSON, schema);
    }
}
