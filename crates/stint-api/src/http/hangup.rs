//! Tells a write, which runs on after its client has left, that the client has.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tokio::sync::watch;

use super::openapi::Describe;

#[derive(Clone)]
pub struct Hangup(Option<watch::Receiver<()>>);

impl Hangup {
    /// The client counts as present until what this returns is dropped.
    pub fn watch(parts: &mut Parts) -> watch::Sender<()> {
        let (presence, receiver) = watch::channel(());
        parts.extensions.insert(Self(Some(receiver)));
        presence
    }

    pub async fn happened(&mut self) {
        match &mut self.0 {
            Some(presence) => drop(presence.changed().await),
            None => std::future::pending().await,
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Hangup {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.remove().unwrap_or(Self(None)))
    }
}

impl Describe for Hangup {}
