//! Volumes in a sandbox.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::sandbox::{Sandbox, State};
use crate::{Refusal, StoredId};

pub const MAX_MOUNTS: usize = 8;
const MAX_PATH_BYTES: usize = 1_024;
/// What the guest itself needs.
const RESERVED: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MountMode {
    /// The volume itself, in one sandbox at a time.
    #[default]
    Rw,
    /// A read-only copy of it as it is when the sandbox boots.
    Snapshot,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub volume: StoredId,
    pub path: String,
    pub mode: MountMode,
    /// What a read-only copy can pin of an old version: the volume's size. Set at each boot.
    #[serde(default)]
    pub copy_bytes: u64,
}

fn is_within(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn check_mounts(mounts: &[Mount]) -> Result<(), Refusal> {
    let refuse = |problem: String| Err(Refusal::invalid("volumes", problem));
    if mounts.len() > MAX_MOUNTS {
        return refuse(format!("may have at most {MAX_MOUNTS} entries"));
    }
    for (index, Mount { volume, path, .. }) in mounts.iter().enumerate() {
        let plain = |rest: &str| rest.split('/').all(|part| !matches!(part, "" | "." | ".."));
        if path.len() > MAX_PATH_BYTES
            || path.contains(char::is_control)
            || !path.strip_prefix('/').is_some_and(plain)
        {
            return refuse(format!(
                "need plain absolute paths such as /data, of up to {MAX_PATH_BYTES} bytes"
            ));
        }
        if let Some(reserved) = RESERVED.iter().find(|reserved| is_within(path, reserved)) {
            return refuse(format!("cannot be mounted in {reserved}"));
        }
        let clashes = |other: &Mount| {
            other.volume == *volume || is_within(path, &other.path) || is_within(&other.path, path)
        };
        if mounts[..index].iter().any(clashes) {
            return refuse("may name each volume once, at paths that do not contain each other".to_owned());
        }
    }
    Ok(())
}

impl Sandbox {
    /// The volumes that it has now. A stop frees them, and a restart takes them again.
    pub fn held_volumes(&self) -> &[Mount] {
        let stopped =
            self.state == State::Stopped || (self.state == State::Stopping && self.ended_at.is_some());
        if stopped { &[] } else { &self.volumes }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn allowed(paths: &[&str]) -> bool {
        let mount = |(id, path): (u128, &&str)| Mount {
            volume: Uuid::from_u128(id).into(),
            path: (*path).to_owned(),
            mode: MountMode::Rw,
            copy_bytes: 0,
        };
        check_mounts(&(0..).zip(paths).map(mount).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn paths_are_plain_and_apart() {
        assert!(allowed(&["/data", "/data2", "/workspace/a b", "/devices"]));
        for path in ["", "/", "data", "/a/../b", "/a//b", "/a\n", "/proc", "/dev/shm"] {
            assert!(!allowed(&[path]), "{path:?}");
        }
        assert!(!allowed(&["/a/b", "/a"]) && !allowed(&["/a", "/a/b"]));
    }
}
