//! File operations. Each runs in a worker that has the user's ids and takes over the connection.

mod channel;
mod content;
mod listing;
mod pack;
mod staging;
mod unpack;
mod upload;

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use stint_wire::guest::{ErrorCode, FileOperation, Reply, UPLOAD_CHUNK_BYTES, User};
use stint_wire::image::Operation;

use self::channel::Channel;
pub use self::content::is_temporary;
pub use self::staging::Staging;
use self::upload::{Plan, Upload};
use crate::failure::{Context, Outcome, failure};
use crate::{identity, image};

/// An archive sent in one call is read whole first, so that one cut short has no effect.
const MAX_DIRECT_ARCHIVE_BYTES: u64 = 16 << 20;

/// The whole life of a worker. Returns its exit status.
pub fn serve(socket: BorrowedFd<'_>, user: User, operation: FileOperation, staging: &Staging) -> i32 {
    // Descriptor 2 is closed, and its number may come to mean a user's file.
    std::panic::set_hook(Box::new(|_| {}));
    let Ok(mut channel) = Channel::new(socket) else { return 1 };
    match perform(&mut channel, user, operation, staging) {
        Ok(Some(reply)) => i32::from(channel.reply(&reply).is_err()),
        Ok(None) => 0,
        Err(failure) => {
            channel.fail(failure);
            1
        }
    }
}

pub fn upload_id(operation: &FileOperation) -> Option<&str> {
    use FileOperation::*;
    match operation {
        BeginUpload { upload, .. }
        | BeginArchiveUpload { upload, .. }
        | UploadChunk { upload, .. }
        | CommitUpload { upload }
        | AbortUpload { upload } => Some(upload),
        _ => None,
    }
}

/// Returns the last reply, unless a body was the end of the answer.
fn perform(
    channel: &mut Channel,
    user: User,
    operation: FileOperation,
    staging: &Staging,
) -> Outcome<Option<Reply>> {
    use FileOperation::*;
    // Only root can make or find a place in the staging area, whose owner the worker then becomes.
    let (place, user) = match (&operation, upload_id(&operation)) {
        (BeginUpload { .. } | BeginArchiveUpload { .. }, Some(id)) => staging.reserve(id, user)?,
        (_, Some(id)) => staging.find(id)?,
        (_, None) => (PathBuf::new(), user),
    };
    identity::assume(user).cannot("start", "the file operation")?;
    let upload = Upload::at(place);
    match operation {
        Read { path } => return content::read(channel, &absolute(&path)?).map(|()| None),
        ReadPart { path, part } => {
            return content::read_part(channel, &absolute(&path)?, part).map(|()| None);
        }
        Pack { path, gzip, exclude } => {
            return pack::pack(channel, &absolute(&path)?, gzip, &exclude).map(|()| None);
        }
        Image(Operation::Export { sources }) => {
            channel.reply(&Reply::Content { size: None, sha256: None })?;
            return channel.send_body(|body| image::export(&sources, body)).map(|()| None);
        }
        Image(Operation::ExportLayer { upper }) => {
            channel.reply(&Reply::Content { size: None, sha256: None })?;
            return channel.send_body(|body| image::export_layer(&upper, body)).map(|()| None);
        }
        Image(Operation::Place { how, to, owner, mode }) => {
            absolute(&to)?;
            image::place(channel.body(), how, &to, owner.as_deref(), mode)?;
        }
        Stat { path } => return Ok(Some(Reply::Entry(listing::stat(&absolute(&path)?)?))),
        Remove { path, recursive } => return Ok(Some(Reply::Removed(remove(&absolute(&path)?, recursive)?))),
        Write { path, mode } => content::write(&absolute(&path)?, mode, &mut channel.body())?,
        List { path, depth, glob, hidden, limit } => {
            listing::list(channel, &absolute(&path)?, depth, glob.as_deref(), hidden, limit)?;
        }
        Mkdir { path, parents: true } => fs::create_dir_all(absolute(&path)?).cannot("make", path)?,
        Mkdir { path, parents: false } => fs::create_dir(absolute(&path)?).cannot("make", path)?,
        Rename { from, to, overwrite } => rename(&absolute(&from)?, &absolute(&to)?, overwrite)?,
        Chmod { path, mode } => {
            fs::set_permissions(absolute(&path)?, permissions(mode)).cannot("change the mode of", path)?;
        }
        Unpack { path } => {
            unpack::unpack(&channel.whole_body(MAX_DIRECT_ARCHIVE_BYTES)?[..], &absolute(&path)?)?
        }
        BeginUpload { path, size, sha256, mode, .. } => {
            upload.begin(&Plan::File { path: absolute(&path)?, size, sha256, mode })?;
        }
        BeginArchiveUpload { path, .. } => upload.begin(&Plan::Archive { path: absolute(&path)? })?,
        UploadChunk { offset, .. } => upload.add(offset, &channel.whole_body(UPLOAD_CHUNK_BYTES)?)?,
        CommitUpload { .. } => upload.commit()?,
        AbortUpload { .. } => upload.abort()?,
    }
    Ok(Some(Reply::Done))
}

/// Drops a trailing slash, which would make a call follow a final symbolic link.
pub fn absolute(path: &str) -> Outcome<PathBuf> {
    if !path.starts_with('/') || path.contains('\0') || path.len() >= 4096 {
        let message = "A path must start with '/', be under 4,096 bytes long and hold no NUL character.";
        return Err(failure(ErrorCode::InvalidPath, message));
    }
    Ok(Path::new(path).components().collect())
}

fn permissions(mode: u32) -> Permissions {
    Permissions::from_mode(mode & 0o7777)
}

/// What is at `path` itself, if anything.
fn inspect(path: &Path) -> Outcome<Option<fs::Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).cannot("inspect", path.display()),
    }
}

fn make_directories(path: &Path) -> Outcome<()> {
    let result = fs::create_dir_all(path);
    result
        .map_err(|error| if error.kind() == ErrorKind::AlreadyExists { Errno::NOTDIR.into() } else { error })
        .cannot("make the directory", path.display())
}

fn remove(path: &Path, recursive: bool) -> Outcome<bool> {
    if path.file_name().is_none() {
        return Err(failure(ErrorCode::InvalidPath, "Cannot remove '/' or a path that ends in '..'."));
    }
    let Some(metadata) = inspect(path)? else { return Ok(false) };
    let result = match (metadata.is_dir(), recursive) {
        (false, _) => fs::remove_file(path),
        (true, false) => fs::remove_dir(path),
        (true, true) => fs::remove_dir_all(path),
    };
    result.map(|()| true).cannot("remove", path.display())
}

fn rename(from: &Path, to: &Path, overwrite: bool) -> Outcome<()> {
    let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    let names = format!("{} to {}", from.display(), to.display());
    match renameat_with(CWD, from, CWD, to, flags) {
        Err(Errno::INVAL) if to.starts_with(from) => {
            Err(failure(ErrorCode::InvalidPath, format!("Cannot rename {names}, which is inside it.")))
        }
        // An overlay says the same of a directory that came with the image.
        Err(Errno::XDEV) => Err(failure(
            ErrorCode::UnsupportedOperation,
            format!(
                "Cannot rename {names} in one step, as they are on different filesystems. Run mv instead."
            ),
        )),
        result => result.cannot("rename", names),
    }
}
