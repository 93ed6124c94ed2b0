//! The format of a backup, which docs/operations.md describes.
//!
//! It is written and read in one pass, in constant memory, and can express nothing but regular files. A sparse
//! tar entry would need a map of the whole pool before its first byte, and has no checksum of its contents.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

const MAGIC: &str = "stint-backup ";
const VERSION: u32 = 1;
const LONGEST_LINE: u64 = 512;
const LONGEST_RUN: usize = 1 << 20;
const BLOCK: usize = 4096;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

pub struct Writer<Sink> {
    sink: Sink,
    digest: Sha256,
    written: u64,
    buffer: Vec<u8>,
}

impl<Sink: Write> Writer<Sink> {
    pub fn begin(sink: Sink) -> io::Result<Self> {
        let mut writer = Self { sink, digest: Sha256::new(), written: 0, buffer: vec![0; LONGEST_RUN] };
        writer.put(format!("{MAGIC}{VERSION}\n").as_bytes()).map(|()| writer)
    }

    /// Leaves out holes, and blocks of zeros.
    pub fn add(&mut self, name: &str, file: &File) -> io::Result<()> {
        let metadata = file.metadata()?;
        self.put(format!("file {name} {:o} {}\n", metadata.mode() & 0o777, metadata.len()).as_bytes())?;
        let (mut buffer, mut end) = (std::mem::take(&mut self.buffer), 0);
        loop {
            let start = match seek(file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            end = seek(file, SeekFrom::Hole(start))?;
            for offset in (start..end).step_by(LONGEST_RUN) {
                let count = usize::try_from(end - offset).map_or(LONGEST_RUN, |left| left.min(LONGEST_RUN));
                buffer.resize(count, 0);
                file.read_exact_at(&mut buffer, offset)?;
                self.put_runs(offset, &buffer)?;
            }
        }
        self.buffer = buffer;
        Ok(())
    }

    /// Returns the archive's length.
    pub fn finish(mut self) -> io::Result<u64> {
        self.put(b"end\n")?;
        self.put(format!("{:x}\n", self.digest.clone().finalize()).as_bytes())?;
        self.sink.flush().map(|()| self.written)
    }

    fn put_runs(&mut self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let is_zero = |block: &[u8]| block == &ZEROS[..block.len()];
        while let Some(zero) = bytes.chunks(BLOCK).next().map(is_zero) {
            let alike = bytes.chunks(BLOCK).take_while(|block| is_zero(block) == zero);
            let (run, rest) = bytes.split_at(alike.map(<[u8]>::len).sum());
            if !zero {
                self.put(format!("data {offset} {}\n", run.len()).as_bytes())?;
                self.put(run)?;
            }
            (offset, bytes) = (offset + run.len() as u64, rest);
        }
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.written += bytes.len() as u64;
        self.sink.write_all(bytes)
    }
}

pub struct Entry<'line> {
    pub name: &'line str,
    pub mode: u32,
    pub length: u64,
}

