//! The history of commands. A request only adds a note in memory; the notes are stored in batches.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use stint_core::sandbox::Sandbox;
use stint_core::time::millis;
use stint_core::{Refusal, SandboxId, Timestamp, command_line};
use stint_store::{Command, CommandEnding, Scope};
use stint_wire::guest::{Process, ProcessKind, ProcessState};

use crate::Control;

/// Beyond these, commands go unrecorded until the next save.
const MAX_UNSAVED: usize = 20_000;
/// Keeps each commit short, because requests wait behind it.
const NOTES_PER_COMMIT: usize = 200;
/// The guest chooses the text of both.
const MAX_LINE_CHARS: usize = 1_024;
const MAX_ID_BYTES: usize = 64;

#[derive(Clone)]
enum Note {
    Started(Command),
    Ended(String, CommandEnding),
}

#[derive(Default)]
pub(crate) struct Commands {
    unsaved: Mutex<Vec<(SandboxId, Note)>>,
    /// Held while notes are on their way to the store, so that they arrive in order.
    saving: tokio::sync::Mutex<()>,
}

impl Control {
    pub(crate) fn note_start(&self, sandbox: &Sandbox, kind: ProcessKind, process: &Process) {
        let kind = match kind {
            ProcessKind::Exec => "exec",
            ProcessKind::Background => "background",
            ProcessKind::Terminal => "terminal",
        };
        self.note(sandbox.id, process, || {
            Note::Started(Command {
                id: process.id.clone(),
                boot: sandbox.boot,
                kind: kind.to_owned(),
                line: process.command.chars().take(MAX_LINE_CHARS).collect(),
                started_at: self.now(),
            })
        });
        self.note_progress(sandbox.id, process);
    }

    pub(crate) fn note_progress(&self, sandbox: SandboxId, process: &Process) {
        let state = match process.state {
            ProcessState::Running => return,
            ProcessState::Exited => "exited",
            ProcessState::Killed => "killed",
            ProcessState::TimedOut => "timed_out",
        };
        let duration = Timestamp(process.ended_at.unwrap_or(i64::MIN)).since(Timestamp(process.started_at));
        let ending = CommandEnding {
            state: state.to_owned(),
            exit_code: process.exit_code,
            duration_ms: millis(duration),
        };
        self.note(sandbox, process, || Note::Ended(process.id.clone(), ending));
    }

    fn note(&self, sandbox: SandboxId, process: &Process, note: impl FnOnce() -> Note) {
        if process.id.len() <= MAX_ID_BYTES {
            let (note, mut unsaved) = (note(), self.0.commands.unsaved.lock());
            if unsaved.len() < MAX_UNSAVED {
                unsaved.push((sandbox, note));
            }
        }
    }

    pub async fn save_commands(&self) -> Result<(), Refusal> {
        let _turn = self.0.commands.saving.lock().await;
        let notes = std::mem::take(&mut *self.0.commands.unsaved.lock());
        for mut batch in notes.chunks(NOTES_PER_COMMIT).map(<[_]>::to_vec) {
            let mut grown = BTreeSet::new();
            for (sandbox, note) in &mut batch {
                if let Note::Started(command) = note {
                    command.line = command_line::summary(&command.line);
                    grown.insert(*sandbox);
                }
            }
            let saved = self.store().write_in(Scope::Rows, move |tx| {
                batch.iter().try_for_each(|(sandbox, note)| match note {
                    Note::Started(command) => tx.insert_command(*sandbox, command),
                    Note::Ended(id, ending) => tx.end_command(*sandbox, id, ending),
                })?;
                Ok(grown.into_iter().try_for_each(|sandbox| tx.trim_commands(sandbox))?)
            });
            saved.await?;
        }
        Ok(())
    }

    /// Newest first, of a sandbox that the caller has been allowed to see.
    pub async fn commands(
        &self,
        sandbox: SandboxId,
    ) -> Result<Vec<(Command, Option<CommandEnding>)>, Refusal> {
        let control = self.clone();
        crate::requests::detached(async move { control.save_commands().await }).await?;
        self.store().read(move |tx| Ok(tx.commands(sandbox)?)).await
    }
}
