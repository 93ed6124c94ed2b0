//! A parcel's bytes: one LZ4 frame around a header, and then each file with its extents.
//!
//! Inside, all is [`Frame`]s: a message for the header and for each file, an output frame for each run of a
//! file's bytes, and an empty data frame at the end.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};

use lz4_flex::frame::{FrameDecoder, FrameEncoder};
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use stint_wire::frame::{CHUNK_BYTES, Frame, FrameError, Stream};

use crate::disk::{is_marked, mark};
use crate::error::{Context, HostError, Result};

const VERSION: u32 = 1;
const ACTION: &str = "move a parcel";

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    bytes: u64,
    mode: u32,
    /// A guest kernel may have written it.
    marked: bool,
}

pub fn broken(error: FrameError) -> io::Error {
    if let FrameError::Io(error) = error { error } else { io::Error::other(error) }
}

fn send(frame: Result<Frame, FrameError>, to: &mut impl Write) -> io::Result<()> {
    frame.and_then(|frame| frame.write(to)).map_err(broken)
}

/// The files must not change meanwhile.
pub fn pack<W: Write>(files: impl IntoIterator<Item = io::Result<(String, File)>>, to: W) -> Result<W> {
    let pack = || {
        let mut to = FrameEncoder::new(to);
        send(Frame::message(&Header { version: VERSION }), &mut to)?;
        for file in files {
            let (name, file) = file?;
            let (metadata, marked) = (file.metadata()?, is_marked(&file)?);
            let entry = Entry { name, bytes: metadata.len(), mode: metadata.permissions().mode(), marked };
            send(Frame::message(&entry), &mut to)?;
            pack_extents(&file, &mut to)?;
        }
        send(Ok(Frame::Data(Vec::new())), &mut to)?;
        to.finish().map_err(io::Error::other)
    };
    pack().to(ACTION)
}

fn pack_extents(file: &File, to: &mut impl Write) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            other => other?,
        };
        end = rustix::fs::seek(file, SeekFrom::Hole(start))?;
        for offset in (start..end).step_by(CHUNK_BYTES) {
            let mut bytes = vec![0; usize::try_from(end - offset).unwrap_or(usize::MAX).min(CHUNK_BYTES)];
            file.read_exact_at(&mut bytes, offset)?;
            send(Ok(Frame::Output { stream: Stream::Stdout, offset, bytes }), to)?;
        }
    }
}

/// Fills the files that `create` makes, and calls `patrol` with the bytes written so far. It succeeds only once
/// `from` has ended.
pub fn unpack(
    from: impl Read,
    mut create: impl FnMut(&str) -> Result<File>,
    mut patrol: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut from = FrameDecoder::new(from);
    let header: Header = Frame::read(&mut from).and_then(|frame| frame.parse()).map_err(broken).to(ACTION)?;
    if header.version != VERSION {
        return Err(HostError::Unsupported("a newer Stint stored this; upgrade this host".to_owned()));
    }
    let (mut current, mut written) = (None::<File>, 0);
    loop {
        match (Frame::read(&mut from).map_err(broken).to(ACTION)?, &current) {
            (Frame::Output { offset, bytes, .. }, Some(file)) => {
                written += bytes.len() as u64;
                patrol(written)?;
                file.write_all_at(&bytes, offset).to(ACTION)?;
            }
            (Frame::Data(_), _) => {
                return io::copy(&mut from.into_inner(), &mut io::sink()).map(drop).to(ACTION);
            }
            (frame, _) => {
                let Entry { name, bytes, mode, marked } = frame.parse().map_err(broken).to(ACTION)?;
                let file = create(&name)?;
                if marked {
                    mark(&file).to(ACTION)?;
                }
                file.set_permissions(Permissions::from_mode(mode & 0o666))
                    .and_then(|()| file.set_len(bytes))
                    .to(ACTION)?;
                current = Some(file);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use super::*;

    fn unpack_into(directory: &Path, parcel: &[u8]) -> Result<()> {
        unpack(parcel, |name| File::create(directory.join(name)).to("create"), |_| Ok(()))
    }

    #[test]
    fn a_sparse_file_keeps_its_holes_and_its_mark_and_a_cut_parcel_is_refused() {
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let disk = tempfile::tempfile_in(directory.path()).unwrap();
        disk.set_len(1 << 30).and_then(|()| disk.write_all_at(&[7; 100_000], 1 << 20)).unwrap();
        mark(&disk).unwrap();
        let plain = tempfile::tempfile().unwrap();
        let parcel = pack(
            [("disk", disk), ("plain", plain)].map(|(name, file)| Ok((name.to_owned(), file))),
            Vec::new(),
        );
        let parcel = parcel.unwrap();

        unpack_into(directory.path(), &parcel).unwrap();
        let [disk, plain] = ["disk", "plain"].map(|name| File::open(directory.path().join(name)).unwrap());
        let (mut around, metadata) = (vec![0; 100_002], fs::metadata(directory.path().join("disk")).unwrap());
        disk.read_exact_at(&mut around, (1 << 20) - 1).unwrap();
        assert_eq!(around, [&[0][..], &[7; 100_000], &[0]].concat());
        assert_eq!((metadata.len(), metadata.blocks() < 1_000), (1 << 30, true));
        assert_eq!([is_marked(&disk).unwrap(), is_marked(&plain).unwrap()], [true, false]);
        assert!(unpack_into(directory.path(), &parcel[..parcel.len() / 2]).is_err());
    }

    #[test]
    fn version_1_is_read_and_a_later_one_is_refused() {
        let unpack_empty = |version| {
            let mut parcel = FrameEncoder::new(Vec::new());
            send(Frame::message(&Header { version }), &mut parcel).unwrap();
            send(Ok(Frame::Data(Vec::new())), &mut parcel).unwrap();
            unpack(&parcel.finish().unwrap()[..], |_| unreachable!(), |_| Ok(()))
        };
        unpack_empty(1).unwrap();
        assert!(matches!(unpack_empty(VERSION + 1), Err(HostError::Unsupported(_))));
    }
}
