//! Clears away what builds leave, however they ended, and follows what the control plane expires.

use std::time::Duration;

use stint_control::Caller;
use stint_core::event::Origin;
use stint_core::image::{BUILD_LABEL, Image, ImageId, State};
use stint_core::stored::{Kind, Phase};
use stint_core::time::{DAY, MINUTE, millis};
use stint_core::{Code, KeyId, Timestamp};
use stint_store::Tx;
use stint_wire::storage;

use crate::catalog::forget;
use crate::{Images, Result};

const GAP: Duration = Duration::from_secs(3);
const QUIET_GAP: Duration = MINUTE;
/// A host may still finish what a failed build asked of it, so its leavings are sought for this long.
const AFTERMATH: Duration = MINUTE.saturating_mul(30);
const FAILURES_KEPT: Duration = DAY.saturating_mul(30);

pub fn final_snapshot_name(image: ImageId) -> String {
    format!("build-{image}")
}

impl Images {
    pub async fn run(self) {
        let mut progress = self.0.progress.subscribe();
        loop {
            let quiet = self.sweep().await;
            // The store reports its own outage.
            if let Some(refusal) = quiet.as_ref().err().filter(|it| it.code != Code::DatabaseUnavailable) {
                tracing::warn!(%refusal, "sweeping images failed");
            }
            tokio::time::sleep(GAP).await;
            if quiet.unwrap_or(true) {
                let _ = tokio::time::timeout(QUIET_GAP, progress.changed()).await;
            }
        }
    }

    /// Returns whether no build has failed in the last minute.
    async fn sweep(&self) -> Result<bool> {
        self.fail_orphans().await?;
        self.expire_chunks().await?;
        let now = self.control().now();
        if self.control().is_steward() {
            self.store().write(move |tx| forget_expired(tx, now)).await?;
        }
        let mut ended = self.tended(move |tx| Ok(tx.images_ended_since(now - AFTERMATH)?)).await?;
        ended.retain(|image| image.error.is_some());
        for image in &ended {
            self.clear_build(&self.as_owner(image.key).await?, image.id).await?;
        }
        if let Some(since) = ended.iter().filter_map(|image| image.started_at).min() {
            self.remove_unrecorded_files(since).await?;
        }
        Ok(ended.iter().filter_map(|image| image.ended_at).all(|at| now.since(at) > MINUTE))
    }

    /// Leaves out the builds of a cluster's other hosts.
    async fn tended(
        &self,
        find: impl FnOnce(&Tx<'_>) -> Result<Vec<Image>> + Send + 'static,
    ) -> Result<Vec<Image>> {
        let control = self.control().clone();
        let read = self.store().read(move |tx| {
            let mut tended = Vec::new();
            for image in find(tx)? {
                if control.host_id().is_none()
                    || control.tends(tx.stored(image.id)?.and_then(|it| it.tended_by()))
                {
                    tended.push(image);
                }
            }
            Ok(tended)
        });
        read.await
    }

    /// Stint clears up for a key even once it is revoked.
    async fn as_owner(&self, key: KeyId) -> Result<Caller> {
        let key = self.store().read(move |tx| Ok(tx.key(key)?)).await?;
        Ok(Caller::new(key.unbarred(), Origin::default()))
    }

    pub(crate) async fn fail_orphans(&self) -> Result<()> {
        let under_way =
            |tx: &Tx<'_>| Ok([tx.images_in(State::Queued)?, tx.images_in(State::Building)?].concat());
        for image in self.tended(under_way).await? {
            if !self.0.jobs.lock().contains_key(&image.id) {
                let error =
                    "The server stopped during the build. Start it again; its finished steps are cached.";
                self.record_failure(&self.as_owner(image.key).await?, image.id, error.to_owned()).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn record_failure(&self, caller: &Caller, id: ImageId, error: String) -> Result<()> {
        let now = self.control().now();
        let fail = move |_: &Tx<'_>, image: &mut Image| {
            if image.state.is_under_way() {
                (image.state, image.error, image.ended_at) = (State::Failed, Some(error), Some(now));
            }
            Ok(())
        };
        self.amend(id, fail).await?;
        // Its file may have been billed already.
        let billed = self.control().stored(caller, Kind::Image, id).await?.phase == Phase::Ready;
        if billed && self.get(caller, id).await?.state == State::Failed {
            self.control().delete_stored(caller, Kind::Image, id).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_build_sandboxes(&self, caller: &Caller, image: ImageId) -> Result<()> {
        let labels = vec![(BUILD_LABEL.to_owned(), image.to_string())];
        let filter = stint_control::Filter { labels, limit: 1_000, ..Default::default() };
        for sandbox in self.control().list(caller, filter).await?.items {
            if sandbox.key == caller.key.id {
                self.control().delete(caller, sandbox.id).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn clear_build(&self, caller: &Caller, image: ImageId) -> Result<()> {
        self.delete_build_sandboxes(caller, image).await?;
        for snapshot in self.snapshots(caller, Some(final_snapshot_name(image))).await? {
            self.control().delete_stored(caller, Kind::Snapshot, snapshot.id).await?;
        }
        Ok(())
    }

    /// Older files without a record stay: the database may have been restored from a backup.
    async fn remove_unrecorded_files(&self, since: Timestamp) -> Result<()> {
        let Ok(_nobody_publishing) = self.0.publishing.try_write() else { return Ok(()) };
        let data = &self.0.config.data_dir;
        for item in self.control().storage(storage::Request::Inventory { group: None }).await? {
            let Some(path) = stint_image::path(data, &item.id) else { continue };
            let age = path.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
            let recent = age.is_some_and(|age| millis(age) <= millis(self.control().now().since(since)));
            let id = item.id.clone();
            let recorded =
                self.store().read(move |tx| Ok(!tx.stored_on_host(Kind::Image, &id)?.is_empty())).await?;
            // Another host's built-in image has no record here either.
            let is_unknown = recent && !recorded && !stint_image::is_built_in(data, &item.id);
            if is_unknown && !self.control().image_is_needed(item.id.clone()).await? {
                self.control().storage(storage::Request::Remove { kind: item.kind, id: item.id }).await?;
            }
        }
        Ok(())
    }
}

fn forget_expired(tx: &Tx<'_>, now: Timestamp) -> Result<()> {
    let age = |image: &Image| now.since(image.ended_at.unwrap_or(now));
    let mut expired = tx.images_without_files()?;
    expired.extend(tx.images_in(State::Failed)?.into_iter().filter(|image| age(image) > FAILURES_KEPT));
    for mut image in expired {
        forget(tx, &mut image)?;
        tx.save_image(&image)?;
    }
    Ok(())
}
