//! A client for one repository of an OCI registry.

pub mod fetch;
pub mod reference;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use stint_core::Code;
use url::Url;

use self::fetch::Fetcher;
use self::reference::Reference;
use crate::oci::{self, Configuration, Descriptor, Document, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Settings};
use crate::{Body, Result, collect, failed};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

pub struct Repository {
    fetcher: Arc<Fetcher>,
    reference: Reference,
    origin: String,
    login: Option<HeaderValue>,
    authorization: Mutex<Option<HeaderValue>>,
}

fn secret_header(text: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).map_err(|_| failed("The registry's token is not usable"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn url(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|_| failed("The registry names an address that is not a URL"))
}

impl Repository {
    pub async fn open(
        fetcher: Arc<Fetcher>,
        reference: Reference,
        login: Option<(String, String)>,
    ) -> Result<Self> {
        let [secure, plain] = ["https", "http"].map(|scheme| format!("{scheme}://{}", reference.registry));
        let origin = match fetcher.get(url(&format!("{secure}/v2/"))?, "*/*", None).await {
            // The fetcher allows plain http only inside the ranges that the operator has opened.
            Err(error) if error.code == Code::Unavailable => {
                let answer = fetcher.get(url(&format!("{plain}/v2/"))?, "*/*", None).await;
                answer
                    .ok()
                    .filter(|answer| answer.status() != StatusCode::BAD_REQUEST)
                    .map(|_| plain)
                    .ok_or(error)?
            }
            answer => answer.map(|_| secure)?,
        };
        let basic =
            |(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let login = login.map(basic).map(secret_header).transpose()?;
        Ok(Self { fetcher, reference, origin, login, authorization: Mutex::default() })
    }

    /// The layers and settings of the image for this machine.
    pub async fn image(&self) -> Result<(Vec<Descriptor>, Settings)> {
        let mut digest = self.reference.digest.clone();
        for _ in 0..=MAX_INDEX_DEPTH {
            let name = digest.as_ref().map_or_else(|| self.reference.tag.clone(), ToString::to_string);
            let response = self.get(&format!("manifests/{name}"), MANIFEST_TYPES).await?;
            let bytes = collect(fetch::body(response), MAX_DOCUMENT_BYTES).await?;
            digest.map(|digest| digest.check(&oci::sha256(&bytes))).transpose()?;
            match oci::parse(&bytes, "manifest")? {
                Document::Index { manifests } => {
                    digest = Some(oci::for_this_machine(&manifests)?.digest.clone())
                }
                Document::Manifest { config, layers } => {
                    let bytes = collect(self.blob(config).await?, MAX_DOCUMENT_BYTES).await?;
                    let settings =
                        oci::parse::<Configuration>(&bytes, "configuration")?.into_settings(layers.len())?;
                    return Ok((layers, settings));
                }
            }
        }
        Err(failed("The image's indexes are nested too deeply"))
    }

    pub async fn blob(&self, blob: Descriptor) -> Result<Body> {
        let response = self.get(&format!("blobs/{}", blob.digest), "*/*").await?;
        Ok(blob.verify(fetch::body(response)))
    }

    async fn get(&self, path: &str, accept: &str) -> Result<Response> {
        let Reference { registry, repository, .. } = &self.reference;
        let url = url(&format!("{}/v2/{repository}/{path}", self.origin))?;
        let held = self.authorization.lock().clone();
        let mut response = self.fetcher.get(url.clone(), accept, held.as_ref()).await?;
        // A host that the registry redirects to may not ask for the login.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            let fresh = self.answer(challenge.unwrap_or_default()).await?;
            response = self.fetcher.get(url, accept, fresh.as_ref()).await?;
            *self.authorization.lock() = fresh;
        }
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::NOT_FOUND => {
                Err(failed(format!("{registry} has no {repository}/{path}"))
                    .hint("Check the name and the tag."))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(failed(format!("{registry} refuses access to {repository}"))
                    .hint("Check the name, and the login stored for that registry."))
            }
            status => Err(failed(format!("{registry} answers {status} for {repository}/{path}"))),
        }
    }

    async fn answer(&self, challenge: &str) -> Result<Option<HeaderValue>> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }

        let Some((_, parameters)) =
            challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        else {
            return Ok(self.login.clone());
        };
        let mut realm = url(parameter(parameters, "realm").unwrap_or_default())?;
        realm
            .query_pairs_mut()
            .extend_pairs(parameter(parameters, "service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.reference.repository));
        let response = self.fetcher.get(realm, "application/json", self.login.as_ref()).await?;
        if !response.status().is_success() {
            return Ok(None);
        }
        let grant: Grant =
            oci::parse(&collect(fetch::body(response), MAX_DOCUMENT_BYTES).await?, "access token")?;
        grant.token.or(grant.access_token).map(|token| secret_header(format!("Bearer {token}"))).transpose()
    }
}

/// Finds `name=value` or `name="value"` in a list with commas.
fn parameter<'a>(mut list: &'a str, wanted: &str) -> Option<&'a str> {
    loop {
        let (name, rest) = list.trim_start_matches([',', ' ']).split_once('=')?;
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        if name.eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
        list = rest;
    }
}

#[test]
fn a_challenge_may_quote_commas() {
    let list = r#"scope="a:pull,realm=x", realm="https://example.com/t?a=b",service=s"#;
    let found = ["realm", "service", "error"].map(|name| parameter(list, name));
    assert_eq!(found, [Some("https://example.com/t?a=b"), Some("s"), None]);
}
