//! Turns a Dockerfile into steps that need no further thought, each with a key that covers all before it.

mod bases;
mod copies;

use std::collections::HashMap;
use std::sync::Arc;

use stint_control::Caller;
use stint_core::Refusal;
use stint_core::network::RuleSet;
use stint_gateway::Destinations;
use stint_wire::image::Placement;

use crate::budget::{Budget, CancelOnDrop, weight};
use crate::dockerfile::words::{Expander, Variables};
use crate::dockerfile::{self, Command, Dockerfile, Instruction, Kind, at_line};
use crate::oci::{Descriptor, Settings, architecture, sha256};
use crate::registry::Repository;
use crate::registry::fetch::Fetcher;
use crate::spool::{Files, Member, Spool, cannot_store, clean};
use crate::{Dockerignore, Images, NewImage, Result, blocking, failed};

/// What `$PATH` is in an image that sets none.
const PATH: &str = "/workspace/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_ENV_BYTES: usize = 128 << 10;
/// What a step takes besides its texts.
const STEP_BYTES: usize = 512;
/// The work of filling in one variable, and of handing one to an instruction.
const EXPANSION_WORK: usize = 4 * MAX_ENV_BYTES;
const VARIABLE_WORK: usize = 1024;

#[derive(Clone)]
pub struct Stage {
    /// The image file that its sandbox boots.
    pub root: String,
    /// As the Dockerfile named it.
    pub base: String,
    pub steps: Vec<Arc<Step>>,
    pub settings: Settings,
    /// That of its last step.
    pub key: String,
}

pub struct Step {
    pub line: usize,
    pub title: String,
    pub key: String,
    pub action: Action,
}

pub enum Action {
    Run { user: String, argv: Vec<String>, env: Variables, cwd: String },
    Place { how: Placement, content: Content, to: String, owner: Option<String>, mode: Option<u32> },
}

pub enum Content {
    Blob(Arc<Repository>, Descriptor),
    Archive(Member),
    Files(Vec<(String, Member)>),
    Directory,
    Exported(Arc<Stage>, Vec<String>),
}

impl Stage {
    fn push(&mut self, line: usize, title: &str, action: Action, budget: &Budget) -> Result<()> {
        // A copy's files and sources were counted as they were found.
        let texts = match &action {
            Action::Run { user, argv, env, cwd } => {
                weight(argv.iter().chain([user, cwd]).chain(env.keys()).chain(env.values()))
            }
            Action::Place { to, owner, .. } => weight(owner.iter().chain([to])),
        };
        budget.hold(STEP_BYTES + title.len() + texts)?;
        let identity = match &action {
            Action::Run { user, argv, env, cwd } => serde_json::json!([user, argv, env, cwd]),
            Action::Place { how, content, to, owner, mode } => {
                let content = match content {
                    Content::Blob(_, blob) => blob.digest.0.clone(),
                    Content::Archive(member) => member.sha256.clone(),
                    Content::Files(files) => files
                        .iter()
                        .map(|(name, file)| sha256(format!("{} {} {name}", file.sha256, file.mode)))
                        .collect(),
                    Content::Directory => "directory".to_owned(),
                    Content::Exported(stage, sources) => serde_json::json!([stage.key, sources]).to_string(),
                };
                serde_json::json!([how, content, to, owner, mode])
            }
        };
        self.key = sha256(format!("{} {identity}", self.key));
        self.steps.push(Arc::new(Step { line, title: title.to_owned(), key: self.key.clone(), action }));
        Ok(())
    }

    /// Keeps a final slash, which makes a destination a directory.
    fn absolute(&self, path: &str) -> String {
        let base = self.settings.workdir.as_deref().filter(|_| !path.starts_with('/')).unwrap_or_default();
        let is_directory = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
        format!("/{}{}", clean(&format!("{base}/{path}")), if is_directory { "/" } else { "" })
    }

    fn argv(&self, command: &Command) -> Vec<String> {
        match command {
            Command::Argv(argv) => argv.clone(),
            Command::Shell(script) => {
                let shell =
                    self.settings.shell.clone().unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
                shell.into_iter().chain([script.clone()]).collect()
            }
        }
    }
}

pub fn blame(line: usize) -> impl Fn(Refusal) -> Refusal {
    move |refusal| if line == 0 { refusal } else { at_line(line, refusal) }
}

struct Planner<'a> {
    images: &'a Images,
    caller: &'a Caller,
    request: &'a NewImage,
    file: &'a Dockerfile,
    fetcher: Arc<Fetcher>,
    spool: Spool,
    context: Arc<Files>,
    budget: Budget,
    globals: Variables,
    stages: HashMap<usize, Arc<Stage>>,
}

