//! What a tool has to work with during one call.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use stint_client::{Download, Sandbox, Transition};
use stint_core::boundary::EMULATION_WARNING;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::capture::{Capture, SAVED_BYTES, Shown};
use crate::failure::Failure;
use crate::reply::Reply;
use crate::workspace::{MAIN, Workspace};

pub const MAX_CALLS: u32 = 64;
const SAVED_OUTPUT_DIRECTORY: &str = "/tmp/stint-output";

/// What the calls of one key share.
pub struct Shared {
    pub calls: Semaphore,
    /// Each sandbox maps to one, so their number does not grow.
    file_locks: [Arc<Mutex<()>>; 32],
}

impl Default for Shared {
    fn default() -> Self {
        Self { calls: Semaphore::new(MAX_CALLS as usize), file_locks: Default::default() }
    }
}

pub struct Call {
    pub workspace: Workspace,
    pub reply: Reply,
    pub shared: Arc<Shared>,
    pub cancellation: CancellationToken,
}

impl Call {
    /// The sandbox that an argument names, made or started again if need be.
    pub async fn sandbox(&mut self, handle: Option<&str>) -> Result<Sandbox, Failure> {
        // Some models fill in every argument, and leave those that they do not need empty.
        let handle = handle.filter(|handle| !handle.is_empty()).unwrap_or(MAIN);
        let info = match self.workspace.find(handle).await? {
            Some(info) => info,
            None => {
                let made = self.workspace.make_main().await?;
                if !made.other.contains_key("reused") {
                    let (vcpu, memory, disk) = (made.vcpu, made.memory_mib, made.disk_mib);
                    self.reply.note(format!(
                        "This is a new sandbox, with {vcpu} vCPU, {memory} MiB of memory and {disk} MiB of disk."
                    ));
                }
                if made.emulated {
                    self.reply.note(format!("Warning: {EMULATION_WARNING}"));
                }
                made
            }
        };
        let sandbox = self.workspace.client.sandbox(&info.id);
        if info.state == "stopped" {
            // Another call may have restarted it meanwhile.
            if let Err(error) = sandbox.change(Transition::Restart).await
                && error.code() != Some("invalid_state")
            {
                return Err(error.into());
            }
            self.reply
                .note("The sandbox had been stopped. It has its files, but no earlier process or variable.");
        }
        if self.cancellation.is_cancelled() { Err(Failure::cancelled()) } else { Ok(sandbox) }
    }

    /// Only for work that may be dropped halfway. A create may not: nobody would know to delete what it made.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.cancellation.run_until_cancelled(work).await.ok_or_else(Failure::cancelled)
    }

    /// Models send several edits at once, and each reads a file before it writes it.
    pub async fn lock_files(&self, sandbox: &Sandbox) -> Result<OwnedMutexGuard<()>, Failure> {
        let (mut hasher, locks) = (DefaultHasher::new(), &self.shared.file_locks);
        sandbox.id().hash(&mut hasher);
        let lock = locks[usize::from(hasher.finish().to_le_bytes()[0]) % locks.len()].clone();
        self.unless_cancelled(lock.lock_owned()).await
    }

    pub fn output_bytes(&self) -> usize {
        self.workspace.offer.output_bytes
    }

    /// Shows output. If it must be cut, it is first saved in `save_in`, where the model can read the rest.
    pub async fn show(&mut self, output: Capture, save_in: Option<&Sandbox>) {
        let (head, left_out, line, tail) = match output.shown() {
            Shown::Whole(text) => return self.reply.text(text),
            Shown::Cut { head, left_out, first_cut_line, tail } => (head, left_out, first_cut_line, tail),
        };
        let total = output.total();
        let path = format!("{SAVED_OUTPUT_DIRECTORY}/{:08x}.txt", Uuid::new_v4().as_fields().0);
        let is_saved = match save_in {
            Some(sandbox) => sandbox.write(&path, output.into_saved()).await.is_ok(),
            None => false,
        };
        let read_it = format!("read on with read_file and offset={line}, or search it with grep");
        let rest = match (is_saved, total <= SAVED_BYTES as u64) {
            (true, true) => format!("All of the output is in {path}: {read_it}."),
            (true, false) => {
                format!("Its first 1 MiB is in {path}: {read_it}. To keep more, send the output to a file.")
            }
            (false, _) => "It could not be saved. To see it all, send the output to a file.".to_owned(),
        };
        let head = head.strip_suffix('\n').unwrap_or(&head);
        self.reply.text(format!(
            "{head}\n[Output cut here, at line {line}: {left_out} of {total} bytes are left out. {rest}]\n{tail}"
        ));
    }

    /// Shows the image at `path`. False if it cannot be read, does not fit or is no image.
    pub async fn show_image(&mut self, sandbox: &Sandbox, path: &str) -> bool {
        let (room, mut bytes) = (self.reply.image_room(), Vec::new());
        let read = async { read_past(&mut sandbox.open(path).await?, &mut bytes, room).await };
        room > 0 && read.await.is_ok() && self.reply.image(&bytes)
    }
}

/// Reads on until `bytes` holds more than `limit`, or the file has ended.
pub async fn read_past(file: &mut Download, bytes: &mut Vec<u8>, limit: usize) -> stint_client::Result<()> {
    while bytes.len() <= limit
        && let Some(chunk) = file.next().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}
