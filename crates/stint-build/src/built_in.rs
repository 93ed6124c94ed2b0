//! The images that every key has, apart from the default one.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stint_control::Caller;
use stint_core::image::{BASE, FULL};
use stint_core::{Code, Refusal};
use stint_image::ImageError;

use crate::{Images, Result, blocking};

/// How long a create waits for `full` before it asks the client to come back.
const CREATE_PATIENCE: Duration = Duration::from_secs(50);

pub type FullBuild = Shared<BoxFuture<'static, Result<String>>>;

fn cannot_make(error: ImageError) -> Refusal {
    tracing::error!(?error, "cannot make a built-in image");
    Refusal::new(Code::OperationFailed, "The server could not make a built-in image.")
        .hint("Its log has the cause.")
}

impl Images {
    /// The image file for a sandbox's `image`.
    pub async fn file_for(&self, caller: &Caller, reference: &str) -> Result<String> {
        caller.key.may_write()?;
        match reference {
            _ if BASE.contains(&reference) => Ok(self.control().config().image.clone()),
            FULL => tokio::time::timeout(CREATE_PATIENCE, self.full()).await.unwrap_or_else(|_| {
                Err(Refusal::new(Code::ImageBuilding, "The `full` image is being built, which happens once.")
                    .hint("Try again in a few minutes."))
            }),
            _ => self.resolve(caller, reference).await?.usable_file().map(str::to_owned),
        }
    }

    /// Callers share one build, which goes on without them. One that failed is tried again.
    pub(crate) async fn full(&self) -> Result<String> {
        let build = {
            let mut slot = self.0.full.lock();
            slot.take_if(|build| build.peek().is_some_and(Result::is_err));
            let (cache, data) = (self.0.config.cache_dir.clone(), self.0.config.data_dir.clone());
            let ensure = move || stint_image::ensure_full(&cache, &data).map_err(cannot_make);
            slot.get_or_insert_with(|| blocking(ensure).boxed().shared()).clone()
        };
        build.await
    }

    pub(crate) async fn empty(&self) -> Result<String> {
        let data = self.0.config.data_dir.clone();
        blocking(move || stint_image::ensure_empty(&data).map_err(cannot_make)).await
    }
}
