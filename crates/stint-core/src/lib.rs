//! Stint's rules, pure: no I/O, and time is an argument.

#![forbid(unsafe_code)]

pub mod address;
pub mod boundary;
pub mod budget;
pub mod cluster;
pub mod command_line;
pub mod credit;
pub mod csv;
pub mod event;
pub mod exposure;
pub mod funding;
mod guest_kernel;
pub mod idle_savings;
pub mod ids;
pub mod image;
pub mod key;
pub mod lifecycle;
pub mod load;
pub mod meter;
pub mod money;
pub mod network;
pub mod person;
pub mod policy;
pub mod preview;
pub mod price;
pub mod published;
pub mod refusal;
pub mod resize;
pub mod sandbox;
pub mod saving;
pub mod secret;
pub mod settings;
pub mod snapshot;
pub mod stored;
pub mod time;
pub mod traffic;
pub mod volume;
pub mod warning;
pub mod webhook;

#[cfg(test)]
mod testing;

pub use ids::{AccountId, BudgetId, EventId, KeyId, SandboxId, StoredId};
pub use money::Micros;
pub use refusal::{Code, Refusal};
pub use time::Timestamp;
