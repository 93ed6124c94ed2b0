//! Typed calls to a sandbox's guest. The guest is untrusted: all that it sends is bounded and checked here.

mod call;
mod failure;
mod files;
mod frames;
mod lines;
mod output;
mod processes;
mod program;
pub mod text;
mod watches;

use std::sync::Arc;

pub use call::Sender;
pub use failure::is_the_guests_own;
pub use files::{Download, Placement};
pub use lines::Record;
pub use output::{Event, News, Output};
pub use program::{Program, Ran};
use stint_control::Access;
use stint_core::sandbox::Sandbox;
use stint_wire::guest::{Process, ProcessKind};
pub use watches::{Reading, Running};

/// A running sandbox. It counts as being in use while this, or a call made through it, lives.
#[derive(Clone)]
pub struct Guest(Arc<Access>);

impl Guest {
    pub fn new(access: Access) -> Self {
        Self(Arc::new(access))
    }

    pub fn sandbox(&self) -> Arc<Sandbox> {
        self.0.sandbox()
    }

    /// Adds a caller's command to the sandbox's history.
    pub fn note_start(&self, kind: ProcessKind, process: &Process) {
        self.0.note_start(kind, process);
    }

    pub fn note_progress(&self, process: &Process) {
        self.0.note_progress(process);
    }

    /// Counts as a new request: wakes the sandbox if it has paused since.
    pub async fn touch(&self) -> Result<(), stint_core::Refusal> {
        self.0.touch().await
    }
}
