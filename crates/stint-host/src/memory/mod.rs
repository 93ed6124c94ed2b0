//! A sandbox's memory on disk, whatever boundary made it. `docs/memory.md` has the formats.

mod calls;
mod manifest;
mod steps;
mod store;

pub use calls::{Saving, watch_memory};
pub use manifest::{Memory, seal};
pub use steps::{Origin, Subject};
pub use store::Store;
