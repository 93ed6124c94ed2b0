//! What one host tells the next about a request, in a header that counts only on a connection between hosts.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use axum::http::request::Parts;
use axum::http::{Extensions, HeaderValue, Request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use stint_control::{Caller, Control, InPerson};
use stint_core::KeyId;

use crate::http::error::{Result, internal};

const HEADER: &str = "stint-relayed";

/// How many hosts have passed a request on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hops(pub u8);

impl Hops {
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().copied().unwrap_or_default()
    }

    pub fn is_relayed(self) -> bool {
        self.0 > 0
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    hops: u8,
    client: Option<SocketAddr>,
    acting: Option<Acting>,
}

/// A person who acts in a key's name.
#[derive(Serialize, Deserialize)]
struct Acting {
    person: InPerson,
    key: KeyId,
    is_unbarred: bool,
}

pub(super) fn wrap(parts: &mut Parts, caller: Option<&Caller>) {
    let acting = caller.and_then(|Caller { key, person, .. }| {
        Some(Acting { person: person.clone()?, key: key.id, is_unbarred: key.may_write().is_ok() })
    });
    let client = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|client| client.0);
    let envelope = Envelope { hops: Hops::of(&parts.extensions).0.saturating_add(1), client, acting };
    // A client's own must never pass for this.
    parts.headers.remove(HEADER);
    if let Ok(text) = HeaderValue::try_from(BASE64.encode(serde_json::json!(envelope).to_string())) {
        parts.headers.insert(HEADER, text);
    }
}

pub fn is_wrapped<B>(request: &Request<B>) -> bool {
    request.headers().contains_key(HEADER)
}

/// For a request from another host.
pub async fn unwrap<B: Send>(control: &Control, request: &mut Request<B>) -> Result<()> {
    let text = request.headers_mut().remove(HEADER).and_then(|text| BASE64.decode(text).ok());
    let Envelope { hops, client, acting } =
        serde_json::from_slice(&text.unwrap_or_default()).map_err(internal)?;
    request.extensions_mut().insert(Hops(hops));
    if let Some(client) = client {
        request.extensions_mut().insert(ConnectInfo(client));
    }
    if let Some(Acting { person, key, is_unbarred }) = acting {
        let key = control.store().look_up(move |tx| Ok(tx.key(key)?)).await?;
        let key = if is_unbarred { key.unbarred() } else { key };
        request
            .extensions_mut()
            .insert(Caller { person: Some(person), ..Caller::new(key, Default::default()) });
    }
    Ok(())
}
