//! Starts, finds and ends the contexts of one sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stint_core::{Code, Refusal};
use stint_wire::frame::Stream;
use stint_wire::guest::{FileOperation, ProcessKind, User};
use tokio::time::timeout;
use uuid::Uuid;

use super::language::{Language, context_id};
use super::objects::{ContextState, InterpreterContext};
use super::programs::{self, Exit};
use crate::guest::{Event, Guest, Output, Program, Ran};
use crate::http::error::{Result, excerpt, internal};
use crate::routes::command::guest_user;

const MAX_CONTEXTS: usize = 64;
/// For a runner to start, or a script to finish.
const PATIENCE: Duration = Duration::from_secs(60);
/// A definition came in a request's body, and escapes can have made it longer.
const MAX_DEFINITION_BYTES: usize = 4 << 20;
const MAX_LISTING_BYTES: usize = 512 << 10;
const MAX_BOOT_OUTPUT_BYTES: usize = 64 << 10;
const MAX_COMPLAINT_CHARS: usize = 1_000;

/// What it takes to start a context again. The sandbox keeps it.
#[derive(Default, Serialize, Deserialize)]
pub struct Definition {
    pub language: Language,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The id must be free.
    New,
    /// The context must exist.
    Again,
    /// For a default context.
    Either,
}

pub struct Supervisor {
    pub guest: Guest,
    /// Contexts run as the sandbox's default user, and each user has their own.
    pub user: User,
}

impl Supervisor {
    pub fn new(guest: Guest) -> Self {
        Self { user: guest_user(guest.sandbox().settings.user), guest }
    }

    pub fn directory(&self, id: &str) -> String {
        format!("{}/contexts/{id}", programs::root(self.user))
    }

    /// A default context has a definition before its first use.
    pub async fn definition(&self, id: &str) -> Result<Definition> {
        let read = FileOperation::Read { path: format!("{}/definition", self.directory(id)) };
        let mut json = Vec::new();
        match self.guest.download(self.user, read).await {
            Ok(mut download) => {
                while json.len() <= MAX_DEFINITION_BYTES
                    && let Some(bytes) = download.next().await?
                {
                    json.extend(bytes);
                }
            }
            Err(refusal) if refusal.code == Code::FileNotFound => {}
            Err(refusal) => return Err(refusal),
        }
        // It is empty for a moment while the context is made.
        if json.is_empty() {
            let language = Language::named(id).ok_or_else(|| not_found(id))?;
            return Ok(Definition { language, ..Definition::default() });
        }
        serde_json::from_slice(&json).map_err(|_| broken("found a context's definition damaged", b""))
    }

    /// Starts a context that has stopped, or a default one. It is no error if another request just has.
    pub async fn revive(&self, id: &str, definition: &Definition) -> Result<()> {
        let when = if Language::named(id).is_some() { Start::Either } else { Start::Again };
        self.start(id, definition, when, Uuid::new_v4().to_string()).await
    }

    /// Returns once its runner takes cells.
    pub async fn start(
        &self,
        id: &str,
        definition: &Definition,
        when: Start,
        process_id: String,
    ) -> Result<()> {
        let language = definition.language;
        let keeper = self.keeper(id, definition, when, &process_id).await?.id(process_id);
        let (mut output, _) = self.guest.launch(keeper).await?;
        let mut complaint = Vec::new();
        let exit = match timeout(PATIENCE, wait_until_ready(&mut output, &mut complaint)).await {
            Ok(exit) => exit?,
            Err(_) => Some(Exit::Broken),
        };
        Err(match exit {
            None | Some(Exit::AlreadyRunning) => return Ok(()),
            Some(Exit::Absent) => not_found(id),
            Some(Exit::Exists) => Refusal::new(Code::AlreadyExists, format!("The context {id} exists."))
                .hint("Use it, delete it, or choose another id."),
            Some(Exit::TooMany) => {
                Refusal::new(Code::KeptQuotaExceeded, format!("The sandbox has {MAX_CONTEXTS} contexts."))
                    .hint("Delete one first.")
                    .detail("limit", "interpreter.contexts")
                    .detail("max", MAX_CONTEXTS)
            }
            Some(Exit::NotInstalled) => {
                let message = format!("The sandbox has no `{}` on its PATH.", programs::command(language)[0]);
                Refusal::new(Code::LanguageUnavailable, message)
                    .hint("Install it, or use an image that has it.")
            }
            Some(_) => {
                let _ = self.manage(if when == Start::New { "delete" } else { "stop" }, id).await;
                broken(&format!("could not start {}", language.name()), &complaint)
            }
        })
    }

