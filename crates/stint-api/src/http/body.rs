//! Reading the body of a write, within bounds of size, time and memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use stint_core::{Code, KeyId, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::error::Result;

pub const MAX_RAW_BYTES: usize = 1 << 20;
/// Room for [`MAX_RAW_BYTES`] in base64.
pub const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);

/// What one key's writes in progress may hold together, and the least that each counts for.
const BYTES_PER_KEY: usize = 256 << 20;
const BYTES_PER_WRITE: usize = 64 << 10;

const DISCARD_BYTES: usize = 32 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// Writes run on after a disconnect, so the cap on connections does not bound them. This does.
#[derive(Default)]
pub struct Allowances(Mutex<HashMap<KeyId, Arc<Semaphore>>>);

impl Allowances {
    pub fn reserve(&self, key: KeyId, body: &Body) -> Result<OwnedSemaphorePermit> {
        let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let bytes = declared.unwrap_or(MAX_BODY_BYTES);
        if bytes > MAX_BODY_BYTES {
            return Err(too_large(MAX_BODY_BYTES));
        }
        let allowance =
            self.0.lock().entry(key).or_insert_with(|| Semaphore::new(BYTES_PER_KEY).into()).clone();
        allowance
            .try_acquire_many_owned(u32::try_from(bytes.max(BYTES_PER_WRITE)).unwrap_or(u32::MAX))
            .map_err(|_| Refusal::new(Code::Busy, "This key has too many writes in progress."))
    }
}

pub async fn read(body: &mut Body) -> Result<Bytes> {
    read_at_most(MAX_BODY_BYTES, body).await
}

pub async fn read_at_most(limit: usize, body: &mut Body) -> Result<Bytes> {
    match timeout(BODY_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => Err(too_large(limit)),
        Ok(Err(_)) => Err(Refusal::invalid("body", "was cut short")),
        Err(_) => {
            let message = format!("The body did not arrive within {} s.", BODY_TIME.as_secs());
            Err(Refusal::new(Code::RequestTimeout, message))
        }
    }
}

/// Throws away a refused body. Closing on a client that is still sending would hide the refusal from it.
pub fn discard(body: Body) {
    if !body.is_end_stream() {
        let mut body = Limited::new(body, DISCARD_BYTES);
        tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

pub fn too_large(limit: usize) -> Refusal {
    Refusal::new(Code::BodyTooLarge, format!("The body is larger than {limit} bytes."))
        .hint("Send large data in chunks, through the upload routes or a process's `:write`.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_has_used_its_allowance_holds_up_only_itself() {
        let (allowances, key) = (Allowances::default(), KeyId(uuid::Uuid::new_v4()));
        let reserve = |key| allowances.reserve(key, &Body::empty());
        let mut held: Vec<_> = (0..BYTES_PER_KEY / BYTES_PER_WRITE).map(|_| reserve(key).unwrap()).collect();
        assert_eq!(reserve(key).unwrap_err().code, Code::Busy);
        assert!(reserve(KeyId(uuid::Uuid::new_v4())).is_ok());
        held.pop();
        assert!(reserve(key).is_ok());
    }
}
