//! Which artifacts some process still has open for writing.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::OFlags;
use stint_wire::guest::ARTIFACT_DIRECTORY;

use crate::sys;

/// A file that only a descriptor beyond these holds counts as closed.
const MOST_DESCRIPTORS: usize = 16_384;

pub fn open_files() -> BTreeSet<String> {
    let (mut open, mut room) = (BTreeSet::new(), MOST_DESCRIPTORS);
    let Ok(directory) = fs::canonicalize(ARTIFACT_DIRECTORY) else { return open };
    for process in fs::read_dir("/proc").into_iter().flatten().map_while(Result::ok) {
        let is_other = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) > Some(1);
        let Some(owner) = is_other.then(|| process.metadata().ok()).flatten() else { continue };
        let process = process.path();
        // PID 1 may not trace, so only a process's own ids can see where its descriptors lead.
        sys::with_filesystem_owner(owner.uid(), owner.gid(), || {
            let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().map_while(Result::ok);
            for descriptor in descriptors.take(room) {
                room -= 1;
                if let Ok(target) = fs::read_link(descriptor.path())
                    && let Ok(name) = target.strip_prefix(&directory)
                    && is_for_writing(&process.join("fdinfo").join(descriptor.file_name()))
                {
                    open.insert(format!("{ARTIFACT_DIRECTORY}/{}", name.display()));
                }
            }
        });
    }
    open
}

fn is_for_writing(info: &Path) -> bool {
    let info = fs::read_to_string(info).unwrap_or_default();
    let flags =
        info.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| OFlags::from_bits_retain(flags).intersects(OFlags::WRONLY | OFlags::RDWR))
}
