//! What the operator decides, and no tool argument can change.

use stint_client::NewSandbox;
use stint_core::Refusal;
use stint_core::settings::{DISK_MIB, MAX_SECONDS, MEMORY_MIB, RETENTION_DAYS, VCPU, within};

const DEFAULT_KEEP_DAYS: u32 = 1;
const DEFAULT_OUTPUT_KIB: u32 = 24;
const MAX_OUTPUT_KIB: u32 = 128;

/// The sandboxes that clients get, and how much of their output a model is shown.
#[derive(Debug, Clone)]
pub struct Offer {
    pub(crate) sandbox: NewSandbox,
    pub(crate) output_bytes: usize,
}

impl Offer {
    /// A sandbox pauses once it is idle, and is discarded `keep_days` later. A refusal names the setting at
    /// fault as `prefix` and its own name.
    pub fn new(
        mut sandbox: NewSandbox,
        keep_days: Option<u32>,
        output_kib: Option<u32>,
        prefix: &str,
    ) -> Result<Self, Refusal> {
        let check = |name: &str, value: Option<u32>, range| {
            value.map(|value| within(&format!("{prefix}{name}"), value, range)).transpose()
        };
        check("vcpu", sandbox.vcpu, VCPU)?;
        check("memory (in MiB)", sandbox.memory_mib, MEMORY_MIB)?;
        check("disk (in MiB)", sandbox.disk_mib, DISK_MIB)?;
        let idle = sandbox.idle_pause_seconds.map(|seconds| u32::try_from(seconds).unwrap_or(u32::MAX));
        check("idle (in seconds)", idle, 1..=MAX_SECONDS)?;
        let keep_days = check("keep-days", keep_days, RETENTION_DAYS)?.unwrap_or(DEFAULT_KEEP_DAYS);
        let output_kib = check("output-kib", output_kib, 1..=MAX_OUTPUT_KIB)?.unwrap_or(DEFAULT_OUTPUT_KIB);

        // The server keeps these two whatever becomes of the client. In the default mode, a busy process
        // that a model left behind would keep its sandbox running for good.
        sandbox.other.insert("idleMode".to_owned(), "requests".into());
        sandbox.other.insert("retentionDays".to_owned(), keep_days.into());
        Ok(Self { sandbox, output_bytes: (output_kib as usize) << 10 })
    }
}
