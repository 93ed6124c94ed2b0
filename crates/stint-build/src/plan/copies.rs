//! `COPY` and `ADD`.

use std::sync::Arc;

use stint_wire::image::Placement;
use url::Url;

use super::{Action, Content, Planner, Stage, expand_within};
use crate::context::{self, Found};
use crate::dockerfile::words::{Expander, Variables};
use crate::dockerfile::{Copy, Document, Instruction};
use crate::oci::Digest;
use crate::registry::fetch;
use crate::spool::cannot_store;
use crate::{Result, blocking, failed};

const MAX_SOURCES: usize = 1000;
const ARCHIVES: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];
const OTHER_ARCHIVES: [&str; 4] = [".tar.xz", ".txz", ".tar.bz2", ".tbz2"];

impl Planner<'_> {
    pub(super) async fn copy(
        &self,
        stage: &mut Stage,
        instruction: &Instruction,
        copy: &Copy,
        from: Option<Arc<Stage>>,
        variables: &Variables,
    ) -> Result<()> {
        if copy.sources.len() > MAX_SOURCES {
            return Err(failed(format!("there are more than {MAX_SOURCES} sources; name their directory")));
        }
        let expand = |word: &String| self.expand(word, variables);
        let sources = copy.sources.iter().map(expand).collect::<Result<Vec<_>>>()?;
        let (to, owner) = (stage.absolute(&expand(&copy.to)?), copy.owner.as_ref().map(expand).transpose()?);
        let octal =
            |mode: String| u32::from_str_radix(&mode, 8).map_err(|_| failed("--chmod takes an octal mode"));
        let mode = copy.mode.as_ref().map(|mode| expand(mode).and_then(octal)).transpose()?;
        let checksum = copy.checksum.as_ref().map(expand).transpose()?;
        let mut push = |how, content| {
            let action = Action::Place { how, content, to: to.clone(), owner: owner.clone(), mode };
            stage.push(instruction.line, &instruction.text, action, &self.budget)
        };
        if let Some(from) = from {
            return push(Placement::Copy, Content::Exported(from, sources));
        }
        let (mut files, mut unpacked) = (Vec::new(), false);
        for source in &sources {
            if copy.is_add && source.contains("://") {
                files.push(self.download(source, checksum.clone()).await?);
                continue;
            }
            let (context, source, budget) = (self.context.clone(), source.clone(), self.budget.clone());
            for found in blocking(move || context::find(&context, &source, &budget)).await? {
                let is = |name: &str, endings: [&str; 4]| {
                    copy.is_add && endings.iter().any(|end| name.ends_with(end))
                };
                match found {
                    Found::File(name, archive) if is(&name, ARCHIVES) => {
                        push(Placement::Archive, Content::Archive(archive))?;
                        unpacked = true;
                    }
                    Found::File(name, _) if is(&name, OTHER_ARCHIVES) => {
                        return Err(failed("ADD unpacks only tar, gzip and zstd; use COPY, then RUN tar"));
                    }
                    found => files.push(found),
                }
            }
        }
        for Document { name, expands, body } in &copy.documents {
            let expander = Expander { variables, escape: self.file.escape };
            let body = if *expands {
                expand_within(&self.budget, body, |body| expander.document(body))?
            } else {
                body.clone()
            };
            files.push(Found::File(
                name.clone(),
                self.spool.add(body.as_bytes(), 0o644).map_err(cannot_store)?,
            ));
        }
        if !files.is_empty() {
            push(Placement::Copy, Content::Files(context::arrange(files)))?;
        } else if !unpacked {
            return Err(failed(
                "no file of the build's context matches; check the pattern and .dockerignore",
            ));
        }
        Ok(())
    }

    async fn download(&self, source: &str, checksum: Option<String>) -> Result<Found> {
        let url = Url::parse(source).map_err(|error| failed(format!("the URL is not valid: {error}")))?;
        let name = url.path().rsplit('/').find(|name| !name.is_empty()).unwrap_or("download").to_owned();
        let response = self.fetcher.get(url, "*/*", None).await?;
        if !response.status().is_success() {
            return Err(failed(format!("the URL answers {}", response.status())));
        }
        let file = self.spool.download(fetch::body(response), 0o644).await?;
        checksum.map(|digest| Digest::try_from(digest).map_err(failed)?.check(&file.sha256)).transpose()?;
        Ok(Found::File(name, file))
    }
}
