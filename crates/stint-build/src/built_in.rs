//! The images that every key has, apart from the default one.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stint_control::Caller;
use stint_core::image::BASE;
use stint_core::{Code, Refusal};
use stint_image::{DESKTOP, FULL, ImageError, Recipe};

use crate::{Images, Result, blocking};

/// How long a create waits for an image to be built before it asks the client to come back.
const CREATE_PATIENCE: Duration = Duration::from_secs(50);

pub type Build = Shared<BoxFuture<'static, Result<String>>>;

fn cannot_make(error: ImageError) -> Refusal {
    tracing::error!(?error, "cannot make a built-in image");
    Refusal::new(Code::OperationFailed, "The server could not make a built-in image.")
        .hint("Its log has the cause.")
}

/// The built-in image of this name, if it is one that is built on first use.
///
/// A key's own image comes first: keys could name one `desktop` before that was built in.
pub fn fallback(name: &str, unresolved: &Refusal) -> Option<&'static Recipe> {
    [&FULL, &DESKTOP].into_iter().find(|recipe| recipe.name == name && unresolved.code == Code::ImageNotFound)
}

impl Images {
    /// The image file for a sandbox's `image`.
    pub async fn file_for(&self, caller: &Caller, reference: &str) -> Result<String> {
        caller.key.may_write()?;
        if BASE.contains(&reference) {
            return Ok(self.control().config().image.clone());
        }
        let recipe = match self.resolve(caller, reference).await {
            Ok(image) => return image.usable_file().map(str::to_owned),
            Err(refusal) => fallback(reference, &refusal).ok_or(refusal)?,
        };
        tokio::time::timeout(CREATE_PATIENCE, self.built(recipe)).await.unwrap_or_else(|_| {
            let message = format!("The `{reference}` image is being built, which happens once.");
            Err(Refusal::new(Code::ImageBuilding, message).hint("Try again in a few minutes."))
        })
    }

    /// Callers share one build, which goes on without them. One that failed is tried again.
    pub(crate) async fn built(&self, recipe: &'static Recipe) -> Result<String> {
        let build = {
            let mut builds = self.0.built_in.lock();
            builds.retain(|_, build| !build.peek().is_some_and(Result::is_err));
            let (cache, data) = (self.0.config.cache_dir.clone(), self.0.config.data_dir.clone());
            let ensure = move || stint_image::ensure(recipe, &cache, &data).map_err(cannot_make);
            builds.entry(recipe.name).or_insert_with(|| blocking(ensure).boxed().shared()).clone()
        };
        build.await
    }

    pub(crate) async fn empty(&self) -> Result<String> {
        let data = self.0.config.data_dir.clone();
        blocking(move || stint_image::ensure_empty(&data).map_err(cannot_make)).await
    }
}
