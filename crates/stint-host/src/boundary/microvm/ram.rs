//! A stopped guest's memory, read and written in place.
//!
//! A migration would visit every page, and most of a sandbox's have never been touched.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, SeekFrom};
use rustix::io::Errno;

use super::qemu::open_in_proc;
use crate::cgroup::Cgroup;
use crate::error::{Context, Result};

pub const PAGE: usize = 4096;
pub const PAGE_BYTES: u64 = PAGE as u64;
/// The most that is read or written at once.
pub const CHUNK_PAGES: usize = 512;

/// In the last byte of an entry of `pagemap`: the page is present or swapped; it is a file's.
const IN_USE: u8 = 0b1100_0000;
const OF_A_FILE: u8 = 0b0010_0000;

pub struct Ram {
    memory: File,
    page_map: File,
    address: u64,
    bytes: u64,
}

impl Ram {
    pub fn open(cgroup: &Cgroup, pid: i32, address: u64, bytes: u64) -> Result<Self> {
        let memory = open_in_proc(cgroup, pid, "mem", OFlags::RDWR)?.into();
        Ok(Self {
            memory,
            page_map: open_in_proc(cgroup, pid, "pagemap", OFlags::RDONLY)?.into(),
            address,
            bytes,
        })
    }

    /// Calls `take` in order with the offset and the bytes of runs of pages, so that all the rest is zeroes.
    /// `template` is the file of which the memory is a private view.
    pub fn scan(
        &self,
        template: Option<&File>,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let inherited = template.map(data_ranges).transpose().to("read the guest's template")?;
        let mut inherited = inherited.unwrap_or_default().into_iter().peekable();
        let (mut entries, mut buffer) = ([0; CHUNK_PAGES * 8], vec![0; CHUNK_PAGES * PAGE]);
        let mut last_unused = None;
        for chunk in (0..self.bytes).step_by(CHUNK_PAGES * PAGE) {
            let at = |page: usize| chunk + page as u64 * PAGE_BYTES;
            self.page_map
                .read_exact_at(&mut entries, (self.address + chunk) / PAGE_BYTES * 8)
                .to("read the guest's memory")?;
            let inherits = inherited.peek().is_some_and(|range| range.start < at(CHUNK_PAGES));
            if !inherits && last_unused == Some(entries) {
                continue;
            }
            let used = runs((0..CHUNK_PAGES).map(|page| {
                while inherited.next_if(|range| range.end <= at(page)).is_some() {}
                let flags = entries[page * 8 + 7];
                (flags & IN_USE != 0 && flags & OF_A_FILE == 0)
                    || inherited.peek().is_some_and(|range| range.start < at(page + 1))
            }));
            if used.is_empty() {
                last_unused = Some(entries);
            }
            for run in used {
                let bytes = &mut buffer[..run.len() * PAGE];
                self.memory
                    .read_exact_at(bytes, self.address + at(run.start))
                    .to("read the guest's memory")?;
                for filled in runs(bytes.chunks(PAGE).map(|page| page != [0; PAGE])) {
                    take(at(run.start + filled.start), &bytes[filled.start * PAGE..filled.end * PAGE])?;
                }
            }
        }
        Ok(())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset + bytes.len() as u64 > self.bytes {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.memory.write_all_at(bytes, self.address + offset)
    }
}

/// The ranges of places at which `flags` is true.
fn runs(flags: impl Iterator<Item = bool>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (place, _) in flags.enumerate().filter(|(_, flag)| *flag) {
        match runs.last_mut() {
            Some(run) if run.end == place => run.end += 1,
            _ => runs.push(place..place + 1),
        }
    }
    runs
}

fn data_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (mut ranges, mut end) = (Vec::new(), 0);
    loop {
        let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(ranges),
            start => start?,
        };
        end = rustix::fs::seek(file, SeekFrom::Hole(start))?;
        ranges.push(start..end);
    }
}
