//! Replies that hold one JSON value a line.

use bytes::BytesMut;
use reqwest::Response;
use serde::de::DeserializeOwned;

use crate::transport::MAX_REPLY_BYTES;
use crate::{Client, Error, Result};

pub(crate) struct Lines {
    response: Response,
    unread: BytesMut,
}

impl Lines {
    pub fn new(response: Response) -> Self {
        Self { response, unread: BytesMut::new() }
    }

    /// Every stream has a last line that says so, which makes an end here an error.
    pub async fn next<T: DeserializeOwned>(&mut self, client: &Client) -> Result<T> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                let line = self.unread.split_to(searched + end + 1);
                // A blank line only keeps the connection alive.
                if !line.trim_ascii().is_empty() {
                    return serde_json::from_slice(&line).map_err(Error::protocol);
                }
                searched = 0;
                continue;
            }
            searched = self.unread.len();
            if searched > MAX_REPLY_BYTES {
                return Err(Error::protocol("a line is larger than 64 MiB"));
            }
            let chunk = client.next_chunk(&mut self.response).await?;
            self.unread.extend_from_slice(&chunk.ok_or_else(|| client.broken("the output ended early"))?);
        }
    }
}
