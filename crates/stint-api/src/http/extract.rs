//! Strict parsing of bodies and query strings: a misspelt field is an error, never a silent default.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::{HeaderMap, header, request::Parts};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use stint_core::{Code, Refusal};
use utoipa::ToSchema;

use super::body::{MAX_RAW_BYTES, too_large};
use super::error::{Answer, Refused, Result, excerpt, internal};

const MAX_ISSUES: usize = 100;
const MAX_QUOTED_CHARS: usize = 200;

/// A JSON object. No body at all reads as `{}`.
pub struct Body<T>(pub T);

pub struct Query<T>(pub T);

/// A body of bytes.
pub struct Raw(pub Bytes);

/// The body of a request that takes no fields.
#[derive(Deserialize, ToSchema)]
pub struct Empty {}

/// With `#[serde(default, deserialize_with = "nullable")]`, tells `null` from an absent field.
pub fn nullable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let declared_json = declares_json(request.headers());
        let bytes = buffered(request).await?;
        if !declared_json && !bytes.is_empty() {
            let refusal = Refusal::new(Code::UnsupportedMediaType, "This route takes JSON.");
            return Err(refusal.hint("Send `Content-Type: application/json`.").into());
        }
        Ok(Self(parse_json(&bytes)?))
    }
}

impl<S: Sync> FromRequest<S> for Raw {
    type Rejection = Refused;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let bytes = buffered(request).await?;
        if bytes.len() > MAX_RAW_BYTES { Err(too_large(MAX_RAW_BYTES).into()) } else { Ok(Self(bytes)) }
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(parse_query(parts.uri.query().unwrap_or_default())?))
    }
}

/// The body of a write is in memory by now, and was bounded on its way there.
async fn buffered(request: Request) -> Result<Bytes> {
    axum::body::to_bytes(request.into_body(), usize::MAX).await.map_err(internal)
}

fn declares_json(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_none_or(|declared| {
        let essence = declared.as_bytes().split(|byte| *byte == b';').next().unwrap_or_default();
        essence.trim_ascii().eq_ignore_ascii_case(b"application/json")
    })
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(Refusal::invalid("body", "must be a JSON object")),
    };
    let mut json = serde_json::Deserializer::from_slice(text);
    let parsed = strictly(&mut json, "body")?;
    json.end().map_err(|error| Refusal::invalid("body", format!("is not valid JSON: {error}")))?;
    Ok(parsed)
}

fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    // The form decoder would replace bad bytes, and so name a file that the caller did not mean.
    if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(Refusal::invalid("query", "must be UTF-8"));
    }
    strictly(serde_html_form::Deserializer::from_bytes(query.as_bytes()), "query")
}

fn strictly<'de, T: Deserialize<'de>>(source: impl Deserializer<'de>, whole: &str) -> Result<T> {
    let mut issues = Vec::new();
    let mut note_unknown = |path: serde_ignored::Path<'_>| {
        if issues.len() < MAX_ISSUES {
            // `?` stands for an `Option` on the way.
            issues.push((path.to_string().replace(".?.", "."), "is not a known field".to_owned()));
        }
    };
    match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(source, &mut note_unknown)) {
        Ok(parsed) if issues.is_empty() => return Ok(parsed),
        Ok(_) => {}
        Err(error) => {
            let path = error.path().to_string();
            let path = if matches!(path.as_str(), "." | "?") { whole.to_owned() } else { path };
            issues.push((path, format!("is not valid: {}", error.inner())));
        }
    }
    let quote = |text: &str| excerpt(text, MAX_QUOTED_CHARS);
    let (sentences, issues): (Vec<String>, Vec<Value>) = issues
        .iter()
        .map(|(path, problem)| (quote(path), quote(problem)))
        .map(|(path, problem)| (format!("{path} {problem}."), json!({ "path": path, "message": problem })))
        .unzip();
    Err(Refusal::new(Code::InvalidRequest, sentences.join(" "))
        .hint("GET /openapi.json lists the fields of every route.")
        .detail("issues", issues))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    struct Fields {
        count: Option<u32>,
        #[serde(default)]
        tag: Vec<String>,
        inner: Option<Box<Fields>>,
    }

    fn paths(refused: Result<Fields>) -> Vec<String> {
        let issues = refused.unwrap_err().details["issues"].as_array().unwrap().clone();
        issues.iter().map(|issue| issue["path"].as_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn no_body_and_a_byte_order_mark_read_like_clean_json() {
        assert_eq!(parse_json(b""), Ok(Fields::default()));
        assert_eq!(parse_json::<Fields>(b"\xef\xbb\xbf{\"count\": 1}\r\n").unwrap().count, Some(1));
    }

    #[test]
    fn every_unknown_field_is_named() {
        assert_eq!(paths(parse_json(br#"{"a":1,"count":1,"inner":{"b":[]},"c":{}}"#)), ["a", "inner.b", "c"]);
        assert_eq!(paths(parse_query("a=1&count=2&b=")), ["a", "b"]);
    }

    #[test]
    fn a_bad_value_names_its_field() {
        assert_eq!(paths(parse_json(br#"{"count":-1}"#)), ["count"]);
        assert_eq!(paths(parse_query("count=many")), ["count"]);
        assert_eq!(paths(parse_query("tag=%ff")), ["query"]);
        for body in ["[]", "null", "{", "{} {}"] {
            assert_eq!(paths(parse_json(body.as_bytes())), ["body"], "{body}");
        }
    }

    #[test]
    fn a_query_is_form_encoded_and_repeats_the_key_of_a_list() {
        assert_eq!(parse_query::<Fields>("tag=a+b&count=1&tag=%2B").unwrap().tag, ["a b", "+"]);
    }
}
