//! Files and tar archives. A transfer of any size holds only a few chunks in memory.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite, AsyncWriteExt};

use crate::{Client, Error, Request, Result, Sandbox, segment};

/// The largest body that the server takes.
const CHUNK_BYTES: u64 = 1 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub path: String,
    #[serde(rename = "type")]
    pub kind: EntryKind,
    pub size: u64,
    /// In octal, such as `0644`.
    pub mode: String,
    pub symlink_target: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    #[serde(other)]
    Other,
}

/// A file or an archive on its way out of a sandbox. Dropping it ends the transfer.
pub struct Download {
    client: Client,
    response: Response,
    size: Option<u64>,
    received: u64,
}

impl Download {
    async fn open(request: Request) -> Result<Self> {
        let client = request.client.clone();
        let response = request.open().await?;
        let size =
            response.headers().get("x-content-length").and_then(|size| size.to_str().ok()?.parse().ok());
        Ok(Self { client, response, size, received: 0 })
    }

    /// The size of the whole, where that is known ahead.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The next bytes, or nothing once all have come.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let chunk = self.client.next_chunk(&mut self.response).await?;
        self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        match self.size {
            Some(size) if chunk.is_none() && size != self.received => {
                Err(self.client.broken(format!("the download has {} bytes instead of {size}", self.received)))
            }
            _ => Ok(chunk),
        }
    }

    async fn write_to(mut self, mut sink: impl AsyncWrite + Unpin) -> Result<u64> {
        while let Some(chunk) = self.next().await? {
            sink.write_all(&chunk).await?;
        }
        sink.flush().await?;
        Ok(self.received)
    }
}

impl Sandbox {
    /// Describes what is at `path`, without following a final symbolic link.
    pub async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let reply: Value = self.request(Method::GET, "/files/stat").query(&[("path", path)]).call().await?;
        if reply["exists"] == false {
            return Ok(None);
        }
        serde_json::from_value(reply).map_err(Error::protocol)
    }

    /// Replaces the file at `path`, atomically, with up to 1 MiB. A file that exists keeps its mode.
    pub async fn write(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.request(Method::PUT, "/files/content")
            .query(&[("path", path)])
            .bytes(bytes)
            .read()
            .await
            .map(drop)
    }

    /// Replaces the file at `path`, atomically, with all that `source` holds. A source above 1 MiB is read
    /// twice, since its digest goes first.
    pub async fn upload(
        &self,
        path: &str,
        mode: u32,
        mut source: impl AsyncRead + AsyncSeek + Unpin,
    ) -> Result<()> {
        let mode = format!("{mode:03o}");
        let mut chunk = read_chunk(&mut source, CHUNK_BYTES).await?;
        if (chunk.len() as u64) < CHUNK_BYTES {
            let request = self.request(Method::PUT, "/files/content");
            return request.query(&[("path", path), ("mode", &mode)]).bytes(chunk).read().await.map(drop);
        }
        let (mut digest, mut size) = (Sha256::new(), 0);
        while !chunk.is_empty() {
            digest.update(&chunk);
            size += chunk.len() as u64;
            chunk = read_chunk(&mut source, CHUNK_BYTES).await?;
        }
        source.rewind().await?;
        let plan =
            json!({"path": path, "size": size, "sha256": hex::encode(digest.finalize()), "mode": mode});
        self.upload_in_chunks("/uploads", plan, source.take(size), CHUNKS_IN_FLIGHT).await
    }

    /// Unpacks the uncompressed tar in `source` into the directory `path`, which is made if need be.
    pub async fn upload_archive(&self, path: &str, source: impl AsyncRead + Unpin) -> Result<()> {
        self.upload_in_chunks("/files/archive/uploads", json!({"path": path, "gzip": false}), source, 1).await
    }

    /// Starts to read the file at `path`.
    pub async fn open(&self, path: &str) -> Result<Download> {
        Download::open(self.request(Method::GET, "/files/content").query(&[("path", path)])).await
    }

    /// Writes the file at `path` to `sink`, and returns its size.
    pub async fn download(&self, path: &str, sink: impl AsyncWrite + Unpin) -> Result<u64> {
        self.open(path).await?.write_to(sink).await
    }

    /// Writes an uncompressed tar of the contents of the directory `path` to `sink`. The sandbox makes
    /// the archive, so trust nothing in it.
    pub async fn download_archive(&self, path: &str, sink: impl AsyncWrite + Unpin) -> Result<u64> {
        let request = self.request(Method::GET, "/files/archive").query(&[("path", path), ("gzip", "false")]);
        Download::open(request).await?.write_to(sink).await
    }

    async fn upload_in_chunks(
        &self,
        route: &str,
        plan: Value,
        source: impl AsyncRead + Unpin,
        in_flight: usize,
    ) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Upload {
            upload_id: String,
            chunk_bytes: u64,
        }

        let upload: Upload = self.request(Method::POST, route).json(&plan).call().await?;
        let route = format!("{route}/{}", segment(&upload.upload_id));
        let chunk_bytes = upload.chunk_bytes.clamp(1, CHUNK_BYTES);
        let chunks = stream::try_unfold((source, 0), |(mut source, offset)| async move {
            let chunk = read_chunk(&mut source, chunk_bytes).await?;
            let next = offset + chunk.len() as u64;
            Ok((next > offset).then_some(((offset, chunk), (source, next))))
        });
        let puts = chunks.map_ok(|(offset, chunk)| {
            self.request(Method::PUT, &route).query(&[("offset", offset)]).bytes(chunk).read()
        });
        let sent = puts.try_buffer_unordered(in_flight).map(|put| put.map(drop)).try_collect::<()>().await;
        let end = if sent.is_ok() { "commit" } else { "abort" };
        let ended = self.request(Method::POST, &format!("{route}:{end}")).json(&json!({})).read().await;
        sent.and(ended.map(drop))
    }
}

/// Reads `limit` bytes, or fewer at the end.
async fn read_chunk(source: &mut (impl AsyncRead + Unpin), limit: u64) -> Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(usize::try_from(limit).unwrap_or_default());
    source.take(limit).read_to_end(&mut chunk).await?;
    Ok(chunk)
}
