//! Finding, tagging and deleting a key's images.

use stint_control::{Caller, Page};
use stint_core::event::AuditEntry;
use stint_core::image::{self, Image, ImageId, MAX_TAGS, State, not_found};
use stint_core::settings::within;
use stint_core::stored::Kind;
use stint_core::{Code, KeyId, Refusal, Timestamp};
use stint_store::Tx;

use crate::{ImageFilter, Images, Result};

pub fn not_own() -> Refusal {
    Refusal::new(Code::Forbidden, "This key can read that image's record, and no more.")
        .hint("Use the key that made it.")
}

pub fn audit(tx: &Tx<'_>, caller: &Caller, action: &str, target: &str, at: Timestamp) -> Result<()> {
    Ok(tx.append_audit(&AuditEntry {
        id: uuid::Uuid::new_v4().into(),
        account: caller.key.account,
        key: Some(caller.key.id),
        at,
        action: action.to_owned(),
        actor: caller.actor(),
        target: target.to_owned(),
        detail: serde_json::json!({}),
    })?)
}

/// Takes `tag` from the name's other versions. With `unless_newer`, a newer one keeps it.
pub fn claim_tag(tx: &Tx<'_>, image: &mut Image, tag: &str, unless_newer: bool) -> Result<()> {
    let Some(name) = &image.name else {
        return Err(Refusal::invalid("tag", "needs an image that has a name"));
    };
    for mut other in tx.images_named(image.key, name)? {
        if other.id != image.id && other.has_tag(tag) {
            if unless_newer && other.version > image.version {
                return Ok(());
            }
            other.tags.retain(|own| own != tag);
            tx.save_image(&other)?;
        }
    }
    image.tags.extend((!image.has_tag(tag)).then(|| tag.to_owned()));
    within("the number of tags", image.tags.len(), 0..=MAX_TAGS).map(drop)
}

/// Keeps only what a version's number and a repeated delete need.
pub fn forget(tx: &Tx<'_>, image: &mut Image) -> Result<()> {
    (image.state, image.file, image.tags) = (State::Deleted, None, Vec::new());
    (image.defaults, image.log) = Default::default();
    Ok(tx.delete_image_log(image.id)?)
}

/// Variables and commands may hold secrets, so only the image's own key sees them.
fn as_seen_by(key: KeyId, image: Image) -> Image {
    if image.key == key { image } else { Image { defaults: Default::default(), ..image } }
}

impl Images {
    pub async fn get(&self, caller: &Caller, id: ImageId) -> Result<Image> {
        let image = self.store().read(move |tx| Ok(tx.image(id)?)).await?;
        let image = image.filter(|image| caller.key.sees(image.account, image.key));
        image.map(|image| as_seen_by(caller.key.id, image)).ok_or_else(|| not_found(id))
    }

    async fn own(&self, caller: &Caller, id: ImageId) -> Result<Image> {
        Some(self.get(caller, id).await?).filter(|image| image.key == caller.key.id).ok_or_else(not_own)
    }

    pub async fn list(&self, caller: &Caller, filter: ImageFilter) -> Result<Page<Image>> {
        let key = caller.key.clone();
        let Page { items, next } = self.store().read(move |tx| Ok(tx.list_images(&key, filter)?)).await?;
        Ok(Page { items: items.into_iter().map(|image| as_seen_by(caller.key.id, image)).collect(), next })
    }

    /// One of the key's own, by id, `name`, `name:tag` or `name@version`.
    pub async fn resolve(&self, caller: &Caller, reference: &str) -> Result<Image> {
        if let Ok(id) = reference.parse() {
            return self.own(caller, id).await;
        }
        let (key, name) = (caller.key.id, image::name_in(reference).to_owned());
        let versions = self.store().read(move |tx| Ok(tx.images_named(key, &name)?)).await?;
        versions.into_iter().find(|image| image.answers_to(reference)).ok_or_else(|| not_found(reference))
    }

    pub async fn set_tag(&self, caller: &Caller, id: ImageId, tag: String, present: bool) -> Result<Image> {
        caller.key.may_write()?;
        image::check_tag(&tag)?;
        self.own(caller, id).await?;
        let change = move |tx: &Tx<'_>, image: &mut Image| {
            image.usable_file()?;
            image.tags.retain(|own| *own != tag);
            if present { claim_tag(tx, image, &tag, false) } else { Ok(()) }
        };
        self.amend(id, change).await?;
        self.get(caller, id).await
    }

    /// Cancels a build under way. Sandboxes and snapshots keep the files that they need.
    pub async fn delete(&self, caller: &Caller, id: ImageId) -> Result<Image> {
        caller.key.may_write()?;
        self.own(caller, id).await?;
        let mut progress = self.0.progress.subscribe();
        while self.0.jobs.lock().get(&id).inspect(|cancel| cancel.notify_one()).is_some() {
            let _ = progress.changed().await;
        }
        self.control().delete_stored(caller, Kind::Image, id).await?;
        self.amend(id, forget).await?;
        self.get(caller, id).await
    }

    /// Changes an image that is not deleted.
    pub(crate) async fn amend(
        &self,
        id: ImageId,
        change: impl FnOnce(&Tx<'_>, &mut Image) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let written = self.store().write(move |tx| {
            let Some(mut image) = tx.image(id)?.filter(|image| image.state != State::Deleted) else {
                return Ok(());
            };
            change(tx, &mut image)?;
            Ok(tx.save_image(&image)?)
        });
        written.await.inspect(|()| self.0.progress.send_replace(()))
    }
}
