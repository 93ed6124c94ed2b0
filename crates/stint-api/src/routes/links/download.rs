//! Downloads through links. They share an origin with the console, so no browser may show or run one.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::stream;
use stint_control::links::{Grant, Terms};
use stint_core::{Code, Refusal};
use stint_wire::guest::{FileOperation, Part, User};

use super::bearer::{Presented, Transfer, discreetly, wrong_method};
use super::linker::{escaped, filename};
use crate::guest::{Download, Guest, Placement};
use crate::http::error::{Answer, Refused, Result};
use crate::http::openapi::{BYTES, Describe, Draft, binary};

const SAFEGUARDS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
];
/// Pages may embed these. Any other type could be loaded as this origin's script, style or document.
const HARMLESS_TYPES: [&str; 7] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "audio/mpeg", "video/mp4", "video/webm"];

pub async fn serve(presented: Presented, Wanted(part): Wanted) -> Answer<Attachment> {
    let admitted = presented.admit().await?;
    let terms = admitted.terms();
    if matches!(terms.grant, Grant::Write(_)) {
        return Err(wrong_method("PUT").into());
    }
    let transfer = admitted.begin().await?;
    let (download, placement) = open(&transfer.guest, terms, part).await.map_err(discreetly)?;
    Ok(Attachment(respond(terms, transfer, download, placement)))
}

async fn open(guest: &Guest, terms: &Terms, part: Option<Part>) -> Result<(Download, Option<Placement>)> {
    let path = terms.path.clone();
    if let Some(part) = part.filter(|_| terms.grant == Grant::Read) {
        match guest.download_part(path.clone(), part).await {
            // The guest of an earlier release sends the whole, as HTTP allows.
            Err(refusal) if refusal.code == Code::UnsupportedOperation => {}
            opened => return opened.map(|(download, placement)| (download, Some(placement))),
        }
    }
    let operation = match terms.grant {
        Grant::Pack => FileOperation::Pack { path, gzip: true, exclude: Vec::new() },
        _ => FileOperation::Read { path },
    };
    Ok((guest.download(User::Sandbox, operation).await?, None))
}

fn respond(terms: &Terms, transfer: Transfer, download: Download, placement: Option<Placement>) -> Response {
    let name = filename(terms);
    let media_type = Some(content_type(&name)).filter(|it| HARMLESS_TYPES.contains(it)).unwrap_or(BYTES);
    let mut headers = vec![
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::CONTENT_DISPOSITION, disposition(&name)),
    ];
    headers.extend(download.size.map(|size| (header::CONTENT_LENGTH, size.to_string())));
    headers.extend((terms.grant == Grant::Read).then(|| (header::ACCEPT_RANGES, "bytes".to_owned())));
    let status = match placement {
        None => StatusCode::OK,
        Some(Placement { size: 0, total, .. }) => {
            let message = format!("The file has {total} bytes, and none of them in that range.");
            let refused = Refused(Refusal::new(Code::RangeNotSatisfiable, message));
            return ([(header::CONTENT_RANGE, format!("bytes */{total}"))], refused).into_response();
        }
        Some(Placement { start, size, total }) => {
            headers.push((header::CONTENT_RANGE, format!("bytes {start}-{}/{total}", start + size - 1)));
            StatusCode::PARTIAL_CONTENT
        }
    };
    // An error breaks the connection off, so that a part never passes for the whole.
    let pieces = stream::try_unfold((transfer, download), async |(transfer, mut download)| {
        transfer.check()?;
        Ok::<_, Refusal>(download.next().await?.map(|bytes| (bytes, (transfer, download))))
    });
    (status, SAFEGUARDS, AppendHeaders(headers), Body::from_stream(pieces)).into_response()
}

pub fn content_type(name: &str) -> &'static str {
    mime_guess::from_path(name).first_raw().unwrap_or(BYTES)
}

/// With a plain name beside the exact one, for clients that know no other.
fn disposition(name: &str) -> String {
    let plain = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !" .-".contains(letter), "_");
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", escaped(name))
}

/// The one range of bytes that a request asks for. HTTP lets a server ignore any that it does not take.
pub struct Wanted(Option<Part>);

impl<S: Sync> FromRequestParts<S> for Wanted {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        // No download has a validator, so none that a client names can hold.
        let range =
            parts.headers.get(header::RANGE).filter(|_| !parts.headers.contains_key(header::IF_RANGE));
        Ok(Self(range.and_then(|range| parse_range(range.to_str().ok()?))))
    }
}

impl Describe for Wanted {}

fn parse_range(header: &str) -> Option<Part> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => Some(Part::Last(count.parse().ok()?)),
        (start, "") => Some(Part::From { start: start.parse().ok()?, limit: u64::MAX }),
        (start, last) => {
            let (start, last): (u64, u64) = (start.parse().ok()?, last.parse().ok()?);
            Some(Part::From { start, limit: last.checked_sub(start)?.saturating_add(1) })
        }
    }
}

pub struct Attachment(Response);

impl IntoResponse for Attachment {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Attachment {
    fn describe(draft: &mut Draft<'_>) {
        draft.replies("200", "The bytes, as an attachment", Some((BYTES, binary())));
        draft.replies("206", "The range that was asked for", Some((BYTES, binary())));
    }
}
