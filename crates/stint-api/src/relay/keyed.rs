//! Requests with a key. Their bodies have been read, so one that reached no host can go to another.

use std::sync::Arc;

use axum::http::HeaderValue;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use stint_cluster::SendError;
use stint_control::Caller;
use stint_core::cluster::Member;
use stint_core::{Code, KeyId, Refusal};

use super::target::Target;
use super::{Hops, Relay};
use crate::http::error::{Refused, Result};
use crate::http::router::unrouted;

/// On the answer of a host that was not the right one after all.
const PASSED_ON: &str = "stint-passed-on";
/// Each after the first follows a move, or a host that refused the connection.
const ATTEMPTS: usize = 3;
const MOST_HOPS: Hops = Hops(4);
const MOST_HOMES: usize = 100_000;

impl Relay {
    /// The key and the host of a request that can be passed on without asking the database.
    pub fn shortcut(&self, secret: &str, parts: &Parts) -> Option<(KeyId, Arc<Member>)> {
        let sandbox = Target::of(parts).sandbox().filter(|_| !Hops::of(&parts.extensions).is_relayed())?;
        let home = self.homes.lock().get(&sandbox).cloned()?;
        Some((self.control.known_key(secret)?, home))
    }

    pub async fn pass_on(
        &self,
        host: Arc<Member>,
        parts: &Parts,
        caller: Option<&Caller>,
        body: &Bytes,
    ) -> Result<Response, SendError> {
        let (mut sent, is_relayed) = (parts.clone(), Hops::of(&parts.extensions).is_relayed());
        sent.uri = unrouted(&parts.uri);
        let mut outcome = self.send(&host, sent, caller, body.clone().into()).await;
        let was_right = outcome.as_mut().is_ok_and(|response| {
            let was_passed_on = response.headers_mut().remove(PASSED_ON).is_some();
            if is_relayed {
                response.headers_mut().insert(PASSED_ON, HeaderValue::from_static("true"));
            }
            // It may be the host's own outage, during which another takes over.
            !was_passed_on && !response.status().is_server_error() && response.status() != 410
        });
        if let Some(sandbox) = Target::of(parts).sandbox() {
            let mut homes = self.homes.lock();
            if homes.len() >= MOST_HOMES {
                homes.clear();
            }
            let is_over = parts.method == "DELETE" && parts.uri.path().ends_with(&sandbox.to_string());
            if was_right && !is_over {
                homes.insert(sandbox, host)
            } else {
                homes.remove(&sandbox)
            };
        }
        outcome
    }

    /// Has the right host answer, which may be this one, through `here`.
    pub async fn serve<Here: Future<Output = Result<Response>>>(
        &self,
        parts: &Parts,
        caller: &Caller,
        body: &Bytes,
        here: impl Fn() -> Here,
    ) -> Result<Response> {
        let (target, hops) = (Target::of(parts), Hops::of(&parts.extensions));
        let (mut unreached, mut last) = (None, Refusal::from(SendError::Unsent));
        for _ in 0..ATTEMPTS {
            let located = match self.locate(target, caller, hops).await {
                Ok(Some(host)) if matches!(target, Target::Record(_)) && unreached == Some(host.id) => None,
                Err(refusal) if matches!(target, Target::Record(_)) && refusal.code == Code::NoCapacity => {
                    None
                }
                located => located?,
            };
            let host = match located {
                Some(host) => host,
                None => {
                    let response = here().await.unwrap_or_else(|refusal| Refused(refusal).into_response());
                    match response.extensions().get::<Refused>() {
                        Some(Refused(refusal)) if refusal.code == Code::Misdirected => last = refusal.clone(),
                        _ => return Ok(response),
                    }
                    let Some(host) = self.control.host_named_by(&last).await? else { continue };
                    host
                }
            };
            if unreached == Some(host.id) {
                return Err(SendError::Unsent.into());
            }
            if hops >= MOST_HOPS {
                break;
            }
            let id = host.id;
            match self.pass_on(host.into(), parts, Some(caller), body).await {
                Err(SendError::Unsent) => (unreached, last) = (Some(id), SendError::Unsent.into()),
                outcome => return Ok(outcome?),
            }
        }
        Err(last)
    }

    async fn locate(&self, target: Target, caller: &Caller, hops: Hops) -> Result<Option<Member>> {
        match target {
            Target::Record(id) => self.control.locate(id, false).await,
            Target::Sandbox { id, wakes } => self.control.locate(id, wakes).await,
            Target::Stored(id) if !hops.is_relayed() => self.control.locate_stored(id).await,
            Target::Build if !hops.is_relayed() => self.other_host_at(caller.key.id.0).await,
            _ => Ok(None),
        }
    }

    pub(super) async fn other_host_at(&self, point: uuid::Uuid) -> Result<Option<Member>> {
        Ok(self.control.host_at(point).await?.filter(|host| Some(host.id) != self.control.host_id()))
    }
}
