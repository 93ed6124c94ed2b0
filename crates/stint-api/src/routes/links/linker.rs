//! Writing links' URLs.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use stint_control::Control;
use stint_control::links::{Grant, Link, Terms};

use crate::Api;
use crate::http::openapi::Describe;

/// What may stand for itself both in a path and in a header's parameter.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Links lead to the host by which their maker reached the API, with the scheme that previews have.
pub struct Linker {
    pub(super) control: Control,
    origin: String,
}

impl FromRequestParts<Api> for Linker {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Infallible> {
        let (site, host) = (api.previews.site(), parts.headers.get(HOST).and_then(|host| host.to_str().ok()));
        let origin =
            match (host.filter(|host| !host.contains('@') && host.parse::<Authority>().is_ok()), site.port) {
                (Some(host), _) => format!("{}://{host}", site.scheme()),
                (None, Some(port)) => format!("{}://localhost:{port}", site.scheme()),
                (None, None) => format!("{}://localhost", site.scheme()),
            };
        Ok(Self { control: api.control.clone(), origin })
    }
}

impl Describe for Linker {}

impl Linker {
    /// The name at its end is only for programs that save a download under that.
    pub fn url(&self, link: &Link) -> String {
        format!("{}/links/{}/{}", self.origin, self.control.link_token(link), escaped(&filename(&link.terms)))
    }
}

pub fn filename(terms: &Terms) -> String {
    let own = terms.path.rsplit('/').find(|name| !matches!(*name, "" | "." | "..")).unwrap_or("files");
    let ending = if terms.grant == Grant::Pack { ".tar.gz" } else { "" };
    terms.filename.clone().unwrap_or_else(|| format!("{own}{ending}"))
}

pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}
