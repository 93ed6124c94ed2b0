//! Packs the sources of a `COPY --from`.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use stint_wire::image::{BUILD_MARK, LONE, TREE};
use tar::Builder;

use super::place::MOUNTS;
use crate::failure::{Context, Outcome};

pub fn export(sources: &[String], body: &mut dyn Write) -> Outcome<()> {
    let mut found = Vec::new();
    for source in sources {
        let matches = expand(source);
        if matches.is_empty() && !is_pattern(source) {
            return Err(rustix::io::Errno::NOENT).cannot("copy", source);
        }
        found.extend(matches);
    }
    if found.is_empty() {
        return Err(rustix::io::Errno::NOENT).cannot("copy", sources.join(" "));
    }
    let mut tar = Builder::new(body);
    for path in &found {
        let packed = if path.is_dir() {
            tar.follow_symlinks(true);
            tar.append_dir(TREE, path).and_then(|()| add_contents(&mut tar, path, Path::new(TREE)))
        } else {
            let directory = Path::new(if found.len() == 1 { LONE } else { TREE });
            tar.follow_symlinks(true);
            tar.append_path_with_name(path, directory.join(path.file_name().unwrap_or_default()))
        };
        packed.cannot("copy", path.display())?;
    }
    tar.finish().cannot("send", "the files")
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

fn expand(source: &str) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from("/")];
    for step in source.split('/').filter(|step| !matches!(*step, "" | ".")) {
        paths = if is_pattern(step) {
            let entries = paths.iter().flat_map(fs::read_dir).flatten().flatten();
            let matching =
                |entry: &fs::DirEntry| fast_glob::glob_match(step, entry.file_name().as_encoded_bytes());
            entries.filter(matching).map(|entry| entry.path()).collect()
        } else {
            paths.iter().map(|path| path.join(step)).collect()
        };
    }
    paths.retain(|path| path.exists() && belongs_to_image(path));
    paths.sort();
    paths
}

fn belongs_to_image(path: &Path) -> bool {
    path != Path::new(BUILD_MARK) && !MOUNTS.iter().any(|mount| path.starts_with(mount))
}

fn add_contents(tar: &mut Builder<&mut dyn Write>, directory: &Path, name: &Path) -> io::Result<()> {
    tar.follow_symlinks(false);
    if name.as_os_str().len() >= 4096 {
        return Err(ErrorKind::InvalidFilename.into());
    }
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (path, name, kind) = (entry.path(), name.join(entry.file_name()), entry.file_type()?);
        if belongs_to_image(&path) && !kind.is_socket() && !kind.is_fifo() {
            tar.append_path_with_name(&path, &name)?;
            if kind.is_dir() {
                add_contents(tar, &path, &name)?;
            }
        }
    }
    Ok(())
}
