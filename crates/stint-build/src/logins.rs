//! The logins that a key's pulls use. A password is sealed on arrival and never returned.

use stint_control::Caller;
use stint_core::image::Login;
use stint_core::settings::within;
use stint_core::{KeyId, Refusal};
use stint_store::{Scope, Tx};

use crate::catalog::audit;
use crate::registry::reference::host_name;
use crate::{Images, Result};

const MAX_LOGINS: usize = 64;

fn owner(key: KeyId, registry: &str) -> String {
    format!("login {key} {registry}")
}

impl Images {
    pub async fn logins(&self, key: KeyId) -> Result<Vec<Login>> {
        self.store().read(move |tx| Ok(tx.logins(key)?)).await
    }

    pub async fn log_in(
        &self,
        caller: &Caller,
        registry: &str,
        username: String,
        password: &str,
    ) -> Result<Login> {
        caller.key.may_write()?;
        within("the length of username", username.len(), 1..=256)?;
        within("the length of password", password.len(), 1..=16_384)?;
        if username.contains(':') {
            return Err(Refusal::invalid("username", "may not contain a colon"));
        }
        let (caller, registry) = (caller.clone(), host_name("registry", registry)?);
        let sealed_password = self.control().vault().seal(&owner(caller.key.id, &registry), password)?;
        let created_at = self.control().now();
        let login = Login { id: uuid::Uuid::new_v4(), registry, username, sealed_password, created_at };
        let scope = Scope::Account(caller.key.account);
        let save = move |tx: &Tx<'_>| {
            tx.delete_login(caller.key.id, &login.registry)?;
            within("the number of registries", tx.logins(caller.key.id)?.len() + 1, 0..=MAX_LOGINS)?;
            tx.insert_login(caller.key.id, &login)?;
            audit(tx, &caller, "registry.set", &login.registry, created_at).map(|()| login)
        };
        self.store().write_in(scope, save).await
    }

    /// Whether there was a login.
    pub async fn log_out(&self, caller: &Caller, registry: &str) -> Result<bool> {
        caller.key.may_write()?;
        let (caller, registry, now) =
            (caller.clone(), host_name("registry", registry)?, self.control().now());
        let scope = Scope::Account(caller.key.account);
        let delete = move |tx: &Tx<'_>| {
            let deleted = tx.delete_login(caller.key.id, &registry)?;
            deleted
                .then(|| audit(tx, &caller, "registry.deleted", &registry, now))
                .transpose()
                .map(|_| deleted)
        };
        self.store().write_in(scope, delete).await
    }

    /// The user name and password.
    pub(crate) async fn login_for(&self, key: KeyId, registry: &str) -> Result<Option<(String, String)>> {
        let login = self.logins(key).await?.into_iter().find(|login| login.registry == registry);
        let Some(Login { username, sealed_password, .. }) = login else { return Ok(None) };
        Ok(Some((username, self.control().vault().unseal(&owner(key, registry), &sealed_password)?)))
    }
}
