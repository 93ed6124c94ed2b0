//! A sandbox's memory on disk, whatever boundary made it. `docs/memory.md` has the formats.

mod calls;
mod manifest;
mod share;
mod snapshots;
mod steps;
mod store;
mod tasks;

pub use calls::{Saving, watch_memory};
pub use manifest::Memory;
pub use snapshots::{Unsealed, clone_saved, share_pages};
pub use steps::{Origin, Subject};
pub use store::{MEMORY, Store};
