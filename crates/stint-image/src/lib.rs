//! Building and caching images.
//!
//! An image is one read-only ext4 file without a journal. Its id is the format's version and the
//! SHA-256 of the file, and a data directory holds it as `images/ID.ext4`.

#![forbid(unsafe_code)]

mod base;
mod mirror;
mod progress;
mod tool;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sha2::{Digest, Sha256};

use base::BASE;
pub use base::{DESKTOP, FULL, Recipe, check_build_tools};
pub use tool::{Tool, ToolError};

pub const MKFS_EXT4: Tool = Tool { program: "mkfs.ext4", package: "e2fsprogs" };

const ID_PREFIX: &str = "v1-";
/// Starts the name of a file that [`replace`] has yet to finish.
pub const DRAFT_PREFIX: &str = ".stint-draft-";
/// Starts the name of a part of a file that a key has sent for a build.
pub const CHUNK_PREFIX: &str = ".stint-chunk-";
/// Names the image that has no files.
const EMPTY_POINTER: &str = "empty-01";

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("cannot use {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error("building the default image needs root; run this with sudo")]
    NotRoot,
    #[error("Debian's archive keys are missing; run `apt-get install debian-archive-keyring`")]
    NoKeyring,
    #[error("building a built-in image failed; check that apt can reach a Debian mirror. Its log ends:\n{0}")]
    Build(String),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ImageError {
    move |source| ImageError::Io { path: path.to_owned(), source }
}

/// Where a data or cache directory holds an image. `None` if `id` is not an image id.
pub fn path(directory: &Path, id: &str) -> Option<PathBuf> {
    let digest = id.strip_prefix(ID_PREFIX)?;
    let valid = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid.then(|| directory.join("images").join(format!("{id}.ext4")))
}

/// Whether a file in a data directory's `images/` was put there by this crate.
pub fn is_own_file(name: &str) -> bool {
    let passing = name.starts_with(DRAFT_PREFIX) || name.starts_with(CHUNK_PREFIX);
    is_pointer(name) || passing || (name.starts_with(ID_PREFIX) && name.ends_with(".ext4"))
}

/// Whether a file of this name holds the id of a built-in image, of this release or another.
fn is_pointer(name: &str) -> bool {
    name.split_once('-').is_some_and(|(image, digest)| {
        [BASE.name, FULL.name, DESKTOP.name, "empty"].contains(&image) && hex::decode(digest).is_ok()
    })
}

/// The id of the default image, if this data or cache directory holds it.
pub fn find_base(directory: &Path) -> Option<String> {
    find(directory, &BASE.pointer())
}

/// Also true of an earlier release's, which sandboxes and snapshots may still use.
pub fn is_built_in(directory: &Path, id: &str) -> bool {
    let files = fs::read_dir(directory.join("images")).into_iter().flatten().flatten();
    let mut names = files.filter_map(|file| file.file_name().into_string().ok());
    names.any(|name| is_pointer(&name) && find(directory, &name).is_some_and(|found| found == id))
}

fn find(directory: &Path, pointer: &str) -> Option<String> {
    let id = fs::read_to_string(directory.join("images").join(pointer)).ok()?.trim().to_owned();
    path(directory, &id)?.is_file().then_some(id)
}

/// Puts the default image in the data directory, building it if the cache lacks it, and returns its id.
///
/// Blocks, and shows progress on standard error. Concurrent callers build once.
pub fn ensure_base(cache_dir: &Path, data_dir: &Path) -> Result<String, ImageError> {
    ensure(&BASE, cache_dir, data_dir)
}

/// The image with no files, on which layers are unpacked.
pub fn ensure_empty(data_dir: &Path) -> Result<String, ImageError> {
    static MAKING: Mutex<()> = Mutex::new(());
    let _alone = MAKING.lock();
    if let Some(id) = find(data_dir, EMPTY_POINTER) {
        return Ok(id);
    }
    let images = data_dir.join("images");
    let draft = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, &images).map_err(at(&images))?;
    draft.as_file().set_len(1 << 20).map_err(at(&images))?;
    MKFS_EXT4.run(
        &["-q", "-F", "-b", "4096", "-I", "256", "-O", "^has_journal,^resize_inode"],
        Some(draft.path()),
    )?;
    publish(data_dir, draft.path(), EMPTY_POINTER)
}

