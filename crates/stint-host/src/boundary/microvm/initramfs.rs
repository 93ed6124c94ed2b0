//! The guest kernel's first filesystem: the guest as its init, and the drivers that it loads.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use stint_wire::vm::{INIT_PATH, MODULES_PATH};

use crate::boundary::GUEST;

const DIRECTORY: u32 = libc::S_IFDIR | 0o755;
const PROGRAM: u32 = libc::S_IFREG | 0o555;

pub fn assemble(modules: &Path) -> io::Result<Vec<u8>> {
    let mut archive = Vec::new();
    append(&mut archive, INIT_PATH.rsplit_once('/').unwrap_or_default().0, DIRECTORY, &[])?;
    append(&mut archive, INIT_PATH, PROGRAM, GUEST)?;
    append(&mut archive, MODULES_PATH, DIRECTORY, &[])?;
    for module in fs::read_dir(modules)? {
        let module = module?;
        let path = format!("{MODULES_PATH}/{}", module.file_name().display());
        append(&mut archive, &path, PROGRAM, &fs::read(module.path())?)?;
    }
    append(&mut archive, "TRAILER!!!", 0, &[])?;
    Ok(archive)
}

/// One entry in cpio's `newc` format.
fn append(archive: &mut Vec<u8>, path: &str, mode: u32, contents: &[u8]) -> io::Result<()> {
    archive.extend(b"070701");
    // Inode, mode, owner, group, links, time, size, two devices' numbers, the name's size, a checksum.
    for field in [0, mode as usize, 0, 0, 1, 0, contents.len(), 0, 0, 0, 0, path.len() + 1, 0] {
        write!(archive, "{field:08x}")?;
    }
    for part in [format!("{path}\0").as_bytes(), contents] {
        archive.extend_from_slice(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
    Ok(())
}
