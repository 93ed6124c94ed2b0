//! What a handler knows about its request.

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use stint_control::{Caller, Control};
use stint_core::sandbox::not_found;
use stint_core::{Refusal, SandboxId};
use uuid::Uuid;

use super::error::{Answer, Refused, Result, excerpt, internal};
use crate::Api;
use crate::guest::Guest;
use crate::relay::Hops;

const MAX_ID_CHARS: usize = 64;

/// An authenticated request, as the front leaves it for [`Context`].
#[derive(Clone)]
pub struct Admitted {
    pub caller: Caller,
    pub request_id: Uuid,
    /// An earlier request with this idempotency key may have had its effect.
    pub is_retry: bool,
}

pub struct Context {
    pub control: Control,
    pub caller: Caller,
    pub request_id: Uuid,
    pub is_retry: bool,
    /// Another host of the cluster has chosen this one for the request.
    pub is_relayed: bool,
    path: RawPathParams,
}

impl FromRequestParts<Api> for Context {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Answer<Self> {
        let Admitted { caller, request_id, is_retry } =
            parts.extensions.remove().ok_or_else(|| internal("a public route asks for a caller"))?;
        let path = RawPathParams::from_request_parts(parts, api).await;
        let path = path.map_err(|_| Refusal::invalid("path", "must be UTF-8"))?;
        Ok(Self {
            control: api.control.clone(),
            caller,
            request_id,
            is_retry,
            is_relayed: Hops::of(&parts.extensions).is_relayed(),
            path,
        })
    }
}

impl Context {
    /// The id that stands for `{name}` in the route. One too long to exist is cut short.
    pub fn id(&self, name: &str) -> String {
        excerpt(self.path.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value), MAX_ID_CHARS)
    }

    pub fn sandbox_id(&self) -> Result<SandboxId> {
        let id = self.id("sandbox");
        id.parse().map_err(|_| not_found(id))
    }

    /// The route's sandbox, woken if need be.
    pub async fn guest(&self) -> Result<Guest> {
        Ok(Guest::new(self.control.access(&self.caller, self.sandbox_id()?).await?))
    }
}
