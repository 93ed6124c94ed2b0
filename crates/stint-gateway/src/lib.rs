//! A sandbox's only way out.
//!
//! No device leads out of a sandbox's network namespace. A [`Link`] holds two sockets inside it, to
//! which every look-up and every TCP connection is steered, and makes the matching calls outside. If
//! this process dies, the network is closed.

mod calls;
mod connection;
mod destinations;
mod dns;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod greeting;
mod link;
mod log;
mod meter;
mod namespace;
mod policy;
mod quota;
mod refusal;
mod relay;
mod secrets;
mod store;
#[allow(unsafe_code)]
mod sys;
mod upstream;

pub use destinations::{Destinations, Verdict};
pub use error::GatewayError;
pub use gateway::Gateway;
pub use link::{Link, Tunnel};
pub use namespace::routes::{add_here as add_routes, is_local};
pub use namespace::wire::{Device, WiredNamespace};
pub use namespace::{Namespace, inside};
pub use secrets::authority::{export as export_authority, import as import_authority};
pub use store::{CA_BUNDLE, DIRECTORY, is_own_file};
