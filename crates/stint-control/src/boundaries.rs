//! Asking the host how it would run a boundary.

use stint_core::Refusal;
use stint_core::boundary::{Boundary, Isolation};
use stint_core::policy::Policy;
use stint_wire::host::{Reply, Request};

use crate::{Control, HostError};

impl Control {
    /// The refusal says what to install.
    pub async fn isolation(&self, boundary: Boundary) -> Result<Isolation, Refusal> {
        // No host process starts without this one.
        if boundary == Boundary::Container {
            return Ok(boundary.into());
        }
        let acceleration = self.config().acceleration;
        match self.0.host.call(Request::Offer { boundary: boundary.to_string(), acceleration }).await? {
            Reply::Offer(offer) => Ok(Isolation { boundary, emulated: offer.emulated }),
            _ => Err(HostError::out_of_turn().into()),
        }
    }

    /// What a sandbox that starts from an image runs on.
    pub async fn choose(&self, asked: Option<Boundary>, policy: &Policy) -> Result<Isolation, Refusal> {
        if let Some(boundary) = asked {
            // Installing it would be no remedy.
            policy.check_boundary(boundary.into())?;
            return self.isolation(boundary).await;
        }
        let default = self.isolation(policy.raise(self.config().boundary)).await?;
        match policy.min_boundary {
            Some(minimum) if !default.meets(minimum) => self.isolation(minimum).await,
            _ => Ok(default),
        }
    }
}
