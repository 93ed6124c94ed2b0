//! People, their sessions and their sign-in links.

use stint_core::Timestamp;
use stint_core::person::{MAX_SESSIONS, Person, PersonId, Session};

use crate::sql::{Result, record};
use crate::{Tx, values};

impl Tx<'_> {
    pub fn save_person(&self, person: &Person) -> Result<()> {
        self.execute(
            "INSERT INTO people (id, name, record) VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET record = $3",
            values![person.id, person.name.as_str(), record(person)?],
        )
    }

    pub fn person(&self, id: PersonId) -> Result<Option<Person>> {
        self.first("SELECT record FROM people WHERE id = $1", values![id], |row| row.record(0))
    }

    pub fn person_named(&self, name: &str) -> Result<Option<Person>> {
        self.first("SELECT record FROM people WHERE name = $1", values![name], |row| row.record(0))
    }

    /// Oldest first, each with the number of their sessions.
    pub fn people(&self, now: Timestamp) -> Result<Vec<(Person, u32)>> {
        self.all(
            "SELECT record, (SELECT COUNT(*) FROM sessions WHERE person_id = people.id AND expires_at > $1)
             FROM people ORDER BY seq",
            values![now],
            |row| Ok((row.record(0)?, row.get(1)?)),
        )
    }

    pub fn delete_person(&self, id: PersonId) -> Result<()> {
        self.sign_out_everywhere(id, None)?;
        self.execute("DELETE FROM people WHERE id = $1", values![id])
    }

    /// Ends a person's links and sessions, but for the one with this digest of its token.
    pub fn sign_out_everywhere(&self, id: PersonId, spared: Option<&str>) -> Result<()> {
        self.execute("DELETE FROM sign_in_links WHERE person_id = $1", values![id])?;
        let query = "DELETE FROM sessions WHERE person_id = $1 AND token_digest <> $2";
        self.execute(query, values![id, spared.unwrap_or_default()])
    }

    /// Also removes the sessions that have expired, and the person's oldest beyond their limit.
    pub fn insert_session(&self, session: &Session, now: Timestamp) -> Result<()> {
        let Session { token_digest, cookie_digest, person, expires_at } = session.clone();
        self.execute(
            "DELETE FROM sessions WHERE expires_at <= $2 OR (person_id = $1 AND token_digest NOT IN
                 (SELECT token_digest FROM sessions WHERE person_id = $1 ORDER BY expires_at DESC LIMIT $3))",
            values![person, now, MAX_SESSIONS - 1],
        )?;
        self.execute(
            "INSERT INTO sessions (token_digest, cookie_digest, person_id, expires_at) VALUES ($1, $2, $3, $4)",
            values![token_digest, cookie_digest, person, expires_at],
        )
    }

    pub fn session(&self, token_digest: &str, now: Timestamp) -> Result<Option<(Session, Person)>> {
        self.first(
            "SELECT cookie_digest, expires_at, record FROM sessions JOIN people ON id = person_id
             WHERE token_digest = $1 AND expires_at > $2",
            values![token_digest, now],
            |row| {
                let (token_digest, person): (_, Person) = (token_digest.to_owned(), row.record(2)?);
                let (cookie_digest, expires_at) = (row.get(0)?, row.get(1)?);
                Ok((Session { token_digest, cookie_digest, person: person.id, expires_at }, person))
            },
        )
    }

    pub fn delete_session(&self, token_digest: &str) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE token_digest = $1", values![token_digest])
    }

    /// Also removes the links that have expired.
    pub fn insert_sign_in_link(
        &self,
        digest: &str,
        id: PersonId,
        now: Timestamp,
        end: Timestamp,
    ) -> Result<()> {
        self.execute("DELETE FROM sign_in_links WHERE expires_at <= $1", values![now])?;
        let query = "INSERT INTO sign_in_links (digest, person_id, expires_at) VALUES ($1, $2, $3)";
        self.execute(query, values![digest, id, end])
    }

    pub fn has_sign_in_link(&self, digest: &str) -> Result<bool> {
        let query = "SELECT digest FROM sign_in_links WHERE digest = $1";
        Ok(self.first(query, values![digest], |_| Ok(()))?.is_some())
    }

    /// Uses a link up, and says whose it was.
    pub fn take_sign_in_link(&self, digest: &str, now: Timestamp) -> Result<Option<PersonId>> {
        let query = "DELETE FROM sign_in_links WHERE digest = $1 AND expires_at > $2 RETURNING person_id";
        self.first(query, values![digest, now], |row| row.get(0))
    }
}
