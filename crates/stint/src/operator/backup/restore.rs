//! `stint restore`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufReader, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::archive::{self, Entry, damaged};
use super::contents::{self, DATABASE, DIRECTORIES, FILES, POOL};
use super::{in_mib, is_standard_stream, unless_interrupted};
use crate::operator::data_dir::{DataDir, SERVER_LOCK};
use crate::operator::settings::Location;
use crate::output;

/// Inside the target, which may be a mount point. Files wait here until the whole archive has been checked.
const STAGE: &str = ".stint-restore";
/// What a directory that counts as empty may hold. The last two are left by a restore that was killed.
const TOLERATED: [&str; 3] = ["lost+found", STAGE, SERVER_LOCK];
/// An archive cannot make a file executable, or writable by others.
const WIDEST_MODE: u32 = 0o644;
const STICKY: u32 = 0o1000;
/// After a signal, files may still appear in the stage while it is being removed.
const REMOVAL_TRIES: usize = 10;

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    location: Location,
    /// What `stint backup` wrote, or - for standard input. Restore only an archive that you trust
    archive: PathBuf,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let source = open(&self.archive)?;
        let settings = self.location.settings()?;
        let path = settings.data_dir();
        let target =
            Target::claim(path).with_context(|| format!("cannot restore into {}", path.display()))?;

        let (space, archive) = (rustix::fs::statvfs(path)?, source.metadata()?);
        let (size, free) = (space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize);
        ensure!(
            !archive.is_file() || archive.len() <= free,
            "the backup needs {}, and {} has {} free",
            in_mib(archive.len()),
            path.display(),
            in_mib(free)
        );
        let stage = path.join(STAGE);
        unless_interrupted(move || unpack(source, &stage)).await.context("nothing was restored")?;
        target.publish().context("nothing was restored")?;

        output::note(&format!("restored {}; do not also run the original", path.display()));
        if let Some(pool) = fs::metadata(path.join(POOL)).ok().filter(|pool| pool.len() < size / 10 * 9) {
            let pool = in_mib(pool.len());
            output::note(&format!(
                "the disk pool keeps its size of {pool}, although this filesystem is larger"
            ));
        }
        Ok(())
    }
}

fn open(archive: &Path) -> Result<File> {
    if !is_standard_stream(archive) {
        return File::open(archive).with_context(|| format!("cannot read {}", archive.display()));
    }
    ensure!(!io::stdin().is_terminal(), "standard input is a terminal; redirect it, or name a file");
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

fn unpack(source: File, stage: &Path) -> Result<()> {
    archive::unpack(BufReader::new(source), |&Entry { name, mode, length }| {
        ensure!(contents::belongs(name), damaged(&format!("{name:?} is no file of a data directory")));
        let file = match File::create_new(stage.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(damaged(&format!("it has {name} twice")));
            }
            file => file.with_context(|| format!("cannot create {name}"))?,
        };
        file.set_permissions(Permissions::from_mode(mode & WIDEST_MODE))?;
        file.set_len(length).with_context(|| {
            format!("{name} needs a filesystem that takes sparse files of {}, as XFS does", in_mib(length))
        })?;
        Ok(file)
    })?;
    ensure!(stage.join(DATABASE).exists(), damaged("it has no database"));
    Ok(())
}

/// An empty directory, in which no server can start meanwhile. Unless it is published, it ends as it began.
struct Target {
    path: PathBuf,
    is_new: bool,
    _lock: File,
}

impl Target {
    fn claim(path: &Path) -> Result<Self> {
        let is_new = !path.try_exists()?;
        fs::create_dir_all(path)?;
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            ensure!(
                TOLERATED.iter().any(|tolerated| name == *tolerated),
                "it is not empty, and has {}; name a new directory with --data-dir",
                name.display()
            );
        }
        let lock = DataDir { path: path.to_owned() }.lock(SERVER_LOCK, Duration::ZERO)?;
        let lock = lock.context("a server or another restore is using it")?;
        let (target, stage) = (Self { path: path.to_owned(), is_new, _lock: lock }, path.join(STAGE));
        remove(&stage)?;
        for directory in DIRECTORIES {
            DirBuilder::new().recursive(true).mode(0o700).create(stage.join(directory))?;
        }
        Ok(target)
    }

    fn publish(self) -> Result<()> {
        // A server that tried to start has left an empty file, which may be replaced.
        let unused = !fs::metadata(self.path.join(DATABASE)).is_ok_and(|database| database.len() > 0);
        ensure!(unused, "another command has made a database in {} meanwhile", self.path.display());
        if fs::metadata(&self.path)?.permissions().mode() & STICKY == 0 {
            fs::set_permissions(&self.path, Permissions::from_mode(0o700))?;
        }
        let stage = self.path.join(STAGE);
        let staged =
            Vec::from_iter(DIRECTORIES.into_iter().chain(FILES).filter(|it| stage.join(it).exists()));
        for (count, name) in staged.iter().enumerate() {
            if let Err(error) = move_durably(&stage, &self.path, name) {
                staged[..count].iter().try_for_each(|moved| remove(&self.path.join(moved)))?;
                return Err(error).with_context(|| format!("cannot put {name} in place"));
            }
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = (0..REMOVAL_TRIES).any(|_| remove(&self.path.join(STAGE)).is_ok());
        // Once there is a database, a server may be waiting for this very lock.
        if !self.path.join(DATABASE).exists() {
            let _ = remove(&self.path.join(SERVER_LOCK));
            if self.is_new {
                let _ = fs::remove_dir(&self.path);
            }
        }
    }
}

fn move_durably(from: &Path, to: &Path, name: &str) -> io::Result<()> {
    File::open(from.join(name))?.sync_all()?;
    fs::rename(from.join(name), to.join(name))?;
    File::open(to)?.sync_all()
}

/// A file, a tree or nothing.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
