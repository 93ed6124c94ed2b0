//! Adding and removing people, and their sign-in links. Only the host's command line leads here.

use serde_json::{Value, json};
use stint_core::key::digest;
use stint_core::person::{LINK_TIME, NO_ACCOUNT, Person};
use stint_core::settings::check_name;
use stint_core::{Code, Refusal};
use stint_store::Tx;

use super::{Operator, missing, new_secret};

const FIRST_PERSON: &str = "admin";
const FIRST_ACCOUNT: &str = "default";

/// Signs a person in once. Only the token's digest is stored.
pub struct SignInLink {
    pub person: Person,
    pub token: String,
}

fn find_person(tx: &Tx<'_>, name: &str) -> Result<Person, Refusal> {
    tx.person_named(name)?.ok_or_else(|| missing("person", name, "person ls"))
}

impl Operator {
    pub async fn add_person(&self, name: String) -> Result<SignInLink, Refusal> {
        self.write(move |operator, tx| operator.link(tx, operator.insert_person(tx, name)?)).await
    }

    /// Without a name it is for the first person, who is made if there is nobody yet.
    pub async fn sign_in_link(&self, name: Option<String>) -> Result<SignInLink, Refusal> {
        self.write(move |operator, tx| {
            let person = match (name, tx.people(operator.environment.now())?.into_iter().next()) {
                (Some(name), _) => find_person(tx, &name)?,
                (None, Some((first, _))) => first,
                (None, None) => operator.insert_person(tx, FIRST_PERSON.to_owned())?,
            };
            operator.link(tx, person)
        })
        .await
    }

    /// Removes the password, and ends every session and earlier link.
    pub async fn reset_person(&self, name: String) -> Result<SignInLink, Refusal> {
        self.write(move |operator, tx| {
            let person = Person { password_hash: None, ..find_person(tx, &name)? };
            tx.save_person(&person)?;
            tx.sign_out_everywhere(person.id, None)?;
            operator.audit_person(tx, &person, "person.reset", json!({ "name": name }))?;
            operator.link(tx, person)
        })
        .await
    }

    pub async fn remove_person(&self, name: String) -> Result<(), Refusal> {
        self.write(move |operator, tx| {
            let person = find_person(tx, &name)?;
            tx.delete_person(person.id)?;
            operator.audit_person(tx, &person, "person.removed", json!({ "name": name }))
        })
        .await
    }

    /// Oldest first, each with the number of their sessions.
    pub async fn people(&self) -> Result<Vec<(Person, u32)>, Refusal> {
        let now = self.environment.now();
        self.store.read(move |tx| Ok(tx.people(now)?)).await
    }

    fn insert_person(&self, tx: &Tx<'_>, name: String) -> Result<Person, Refusal> {
        check_name("the person's name", &name)?;
        if tx.person_named(&name)?.is_some() {
            return Err(Refusal::new(Code::NameTaken, format!("A person is already named {name:?}."))
                .hint("`stint person link NAME` signs them in."));
        }
        if tx.accounts()?.is_empty() {
            self.ensure_account(tx, FIRST_ACCOUNT)?;
        }
        let (id, created_at) = (self.environment.new_id().into(), self.environment.now());
        let person = Person { id, name, password_hash: None, created_at };
        tx.save_person(&person)?;
        self.audit_person(tx, &person, "person.added", json!({ "name": person.name }))?;
        Ok(person)
    }

    fn link(&self, tx: &Tx<'_>, person: Person) -> Result<SignInLink, Refusal> {
        let (token, now) = (new_secret(), self.environment.now());
        tx.insert_sign_in_link(&digest(&token), person.id, now, now + LINK_TIME)?;
        self.audit_person(tx, &person, "person.link_made", json!({ "name": person.name }))?;
        Ok(SignInLink { person, token })
    }

    pub(crate) fn audit_person(
        &self,
        tx: &Tx<'_>,
        person: &Person,
        action: &str,
        detail: Value,
    ) -> Result<(), Refusal> {
        self.audit(tx, (NO_ACCOUNT, None), action, person.id.to_string(), detail)
    }
}
