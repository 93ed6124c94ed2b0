//! People, who sign in to the console. They have nothing in common with API keys.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::within;
use crate::time::{DAY, MINUTE};
use crate::{AccountId, Code, Refusal, Timestamp, id_type};

id_type!(PersonId);

pub const SESSION_TIME: Duration = DAY.saturating_mul(7);
pub const LINK_TIME: Duration = MINUTE.saturating_mul(30);
/// One more sign-in ends the oldest.
pub const MAX_SESSIONS: u32 = 32;
/// Where the audit log files what concerns people. No key belongs to it, so no key reads that.
pub const NO_ACCOUNT: AccountId = AccountId(uuid::Uuid::nil());
const PASSWORD_CHARS: std::ops::RangeInclusive<usize> = 12..=1_024;

/// Every person administers every account.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub id: PersonId,
    pub name: String,
    /// A PHC string, which names its algorithm and costs. Without one, only a link signs them in.
    pub password_hash: Option<String>,
    pub created_at: Timestamp,
}

// Written by hand so that the hash can never reach a log.
impl std::fmt::Debug for Person {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Person").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A browser proves a session with two secrets, of which only digests are kept.
///
/// Scripts cannot read the cookie, but other ports of the host are sent it, and other hosts of the domain can
/// plant one. The token is in the page's own storage, which neither can reach.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Session {
    pub token_digest: String,
    pub cookie_digest: String,
    pub person: PersonId,
    pub expires_at: Timestamp,
}

pub fn check_password(password: &str) -> Result<(), Refusal> {
    within("the length of password", password.chars().count(), PASSWORD_CHARS).map(drop)
}

pub fn signed_out() -> Refusal {
    Refusal::new(Code::Unauthorized, "You are not signed in.")
        .hint("Sign in with your password, or with a link from `stint person link` on the host.")
}
