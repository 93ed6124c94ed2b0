//! A guest's failures, as the API's refusals.

use stint_core::{Code, Refusal};
use stint_wire::guest::{ErrorCode, Failure};

use crate::http::error::excerpt;

const MAX_MESSAGE_CHARS: usize = 1_000;

macro_rules! same_codes {
    ($($name:ident)*) => {
        fn code(code: ErrorCode) -> Code {
            match code { $(ErrorCode::$name => Code::$name,)* }
        }

        /// Whether the guest itself refused, which means that it did nothing. After a lost connection
        /// or a halt, that is not known.
        pub fn is_the_guests_own(refusal: &Refusal) -> bool {
            matches!(refusal.code, $(Code::$name)|*)
        }
    };
}

same_codes! {
    AlreadyExists ChecksumMismatch CursorAhead CwdNotFound DirectoryNotEmpty FileNotFound InvalidArchive
    InvalidPath InvalidRequest IsADirectory MemoryFull NoSpace NotADirectory NotARegularFile NotATerminal
    OffsetMismatch OperationFailed OperationOutcomeUnknown PermissionDenied ProcessLimit ProcessNotFound
    SizeExceeded StdinClosed TransferLimit TransferNotFound UnsupportedOperation UploadIncomplete WatchLimit
}

pub fn refused(failure: Failure) -> Refusal {
    Refusal::new(code(failure.code), excerpt(&failure.message, MAX_MESSAGE_CHARS))
}

/// `what` completes "The sandbox's guest".
pub fn failed(what: &str) -> Refusal {
    Refusal::new(Code::GuestFailed, format!("The sandbox's guest {what}."))
        .hint("Try again. If it keeps failing, stop and restart the sandbox.")
}

pub fn out_of_turn() -> Refusal {
    failed("sent something other than was asked for")
}
