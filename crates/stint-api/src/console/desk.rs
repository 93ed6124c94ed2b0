//! What a handler knows about a person's request.

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use stint_control::{Caller, Control, InPerson, Operator, People, SignedIn};
use stint_core::event::Origin;
use stint_core::key::{Account, Key};
use stint_core::person::signed_out;
use stint_core::{Code, Refusal};

use super::Shared;
use crate::http::error::{Answer, Refused, Result};

/// A signed-in person's request.
pub struct Desk {
    pub control: Control,
    pub people: People,
    pub signed_in: SignedIn,
    pub origin: Origin,
    path: RawPathParams,
}

/// The account that stands for `{account}` in the route.
pub struct In(pub Account);

impl FromRequestParts<Shared> for Desk {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Answer<Self> {
        let signed_in = parts.extensions.get().cloned().ok_or_else(signed_out)?;
        let origin = parts.extensions.get().cloned().unwrap_or_default();
        let path = RawPathParams::from_request_parts(parts, shared).await;
        let path = path.map_err(|_| Refusal::invalid("path", "must be UTF-8"))?;
        Ok(Self { control: shared.control.clone(), people: shared.people.clone(), signed_in, origin, path })
    }
}

impl FromRequestParts<Shared> for In {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Answer<Self> {
        let unknown = || Refusal::new(Code::NotFound, "There is no such account.");
        let id =
            Desk::from_request_parts(parts, shared).await?.id("account").parse().map_err(|_| unknown())?;
        let account = shared.control.store().look_up(move |tx| Ok(tx.find_account(id)?)).await?;
        Ok(Self(account.ok_or_else(unknown)?))
    }
}

impl Desk {
    /// What stands for `{name}` in the route.
    pub fn id(&self, name: &str) -> &str {
        self.path.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }

    /// The audit log names this person for what it does.
    pub fn operator(&self) -> Operator {
        self.control.operator(self.signed_in.actor(self.origin.clone()))
    }

    /// This person, acting in a key's name.
    pub fn as_key(&self, key: Key, is_looking: bool) -> Caller {
        let person = &self.signed_in.person;
        let person = Some(InPerson { id: person.id, name: person.name.clone(), is_looking });
        Caller { person, ..Caller::new(key, self.origin.clone()) }
    }

    /// The account's key with this id, if one is given.
    pub async fn key(&self, account: &Account, id: Option<&str>) -> Result<Option<Key>> {
        match id {
            Some(id) => self.control.key_in(account.id, id).await.map(Some),
            None => Ok(None),
        }
    }
}
