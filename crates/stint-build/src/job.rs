//! One build, from its request to a ready or failed image.

use std::collections::HashMap;
use std::sync::Arc;

use stint_control::{Caller, HostError, Making};
use stint_core::boundary::Boundary;
use stint_core::image::{Image, Source, State};
use stint_core::stored::{Content, NewStored};
use stint_core::time::seconds;
use stint_core::{Code, Refusal};
use stint_store::Tx;
use stint_wire::guest::{FileOperation, Reply};
use stint_wire::host::Failure;
use stint_wire::image::{DEFAULTS_FILE, Defaults, Start};
use stint_wire::storage::{self, Item};
use tokio::sync::Notify;

use crate::catalog::claim_tag;
use crate::dockerfile::Dockerfile;
use crate::log::Log;
use crate::oci::Settings;
use crate::runner::Runner;
use crate::sweep::final_snapshot_name;
use crate::{Images, NewImage, Result, failed, plan};

const MAX_UNDER_WAY: u32 = 4;
const MAX_FAILED: u32 = 1_000;

struct Job {
    images: Images,
    caller: Caller,
    request: NewImage,
    file: Dockerfile,
    image: Image,
    log: Log,
}

impl Images {
    /// Queues a build.
    pub async fn create(&self, caller: &Caller, mut request: NewImage) -> Result<Image> {
        caller.key.may_write()?;
        let file = request.prepare()?;
        let archive = if let crate::Source::Archive(upload) = &request.source { Some(upload) } else { None };
        for upload in request.context.iter().chain(archive) {
            self.check_upload(caller, upload).await?;
        }
        let account = caller.key.account;
        self.store().read(move |tx| check_room(tx, account)).await?;
        let caller = Caller { receipt: None, ..caller.clone() };
        let (name, labels) = (request.name.clone(), request.labels.clone());
        let new =
            NewStored { content: Content::Image, name, labels, retention_days: None, expected_bytes: 0 };
        let making = self.control().begin_stored(&caller, new, None).await?;
        let mut image = queued(&making, &request);
        let insert = move |tx: &Tx<'_>| {
            check_room(tx, account)?;
            image.version =
                image.name.as_ref().map(|name| tx.next_image_version(image.key, name)).transpose()?;
            tx.save_image(&image)?;
            Ok(image)
        };
        let (id, cancel) = (making.stored.id, Arc::new(Notify::new()));
        self.0.jobs.lock().insert(id, cancel.clone());
        let image = self.store().write(insert).await.inspect_err(|_| drop(self.0.jobs.lock().remove(&id)))?;
        let log = Log::new(self.clone(), id);
        let job = Job { images: self.clone(), caller, request, file, image: image.clone(), log };
        let (images, work) = (self.clone(), tokio::spawn(job.run(making, cancel)));
        tokio::spawn(async move {
            // After a panic or a fault of the store, the sweep fails the image.
            if !matches!(work.await, Ok(Ok(()))) {
                tracing::warn!(image = %id, "a build could not record its end");
            }
            images.0.jobs.lock().remove(&id);
            images.0.progress.send_replace(());
        });
        Ok(image)
    }
}

fn check_room(tx: &Tx<'_>, account: stint_core::AccountId) -> Result<()> {
    if tx.count_images(account, State::Queued)? + tx.count_images(account, State::Building)? >= MAX_UNDER_WAY
    {
        let message = format!("The account has {MAX_UNDER_WAY} builds under way.");
        return Err(Refusal::new(Code::BuildInProgress, message).hint("Wait for one to end, or delete it."));
    }
    if tx.count_images(account, State::Failed)? >= MAX_FAILED {
        let message = format!("The account has {MAX_FAILED} failed builds.");
        return Err(Refusal::new(Code::KeptQuotaExceeded, message)
            .hint("Delete some; they go by themselves in 30 days."));
    }
    Ok(())
}

fn queued(Making { stored, .. }: &Making, request: &NewImage) -> Image {
    Image {
        id: stored.id,
        account: stored.account,
        key: stored.key,
        name: request.name.clone(),
        version: None,
        tags: Vec::new(),
        labels: request.labels.clone(),
        state: State::Queued,
        source: Source { kind: request.source.kind().to_owned(), digest: None, base: None, steps: 0 },
        limits: request.limits,
        cached_steps: 0,
        file: None,
        size_bytes: None,
        defaults: Defaults::default(),
        error: None,
        notes: Vec::new(),
        log: Default::default(),
        created_at: stored.created_at,
        started_at: None,
        ended_at: None,
    }
}