    /// Puts the runner's files in place, and gives the program that runs it.
    async fn keeper(
        &self,
        id: &str,
        definition: &Definition,
        when: Start,
        process_id: &str,
    ) -> Result<Program> {
        let (language, files) = (definition.language, programs::files(definition.language));
        let path = |name| format!("{}/programs/{name}", programs::root(self.user));
        for (name, text) in files {
            let write = FileOperation::Write { path: path(name), mode: None };
            self.guest.change(self.user, write, Some(text.as_bytes())).await?;
        }
        let when = match when {
            Start::New => "new",
            Start::Again => "again",
            Start::Either => "either",
        };
        let (directory, most) = (self.directory(id), MAX_CONTEXTS.to_string());
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().to_string();
        let own = [&directory, when, &most, language.name(), process_id, &now];
        let runner = [path(&files[0].0), directory.clone(), format!("{}/out", programs::results_home(id))];
        let arguments = own.iter().chain(programs::command(language)).map(|word| (*word).to_owned());
        let mut keeper = programs::script(programs::KEEPER, self.user, arguments.chain(runner))
            .input(serde_json::to_vec(definition).map_err(internal)?);
        let spawn = &mut keeper.spawn;
        (spawn.kind, spawn.cwd) = (ProcessKind::Background, definition.cwd.clone());
        spawn.env = definition.env.clone().into_iter().chain(std::mem::take(&mut spawn.env)).collect();
        Ok(keeper)
    }

    /// `pattern` is an id, or `*`.
    pub async fn list(&self, pattern: &str) -> Result<Vec<InterpreterContext>> {
        let ran = self.run_manager(["list", pattern].map(String::from)).await?;
        match Exit::of(&ran.process) {
            Exit::Absent => Ok(Vec::new()),
            Exit::Done => {
                let listing = String::from_utf8_lossy(&ran.stdout);
                let fields: Vec<_> = listing.split('\0').collect();
                Ok(fields.chunks(6).filter_map(listed).take(MAX_CONTEXTS).collect())
            }
            _ => Err(broken("could not list its contexts", &ran.stderr)),
        }
    }

    pub async fn find(&self, id: &str) -> Result<InterpreterContext> {
        self.list(id).await?.pop().ok_or_else(|| not_found(id))
    }

    /// `interrupt`, `stop` or `delete`. Ends as done, absent or not busy.
    pub async fn manage(&self, action: &str, id: &str) -> Result<Exit> {
        let ran = self.run_manager([action.to_owned(), id.to_owned(), programs::results_home(id)]).await?;
        match Exit::of(&ran.process) {
            exit @ (Exit::Done | Exit::Absent | Exit::NotBusy) => Ok(exit),
            _ => Err(broken(&format!("could not {action} the context {id}"), &ran.stderr)),
        }
    }

    async fn run_manager(&self, arguments: impl IntoIterator<Item = String>) -> Result<Ran> {
        let contexts = format!("{}/contexts", programs::root(self.user));
        let program = programs::script(programs::MANAGE, self.user, [contexts].into_iter().chain(arguments));
        self.guest.run(program, PATIENCE, MAX_LISTING_BYTES).await
    }
}

/// How the keeper ended, if it did before its runner was ready.
async fn wait_until_ready(output: &mut Output, complaint: &mut Vec<u8>) -> Result<Option<Exit>> {
    let mut said = Vec::new();
    while said.len() + complaint.len() <= MAX_BOOT_OUTPUT_BYTES {
        match output.next().await? {
            Event::Bytes(Stream::Stdout, bytes) => said.extend(bytes),
            Event::Bytes(Stream::Stderr, bytes) => complaint.extend(bytes),
            // A retry has found a context that has been printing for a while.
            Event::Gap(_) => return Ok(None),
            Event::End => return Ok(Some(Exit::of(&output.process))),
        }
        if said.windows(programs::READY.len()).any(|window| window == programs::READY) {
            return Ok(None);
        }
    }
    Ok(Some(Exit::Broken))
}

fn listed(fields: &[&str]) -> Option<InterpreterContext> {
    let &[id, state, language, process_id, started_at, cwd] = fields else { return None };
    Some(InterpreterContext {
        id: context_id("id", id.to_owned()).ok()?,
        language: Language::named(language)?,
        cwd: cwd.to_owned(),
        process_id: process_id.parse::<Uuid>().ok()?.to_string(),
        state: match state {
            "idle" => ContextState::Idle,
            "busy" => ContextState::Busy,
            _ => ContextState::Stopped,
        },
        started_at: started_at.parse().ok()?,
    })
}

pub fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::ContextNotFound, format!("The sandbox has no context {id}."))
        .hint("Create it. Contexts end when their sandbox stops.")
}

/// `what` completes "The interpreter".
pub fn broken(what: &str, complaint: &[u8]) -> Refusal {
    let complaint = excerpt(String::from_utf8_lossy(complaint).trim(), MAX_COMPLAINT_CHARS);
    let end = if complaint.is_empty() { ".".to_owned() } else { format!(": {complaint}") };
    Refusal::new(Code::InterpreterFailed, format!("The interpreter {what}{end}"))
        .hint("It needs free memory, room in /dev/shm, and `sh`, `flock` and coreutils in the image.")
}
