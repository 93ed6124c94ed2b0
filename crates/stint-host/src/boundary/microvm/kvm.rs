//! Whether KVM works here. Under some hypervisors the device exists and guests hang, so only a boot tells.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::hardware::Shape;
use super::installation::Installation;
use super::qemu::{Qemu, Site};
use super::template::Templates;
use crate::boundary::wire::{Device, Wire};
use crate::cgroup::Cgroup;
use crate::data_dir::DataDir;
use crate::error::{Context, Result};

const DEVICE_VARIABLE: &str = "STINT_KVM_DEVICE";
/// While the cache directory has a file of this name, no server that uses it tries KVM.
const OFF_SWITCH: &str = "no-kvm";
/// Empty after a boot that worked, and otherwise says why it did not.
const VERDICT: &str = "verdict";
const TIMEOUT: Duration = Duration::from_secs(10);
const SMALLEST: Shape = Shape { vcpu: 1, memory_mib: 128, volumes: 0, emulated: false };
/// A host process that restarts clears this cgroup, as it does that of any sandbox without a disk.
const CGROUP: &str = "kvm-probe";

fn device() -> PathBuf {
    std::env::var_os(DEVICE_VARIABLE).map_or_else(|| "/dev/kvm".into(), PathBuf::from)
}

pub fn open() -> Result<File> {
    File::options().read(true).write(true).open(device()).to_path("open", device())
}

/// Why KVM cannot be used, if it cannot. The trial is made once for each boot of the host.
pub fn obstacle(
    data: &DataDir,
    cache_dir: &Path,
    installation: &Installation,
    templates: &Templates,
) -> Result<Option<String>> {
    let switch = cache_dir.join(OFF_SWITCH);
    if switch.exists() {
        return Ok(Some(format!("{} switches it off", switch.display())));
    }
    if let Err(error) = open() {
        return Ok(Some(error.explain()));
    }
    let name = format!(
        "{}-kvm-{:08x}",
        installation.digest,
        crc32fast::hash(device().as_os_str().as_encoded_bytes())
    );
    let entry = templates.lock(&name, TIMEOUT * 6)?;
    let path = entry.path.join(VERDICT);
    let verdict = match fs::read_to_string(&path) {
        Ok(verdict) => verdict,
        Err(_) => {
            let verdict = trial(data, installation)?.unwrap_or_default();
            let draft = entry.path.join("draft");
            fs::write(&draft, &verdict).and_then(|()| fs::rename(&draft, &path)).to_path("write", &path)?;
            verdict
        }
    };
    Ok((!verdict.is_empty())
        .then(|| format!("a trial boot failed: {verdict}; delete {} to try again", path.display())))
}

fn trial(data: &DataDir, installation: &Installation) -> Result<Option<String>> {
    let (wire, cgroup) = (Wire::new(Device::Tap)?, Cgroup::parent(data)?.child(CGROUP));
    cgroup.remove().and_then(|()| cgroup.create())?;
    let booted = Qemu::boot(&Site { installation, cgroup: &cgroup, wire: &wire }, SMALLEST, None, TIMEOUT);
    cgroup.remove()?;
    Ok(booted.err().map(|error| error.explain()))
}
