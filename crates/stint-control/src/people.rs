//! Signing people in and out.

mod passwords;
mod throttle;

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::json;
use stint_core::event::{Actor, Origin};
use stint_core::key::digest;
use stint_core::person::{Person, SESSION_TIME, Session, check_password, signed_out};
use stint_core::{Code, Refusal};
use stint_store::Tx;

use self::passwords::Passwords;
use self::throttle::Attempts;
use crate::Control;
use crate::operator::new_secret;

#[derive(Clone)]
pub struct People {
    control: Control,
    passwords: Passwords,
    attempts: Arc<Attempts>,
}

#[derive(Debug, Clone)]
pub struct SignedIn {
    pub person: Person,
    pub session: Session,
}

/// A new session with its two secrets, which are stored nowhere.
pub struct Welcome {
    pub signed_in: SignedIn,
    pub token: String,
    pub cookie: String,
}

impl SignedIn {
    pub fn actor(&self, origin: Origin) -> Actor {
        Actor::Console { id: self.person.id, name: self.person.name.clone(), origin }
    }
}

fn wrong_password() -> Refusal {
    Refusal::new(Code::Unauthorized, "The name or the password is wrong.")
        .hint("`stint person reset NAME` on the host gives a link with which to set a new password.")
}

fn dead_link() -> Refusal {
    Refusal::new(Code::Unauthorized, "This sign-in link has expired, or has been used.")
        .hint("`stint person link` on the host gives another.")
}

impl People {
    pub fn new(control: Control) -> Self {
        Self { control, passwords: Passwords::default(), attempts: Arc::default() }
    }

    /// An unknown name takes as long, counts as much and is answered the same as a wrong password.
    pub async fn sign_in(&self, name: String, password: String, origin: Origin) -> Result<Welcome, Refusal> {
        let wanted = name.clone();
        let person = self.control.store().look_up(move |tx| Ok(tx.person_named(&wanted)?)).await?;
        let hash = person.as_ref().and_then(|person| person.password_hash.clone());
        let is_right = self.attempt(&name, &origin, password, hash).await?;
        let person = person.filter(|_| is_right).ok_or_else(wrong_password)?;
        // A reset may have come while the password was being checked.
        let unchanged =
            move |tx: &Tx<'_>| tx.person(person.id)?.filter(|it| *it == person).ok_or_else(wrong_password);
        self.welcome("password", origin, unchanged).await
    }

    /// A link cannot be guessed, so it is not throttled: it is the way in while someone else is guessing.
    pub async fn sign_in_by_link(&self, token: &str, origin: Origin) -> Result<Welcome, Refusal> {
        let (link, wanted, now) = (digest(token), digest(token), self.control.now());
        // Read first, so that a stranger cannot keep the writer busy.
        if !self.control.store().look_up(move |tx| Ok(tx.has_sign_in_link(&wanted)?)).await? {
            return Err(dead_link());
        }
        let redeem = move |tx: &Tx<'_>| {
            tx.person(tx.take_sign_in_link(&link, now)?.ok_or_else(dead_link)?)?.ok_or_else(dead_link)
        };
        self.welcome("link", origin, redeem).await
    }

    /// The token names the session, so cookies that another site has added neither hide nor replace it.
    pub async fn authenticate(&self, token: &str, cookies: &[&str]) -> Result<SignedIn, Refusal> {
        let found = self.find(digest(token)).await?;
        found
            .filter(|it| cookies.iter().any(|cookie| digest(cookie) == it.session.cookie_digest))
            .ok_or_else(signed_out)
    }

    pub async fn is_open(&self, session: &Session) -> bool {
        self.find(session.token_digest.clone()).await.is_ok_and(|found| found.is_some())
    }

    pub async fn sign_out(&self, session: Session) -> Result<(), Refusal> {
        self.control.store().write(move |tx| Ok(tx.delete_session(&session.token_digest)?)).await
    }

    /// Needs the present password, if there is one, and ends the person's other sessions.
    pub async fn set_password(
        &self,
        signed_in: SignedIn,
        (present, new): (Option<String>, String),
        origin: Origin,
    ) -> Result<(), Refusal> {
        check_password(&new)?;
        let Person { name, password_hash, .. } = signed_in.person.clone();
        if password_hash.is_some()
            && !self.attempt(&name, &origin, present.unwrap_or_default(), password_hash).await?
        {
            return Err(Refusal::new(Code::Forbidden, "The current password is wrong.")
                .hint("If you have forgotten it, run `stint person reset NAME` on the host."));
        }
        let (hash, now) = (self.passwords.hash(new).await?, self.control.now());
        let operator = self.control.operator(signed_in.actor(origin));
        let changed = self.control.store().write(move |tx| {
            let token = &signed_in.session.token_digest;
            let (_, person) = tx.session(token, now)?.ok_or_else(signed_out)?;
            let person = Person { password_hash: Some(hash), ..person };
            tx.save_person(&person)?;
            tx.sign_out_everywhere(person.id, Some(token))?;
            operator.audit_person(tx, &person, "person.password_changed", json!({ "name": person.name }))
        });
        changed.await?;
        self.attempts.forgive(&name);
        Ok(())
    }

    /// Counted before the check, so that guesses sent together cannot pass the limit. Only a wrong one stays counted.
    async fn attempt(
        &self,
        name: &str,
        origin: &Origin,
        password: String,
        hash: Option<String>,
    ) -> Result<bool, Refusal> {
        let address = origin.ip.as_deref().and_then(|ip| ip.parse::<IpAddr>().ok());
        self.attempts.count(name, address, self.control.now())?;
        let verdict = self.passwords.verify(password, hash).await;
        if verdict != Ok(false) {
            self.attempts.uncount(name, address);
        }
        verdict
    }

    async fn find(&self, token_digest: String) -> Result<Option<SignedIn>, Refusal> {
        let now = self.control.now();
        let found = self.control.store().look_up(move |tx| Ok(tx.session(&token_digest, now)?)).await?;
        Ok(found.map(|(session, person)| SignedIn { person, session }))
    }

    async fn welcome(
        &self,
        means: &'static str,
        origin: Origin,
        admit: impl FnOnce(&Tx<'_>) -> Result<Person, Refusal> + Send + 'static,
    ) -> Result<Welcome, Refusal> {
        let (control, token, cookie) = (self.control.clone(), new_secret(), new_secret());
        let opened = self.control.store().write(move |tx| {
            let (person, now) = (admit(tx)?, control.now());
            let session = Session {
                token_digest: digest(&token),
                cookie_digest: digest(&cookie),
                person: person.id,
                expires_at: now + SESSION_TIME,
            };
            tx.insert_session(&session, now)?;
            let signed_in = SignedIn { person, session };
            let operator = control.operator(signed_in.actor(origin));
            operator.audit_person(tx, &signed_in.person, "person.signed_in", json!({ "with": means }))?;
            Ok(Welcome { signed_in, token, cookie })
        });
        opened.await
    }
}
