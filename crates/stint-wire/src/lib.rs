//! The messages between server, host and guest.
//!
//! Both conversations use the [`frame`] format and one connection per call, so a slow reader holds up
//! only its own call and there is no session to rebuild after a crash. Sandboxes and the host process
//! outlive a server upgrade: add fields with defaults, and never change what an existing one means.

#![forbid(unsafe_code)]

pub mod frame;
pub mod guest;
pub mod host;
pub mod image;
pub mod network;
pub mod parcel;
pub mod root;
pub mod storage;
pub mod vm;
pub mod watch;
