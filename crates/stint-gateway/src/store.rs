//! The gateway's files. They outlive the process but are never flushed: a sandbox ends with its machine.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Under the data directory.
pub const DIRECTORY: &str = "network";
/// In [`DIRECTORY`]: what a boundary shows guests at [`stint_wire::network::CA_BUNDLE_PATH`].
pub const CA_BUNDLE: &str = "ca-bundle.crt";
pub const AUTHORITY: &str = "authority.json";
pub const SETTINGS: &str = "settings.json";
pub const VERSION: u32 = 1;
const PER_SANDBOX: [&str; 4] = ["rules", "meter", "names", "log"];
const DRAFT: &str = ".new";

/// Whether the gateway could have made a file of this name in [`DIRECTORY`].
pub fn is_own_file(name: &str) -> bool {
    let name = name.strip_suffix(DRAFT).unwrap_or(name);
    [CA_BUNDLE, AUTHORITY, SETTINGS].contains(&name)
        || name.rsplit_once('.').is_some_and(|(_, kind)| PER_SANDBOX.contains(&kind))
}

pub struct SandboxFiles {
    pub rules: PathBuf,
    pub meter: PathBuf,
    pub names: PathBuf,
    pub log: PathBuf,
}

impl SandboxFiles {
    pub fn new(directory: &Path, id: &str) -> Self {
        let [rules, meter, names, log] = PER_SANDBOX.map(|kind| directory.join(format!("{id}.{kind}")));
        Self { rules, meter, names, log }
    }

    fn all(&self) -> [&Path; 4] {
        [&self.rules, &self.meter, &self.names, &self.log]
    }

    pub fn copy_to(&self, other: &Self) -> io::Result<()> {
        let mut pairs = self.all().into_iter().zip(other.all()).filter(|(from, _)| from.exists());
        pairs.try_for_each(|(from, to)| replace(to, &fs::read(from)?))
    }

    pub fn remove(&self) -> io::Result<()> {
        self.all().into_iter().try_for_each(|path| {
            fs::remove_file(path)
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT);
    let written = private().truncate(true).open(&draft)?.write_all(bytes);
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

pub fn save(path: &Path, content: &impl Serialize) -> io::Result<()> {
    replace(path, &encode(content)?)
}

/// Quicker than [`save`], but a crash can leave a file that does not load.
pub fn save_in_place(path: &Path, content: &impl Serialize) -> io::Result<()> {
    private().truncate(true).open(path)?.write_all(&encode(content)?)
}

fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: VERSION, content })?)
}

/// `None` for a file that is absent, damaged or of another version.
pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let stored: Versioned<T> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (stored.version == VERSION).then_some(stored.content)
}
