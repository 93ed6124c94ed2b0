//! Turns errors into the failures that callers see.

use std::fmt::Display;
use std::io;

use rustix::io::Errno;
use stint_wire::guest::{ErrorCode, Failure};

pub type Outcome<T> = Result<T, Failure>;

pub fn failure(code: ErrorCode, message: impl Into<String>) -> Failure {
    Failure { code, message: message.into() }
}

pub trait Context<T> {
    /// Words an error as "Cannot `verb` `object`: cause and remedy."
    fn cannot(self, verb: &str, object: impl Display) -> Outcome<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, verb: &str, object: impl Display) -> Outcome<T> {
        self.map_err(|error| explain(&error.into(), verb, &object))
    }
}

fn explain(error: &io::Error, verb: &str, object: &dyn Display) -> Failure {
    match Errno::from_io_error(error).and_then(cause) {
        Some((code, cause)) => failure(code, format!("Cannot {verb} {object}: {cause}.")),
        None => failure(ErrorCode::OperationFailed, format!("Cannot {verb} {object}: {error}.")),
    }
}

fn cause(errno: Errno) -> Option<(ErrorCode, &'static str)> {
    use ErrorCode::*;
    Some(match errno {
        Errno::NOENT => (FileNotFound, "no such file or directory"),
        Errno::ACCESS | Errno::PERM => {
            (PermissionDenied, "permission denied. Change its owner or mode, or act as root")
        }
        Errno::ROFS => (PermissionDenied, "the filesystem is read-only"),
        Errno::EXIST => (AlreadyExists, "it already exists"),
        Errno::ISDIR => (IsADirectory, "it is a directory"),
        Errno::NOTDIR => (NotADirectory, "a part of the path is not a directory"),
        Errno::NOTEMPTY => (DirectoryNotEmpty, "the directory is not empty"),
        Errno::NAMETOOLONG => (InvalidPath, "the path or one of its names is too long"),
        Errno::LOOP => (InvalidPath, "too many levels of symbolic links"),
        Errno::FBIG => (SizeExceeded, "the file is too large for the filesystem"),
        Errno::NOSPC | Errno::DQUOT => (NoSpace, "the disk is full. Remove files, or use a larger disk"),
        Errno::NOMEM => (MemoryFull, "the sandbox is out of memory. End some processes, or use more memory"),
        Errno::AGAIN => (ProcessLimit, "the sandbox has reached its limit of tasks. End some processes"),
        Errno::MFILE | Errno::NFILE => (ProcessLimit, "too many files are open. End some processes"),
        _ => return None,
    })
}
