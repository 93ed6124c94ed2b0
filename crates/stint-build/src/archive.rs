//! Finds the image in an OCI layout or a `docker save` archive.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::oci::{self, Configuration, Descriptor, Document, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Settings};
use crate::spool::{Files, Member, clean};
use crate::{Result, collect, failed};

pub async fn image(files: &Files) -> Result<(Vec<Member>, Settings)> {
    if files.contains_key("index.json") {
        layout(files).await
    } else if files.contains_key("manifest.json") {
        saved(files).await
    } else {
        Err(failed("The archive has neither index.json nor manifest.json")
            .hint("Send an OCI archive, or the output of `docker save`."))
    }
}

fn member<'a>(files: &'a Files, path: &str) -> Result<&'a Member> {
    files.get(&clean(path)).ok_or_else(|| failed(format!("The archive lacks {path:.200}")))
}

fn blob<'a>(files: &'a Files, blob: &Descriptor) -> Result<&'a Member> {
    let member = member(files, &format!("blobs/sha256/{}", blob.digest.0))?;
    blob.digest.check(&member.sha256).map(|()| member)
}

async fn read<T: DeserializeOwned>(member: &Member, what: &str) -> Result<T> {
    oci::parse(&collect(member.body(), MAX_DOCUMENT_BYTES).await?, what)
}

async fn layout(files: &Files) -> Result<(Vec<Member>, Settings)> {
    let mut document = member(files, "index.json")?;
    for _ in 0..=MAX_INDEX_DEPTH {
        match read(document, "manifest").await? {
            Document::Index { manifests } => document = blob(files, oci::for_this_machine(&manifests)?)?,
            Document::Manifest { config, layers } => {
                let configuration: Configuration = read(blob(files, &config)?, "configuration").await?;
                let settings = configuration.into_settings(layers.len())?;
                return Ok((
                    layers.iter().map(|layer| blob(files, layer).cloned()).collect::<Result<_>>()?,
                    settings,
                ));
            }
        }
    }
    Err(failed("The image's indexes are nested too deeply"))
}

async fn saved(files: &Files) -> Result<(Vec<Member>, Settings)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Saved {
        config: String,
        layers: Vec<String>,
    }

    let images: Vec<Saved> = read(member(files, "manifest.json")?, "manifest").await?;
    let image = images.first().ok_or_else(|| failed("The archive holds no image"))?;
    let configuration: Configuration = read(member(files, &image.config)?, "configuration").await?;
    let digests = configuration.rootfs.diff_ids.clone().unwrap_or_default();
    if digests.len() != image.layers.len() {
        return Err(failed("The image's configuration does not list its layers"));
    }
    let layers = image.layers.iter().zip(digests).map(|(path, digest)| {
        let layer = member(files, path)?;
        // The listed digest is of the plain tar. A compressed layer is named after its own.
        if path.contains(&layer.sha256) { Ok(()) } else { digest.check(&layer.sha256) }
            .map(|()| layer.clone())
    });
    Ok((layers.collect::<Result<_>>()?, configuration.into_settings(image.layers.len())?))
}
