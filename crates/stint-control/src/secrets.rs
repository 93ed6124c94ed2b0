//! A key's egress secrets. No call here, or anywhere, returns a value.

use serde_json::json;
use stint_core::event::AuditEntry;
use stint_core::secret::{
    MAX_PER_KEY, PLACEHOLDER_PREFIX, Scope, Secret, Usage, check_value, check_variable,
};
use stint_core::{Code, Refusal, Timestamp};
use stint_store::Tx;
use stint_wire::network::RequestRule;

use crate::requests::detached;
use crate::{Caller, Control};

pub struct NewSecret {
    pub name: String,
    pub value: String,
    pub usage: Usage,
    /// On a replacement, an absent scope or variable stays as it was.
    pub scope: Option<Scope>,
    pub env: Option<String>,
}

/// A secret after a change, and whether every host has confirmed that change.
pub struct Applied {
    pub secret: Secret,
    pub enforced: bool,
}

enum Edit {
    Keep(Secret),
    Delete(Secret),
}

fn found(secret: Option<Secret>) -> Result<Secret, Refusal> {
    let missing = || Refusal::new(Code::NotFound, "This key has no such secret.");
    secret.ok_or_else(|| missing().hint("GET /v1/egress-secrets lists them."))
}

impl Control {
    /// The key's own, by name.
    pub async fn secrets(&self, caller: &Caller) -> Result<Vec<Secret>, Refusal> {
        let key = caller.key.id;
        let mut secrets = self.store().read(move |tx| Ok(tx.secrets_of(key)?)).await?;
        secrets.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(secrets)
    }

    /// Replacing a secret keeps its placeholder, so running programs need no restart.
    pub async fn set_secret(&self, caller: &Caller, new: NewSecret) -> Result<Applied, Refusal> {
        let NewSecret { name, value, usage, scope, env } = new;
        check_variable("the secret's name", &name)?;
        env.iter().try_for_each(|env| check_variable("env", env))?;
        check_value(&value)?;
        scope.iter().try_for_each(Scope::check)?;
        let (usage, control, key) = (usage.checked()?, self.clone(), caller.key.clone());
        self.edit_secret(caller, name.clone(), "secret.set", move |tx, old, now| {
            if old.is_none() && tx.secrets_of(key.id)?.len() >= MAX_PER_KEY {
                let message = format!("A key may have {MAX_PER_KEY} secrets.");
                return Err(Refusal::new(Code::KeptQuotaExceeded, message).hint("Delete one."));
            }
            let (placeholder, old_env, old_scope, created_at) = match old {
                Some(old) => (old.placeholder, old.env, old.scope, old.created_at),
                None => {
                    let random = control.0.environment.new_id().simple();
                    (format!("{PLACEHOLDER_PREFIX}{random}"), name.clone(), Scope::default(), now)
                }
            };
            Ok(Edit::Keep(Secret {
                account: key.account,
                key: key.id,
                shared: key.account_wide,
                sealed_value: control.vault().seal(&placeholder, &value)?,
                value_bytes: value.len(),
                env: env.unwrap_or(old_env),
                scope: scope.unwrap_or(old_scope),
                name,
                placeholder,
                usage,
                created_at,
                updated_at: now,
            }))
        })
        .await
    }

    pub async fn scope_secret(
        &self,
        caller: &Caller,
        name: String,
        scope: Scope,
    ) -> Result<Applied, Refusal> {
        scope.check()?;
        let edit = |_: &Tx<'_>, old, updated_at| Ok(Edit::Keep(Secret { scope, updated_at, ..found(old)? }));
        self.edit_secret(caller, name, "secret.scoped", edit).await
    }

    pub async fn narrow_secret(
        &self,
        caller: &Caller,
        name: String,
        hosts: Option<Vec<String>>,
        rules: Option<Vec<RequestRule>>,
    ) -> Result<Applied, Refusal> {
        self.edit_secret(caller, name, "secret.narrowed", move |_, old, updated_at| {
            let old = found(old)?;
            Ok(Edit::Keep(Secret { usage: old.usage.narrowed(hosts, rules)?, updated_at, ..old }))
        })
        .await
    }

    pub async fn delete_secret(&self, caller: &Caller, name: String) -> Result<Applied, Refusal> {
        self.edit_secret(caller, name, "secret.deleted", |_, old, _| found(old).map(Edit::Delete)).await
    }

    /// Commits and audits a change, and brings it to the sandboxes before it returns.
    async fn edit_secret(
        &self,
        caller: &Caller,
        name: String,
        action: &'static str,
        edit: impl FnOnce(&Tx<'_>, Option<Secret>, Timestamp) -> Result<Edit, Refusal> + Send + 'static,
    ) -> Result<Applied, Refusal> {
        caller.key.may_write()?;
        let (control, environment) = (self.clone(), self.0.environment.clone());
        let (actor, account, key) = (caller.actor(), caller.key.account, caller.key.id);
        let is_in_cluster = self.host_id().is_some();
        let write = move |tx: &Tx<'_>| {
            let (old, at) = (tx.secret(key, &name)?, environment.now());
            // Each change must have a time of its own, which is how a sandbox's binding tells them apart.
            let changed_at = old.as_ref().map_or(at, |old| at.max(Timestamp(old.updated_at.0 + 1)));
            let secret = match edit(tx, old, changed_at)? {
                Edit::Keep(secret) => tx.save_secret(&secret).map(|()| secret)?,
                Edit::Delete(secret) => tx.delete_secret(&secret).map(|()| secret)?,
            };
            let (id, action, detail) =
                (environment.new_id().into(), action.to_owned(), json!({ "hosts": secret.usage.hosts }));
            tx.append_audit(&AuditEntry {
                id,
                account,
                key: Some(key),
                at,
                action,
                actor,
                target: name,
                detail,
            })?;
            if is_in_cluster {
                // A host that cannot be asked now learns of it this way.
                if secret.shared { tx.request_review(account) } else { tx.request_review(key) }?;
            }
            Ok(secret)
        };
        detached(async move {
            let secret = control.store().write_in(stint_store::Scope::Account(account), write).await?;
            let mut offered = control.kept_in(account).await?;
            offered.retain(|sandbox| sandbox.key == key || secret.shared);
            let enforced = control.review_everywhere(&offered).await;
            Ok(Applied { secret, enforced })
        })
        .await
    }
}
