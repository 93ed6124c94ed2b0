//! What may become of a disk that a guest kernel wrote.
//!
//! The host never parses one, and enforces that by itself. These rules refuse a request before it has
//! any effect, and name the remedy.

use crate::boundary::Boundary;
use crate::sandbox::Sandbox;
use crate::snapshot::Snapshot;
use crate::stored::Stored;
use crate::{Code, Refusal};

impl Boundary {
    /// Whether the sandbox's own kernel writes its disks, rather than the host's.
    pub fn has_guest_kernel(self) -> bool {
        self == Self::Microvm
    }
}

impl Sandbox {
    pub fn check_can_mount(&self, volume: &Stored) -> Result<(), Refusal> {
        if !volume.written_by_guest_kernel || self.boundary.has_guest_kernel() {
            return Ok(());
        }
        let remedy = match self.boot {
            1 => "Mount it with the boundary `microvm`, or copy its files out through one.",
            _ => {
                "Copy its files out through a `microvm` and delete the volume; a restart then goes without it."
            }
        };
        let refusal = closed_to(self.boundary, &format!("the volume {}", volume.id));
        Err(refusal.hint(remedy).detail("volumeId", volume.id.to_string()))
    }
}

impl Snapshot {
    pub(crate) fn check_readable_on(&self, boundary: Boundary) -> Result<(), Refusal> {
        if !self.source.boundary.has_guest_kernel() || boundary.has_guest_kernel() {
            return Ok(());
        }
        Err(closed_to(boundary, "the snapshot's disk")
            .hint("Start from it with the boundary `microvm`, and copy out any files that another needs."))
    }
}

fn closed_to(boundary: Boundary, what: &str) -> Refusal {
    let message =
        format!("A guest kernel wrote {what}, and a {boundary} sandbox needs the host to mount it.");
    Refusal::new(Code::GuestKernelDisk, message)
}
