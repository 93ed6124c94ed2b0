//! File operations.

use stint_core::{Code, Refusal};
use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::{Entry, FileOperation, Part, Reply, Request, User};

use super::Guest;
use super::call::{Call, Received, in_time};
use super::failure::{failed, out_of_turn};
use crate::http::error::Result;

/// The text of all the entries of one listing.
const MAX_LISTING_BYTES: usize = 16 << 20;

impl Guest {
    /// For an operation that answers only that it is done.
    pub async fn change(&self, user: User, operation: FileOperation, body: Option<&[u8]>) -> Result<()> {
        match self.ask(&Request::File { user, operation }, body).await? {
            Reply::Done => Ok(()),
            _ => Err(out_of_turn()),
        }
    }

    pub async fn stat(&self, path: String) -> Result<Option<Entry>> {
        match self.ask(&as_sandbox_user(FileOperation::Stat { path }), None).await? {
            Reply::Entry(entry) => Ok(entry),
            _ => Err(out_of_turn()),
        }
    }

    /// Whether there was anything to remove.
    pub async fn remove(&self, path: String, recursive: bool) -> Result<bool> {
        match self.ask(&as_sandbox_user(FileOperation::Remove { path, recursive }), None).await? {
            Reply::Removed(removed) => Ok(removed),
            _ => Err(out_of_turn()),
        }
    }

    /// For a [`FileOperation::List`] with this `limit`.
    pub async fn list(&self, operation: FileOperation, limit: u32) -> Result<Vec<Entry>> {
        let mut call = self.call(&as_sandbox_user(operation), None).await?;
        in_time(async {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            loop {
                match call.reply().await? {
                    Reply::Entries(more) if entries.len() + more.len() <= limit as usize => {
                        bytes += more.iter().map(text_bytes).sum::<usize>();
                        entries.extend(more);
                    }
                    Reply::Done => return Ok(entries),
                    _ => return Err(out_of_turn()),
                }
                if bytes > MAX_LISTING_BYTES {
                    let refusal = Refusal::new(Code::SizeExceeded, "The listing is larger than 16 MiB.");
                    return Err(refusal.hint("Lower `limit`, or narrow it with `glob`."));
                }
            }
        })
        .await
    }

    /// For an operation that answers with content.
    pub async fn download(&self, user: User, operation: FileOperation) -> Result<Download> {
        let (call, reply) = self.open(&Request::File { user, operation }, None).await?;
        let is_digest = |text: &String| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match reply {
            Reply::Content { size, sha256 } if sha256.as_ref().is_none_or(is_digest) => {
                Ok(Download { call, size, sha256, received: 0 })
            }
            _ => Err(out_of_turn()),
        }
    }

    pub async fn download_part(&self, path: String, part: Part) -> Result<(Download, Placement)> {
        match self.open(&as_sandbox_user(FileOperation::ReadPart { path, part }), None).await? {
            (call, Reply::Part { start, size, total })
                if start.checked_add(size).is_some_and(|end| end <= total) =>
            {
                Ok((
                    Download { call, size: Some(size), sha256: None, received: 0 },
                    Placement { start, size, total },
                ))
            }
            _ => Err(out_of_turn()),
        }
    }

    /// Begins to replace a file with bytes that are yet to come.
    pub async fn upload(&self, path: String) -> Result<Upload> {
        Ok(Upload(self.call(&as_sandbox_user(FileOperation::Write { path, mode: None }), None).await?))
    }
}

/// Where a part lies in a file of `total` bytes.
pub struct Placement {
    pub start: u64,
    pub size: u64,
    pub total: u64,
}

/// Has no effect unless it is finished.
pub struct Upload(Call);

impl Upload {
    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            self.send_frame(Frame::Data(chunk.to_vec())).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<()> {
        self.send_frame(Frame::Data(Vec::new())).await?;
        if self.0.reply().await? == Reply::Done { Ok(()) } else { Err(out_of_turn()) }
    }

    /// All that may come before the end is a failure, and that is also why a send fails.
    async fn send_frame(&mut self, frame: Frame) -> Result<()> {
        let sender = self.0.sender.clone();
        in_time(async {
            tokio::select! {
                biased;
                early = self.0.receive() => Err(early.err().unwrap_or_else(out_of_turn)),
                Ok(()) = sender.send(&frame) => Ok(()),
            }
        })
        .await
    }
}

fn as_sandbox_user(operation: FileOperation) -> Request {
    Request::File { user: User::Sandbox, operation }
}

fn text_bytes(entry: &Entry) -> usize {
    let optional = [&entry.owner, &entry.group, &entry.symlink_target].into_iter().flatten();
    optional.chain([&entry.name, &entry.path]).map(String::len).sum()
}

pub struct Download {
    call: Call,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    received: u64,
}

impl Download {
    /// `None` at the end, if that is where the guest said it would be.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Received::Bulk(Frame::Data(bytes)) = in_time(self.call.receive()).await? else {
            return Err(out_of_turn());
        };
        self.received += bytes.len() as u64;
        if self
            .size
            .is_some_and(|size| if bytes.is_empty() { self.received < size } else { self.received > size })
        {
            return Err(failed("sent a file of another size than it announced"));
        }
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_download_must_have_the_size_that_was_announced() {
        for (size, is_whole) in [(None, true), (Some(2), true), (Some(1), false), (Some(3), false)] {
            let call = Call::scripted([Frame::Data(b"ab".to_vec()), Frame::Data(Vec::new())]).await;
            let mut download = Download { call, size, sha256: None, received: 0 };
            let ended = download.next().await.is_ok() && download.next().await == Ok(None);
            assert_eq!(ended, is_whole, "{size:?}");
        }
    }
}
