//! A request that has a link instead of a key.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use parking_lot::Mutex;
use stint_control::Control;
use stint_control::links::{Bearer, Link, Terms, for_bearer};
use stint_core::event::Origin;
use stint_core::{Code, Refusal, SandboxId};

use crate::Api;
use crate::guest::{Guest, is_the_guests_own};
use crate::http::error::{Answer, Refused, Result};
use crate::http::openapi::Describe;

/// Half of a guest's file workers, so that strangers cannot take them all from the sandbox's key.
const MAX_TRANSFERS_PER_SANDBOX: usize = 16;

static TRANSFERS: Mutex<BTreeMap<SandboxId, usize>> = Mutex::new(BTreeMap::new());

/// A token that is yet to be checked.
pub struct Presented {
    control: Control,
    token: String,
    origin: Origin,
}

impl FromRequestParts<Api> for Presented {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Answer<Self> {
        let path = RawPathParams::from_request_parts(parts, api).await;
        let path = path.map_err(|_| Refusal::invalid("path", "must be UTF-8"))?;
        let token = path.iter().find(|(name, _)| *name == "token").map_or("", |(_, token)| token).to_owned();
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let origin = Origin { request_id: None, ip: peer.map(|peer| peer.ip().to_canonical().to_string()) };
        Ok(Self { control: api.control.clone(), token, origin })
    }
}

impl Describe for Presented {}

impl Presented {
    pub async fn admit(self) -> Result<Admitted> {
        let bearer = self.control.admit_bearer(&self.token, self.origin).await?;
        Ok(Admitted { control: self.control, bearer })
    }
}

/// A good link. Nothing has been woken for it.
pub struct Admitted {
    control: Control,
    bearer: Bearer,
}

impl Admitted {
    pub fn terms(&self) -> &Terms {
        &self.bearer.link.terms
    }

    pub async fn begin(&self) -> Result<Transfer> {
        let place = Place::take(self.bearer.link.sandbox)?;
        let guest = Guest::new(self.control.access_for(&self.bearer).await?);
        Ok(Transfer { guest, link: self.bearer.link.clone(), _place: place })
    }
}

pub struct Transfer {
    pub guest: Guest,
    link: Link,
    _place: Place,
}

impl Transfer {
    /// Asked before each piece, so that a revocation also ends what has begun.
    pub fn check(&self) -> Result<()> {
        self.link.check_not_revoked(&self.guest.sandbox())
    }
}

/// What a guest says of the link's file may be told, and what halted its sandbox may not.
pub fn discreetly(refusal: Refusal) -> Refusal {
    if is_the_guests_own(&refusal) { refusal } else { for_bearer(refusal) }
}

pub fn wrong_method(right: &str) -> Refusal {
    Refusal::new(Code::Forbidden, format!("This link is only for {right}."))
}

struct Place(SandboxId);

impl Place {
    fn take(sandbox: SandboxId) -> Result<Self> {
        let mut transfers = TRANSFERS.lock();
        let count = transfers.entry(sandbox).or_default();
        if *count == MAX_TRANSFERS_PER_SANDBOX {
            let message =
                format!("{MAX_TRANSFERS_PER_SANDBOX} transfers are under way through this sandbox's links.");
            return Err(Refusal::new(Code::TransferLimit, message).hint("Retry when one has ended."));
        }
        *count += 1;
        Ok(Self(sandbox))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut transfers = TRANSFERS.lock();
        if let Some(count @ 2..) = transfers.remove(&self.0) {
            transfers.insert(self.0, count - 1);
        }
    }
}
