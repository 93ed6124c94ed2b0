//! Growing a disk that is not mounted.

use std::fs::File;

use stint_image::Tool;

use super::{MIB, mark};
use crate::data_dir::path_of;
use crate::error::{Context, Result};

const E2FSCK: Tool = Tool { program: "e2fsck", package: "e2fsprogs" };
const RESIZE2FS: Tool = Tool { program: "resize2fs", package: "e2fsprogs" };

/// An interruption may ruin the file, so it should be a copy. On success it is checked and durable.
pub fn grow(disk: &File, mib: u32) -> Result<()> {
    mark::require_unmarked(disk, "grow")?;
    let path = path_of(disk);
    let lengthen = || disk.set_len(u64::from(mib) * MIB).to("grow the disk");
    // This also fails when it has mended something. Resizing refuses whatever it could not.
    let _ = E2FSCK.run(&["-f", "-p"], Some(&path));
    lengthen()?;
    RESIZE2FS.run(&[], Some(&path))?;
    E2FSCK.run(&["-f", "-n"], Some(&path))?;
    // Resizing cuts off a last group that is too small to use.
    lengthen()?;
    disk.sync_all().to("grow the disk")
}
