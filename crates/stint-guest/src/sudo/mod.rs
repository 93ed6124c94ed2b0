//! A `sudo` for where setuid does not work, or the image has none.
//!
//! Run under that name, the guest's program is a [`client`]. It hands its streams to PID 1's [`door`], which
//! forks a [`monitor`]. That starts the command, passes signals on to it, and reports how it ended.

mod client;
mod door;
mod monitor;
mod options;
mod terminal;

use std::ffi::OsString;

pub use client::run;
pub use door::{Door, image_has_one, install};
use rustix::net::SocketAddrUnix;
use serde::{Deserialize, Serialize};

/// Sent with the working directory and the three standard streams. After it, each byte is a signal.
#[derive(Serialize, Deserialize)]
struct Order {
    /// `user[:group]`.
    owner: String,
    program: OsString,
    /// With the name that the program is to see.
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    umask: u32,
    /// Entered if the new user can.
    directory: Option<OsString>,
    /// Standard input is a new terminal, for the command to control.
    has_terminal: bool,
}

#[derive(Serialize, Deserialize)]
enum Ending {
    Exited(i32),
    Killed(i32),
    Refused(String),
}

/// PID 1 takes the name before anything else runs.
fn address() -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(b"stint-sudo-v1")
}
