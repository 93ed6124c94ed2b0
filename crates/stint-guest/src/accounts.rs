//! `/etc/passwd` and `/etc/group`, read directly because a static binary has no NSS.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Opens a regular file. Unlike a plain open, it does not wait on a FIFO, a device or a lease.
pub fn open_regular(path: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path.as_ref(), flags, Mode::from_raw_mode(0o644))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// The start of a configuration file, or nothing if it cannot be read.
pub fn read_config(path: &str) -> String {
    let mut bytes = Vec::with_capacity(4096);
    let _ =
        open_regular(path, OFlags::RDONLY).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A line of either file.
pub struct Record<'a> {
    pub name: &'a str,
    pub id: u32,
    /// A user's group id, or a group's members.
    pub fourth: &'a str,
}

pub fn records(text: &str) -> impl Iterator<Item = Record<'_>> {
    text.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next().filter(|name| !name.starts_with('#'))?;
        Some(Record { name, id: fields.nth(1)?.parse().ok()?, fourth: fields.next().unwrap_or("") })
    })
}

pub fn name_of(text: &str, id: u32) -> Option<String> {
    records(text).find(|record| record.id == id).map(|record| record.name.chars().take(256).collect())
}

pub fn primary_group(passwd: &str, user: &str) -> Option<u32> {
    records(passwd).find(|record| record.name == user)?.fourth.parse().ok()
}

pub fn groups_of<'a>(group: &'a str, user: &'a str) -> impl Iterator<Item = u32> {
    records(group)
        .filter(move |record| record.fourth.split(',').any(|name| name == user))
        .map(|record| record.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_lines_are_skipped_and_the_rest_read() {
        let group = "\u{feff}sudo:x:27:ann,runtime\r\n#old:x:5:runtime\nbroken\nbad:x:-1:runtime\nnear:x:9:runtime2\n";
        assert_eq!(groups_of(group, "runtime").collect::<Vec<_>>(), [27]);
        assert_eq!(name_of(group, 27).as_deref(), Some("sudo"));
        assert_eq!(name_of(group, 5), None);
        assert_eq!(primary_group("runtime:x:1000:100::/:/bin/sh", "runtime"), Some(100));
    }
}
