//! What a `FROM` names: a built-in image, one of the key's own, or one in a registry.

use std::sync::Arc;

use stint_core::Code;
use stint_core::image::{BASE, EMPTY};
use stint_wire::image::{Defaults, Placement};
use stint_wire::network::GATEWAY_ADDRESS;

use super::{Action, Content, Planner, Stage};
use crate::built_in::fallback;
use crate::oci::{Settings, sha256};
use crate::registry::Repository;
use crate::registry::reference::Reference;
use crate::request::WORKSPACE;
use crate::spool::cannot_store;
use crate::{Result, Source, archive};

impl Planner<'_> {
    pub(super) async fn base(&self, name: &str) -> Result<Stage> {
        let built_in = Settings { workdir: Some(WORKSPACE.to_owned()), ..Settings::default() };
        let (root, settings) = match (&self.request.source, name) {
            (Source::Archive(upload), _) => {
                let files = self.images.unpack_upload(self.caller.key.id, upload, &self.spool).await?;
                let (layers, settings) = archive::image(&files).await?;
                return self
                    .layered(name, layers.into_iter().map(Content::Archive).collect(), settings)
                    .await;
            }
            (Source::Registry(_), _) => return self.pulled(name).await,
            (_, name) if BASE.contains(&name) => (self.images.control().config().image.clone(), built_in),
            (_, EMPTY) => (self.images.empty().await?, Settings::default()),
            _ => match self.images.resolve(self.caller, name).await {
                Ok(image) => (image.usable_file()?.to_owned(), inherit(image.defaults)),
                Err(refusal) => match fallback(name, &refusal) {
                    Some(recipe) => (self.images.built(recipe).await?, built_in),
                    None if refusal.code == Code::ImageNotFound => return self.pulled(name).await,
                    None => return Err(refusal),
                },
            },
        };
        Ok(self.begin(name, root, settings))
    }

    fn begin(&self, name: &str, root: String, settings: Settings) -> Stage {
        let key = sha256(format!("v1 {root}"));
        Stage { root, base: name.to_owned(), steps: Vec::new(), settings, key }
    }

    async fn pulled(&self, name: &str) -> Result<Stage> {
        let reference = Reference::parse(name, self.images.0.config.default_registry.as_ref())?;
        let login = self.images.login_for(self.caller.key.id, &reference.registry).await?;
        let repository = Arc::new(Repository::open(self.fetcher.clone(), reference, login).await?);
        let (layers, settings) = repository.image().await?;
        let layers = layers.into_iter().map(|layer| Content::Blob(repository.clone(), layer));
        self.layered(name, layers.collect(), settings).await
    }

    async fn layered(&self, name: &str, layers: Vec<Content>, settings: Settings) -> Result<Stage> {
        let mut stage = self.begin(name, self.images.empty().await?, settings);
        let place = |how, content, to: &str| Action::Place {
            how,
            content,
            to: to.to_owned(),
            owner: None,
            mode: None,
        };
        let count = layers.len();
        for (number, layer) in (1..).zip(layers) {
            stage.push(
                0,
                &format!("layer {number} of {count} of {name}"),
                place(Placement::Layer, layer, "/"),
                &self.budget,
            )?;
        }
        if let Some(workdir) = stage.settings.workdir.clone() {
            stage.push(
                0,
                &format!("workdir {workdir}"),
                place(Placement::Copy, Content::Directory, &workdir),
                &self.budget,
            )?;
        }
        // A container runtime would mount these over whatever the layers hold.
        let hosts = "127.0.0.1\tlocalhost\n::1\tlocalhost\n".to_owned();
        let files = [("hosts", hosts), ("resolv.conf", format!("nameserver {GATEWAY_ADDRESS}\n"))].map(
            |(name, text)| {
                self.spool
                    .add(text.as_bytes(), 0o644)
                    .map(|file| (name.to_owned(), file))
                    .map_err(cannot_store)
            },
        );
        let files = Content::Files(files.into_iter().collect::<Result<_>>()?);
        stage.push(0, "name resolution", place(Placement::Archive, files, "/etc/"), &self.budget)?;
        Ok(stage)
    }
}

fn inherit(Defaults { env, workdir, start, .. }: Defaults) -> Settings {
    let argv =
        |line: Option<String>, argv| line.map(|line| vec!["/bin/sh".into(), "-c".into(), line]).or(argv);
    let (starts, start) = (start.is_some(), start.unwrap_or_default());
    let (cmd, healthcheck) = (argv(start.command, start.argv), argv(start.ready_command, start.ready_argv));
    Settings { env, workdir, cmd: cmd.unwrap_or_default(), healthcheck, starts, ..Settings::default() }
}
