//! Carries out a plan's steps, in one sandbox for each stage that is needed.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use stint_control::{Caller, NewSandbox};
use stint_core::boundary::Boundary;
use stint_core::image::{BUILD_LABEL, Image};
use stint_core::settings::{Patch, SizeRequest};
use stint_core::{SandboxId, StoredId};
use stint_wire::frame::Stream;
use stint_wire::guest::{Command, FileOperation, User};
use stint_wire::image::{BUILD_MARK, Operation, Placement};

use crate::cache::entry_name;
use crate::guest::{Guest, spawn};
use crate::log::Log;
use crate::plan::{Action, Content, Stage, Step, blame};
use crate::{Body, Images, Result, failed, spool};

pub struct Runner<'a> {
    pub images: &'a Images,
    pub caller: &'a Caller,
    pub image: &'a Image,
    pub log: &'a Log,
    /// Of every sandbox of the build. A cached step would otherwise bring its own.
    pub boundary: Boundary,
    pub uses_cache: bool,
    /// By the stage's key.
    pub built: HashMap<String, SandboxId>,
    pub steps: u32,
    pub cached_steps: u32,
}

impl Step {
    fn is_layer(&self) -> bool {
        matches!(self.action, Action::Place { how: Placement::Layer, .. })
    }

    /// Whether doing it again costs about as little as a snapshot.
    fn is_cheap(&self) -> bool {
        matches!(self.action, Action::Place { content: Content::Directory | Content::Files(_), .. })
    }
}

impl Runner<'_> {
    /// A sandbox that holds the stage's files.
    pub fn build<'a>(&'a mut self, stage: &'a Stage) -> BoxFuture<'a, Result<Guest>> {
        Box::pin(async move {
            if let Some(sandbox) = self.built.get(&stage.key) {
                return self.enter(*sandbox).await;
            }
            let (done, sandbox) = self.boot(stage).await?;
            let guest = self.enter(sandbox).await?;
            guest.write(BUILD_MARK, String::new()).await?;
            for (index, step) in stage.steps.iter().enumerate() {
                self.steps += 1;
                if index < done {
                    self.cached_steps += 1;
                    self.log.say(&format!("{} (cached)", step.title));
                    continue;
                }
                self.carry_out(&guest, step).await?;
                let before_layer = stage.steps.get(index + 1).is_some_and(|next| next.is_layer());
                if self.uses_cache
                    && !(step.is_cheap() || before_layer)
                    && let Err(refusal) =
                        self.images.keep_disk(self.caller, sandbox, entry_name(&step.key)).await
                {
                    self.log.say(&format!("The step is not cached. {refusal}"));
                }
            }
            self.built.insert(stage.key.clone(), sandbox);
            Ok(guest)
        })
    }

    async fn enter(&self, sandbox: SandboxId) -> Result<Guest> {
        Ok(Guest(Arc::new(self.images.control().access(self.caller, sandbox).await?)))
    }

    /// Starts from the latest cached step, and says how many steps that covers.
    async fn boot(&self, stage: &Stage) -> Result<(usize, SandboxId)> {
        let mut entries =
            if self.uses_cache { self.images.cache_entries(self.caller).await? } else { Vec::new() };
        entries.retain(|entry| entry.snapshot().is_some_and(|it| it.source.boundary == self.boundary));
        let latest = stage.steps.iter().enumerate().rev().find_map(|(index, step)| {
            let name = Some(entry_name(&step.key));
            entries.iter().find(|entry| entry.name == name).map(|entry| (index + 1, entry.id))
        });
        if let Some((done, snapshot)) = latest {
            match self.create(None, Some(snapshot)).await {
                Ok(sandbox) => return Ok((done, sandbox)),
                Err(refusal) => self.log.say(&format!("The cache is not used. {refusal}")),
            }
        }
        Ok((0, self.create(Some(stage.root.clone()), None).await?))
    }

    async fn create(&self, image: Option<String>, snapshot: Option<StoredId>) -> Result<SandboxId> {
        let (limits, mut labels) = (self.image.limits, self.image.labels.clone());
        labels.insert(BUILD_LABEL.to_owned(), self.image.id.to_string());
        let (vcpu, memory_mib, disk_mib) = (limits.vcpu, limits.memory_mib, limits.disk_mib);
        let request = NewSandbox {
            size: SizeRequest { vcpu, memory_mib, disk_mib, ..SizeRequest::default() },
            settings: Patch { labels: Some(labels), ..Patch::default() },
            boundary: Some(self.boundary),
            image,
            snapshot,
            ..NewSandbox::default()
        };
        Ok(self.images.control().create(self.caller, request).await?.sandbox.id)
    }

    async fn carry_out(&mut self, guest: &Guest, step: &Step) -> Result<()> {
        let outcome = match &step.action {
            Action::Run { user, argv, env, cwd } => {
                self.log.say(&step.title);
                let command = Command::AsUser { user: user.clone(), argv: argv.clone() };
                let env = guest.0.sandbox().guest_env().into_iter().chain(env.clone()).collect();
                guest.while_running(self.run(guest, spawn(command, User::Root, Some(cwd.clone()), env))).await
            }
            Action::Place { how, content, to, owner, mode } => {
                let source = match content {
                    Content::Exported(stage, _) => Some(self.build(stage).await?),
                    _ => None,
                };
                self.log.say(&step.title);
                let place = Operation::Place { how: *how, to: to.clone(), owner: owner.clone(), mode: *mode };
                let send = async {
                    guest.send(FileOperation::Image(place), self.body(content, source).await?).await
                };
                guest.while_running(send).await
            }
        };
        outcome.map_err(blame(step.line))
    }

    async fn body(&self, content: &Content, source: Option<Guest>) -> Result<Body> {
        let now = u64::try_from(self.images.control().now().0 / 1_000).unwrap_or_default();
        match content {
            Content::Blob(repository, blob) => repository.blob(blob.clone()).await,
            Content::Archive(member) => Ok(member.body()),
            Content::Files(files) => Ok(spool::tar(files.clone(), now)),
            Content::Directory => Ok(spool::tar_of_directory(now)),
            Content::Exported(_, sources) => {
                let export = FileOperation::Image(Operation::Export { sources: sources.clone() });
                source.ok_or_else(|| failed("the stage is not built"))?.fetch(export).await
            }
        }
    }

    async fn run(&self, guest: &Guest, spawn: stint_wire::guest::Spawn) -> Result<()> {
        let record = |stream, bytes: &[u8]| self.log.output(usize::from(stream == Stream::Stderr), bytes);
        let (process, last_line) = (guest.run(spawn, record).await, self.log.end_output());
        let ending = match process? {
            process if process.exit_code == Some(0) => return Ok(()),
            process if process.oom_kills > 0 => "ran out of memory; raise build.memoryMiB".to_owned(),
            process => format!("exited with {}", process.exit_code.unwrap_or(-1)),
        };
        let output = if last_line.is_empty() {
            last_line
        } else {
            format!(", and last wrote {:?}", format!("{last_line:.300}"))
        };
        Err(failed(format!("the command {ending}{output}")))
    }
}
