//! A build's input files, end to end in one nameless file. No name from an archive reaches the host's disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures_util::{StreamExt, stream};
use sha2::{Digest, Sha256};
use stint_core::{Code, Refusal};
use tar::{Archive, Builder, EntryType, Header};

use crate::{Body, Result, blocking, failed};

const MAX_BYTES: u64 = 8 << 30;
const MAX_FILES: usize = 20_000;
/// Kept free above the host's reserve.
const MARGIN_BYTES: u64 = 1 << 30;
const PIECE_BYTES: u64 = 1 << 20;
/// A header with its long names, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 16 << 10;

pub type Files = BTreeMap<String, Member>;

#[derive(Clone)]
pub struct Member {
    file: Arc<File>,
    offset: u64,
    pub size: u64,
    pub mode: u32,
    pub sha256: String,
}

#[derive(Clone)]
pub struct Spool(Arc<File>);

fn kept_free(disk_bytes: u64) -> u64 {
    stint_wire::storage::reserve_bytes(disk_bytes) + MARGIN_BYTES
}

pub fn check_room(file: &File) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(file)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) < kept_free(disk.f_blocks.saturating_mul(disk.f_frsize)) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "the server's disk is nearly full"));
    }
    Ok(())
}

pub fn cannot_store(error: io::Error) -> Refusal {
    let code = if error.kind() == io::ErrorKind::StorageFull { Code::NoSpace } else { Code::InvalidArchive };
    Refusal::new(code, format!("Cannot take the build's files: {:.200}.", error.to_string()))
}

/// A path without `.` or empty steps, in which `..` never leads above the top.
pub fn clean(path: &str) -> String {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            _ => steps.push(step),
        }
    }
    steps.join("/")
}

impl Spool {
    pub fn new(directory: &Path) -> Result<Self> {
        Ok(Self(Arc::new(tempfile::tempfile_in(directory).map_err(cannot_store)?)))
    }

    /// One writer at a time.
    pub fn add(&self, mut content: impl Read, mode: u32) -> io::Result<Member> {
        let (mut member, mut hasher, mut piece) = (self.empty(mode)?, Sha256::new(), Vec::new());
        while content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
            member.extend(&piece, &mut hasher)?;
            piece.clear();
        }
        Ok(Member { sha256: hex::encode(hasher.finalize()), ..member })
    }

    pub async fn download(&self, mut body: Body, mode: u32) -> Result<Member> {
        let (mut member, mut hasher) = (self.empty(mode).map_err(cannot_store)?, Sha256::new());
        while let Some(piece) = body.next().await.transpose()? {
            let written = blocking(move || {
                member.extend(&piece, &mut hasher).map_err(cannot_store).map(|()| (member, hasher))
            });
            (member, hasher) = written.await?;
        }
        Ok(Member { sha256: hex::encode(hasher.finalize()), ..member })
    }

    fn empty(&self, mode: u32) -> io::Result<Member> {
        Ok(Member {
            file: self.0.clone(),
            offset: self.0.metadata()?.len(),
            size: 0,
            mode,
            sha256: String::new(),
        })
    }

    /// Takes the regular files of a tar or tar.gz. A link to one of them stands for it.
    pub fn add_archive(&self, source: impl Read) -> io::Result<Files> {
        let mut source = BufReader::new(source);
        let gzipped = source.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        let source: Box<dyn Read> =
            if gzipped { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        let allowance = std::cell::Cell::new(MAX_HEADER_BYTES);
        let (mut files, mut links) = (Files::new(), Vec::new());
        for (count, entry) in Archive::new(Rationed(source, &allowance)).entries()?.enumerate() {
            if count >= 2 * MAX_FILES || files.len() > MAX_FILES {
                return Err(io::Error::other(format!("there are more than {MAX_FILES}")));
            }
            let entry = entry?;
            let name = clean(&entry.path()?.to_string_lossy());
            let (kind, mode) = (entry.header().entry_type(), entry.header().mode()? & 0o777);
            if let Some(link) = entry.link_name()?.map(|link| link.to_string_lossy().into_owned()) {
                let original = if kind.is_symlink() { format!("{name}/../{link}") } else { link };
                links.push((name, clean(&original)));
            } else if kind.is_file() {
                allowance.set(u64::MAX);
                files.insert(name, self.add(entry, mode)?);
            }
            allowance.set(MAX_HEADER_BYTES);
        }
        for (name, original) in links {
            files.extend(files.get(&original).cloned().map(|member| (name, member)));
        }
        Ok(files)
    }
}

struct Rationed<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}

impl Member {
    fn extend(&mut self, piece: &[u8], hasher: &mut Sha256) -> io::Result<()> {
        check_room(&self.file)?;
        self.size += piece.len() as u64;
        if self.offset + self.size > MAX_BYTES {
            return Err(io::Error::other(format!("they are larger than {} GiB", MAX_BYTES >> 30)));
        }
        hasher.update(piece);
        (&*self.file).write_all(piece)
    }

    /// For a member that has its spool to itself.
    pub fn reader(&self) -> impl Read {
        let mut file = &*self.file;
        let _ = file.seek(io::SeekFrom::Start(self.offset));
        file.take(self.size)
    }

    pub fn body(&self) -> Body {
        let (file, end) = (self.file.clone(), self.offset + self.size);
        let starts = std::iter::successors(Some(self.offset), |start| Some(start + PIECE_BYTES));
        let read = move |start: u64| {
            let file = file.clone();
            blocking(move || {
                let mut piece = vec![0; usize::try_from(PIECE_BYTES.min(end - start)).unwrap_or_default()];
                file.read_exact_at(&mut piece, start).map_err(cannot_store).map(|()| Bytes::from(piece))
            })
        };
        stream::iter(starts.take_while(move |start| *start < end)).then(read).boxed()
    }
}

fn header(kind: EntryType, size: u64, mode: u32, modified: u64, name: &str) -> Result<Bytes> {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(mode);
    header.set_mtime(modified);
    let mut builder = Builder::new(Vec::new());
    match builder.append_data(&mut header, name, io::empty()) {
        Ok(()) => Ok(Bytes::from(builder.get_ref().clone())),
        Err(_) => Err(failed(format!("{name:?} cannot be a file's name"))),
    }
}

/// The tar of a copy that makes only its destination.
pub fn tar_of_directory(modified: u64) -> Body {
    stream::iter([header(EntryType::Directory, 0, 0o755, modified, stint_wire::image::TREE)]).boxed()
}

/// A tar of these files, owned by root.
pub fn tar(files: Vec<(String, Member)>, modified: u64) -> Body {
    let entry = move |(name, member): (String, Member)| {
        let head = header(EntryType::Regular, member.size, member.mode, modified, &name);
        let padding = usize::try_from(member.size.next_multiple_of(512) - member.size).unwrap_or_default();
        stream::iter([head]).chain(member.body()).chain(stream::iter([Ok(Bytes::from(vec![0; padding]))]))
    };
    stream::iter(files).flat_map(entry).boxed()
}

#[test]
fn spools_stay_clear_of_the_hosts_reserve() {
    assert_eq!([5, 40, 1000].map(|gib| kept_free(gib << 30) >> 20), [1536, 3072, 5120]);
}
