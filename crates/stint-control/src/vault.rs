//! Encrypts the secrets that Stint must be able to read back, so that a copy of the database holds none.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, hmac};
use stint_core::{Code, Refusal};

const KEY_FILE: &str = "secret.key";
/// Begins the key file and every sealed text.
const VERSION: &str = "v1:";

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("cannot use {0:?}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{} is not a key, which is `v1:` and 32 bytes in base64: restore it from a backup", .0.display())]
    BadKey(PathBuf),
    #[error("a stored secret cannot be read with this {KEY_FILE}")]
    Unreadable,
    #[error("a secret is too large to encrypt")]
    TooLarge,
}

impl From<VaultError> for Refusal {
    fn from(error: VaultError) -> Self {
        tracing::error!(%error, "vault error");
        Refusal::new(Code::InternalError, "The server could not use a stored secret.")
            .hint("Its log has the cause. Set the secret anew.")
    }
}

pub struct Vault {
    cipher: LessSafeKey,
    /// From which signing keys are derived.
    root: hkdf::Prk,
}

impl Vault {
    /// Reads the data directory's key, or makes one. The caller holds the server's lock.
    pub fn open(data_dir: &Path) -> Result<Self, VaultError> {
        let path = data_dir.join(KEY_FILE);
        if !path.try_exists().map_err(|error| VaultError::Io(path.clone(), error))? {
            write_key(data_dir, &path, &rand::random())
                .map_err(|error| VaultError::Io(path.clone(), error))?;
        }
        Ok(Self::with_key(&read_key(&path)?))
    }

    /// Gives a data directory that has no key the one in `file`. Says whether it now has that key.
    pub fn install(data_dir: &Path, file: &Path) -> Result<bool, VaultError> {
        let path = data_dir.join(KEY_FILE);
        let key = read_key(file)?;
        if !path.exists() {
            write_key(data_dir, &path, &key).map_err(|error| VaultError::Io(path.clone(), error))?;
        }
        Ok(read_key(&path)? == key)
    }

    pub fn exists(data_dir: &Path) -> bool {
        data_dir.join(KEY_FILE).exists()
    }

    /// With a key that is kept nowhere, for a store that is kept nowhere either.
    pub fn ephemeral() -> Self {
        Self::with_key(&rand::random())
    }

    fn with_key(key: &[u8; 32]) -> Self {
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, key).expect("the key has the cipher's length");
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, b"stint signing keys").extract(key);
        Self { cipher: LessSafeKey::new(cipher), root }
    }

    /// The same on every host that has this key.
    pub fn seed(&self, purpose: &str) -> [u8; 32] {
        let tag = hmac::sign(&self.signing_key(purpose), b"seed");
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    /// The same for one purpose after every restart, and no help in finding another purpose's.
    pub fn signing_key(&self, purpose: &str) -> hmac::Key {
        let info = [purpose.as_bytes()];
        self.root.expand(&info, hmac::HMAC_SHA256).expect("one block is within HKDF's limit").into()
    }

    /// `owner` names the record that holds the result, which no other record can then use.
    pub fn seal(&self, owner: &str, secret: &str) -> Result<String, VaultError> {
        let (nonce, mut text) = (rand::random::<[u8; NONCE_LEN]>(), secret.as_bytes().to_vec());
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut text)
            .map_err(|_| VaultError::TooLarge)?;
        Ok(encode(&[&nonce[..], &text].concat()))
    }

    pub fn is_sealed(text: &str) -> bool {
        text.starts_with(VERSION)
    }

    pub fn unseal(&self, owner: &str, sealed: &str) -> Result<String, VaultError> {
        let secret = decode(sealed).and_then(|mut bytes| {
            let (nonce, text) = bytes.split_first_chunk_mut()?;
            let plain = self
                .cipher
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(owner), text)
                .ok()?;
            String::from_utf8(plain.to_vec()).ok()
        });
        secret.ok_or(VaultError::Unreadable)
    }
}

fn encode(bytes: &[u8]) -> String {
    format!("{VERSION}{}", BASE64.encode(bytes))
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.strip_prefix(VERSION)?).ok()
}

fn read_key(path: &Path) -> Result<[u8; 32], VaultError> {
    let text = fs::read_to_string(path).map_err(|error| VaultError::Io(path.to_owned(), error))?;
    let key = decode(text.trim_start_matches('\u{feff}').trim()).and_then(|key| key.try_into().ok());
    key.ok_or_else(|| VaultError::BadKey(path.to_owned()))
}

/// The key is whole and durable before anything is sealed with it.
fn write_key(data_dir: &Path, path: &Path, key: &[u8; 32]) -> io::Result<()> {
    let draft = path.with_extension("key-new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{}", encode(key))?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(data_dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_secret_opens_only_whole_for_its_owner_and_with_its_key() {
        let (home, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let sealed = Vault::open(home.path()).unwrap().seal("a", "sécret").unwrap();
        let vault = Vault::open(home.path()).unwrap();
        assert_eq!(vault.unseal("a", &sealed).unwrap(), "sécret");
        assert_ne!(vault.seal("a", "sécret").unwrap(), sealed);
        assert_eq!(fs::metadata(home.path().join(KEY_FILE)).unwrap().permissions().mode() & 0o777, 0o600);

        assert!(vault.unseal("b", &sealed).is_err());
        assert!(Vault::open(elsewhere.path()).unwrap().unseal("a", &sealed).is_err());
        assert!((0..sealed.len()).all(|length| vault.unseal("a", &sealed[..length]).is_err()));
    }

    #[test]
    fn a_damaged_key_is_refused_and_left_alone() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join(KEY_FILE), "v1:AAAA").unwrap();
        assert!(matches!(Vault::open(home.path()), Err(VaultError::BadKey(_))));
        assert_eq!(fs::read_to_string(home.path().join(KEY_FILE)).unwrap(), "v1:AAAA");
    }
}
