//! `stint backup`.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use super::archive::Writer;
use super::contents::{self, DATABASE};
use super::quiet::Quiet;
use super::{in_mib, is_standard_stream, unless_interrupted};
use crate::operator::data_dir::DataDir;
use crate::operator::settings::Location;
use crate::output;

/// A data directory that has this file belongs to a cluster.
const MEMBERSHIP: &str = "cluster.json";
/// `stint purge` knows a file with such a name, should a crash leave it.
const DATABASE_COPY: &str = ".stint-draft-backup.db";
const DATABASE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    location: Location,
    /// The file to make, or - for standard output. It holds every secret, and is not encrypted
    archive: PathBuf,
    /// End the processes of sandboxes that `stint down` could not save. They keep their files
    #[arg(long)]
    stop_unsaved: bool,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let settings = self.location.settings()?;
        let path = settings.data_dir();
        ensure!(
            !path.join(MEMBERSHIP).exists(),
            "{} belongs to a cluster, whose state is in PostgreSQL and the object store; \
             docs/operations.md says how to back those up",
            path.display()
        );
        let data = DataDir::existing(path)?;
        // First, so that no sandbox is stopped for a backup that has nowhere to go.
        let destination = Destination::open(self.archive)?;
        let _quiet = Quiet::demand(&data, settings.cache_dir(), self.stop_unsaved).await?;

        let (source, sink) = (data.clone(), destination.file().try_clone()?);
        let written = unless_interrupted(move || write(&source, sink)).await;
        data.remove(DATABASE_COPY)?;
        let length = written.context("no backup was made")?;
        destination.finish().context("cannot finish the archive")?;
        output::note(&format!("backed up {}, in {}", data.path.display(), in_mib(length)));
        Ok(())
    }
}

fn write(data: &DataDir, sink: File) -> Result<u64> {
    let database = copy_database(data).with_context(|| format!("cannot copy {DATABASE}"))?;
    let mut archive = Writer::begin(BufWriter::new(&sink))?;
    for name in contents::list(&data.path).context("cannot list the data directory")? {
        let file = if name == DATABASE { database.try_clone() } else { File::open(data.path.join(&name)) };
        file.and_then(|file| archive.add(&name, &file)).with_context(|| format!("cannot copy {name}"))?;
    }
    let length = archive.finish()?;
    if sink.metadata()?.is_file() {
        sink.sync_all()?;
    }
    Ok(length)
}

/// Of one instant, although commands such as `stint key` take no lock. Opening it as a store would migrate it,
/// and a backup from before an upgrade must suit the earlier release.
fn copy_database(data: &DataDir) -> Result<File> {
    data.remove(DATABASE_COPY)?;
    let copy = data.open(DATABASE_COPY)?;
    let database = Connection::open_with_flags(data.path.join(DATABASE), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database.busy_timeout(DATABASE_PATIENCE)?;
    let path = data.path.join(DATABASE_COPY);
    database.execute("VACUUM INTO CAST(?1 AS TEXT)", [path.as_os_str().as_bytes()])?;
    data.remove(DATABASE_COPY).map(|()| copy)
}

enum Destination {
    StandardOutput(File),
    /// The draft gets the name once it is whole.
    Named(NamedTempFile, PathBuf),
}

impl Destination {
    fn open(path: PathBuf) -> Result<Self> {
        if is_standard_stream(&path) {
            let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            ensure!(!file.is_terminal(), "standard output is a terminal; redirect it, or name a file");
            if file.metadata()?.is_file() {
                // The shell made it, and some filesystems have no modes.
                let _ = file.set_permissions(Permissions::from_mode(0o600));
            }
            return Ok(Self::StandardOutput(file));
        }
        ensure!(path.symlink_metadata().is_err(), "{} exists; name a new file", path.display());
        let draft = NamedTempFile::with_prefix_in(".stint-backup-", directory_of(&path))
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self::Named(draft, path))
    }

    fn file(&self) -> &File {
        match self {
            Self::StandardOutput(file) => file,
            Self::Named(draft, _) => draft.as_file(),
        }
    }

    fn finish(self) -> io::Result<()> {
        let Self::Named(draft, path) = self else { return Ok(()) };
        draft.persist_noclobber(&path)?;
        File::open(directory_of(&path))?.sync_all()
    }
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
