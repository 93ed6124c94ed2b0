//! Streams a directory as a tar.

use std::fs;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::OFlags;
use stint_wire::guest::Reply;
use tar::{Builder, Header};

use super::channel::Channel;
use super::content::Exactly;
use super::listing::Walk;
use crate::accounts::open_regular;
use crate::failure::{Context, Outcome};

/// The encoder and the builder both write their trailers when dropped. They are kept from that,
/// so that an archive which failed midway cannot pass for a whole one.
pub fn pack(channel: &mut Channel, root: &Path, gzip: bool, exclude: &[String]) -> Outcome<()> {
    let walk = Walk::new(root).cannot("pack", root.display())?;
    let plain =
        |path: &String| Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
    let exclude: Vec<PathBuf> = exclude.iter().map(plain).collect();
    channel.reply(&Reply::Content { size: None, sha256: None })?;
    channel.send_body(|body| {
        if !gzip {
            return write_tar(body, root, walk, &exclude);
        }
        let mut encoder = ManuallyDrop::new(GzEncoder::new(body, Compression::fast()));
        write_tar(&mut *encoder, root, walk, &exclude)?;
        encoder.try_finish().cannot("pack", root.display())
    })
}

fn write_tar(sink: &mut dyn Write, root: &Path, mut walk: Walk<'_>, exclude: &[PathBuf]) -> Outcome<()> {
    let mut builder = ManuallyDrop::new(Builder::new(sink));
    while let Some(name) = walk.next() {
        if !exclude.contains(&name) {
            let path = root.join(&name);
            match append(&mut builder, &mut walk, &path, name) {
                // It was removed meanwhile, and nothing of it is half written.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.cannot("pack", path.display())?,
            }
        }
    }
    builder.finish().cannot("pack", root.display())
}

/// FIFOs, sockets and devices are left out.
fn append(
    builder: &mut Builder<&mut dyn Write>,
    walk: &mut Walk<'_>,
    path: &Path,
    name: PathBuf,
) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mut header = Header::new_gnu();
    header.set_metadata(&metadata);
    header.set_mode(metadata.mode() & 0o7777);
    if metadata.is_file() {
        let file = open_regular(path, OFlags::RDONLY | OFlags::NOFOLLOW)?;
        builder.append_data(&mut header, name, Exactly(file.take(metadata.len())))
    } else if metadata.is_symlink() {
        builder.append_link(&mut header, name, fs::read_link(path)?)
    } else if metadata.is_dir() {
        builder.append_data(&mut header, &name, io::empty())?;
        walk.enter(name)
    } else {
        Ok(())
    }
}