/// The target stage, which refers to the others that it needs.
pub async fn plan(
    images: &Images,
    caller: &Caller,
    request: &NewImage,
    file: &Dockerfile,
) -> Result<Arc<Stage>> {
    let ceiling = caller.key.ceilings().network_ceiling().as_ref().map(RuleSet::parse).transpose()?;
    let config = &images.0.config;
    let destinations = Destinations { reachable: config.reachable.clone(), api: vec![config.api] };
    let fetcher = Arc::new(Fetcher::new(destinations, ceiling));
    let spool = Spool::new(&images.directory())?;
    let mut context = match &request.context {
        Some(upload) => images.unpack_upload(caller.key.id, upload, &spool).await?,
        None => Files::new(),
    };
    for file in &request.files {
        context.insert(clean(&file.path), spool.add(&file.content[..], file.mode).map_err(cannot_store)?);
    }
    let ignore = Dockerignore::parse(request.dockerignore.as_deref().unwrap_or_default());
    let budget = Budget::default();
    let (_cancel, shared) = (CancelOnDrop(budget.clone()), budget.clone());
    let context = Arc::new(blocking(move || ignore.filter(context, &shared)).await?);
    let (globals, stages) = (platform_arguments(), HashMap::new());
    let mut planner =
        Planner { images, caller, request, file, fetcher, spool, context, budget, globals, stages };
    for Instruction { line, kind, .. } in &file.preamble {
        if let Kind::Arg(arguments) = kind {
            let declared = planner.declare(arguments, &planner.globals).map_err(blame(*line))?;
            planner.globals.extend(declared);
            check_size(&planner.globals).map_err(blame(*line))?;
        }
    }
    let target = match &request.target {
        Some(name) => planner
            .earlier_stage(name, file.stages.len())
            .ok_or_else(|| Refusal::invalid("target", "names no stage of the Dockerfile"))?,
        None => file.stages.len() - 1,
    };
    planner.stage(target).await
}

fn platform_arguments() -> Variables {
    let values = [("OS", "linux".to_owned()), ("ARCH", architecture().to_owned())];
    let values = values.into_iter().chain([("PLATFORM", format!("linux/{}", architecture()))]);
    values
        .flat_map(|(name, value)| ["BUILD", "TARGET"].map(|side| (format!("{side}{name}"), value.clone())))
        .collect()
}

fn check_size<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<()> {
    if variables.into_iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ENV_BYTES {
        return Err(failed("the variables take more than 128 KiB"));
    }
    Ok(())
}

/// Every expansion goes through here, so that none escapes the budget.
fn expand_within(
    budget: &Budget,
    text: &str,
    expand: impl FnOnce(&str) -> Result<String, String>,
) -> Result<String> {
    budget.work(text.matches('$').count() * EXPANSION_WORK)?;
    budget.keep(expand(text).map_err(failed)?)
}

