//! What the file routes share: paths, modes and downloads.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use stint_core::{Code, Refusal};

use crate::guest::Download;
use crate::http::error::Result;
use crate::http::openapi::{BYTES, Describe, Draft, binary};

/// The kernel's own limit.
const MAX_PATH_BYTES: usize = 4_095;
pub const MAX_GLOB_BYTES: usize = 1_024;

/// Only the guest resolves a path. This spares a sandbox being woken for one that cannot be right.
pub fn absolute(field: &str, path: String) -> Result<String> {
    if path.starts_with('/') && path.len() <= MAX_PATH_BYTES && !path.contains('\0') {
        return Ok(path);
    }
    let message = format!("{field} must be an absolute path of at most {MAX_PATH_BYTES} bytes, with no NUL.");
    Err(Refusal::new(Code::InvalidPath, message))
}

pub fn permissions(mode: &str) -> Result<u32> {
    let bits = u32::from_str_radix(mode, 8).ok().filter(|bits| *bits <= 0o7777 && !mode.starts_with('+'));
    bits.ok_or_else(|| Refusal::invalid("mode", "must be octal permissions, such as \"644\""))
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(BYTES));
        if let Some(size) = self.size {
            headers.insert("x-content-length", size.into());
        }
        if let Some(Ok(digest)) = self.sha256.as_deref().map(HeaderValue::from_str) {
            headers.insert("x-content-sha256", digest);
        }
        // An error breaks the connection off, so that a part never passes for the whole.
        let chunks = stream::try_unfold(self, async |mut download| {
            Ok::<_, Refusal>(download.next().await?.map(|bytes| (bytes, download)))
        });
        (headers, Body::from_stream(chunks)).into_response()
    }
}

impl Describe for Download {
    fn describe(draft: &mut Draft<'_>) {
        let about =
            "The bytes. `x-content-length` and `x-content-sha256` describe them where that is known ahead.";
        draft.replies("200", about, Some((BYTES, binary())));
    }
}
