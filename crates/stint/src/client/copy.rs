//! `cp`: files and directories, into a sandbox and out of it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use stint_client::{Entry, EntryKind, Sandbox};
use tokio_util::io::SyncIoBridge;

use super::signals::Signals;
use super::{connect, unpack};

const HOME: &str = "/workspace";
const PIPE_BYTES: usize = 1 << 20;
const MAX_LINKS: usize = 40;

#[derive(clap::Args)]
pub struct Cp {
    /// A local path, or SANDBOX:PATH. End a directory with `/.` to copy only what is in it
    source: String,
    /// A local path, or SANDBOX:PATH. If it is a directory, the copy goes inside
    target: String,
}

impl Cp {
    pub async fn run(self) -> Result<()> {
        let copy = async {
            match (remote(&self.source), remote(&self.target)) {
                (None, Some((sandbox, path))) => {
                    upload(&connect::find(&connect::client()?, sandbox).await?, &self.source, &path).await
                }
                (Some((sandbox, path)), None) => {
                    download(&connect::find(&connect::client()?, sandbox).await?, &path, &self.target).await
                }
                _ => bail!(
                    "exactly one side must be SANDBOX:PATH; start a local path that has a colon with ./"
                ),
            }
        };
        // Giving up by return, rather than by the signal, removes a half-written file.
        let mut signals = Signals::catch()?;
        let outcome = tokio::select! {
            outcome = copy => outcome,
            _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
        };
        outcome.with_context(|| format!("cannot copy {} to {}", self.source, self.target))
    }
}

/// Splits `SANDBOX:PATH`, and makes the path absolute.
fn remote(text: &str) -> Option<(&str, String)> {
    let (sandbox, path) = text.split_once(':').filter(|_| !text.starts_with(['/', '.']))?;
    Some((sandbox, if path.starts_with('/') { path.to_owned() } else { format!("{HOME}/{path}") }))
}

/// The name that a copy of `source` takes inside a directory; none for `/` and `dir/.`.
fn own_name(source: &str) -> Option<&str> {
    source.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "" | "." | ".."))
}

async fn upload(sandbox: &Sandbox, source: &str, target: &str) -> Result<()> {
    let metadata = fs::metadata(source)?;
    let (resolved, existing) = resolve(sandbox, target).await?;
    let is_directory = existing.map_or(target.ends_with('/'), |entry| entry.kind == EntryKind::Directory);
    let target = match own_name(source) {
        Some(name) if is_directory => format!("{}/{name}", resolved.trim_end_matches('/')),
        _ => resolved,
    };
    if !metadata.is_dir() {
        ensure!(metadata.is_file(), "it is neither a file nor a directory");
        let file = tokio::fs::File::open(source).await?;
        return Ok(sandbox.upload(&target, metadata.permissions().mode() & 0o777, file).await?);
    }
    let (reader, writer) = tokio::io::duplex(PIPE_BYTES);
    let (writer, source) = (SyncIoBridge::new(writer), source.to_owned());
    let packing = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(io::BufWriter::with_capacity(PIPE_BYTES, writer));
        archive.follow_symlinks(false);
        archive.sparse(false);
        // The slash makes a link to a directory count as the directory.
        archive.append_dir_all(".", format!("{source}/"))?;
        archive.into_inner()?.into_inner()?.shutdown()
    });
    let (sent, packed) = tokio::join!(sandbox.upload_archive(&target, reader), packing);
    match packed? {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(sent?),
    }
}

async fn download(sandbox: &Sandbox, source: &str, target: &str) -> Result<()> {
    let (resolved, entry) = resolve(sandbox, source).await?;
    let entry = entry.with_context(|| format!("the sandbox has nothing at {resolved}"))?;
    let mut path = PathBuf::from(target);
    if let Some(name) = own_name(source).filter(|_| path.is_dir() || target.ends_with('/')) {
        fs::create_dir_all(&path)?;
        path.push(name);
        // An earlier copy may have brought the link from the sandbox.
        ensure!(!path.is_symlink(), "{} is a symbolic link; remove it first", path.display());
    }
    if entry.kind != EntryKind::Directory {
        let mode = u32::from_str_radix(&entry.mode, 8).context("the sandbox reports no valid mode")?;
        return download_file(sandbox, &resolved, &path, mode).await;
    }
    let (reader, writer) = tokio::io::duplex(PIPE_BYTES);
    let reader = SyncIoBridge::new(reader);
    let unpacking = tokio::task::spawn_blocking(move || unpack::unpack(reader, &path));
    let (received, unpacked) = tokio::join!(sandbox.download_archive(&resolved, writer), unpacking);
    // When one side fails the other sees only a broken pipe; report the cause.
    match received {
        Ok(_) | Err(stint_client::Error::Io(_)) => unpacked?,
        Err(error) => Err(error.into()),
    }
}

/// Replaces `target` only once all of the file has arrived.
async fn download_file(sandbox: &Sandbox, source: &str, target: &Path, mode: u32) -> Result<()> {
    if fs::metadata(target).is_ok_and(|existing| !existing.is_file()) {
        // Such as /dev/null, which must be written to and not replaced.
        let device = tokio::fs::OpenOptions::new().write(true).open(target).await?;
        return Ok(sandbox.download(source, device).await.map(drop)?);
    }
    ensure!(!target.is_symlink(), "{} is a symbolic link; remove it first", target.display());
    let draft = tempfile::Builder::new()
        .prefix(".stint-cp-")
        .permissions(fs::Permissions::from_mode(mode & 0o777))
        .tempfile_in(target.parent().unwrap_or(Path::new(".")))?;
    sandbox.download(source, tokio::fs::File::from_std(draft.as_file().try_clone()?)).await?;
    draft.persist(target)?;
    Ok(())
}

/// Follows symbolic links in the sandbox to what `path` really names.
async fn resolve(sandbox: &Sandbox, path: &str) -> Result<(String, Option<Entry>)> {
    let mut path: PathBuf = Path::new(path).components().collect();
    for _ in 0..MAX_LINKS {
        let text = path.to_string_lossy().into_owned();
        match sandbox.stat(&text).await? {
            Some(Entry { symlink_target: Some(target), .. }) => path.set_file_name(target),
            entry => return Ok((text, entry)),
        }
    }
    bail!("too many symbolic links at {}", path.display())
}