impl Planner<'_> {
    fn expand(&self, word: &str, variables: &Variables) -> Result<String> {
        expand_within(&self.budget, word, |word| Expander { variables, escape: self.file.escape }.word(word))
    }

    fn declare(&self, arguments: &[(String, Option<String>)], variables: &Variables) -> Result<Variables> {
        let mut declared = Variables::new();
        for (name, default) in arguments {
            let default = default.as_ref().map(|word| self.expand(word, variables)).transpose()?;
            if let Some(value) =
                self.request.arguments.get(name).or(default.as_ref()).or(self.globals.get(name))
            {
                declared.insert(name.clone(), self.budget.keep(value.clone())?);
            }
        }
        Ok(declared)
    }

    fn earlier_stage(&self, name: &str, before: usize) -> Option<usize> {
        let named =
            |stage: &dockerfile::Stage| stage.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name));
        self.file.stages[..before]
            .iter()
            .rposition(named)
            .or(name.parse().ok().filter(|index| *index < before))
    }

    /// An earlier stage, or else an image.
    async fn source(&mut self, name: &str, before: usize) -> Result<Arc<Stage>> {
        let blame = blame(self.file.stages[before].line);
        let stage = match self.earlier_stage(name, before) {
            Some(index) => self.stage(index).await?,
            None => Arc::new(self.base(name).await.map_err(&blame)?),
        };
        self.budget.hold(stage.settings.weight()).map_err(blame)?;
        Ok(stage)
    }

    fn stage(&mut self, index: usize) -> futures_util::future::BoxFuture<'_, Result<Arc<Stage>>> {
        Box::pin(async move {
            if let Some(stage) = self.stages.get(&index) {
                return Ok(stage.clone());
            }
            let written = &self.file.stages[index];
            let from = self.expand(&written.from, &self.globals).map_err(blame(written.line))?;
            let mut stage = Stage::clone(&*self.source(&from, index).await?);
            let mut arguments = Variables::new();
            for instruction in &written.instructions {
                let mut variables = Variables::from([("PATH".to_owned(), PATH.to_owned())]);
                variables.extend(arguments.clone().into_iter().chain(stage.settings.env.clone()));
                self.budget.work(variables.len() * VARIABLE_WORK).map_err(blame(instruction.line))?;
                let from = match &instruction.kind {
                    Kind::Copy(dockerfile::Copy { from: Some(from), .. }) => {
                        let from = self.expand(from, &self.globals).map_err(blame(instruction.line))?;
                        Some(self.source(&from, index).await?)
                    }
                    _ => None,
                };
                let added = match &instruction.kind {
                    Kind::Arg(declared) => {
                        self.declare(declared, &variables).map(|new| arguments.extend(new))
                    }
                    Kind::Copy(copy) => self.copy(&mut stage, instruction, copy, from, &variables).await,
                    _ => self.apply(&mut stage, instruction, variables),
                };
                added.map_err(blame(instruction.line))?;
                check_size(arguments.iter().chain(&stage.settings.env)).map_err(blame(instruction.line))?;
            }
            Ok(self.stages.entry(index).or_insert(Arc::new(stage)).clone())
        })
    }

    fn apply(&self, stage: &mut Stage, instruction: &Instruction, variables: Variables) -> Result<()> {
        let Instruction { line, text, kind } = instruction;
        let expand = |word: &String| self.expand(word, &variables);
        match kind {
            Kind::Env(pairs) => {
                for (name, value) in pairs {
                    stage.settings.env.insert(expand(name)?, expand(value)?);
                }
            }
            Kind::User(user) => stage.settings.user = Some(expand(user)?),
            Kind::Shell(shell) => stage.settings.shell = Some(shell.clone()),
            Kind::Workdir(path) => {
                let (to, owner) = (stage.absolute(&expand(path)?), stage.settings.user.clone());
                stage.settings.workdir = Some(format!("/{}", clean(&to)));
                let (how, content) = (Placement::Copy, Content::Directory);
                stage.push(
                    *line,
                    text,
                    Action::Place { how, content, to, owner, mode: None },
                    &self.budget,
                )?;
            }
            Kind::Run(command) => {
                let Settings { user, workdir, .. } = stage.settings.clone();
                let (user, cwd) = (user.unwrap_or_else(|| "0".into()), workdir.unwrap_or_else(|| "/".into()));
                stage.push(
                    *line,
                    text,
                    Action::Run { user, argv: stage.argv(command), env: variables, cwd },
                    &self.budget,
                )?;
            }
            Kind::Cmd(command) => {
                stage.settings.cmd = stage.argv(command);
                stage.settings.starts = true;
            }
            Kind::Entrypoint(command) => {
                stage.settings.entrypoint = stage.argv(command);
                // It cancels the command of a pulled base.
                if !std::mem::replace(&mut stage.settings.starts, true) {
                    stage.settings.cmd.clear();
                }
            }
            Kind::Healthcheck(check) => {
                stage.settings.healthcheck = check.as_ref().map(|check| stage.argv(check))
            }
            Kind::Arg(_) | Kind::Copy(_) | Kind::Ignored => {}
        }
        Ok(())
    }
}

#[test]
fn values_and_steps_draw_on_one_budget() {
    let variables = Variables::from([("A".to_owned(), "a".repeat(1000))]);
    let expander = Expander { variables: &variables, escape: '\\' };
    let budget = Budget::new(4000, usize::MAX);
    let expands = |budget, word| expand_within(budget, word, |word| expander.word(word)).is_ok();
    let mut stage = Stage {
        root: String::new(),
        base: String::new(),
        steps: Vec::new(),
        settings: Settings::default(),
        key: String::new(),
    };
    let mut runs = || {
        let run = Action::Run { user: "0".into(), argv: Vec::new(), env: variables.clone(), cwd: "/".into() };
        stage.push(1, "RUN", run, &budget).is_ok()
    };
    assert!(expands(&budget, "$A") && runs());
    assert!(!expands(&budget, "$A$A") && !runs());
    let budget = Budget::new(usize::MAX, 2 * EXPANSION_WORK);
    assert!(expands(&budget, "$A") && !expands(&budget, "$A$A"));
}
