//! The object store: any that speaks S3.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use stint_control::cluster::{Depot, Download, Upload};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

/// An object has at most 10,000 parts.
const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;
/// For a request without a body, or the next bytes of a download.
const ANSWER_TIME: Duration = Duration::from_secs(30);
const PART_TIME: Duration = Duration::from_secs(300);
/// The control plane tries again by itself, so these only ride out a hiccup.
const RETRIES: usize = 3;
/// Written at each check, which shows that this host may write.
const PROBE: &str = "v1/probe";
const MARKS: &str = "v1/cluster";
/// Short, since a host that starts during an outage waits this long.
const MARK_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error("object-store-url must have the form s3://BUCKET or s3://BUCKET/PREFIX")]
    Url,
    #[error("cannot use the object store's settings")]
    Settings(#[from] object_store::Error),
}

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Bucket {
    /// Credentials and the region come from the variables that AWS's own tools read.
    pub fn new(url: &str, endpoint: Option<&str>) -> Result<Self, BucketError> {
        let place = url.strip_prefix("s3://").ok_or(BucketError::Url)?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(BucketError::Url);
        }
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: PART_TIME, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            // The default would cut a long download short. Each wait has its own bound instead.
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1day");
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint).with_allow_http(endpoint.starts_with("http://"));
        }
        Ok(Self {
            store: Arc::new(builder.build()?),
            prefix: Path::parse(prefix).map_err(|_| BucketError::Url)?,
        })
    }

    /// Whether [`Bucket::mark`] has been called for this cluster, by any host.
    pub async fn is_marked(&self, cluster: impl Display) -> io::Result<bool> {
        match within(MARK_TIME, self.store.head(&self.path(&format!("{MARKS}/{cluster}")))).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub async fn mark(&self, cluster: impl Display) -> io::Result<()> {
        within(MARK_TIME, self.store.put(&self.path(&format!("{MARKS}/{cluster}")), "".into()))
            .await
            .map(drop)
    }

    fn path(&self, object: &str) -> Path {
        self.prefix.parts().chain(Path::from(object).parts()).collect()
    }
}

async fn within<T>(time: Duration, step: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    Ok(timeout(time, step).await??)
}

#[async_trait::async_trait]
impl Depot for Bucket {
    async fn check(&self) -> io::Result<()> {
        let written = within(ANSWER_TIME, self.store.put(&self.path(PROBE), "".into())).await;
        // A missing bucket is no missing object.
        written.map(drop).map_err(|error| io::Error::other(error.to_string()))
    }

    fn put(&self, object: &str) -> Box<dyn Upload> {
        let writer = BufWriter::with_capacity(self.store.clone(), self.path(object), PART_BYTES);
        Box::new(Parts(writer.with_max_concurrency(PARTS_AT_ONCE)))
    }

    async fn get(&self, object: &str) -> io::Result<Download> {
        let body = within(ANSWER_TIME, self.store.get(&self.path(object))).await?.into_stream();
        let pieces = stream::try_unfold(body, |mut body| async move {
            let piece = within(ANSWER_TIME, async { body.next().await.transpose() }).await?;
            Ok(piece.map(|piece| (piece.into(), body)))
        });
        Ok(pieces.boxed())
    }

    async fn delete(&self, object: &str) -> io::Result<()> {
        match within(ANSWER_TIME, self.store.delete(&self.path(object))).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

struct Parts(BufWriter);

#[async_trait::async_trait]
impl Upload for Parts {
    async fn write(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        within(PART_TIME, self.0.put(bytes.into())).await
    }

    async fn finish(mut self: Box<Self>) -> io::Result<()> {
        timeout(PART_TIME, self.0.shutdown()).await?
    }

    async fn abort(mut self: Box<Self>) {
        let _ = within(ANSWER_TIME, self.0.abort()).await;
    }
}