/// Fills the file that `create` makes for each entry. None of them may be used unless this succeeds.
pub fn unpack(source: impl BufRead, mut create: impl FnMut(&Entry<'_>) -> Result<File>) -> Result<()> {
    let mut reader = Reader { source, digest: Sha256::new() };
    reader.check_version()?;
    let (mut line, mut buffer) = (reader.line()?, vec![0; LONGEST_RUN]);
    while line != "end" {
        let entry = parse_entry(&line).ok_or_else(|| damaged("a record cannot be read"))?;
        let file = create(&entry)?;
        let cannot_write = || format!("cannot write {}", entry.name);
        line = loop {
            let next = reader.line()?;
            let Some((offset, count)) = parse_run(&next) else { break next };
            let within = offset.checked_add(count as u64).is_some_and(|end| end <= entry.length);
            let run = buffer.get_mut(..count).filter(|_| within);
            let run = run.ok_or_else(|| damaged("a run of data does not fit its file"))?;
            reader.fill(run)?;
            file.write_all_at(run, offset).with_context(cannot_write)?;
        };
        file.sync_all().context("cannot flush a restored file")?;
    }
    let expected = format!("{:x}", reader.digest.clone().finalize());
    ensure!(reader.line()? == expected, damaged("its checksum does not match"));
    ensure!(reader.source.fill_buf()?.is_empty(), damaged("something follows its end"));
    Ok(())
}

pub fn damaged(how: &str) -> anyhow::Error {
    anyhow!("the archive is damaged: {how}; use another copy")
}

fn truncated() -> anyhow::Error {
    anyhow!("the archive is truncated; use another copy")
}

fn parse_entry(line: &str) -> Option<Entry<'_>> {
    let ["file", name, mode, length] = Vec::from_iter(line.split(' '))[..] else { return None };
    Some(Entry { name, mode: u32::from_str_radix(mode, 8).ok()?, length: length.parse().ok()? })
}

fn parse_run(line: &str) -> Option<(u64, usize)> {
    let (offset, count) = line.strip_prefix("data ")?.split_once(' ')?;
    Some((offset.parse().ok()?, count.parse().ok()?))
}

struct Reader<Source> {
    source: Source,
    digest: Sha256,
}

impl<Source: BufRead> Reader<Source> {
    fn check_version(&mut self) -> Result<()> {
        let first = self.raw_line()?;
        let version = first.strip_prefix(MAGIC).and_then(|rest| rest.trim_end().parse::<u32>().ok());
        let version = version.context(
            "this is not an archive of `stint backup`; if it is compressed or encrypted, undo that first",
        )?;
        ensure!(
            version == VERSION,
            "the archive has version {version}, and this Stint reads version {VERSION}; upgrade Stint"
        );
        Ok(())
    }

    fn line(&mut self) -> Result<String> {
        let mut line = self.raw_line()?;
        match line.pop() {
            Some('\n') => Ok(line),
            _ if self.source.fill_buf()?.is_empty() => Err(truncated()),
            _ => Err(damaged("a record cannot be read")),
        }
    }

    fn raw_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.source.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        self.digest.update(&line);
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    fn fill(&mut self, run: &mut [u8]) -> Result<()> {
        match self.source.read_exact(run) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(truncated()),
            read => read?,
        }
        self.digest.update(run);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(file: &File) -> Vec<u8> {
        let mut archive = Vec::new();
        let mut writer = Writer::begin(&mut archive).unwrap();
        writer.add("a", file).unwrap();
        assert_eq!(writer.finish().unwrap(), archive.len() as u64);
        archive
    }

    fn unpacked(archive: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        unpack(archive, |entry| Ok(file.set_len(entry.length).and_then(|()| file.try_clone())?))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    #[test]
    fn holes_and_zeros_take_no_room_and_come_back() {
        let (file, mut whole) = (tempfile::tempfile().unwrap(), vec![0; 5 * LONGEST_RUN + 7]);
        file.set_len(whole.len() as u64).unwrap();
        let long = LONGEST_RUN + BLOCK;
        for (offset, byte, count) in [(0, 0, long), (2 * LONGEST_RUN, 1, long), (whole.len() - 3, 2, 3)] {
            whole[offset..][..count].fill(byte);
            file.write_all_at(&whole[offset..][..count], offset as u64).unwrap();
        }
        let archive = packed(&file);
        assert!(archive.len() < long + BLOCK);
        assert!(unpacked(&archive).unwrap() == whole);
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"contents", 0).unwrap();
        let archive = packed(&file);
        assert_eq!(unpacked(&archive).unwrap(), b"contents");
        for at in 0..archive.len() {
            let mut changed = archive.clone();
            changed[at] ^= 1;
            assert!(unpacked(&changed).is_err() && unpacked(&archive[..at]).is_err(), "byte {at}");
        }
    }
}
