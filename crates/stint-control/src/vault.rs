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
    #[error("{} is not a key that this Stint knows: restore it from a backup", .0.display())]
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
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create_key(data_dir, &path),
            text => text,
        };
        let text = text.map_err(|error| VaultError::Io(path.clone(), error))?;
        let key = decode(text.trim_start_matches('\u{feff}').trim());
        key.and_then(|key| Self::with_key(&key)).ok_or(VaultError::BadKey(path))
    }

    /// With a key that is kept nowhere, for a store that is kept nowhere either.
    pub fn ephemeral() -> Self {
        Self::with_key(&rand::random::<[u8; 32]>()).expect("the key has the cipher's length")
    }

    fn with_key(key: &[u8]) -> Option<Self> {
        let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, key).ok()?);
        Some(Self { cipher, root: hkdf::Salt::new(hkdf::HKDF_SHA256, b"stint signing keys").extract(key) })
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

/// The key is whole and durable before anything is sealed with it.
fn create_key(data_dir: &Path, path: &Path) -> io::Result<String> {
    let (text, draft) = (encode(&rand::random::<[u8; 32]>()), path.with_extension("key-new"));
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(data_dir)?.sync_all()?;
    Ok(text)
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