/// As [`ensure_base`], for any built-in image.
pub fn ensure(recipe: &Recipe, cache_dir: &Path, data_dir: &Path) -> Result<String, ImageError> {
    let pointer = recipe.pointer();
    if let Some(id) = find(data_dir, &pointer) {
        return Ok(id);
    }
    for images in [cache_dir.join("images"), data_dir.join("images")] {
        DirBuilder::new().recursive(true).mode(0o700).create(&images).map_err(at(&images))?;
    }
    let in_cache = |name| cache_dir.join(format!("images/{name}{}", recipe.suffix));
    let _lock = lock(&in_cache("lock"))?;
    let id = match find(cache_dir, &pointer) {
        Some(id) => id,
        None => publish(cache_dir, &base::build(recipe, &in_cache("build"))?, &pointer)?,
    };
    if let (Some(cached), Some(own)) = (path(cache_dir, &id), path(data_dir, &id)) {
        link_or_copy(&cached, &own).map_err(at(&own))?;
    }
    point(data_dir, &pointer, &id)?;
    Ok(id)
}

fn point(directory: &Path, pointer: &str, id: &str) -> Result<(), ImageError> {
    let pointer = directory.join("images").join(pointer);
    replace(&pointer, |file| writeln!(file, "{id}")).map_err(at(&pointer))
}

fn lock(path: &Path) -> Result<File, ImageError> {
    let file = File::create(path).map_err(at(path))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        progress::say("Waiting for another process that is preparing the same image");
    }
    file.lock().map_err(at(path))?;
    Ok(file)
}

/// Names a finished file after its contents.
fn publish(directory: &Path, built: &Path, pointer: &str) -> Result<String, ImageError> {
    let mut hasher = Sha256::new();
    let mut file = File::open(built).map_err(at(built))?;
    io::copy(&mut file, &mut hasher).and_then(|_| file.sync_all()).map_err(at(built))?;
    let id = format!("{ID_PREFIX}{}", hex::encode(hasher.finalize()));
    if let Some(named) = path(directory, &id) {
        fs::rename(built, &named).map_err(at(&named))?;
    }
    point(directory, pointer, &id)?;
    Ok(id)
}

fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    if to.is_file() || fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    replace(to, |file| io::copy(&mut File::open(from)?, file).map(drop))
}

/// Writes a file so that a crash leaves all of it or none.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, directory)?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn an_id() -> String {
        format!("{ID_PREFIX}{}", "ab".repeat(32))
    }

    #[test]
    fn only_an_id_names_a_file() {
        assert!(path(Path::new("/data"), &an_id()).is_some());
        for id in ["", "base", "v1-ab", "../../etc/passwd", &format!("v1-{}", "/".repeat(64))] {
            assert_eq!(path(Path::new("/data"), id), None, "{id}");
        }
    }

    #[test]
    fn the_default_image_of_an_earlier_recipe_is_still_built_in() {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir(data.path().join("images")).unwrap();
        fs::write(path(data.path(), &an_id()).unwrap(), "image").unwrap();
        assert!(!is_built_in(data.path(), &an_id()));
        point(data.path(), "base-0123456789abcdef", &an_id()).unwrap();
        assert!(is_built_in(data.path(), &an_id()));
        assert_eq!(find_base(data.path()), None);
    }

    #[test]
    fn a_data_directory_is_whole_without_the_cache() {
        let (cache, data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir(cache.path().join("images")).unwrap();
        fs::write(path(cache.path(), &an_id()).unwrap(), "image").unwrap();
        point(cache.path(), &BASE.pointer(), &an_id()).unwrap();
        assert_eq!(find_base(data.path()), None);

        assert_eq!(ensure_base(cache.path(), data.path()).unwrap(), an_id());
        let gone = cache.path().to_owned();
        drop(cache);
        assert_eq!(ensure_base(&gone, data.path()).unwrap(), an_id());
        assert_eq!(fs::read_to_string(path(data.path(), &an_id()).unwrap()).unwrap(), "image");
    }
}
