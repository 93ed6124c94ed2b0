//! Which files of a data directory a backup holds. The rest are logs, locks and sockets.

use std::path::Path;
use std::{fs, io};

pub const DATABASE: &str = "stint.db";
/// Copied as it is, which keeps the blocks that disks share and the marks that they bear.
pub const POOL: &str = "pool.xfs";
const SECRET_KEY: &str = "secret.key";
const IMAGES: &str = "images";
const GATEWAY: &str = "network";

pub const DIRECTORIES: [&str; 2] = [IMAGES, GATEWAY];
/// The database is last, since a directory is not a data directory without it.
pub const FILES: [&str; 3] = [SECRET_KEY, POOL, DATABASE];

/// No name that passes leads out of the data directory.
pub fn belongs(name: &str) -> bool {
    let is_plain = |file: &str| {
        !["", ".", ".."].contains(&file)
            && file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    match name.split_once('/') {
        None => FILES.contains(&name),
        Some((IMAGES, file)) => {
            is_plain(file) && stint_image::is_own_file(file) && !file.starts_with(stint_image::DRAFT_PREFIX)
        }
        Some((GATEWAY, file)) => is_plain(file),
        Some(_) => false,
    }
}

pub fn list(data_dir: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for directory in DIRECTORIES {
        if data_dir.join(directory).try_exists()? {
            for entry in fs::read_dir(data_dir.join(directory))? {
                let name = format!("{directory}/{}", entry?.file_name().display());
                if belongs(&name) && fs::metadata(data_dir.join(&name))?.is_file() {
                    names.push(name);
                }
            }
        }
    }
    names.sort();
    for file in FILES {
        if data_dir.join(file).try_exists()? {
            names.push(file.to_owned());
        }
    }
    Ok(names)
}
