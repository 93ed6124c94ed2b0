//! Sandboxes as a person's list shows them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use stint_core::key::Key;
use stint_core::load::Load;
use stint_core::sandbox::{Sandbox, State};
use stint_core::stored::Kind;
use stint_core::{AccountId, Code, Refusal, SandboxId};
use stint_store::{Page, Search, Tx};

use crate::Control;

/// Of the sandboxes that can still run.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Counts {
    /// With those on their way to or from running.
    pub running: usize,
    pub paused: usize,
    pub stopped: usize,
}

impl Counts {
    pub(super) fn of(kept: &[Arc<Sandbox>]) -> Self {
        let count = |state| kept.iter().filter(|sandbox| sandbox.state == state).count();
        let (paused, stopped) = (count(State::Paused), count(State::Stopped));
        Self { running: kept.len() - paused - stopped, paused, stopped }
    }
}

#[derive(Debug, Clone)]
pub struct Listed {
    /// Current, as [`Control::current`] leaves it.
    pub sandbox: Sandbox,
    pub key: Key,
    /// A name if the image has one, or else its file's id.
    pub image: String,
    /// Present while it runs.
    pub load: Option<Load>,
}

fn image_name(tx: &Tx<'_>, sandbox: &Sandbox) -> Result<String, Refusal> {
    let own = tx.stored_on_host(Kind::Image, &sandbox.image)?.into_iter().rfind(|it| it.key == sandbox.key);
    let image = own.map(|stored| tx.image(stored.id)).transpose()?.flatten();
    Ok(image.and_then(|image| image.name).unwrap_or_else(|| sandbox.image.clone()))
}

impl Control {
    pub async fn search(
        &self,
        account: AccountId,
        search: Search,
    ) -> Result<(Page<Listed>, Counts), Refusal> {
        let Page { items, next } =
            self.store().read(move |tx| Ok(tx.search_sandboxes(account, &search)?)).await?;
        Ok((Page { items: self.listed(items).await?, next }, Counts::of(&self.kept_in(account).await?)))
    }

    /// As last committed. Also finds one that was deleted.
    pub async fn sandbox_in(&self, account: AccountId, id: &str) -> Result<Sandbox, Refusal> {
        let unknown = || Refusal::new(Code::NotFound, "This account has no such sandbox.");
        let id: SandboxId = id.parse().map_err(|_| unknown())?;
        let sandbox = self.store().look_up(move |tx| Ok(tx.sandbox(id)?)).await?;
        sandbox.filter(|sandbox| sandbox.account == account).ok_or_else(unknown)
    }

    pub async fn listed(&self, sandboxes: Vec<Sandbox>) -> Result<Vec<Listed>, Refusal> {
        let sandboxes = self.current(sandboxes).await?;
        let (loads, base) = (self.latest_loads(&sandboxes).await, self.config().image.clone());
        let describe = move |tx: &Tx<'_>| {
            let (mut known, mut listed) = (HashMap::new(), Vec::new());
            for sandbox in sandboxes {
                let (key, image) = match known.entry((sandbox.key, sandbox.image.clone())) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        let image =
                            if sandbox.image == base { "base".into() } else { image_name(tx, &sandbox)? };
                        entry.insert((tx.key(sandbox.key)?, image))
                    }
                }
                .clone();
                listed.push(Listed {
                    load: loads.get(&sandbox.id).map(|(_, load)| *load),
                    sandbox,
                    key,
                    image,
                });
            }
            Ok(listed)
        };
        self.store().read(describe).await
    }
}