impl Job {
    async fn run(self, making: Making, cancel: Arc<Notify>) -> Result<()> {
        let (images, id, mut making) = (&self.images, self.image.id, Some(making));
        let outcome = tokio::select! {
            outcome = self.in_time(&mut making) => outcome,
            Err(refusal) = self.log.keep_flushing() => Err(refusal),
            () = cancel.notified() => Err(failed("The build was cancelled")),
        };
        let tidied = async {
            images.clear_build(&self.caller, id).await?;
            images.trim_cache(&self.caller, self.image.limits.cache_mib.unwrap_or_default()).await
        };
        if let Err(refusal) = tidied.await {
            tracing::warn!(image = %id, %refusal, "clearing up after a build failed; trying again");
        }
        let error = outcome.err().map(|refusal| refusal.to_string());
        self.log.say(error.as_deref().unwrap_or("The image is ready."));
        self.log.flush().await?;
        if let Some(error) = error {
            if let Some(making) = making {
                making.fail(error.clone()).await;
            }
            return images.record_failure(&self.caller, id, error).await;
        }
        let (tags, now) = (self.request.tags.clone().unwrap_or_default(), images.control().now());
        let publish = move |tx: &Tx<'_>, image: &mut Image| {
            let stored = tx.stored(id)?.ok_or_else(|| stint_core::image::not_found(id))?;
            (image.state, image.ended_at) = (State::Ready, Some(now));
            (image.file, image.size_bytes) = (stored.host_id, Some(stored.bytes.stored));
            tags.iter().try_for_each(|tag| claim_tag(tx, image, tag, true))
        };
        images.amend(id, publish).await
    }

    async fn in_time(&self, making: &mut Option<Making>) -> Result<()> {
        let _slot = self.images.0.slots.acquire().await;
        let (now, limit) =
            (self.images.control().now(), self.image.limits.timeout_seconds.unwrap_or_default());
        let begin = move |_: &Tx<'_>, image: &mut Image| {
            (image.state, image.started_at) = (State::Building, Some(now));
            Ok(())
        };
        self.images.amend(self.image.id, begin).await?;
        let late =
            |_| failed(format!("The build took more than {limit} s")).hint("Raise build.timeoutSeconds.");
        tokio::time::timeout(seconds(limit), self.build(making)).await.map_err(late)?
    }

    async fn build(&self, making: &mut Option<Making>) -> Result<()> {
        let Self { images, caller, request, file, image, log } = self;
        let asked = Boundary::asked(None, Some(&image.labels))?;
        let boundary = images.control().choose(asked, caller.key.ceilings()).await?.boundary;
        let stage = plan::plan(images, caller, request, file).await?;
        // The cache of a pull would only be a second copy of the image.
        let uses_cache = request.cache && request.source.kind() != "oci";
        let built = HashMap::new();
        let mut runner =
            Runner { images, caller, image, log, boundary, uses_cache, built, steps: 0, cached_steps: 0 };
        let guest = runner.build(&stage).await?;

        log.say("Packing the image");
        let defaults = self.defaults(stage.settings.clone());
        guest.write(DEFAULTS_FILE, serde_json::json!(defaults).to_string()).await?;
        guest.tidy().await?;
        let sudo = guest.file(FileOperation::Stat { path: "/usr/bin/sudo".to_owned() }).await?;
        let notes = (sudo == Reply::Entry(None))
            .then(|| "It has no sudo; in a container, run commands with user root.".to_owned());
        let snapshot = images.keep_disk(caller, guest.0.sandbox().id, final_snapshot_name(image.id)).await?;
        let emulated = guest.0.sandbox().emulated;
        drop(guest);
        images.delete_build_sandboxes(caller, image.id).await?;

        let (steps, cached_steps, root) = (runner.steps, runner.cached_steps, stage.root.clone());
        let describe = move |_: &Tx<'_>, image: &mut Image| {
            (image.source.digest, image.source.base) = (Some(stage.key.clone()), Some(stage.base.clone()));
            (image.source.steps, image.cached_steps) = (steps, cached_steps);
            (image.defaults, image.notes) = (defaults, notes.into_iter().collect());
            Ok(())
        };
        images.amend(image.id, describe).await?;

        let _publishing = images.0.publishing.read().await;
        let item = self.flatten(snapshot.to_string(), root, emulated).await?;
        images.clear_build(caller, image.id).await?;
        let (key, bytes) = (caller.key.id, item.metered_bytes);
        let fits = images.store().read(move |tx| {
            let mut fleet = tx.fleet(key)?;
            fleet.footprint_bytes += bytes;
            tx.key(key)?.ceilings().check_footprint(fleet)
        });
        fits.await?;
        match making.take() {
            Some(making) => making.finish(item, None).await.map(drop),
            None => Ok(()),
        }
    }

    async fn flatten(&self, snapshot: String, image: String, emulated: bool) -> Result<Item> {
        let max_mib = self.image.limits.max_image_mib.unwrap_or_default();
        let request = storage::Request::Flatten { snapshot, image, max_mib, emulated };
        match self.images.control().storage(request).await {
            Ok(mut items) => items.pop().ok_or_else(|| failed("The host made no image")),
            Err(HostError::Refused(Failure { message, .. })) => {
                Err(failed(format!("The image could not be packed: {}", message.trim_end_matches('.'))))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn defaults(&self, settings: Settings) -> Defaults {
        let Settings { mut env, workdir, entrypoint, cmd, healthcheck, starts, .. } = settings;
        env.extend(self.request.env.clone());
        let argv = Some([entrypoint, cmd].concat()).filter(|argv| starts && !argv.is_empty());
        let own = argv.map(|argv| Start { argv: Some(argv), ready_argv: healthcheck, ..Start::default() });
        Defaults { version: 1, env, workdir, start: self.request.start.clone().unwrap_or(own) }
    }
}
