//! What a host of a cluster reaches, besides its database: the other hosts, and the object store.

#![forbid(unsafe_code)]

mod bucket;
mod identity;
mod peers;

pub use bucket::{Bucket, BucketError};
pub use identity::{Identity, IdentityError};
pub use peers::{PeerClient, QUESTION_PATH, SendError};
