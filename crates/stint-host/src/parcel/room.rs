//! What this host could take on, for others to weigh.

use std::fs;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};
use stint_wire::parcel::Room;

use crate::error::Result;
use crate::machine::Machine;
use crate::storage::images;

const MOST_IMAGES: usize = 64;

/// How the names of x86's instruction sets begin. Its other flags come and go with the kernel's version.
const X86_SETS: &str = "abm adx aes amx avx bmi clwb cx16 f16c fma fsgsbase gfni movbe movdir pclmul pku popcnt rdrand \
                        rdseed rtm sha sse ssse vaes vpclmul xop xsave";

/// Programs choose their instructions by these features as they start, and never look again.
pub static PROCESSOR: LazyLock<String> = LazyLock::new(|| {
    let about = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let line = about.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
    let mut features: Vec<_> = line.unwrap_or_default().split_whitespace().collect();
    if cfg!(target_arch = "x86_64") {
        features.retain(|feature| X86_SETS.split(' ').any(|set| feature.starts_with(set)));
    }
    features.sort_unstable();
    hex::encode(&Sha256::digest(features.join(" "))[..8])
});

impl Machine {
    pub fn room(&self) -> Result<Room> {
        Ok(Room {
            memory_bytes: self.admission.memory_room(&self.cgroups)?,
            disk_bytes: self.admission.measure_disk_room(&self.cgroups, &self.pool)?,
            processor: PROCESSOR.clone(),
            images: images::items(&self.data.path)?
                .into_iter()
                .map(|item| item.id)
                .take(MOST_IMAGES)
                .collect(),
        })
    }
}
