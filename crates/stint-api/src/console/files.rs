//! The built console, from inside the binary.

use std::collections::HashMap;
use std::sync::LazyLock;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use include_dir::{Dir, include_dir};
use sha2::{Digest, Sha256};
use stint_core::preview::Site;

use super::ROOT;

const INDEX: &str = "index.html";

static BUNDLE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../console/dist");
static FILES: LazyLock<HashMap<&str, File>> = LazyLock::new(|| {
    let named = |file: &'static include_dir::File<'static>| {
        Some((file.path().to_str()?, File::new(Bytes::from_static(file.contents()))))
    };
    BUNDLE.files().filter_map(named).collect()
});

#[derive(Clone)]
struct File {
    bytes: Bytes,
    tag: String,
}

impl File {
    fn new(bytes: Bytes) -> Self {
        Self { tag: format!("\"{}\"", hex::encode(&Sha256::digest(&bytes)[..16])), bytes }
    }

    /// A debug build takes the files from `STINT_CONSOLE_DIR` if that is set, for work on the console.
    fn named(name: &str) -> Option<Self> {
        match cfg!(debug_assertions).then(|| std::env::var_os("STINT_CONSOLE_DIR")).flatten() {
            Some(_) if name.contains('/') => None,
            Some(directory) => {
                Some(Self::new(std::fs::read(std::path::Path::new(&directory).join(name)).ok()?.into()))
            }
            None => FILES.get(name).cloned(),
        }
    }
}

/// Nothing inline, and nothing from elsewhere but a preview in a frame, which is how a desktop is shown.
pub fn policy(previews: &Site) -> String {
    format!(
        "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' blob: data:; \
         connect-src 'self'; frame-src {}; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
        previews.any_origin()
    )
}

pub fn serve(request: &Request) -> Response {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET, HEAD")]).into_response();
    }
    let Some(path) = request.uri().path().strip_prefix(ROOT) else {
        return Redirect::temporary(ROOT).into_response();
    };
    // A path without a dot is one of the console's own pages.
    let name = if path.contains('.') { path } else { INDEX };
    let Some(File { bytes, tag }) = File::named(name) else {
        return (StatusCode::NOT_FOUND, "The console has no such file.\n").into_response();
    };
    let known = request.headers().get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    // A proxy that compresses marks the tag as weak.
    let is_known = known.is_some_and(|tags| tags.contains(&tag));
    // The names stay the same from release to release, so a browser must ask each time.
    let caching = [(header::ETAG, tag), (header::CACHE_CONTROL, "no-cache".to_owned())];
    if is_known {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    let kind = mime_guess::from_path(name).first_or_octet_stream();
    let charset = if kind.type_() == mime_guess::mime::TEXT { "; charset=utf-8" } else { "" };
    (caching, [(header::CONTENT_TYPE, format!("{kind}{charset}"))], bytes).into_response()
}
