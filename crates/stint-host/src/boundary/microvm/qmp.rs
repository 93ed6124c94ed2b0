//! QEMU's monitor.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use serde_json::{Value, json};

use super::hardware::{DEVICES, MONITOR};
use super::quote;
use super::socket::Socket;
use crate::data_dir::path_of;
use crate::disk::MIB;
use crate::error::{Context, HostError, Result};
use crate::wait;

/// Stopping waits for the writes that are under way.
const TIMEOUT: Duration = Duration::from_secs(60);
pub const LARGEST_DEVICE_STATE: u64 = 16 * MIB;
/// Above the sets that hold QEMU's own descriptors.
const DESCRIPTOR_SET: u32 = 1000;

pub struct Monitor {
    socket: Socket,
    timeout: Duration,
}

impl Monitor {
    pub fn connect(root: impl AsFd) -> Result<Self> {
        Self::connect_within(root, TIMEOUT)
    }

    pub fn connect_within(root: impl AsFd, timeout: Duration) -> Result<Self> {
        let monitor = Self { socket: Socket::connect(root, MONITOR).to("reach QEMU")?, timeout };
        monitor.call("qmp_capabilities", json!({}), None)?;
        Ok(Self { timeout: TIMEOUT, ..monitor })
    }

    /// Returns once no processor runs and no write is under way.
    pub fn stop(&self) -> Result<()> {
        self.call("stop", json!({}), None).map(drop)
    }

    pub fn run(&self) -> Result<()> {
        self.call("cont", json!({}), None).map(drop)
    }

    /// Where the guest's memory starts in QEMU's.
    pub fn ram_address(&self) -> Result<u64> {
        let answer = self.call("human-monitor-command", json!({"command-line": "gpa2hva 0"}), None)?;
        let address = answer.as_str().and_then(|text| text.trim().rsplit_once(" 0x"));
        let address = address.and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok());
        // The bound keeps sums with it from overflowing.
        let address = address.filter(|it| *it < 1 << 60);
        address.ok_or_else(|| HostError::Failed("QEMU did not say where the guest's memory is".to_owned()))
    }

    /// The state of a stopped machine, without its memory. Despite the command's name, it needs no Xen.
    pub fn save_devices(&self) -> Result<Vec<u8>> {
        let buffer = File::from(rustix::fs::memfd_create(DEVICES, MemfdFlags::CLOEXEC).to("make a buffer")?);
        let writer = File::options().write(true).open(path_of(&buffer)).to("make a buffer")?;
        let set = json!({"fdset-id": DESCRIPTOR_SET});
        // A host process that died may have left one.
        let _ = self.call("remove-fd", set.clone(), None);
        self.call("add-fd", set.clone(), Some(writer.as_fd()))?;
        let target = json!({"filename": format!("/dev/fdset/{DESCRIPTOR_SET}"), "live": false});
        self.call("xen-save-devices-state", target, None).and(self.call("remove-fd", set, None))?;
        let mut state = Vec::new();
        buffer.take(LARGEST_DEVICE_STATE).read_to_end(&mut state).to("read the state of QEMU's devices")?;
        Ok(state)
    }

    /// Returns once the machine runs.
    pub fn load_devices(&self) -> Result<()> {
        self.call("migrate-incoming", json!({"uri": format!("file:/{DEVICES}")}), None)?;
        wait::until("QEMU to load the machine", TIMEOUT, || {
            Ok((self.call("query-status", json!({}), None)?["running"] == true).then_some(()))
        })
    }

    fn call(&self, command: &str, arguments: Value, descriptor: Option<BorrowedFd>) -> Result<Value> {
        let deadline = Instant::now() + self.timeout;
        let exchange = || -> io::Result<Value> {
            let mut reader = self.socket.reader(deadline)?;
            self.socket
                .send(&json!({"execute": command, "arguments": arguments, "id": command}), descriptor)?;
            loop {
                let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
                // The greeting and events have no id.
                match reader.line(left)?.map(|line| serde_json::from_str::<Value>(&line)).transpose()? {
                    Some(reply) if reply["id"] == command => return Ok(reply),
                    _ => {}
                }
            }
        };
        let reply = exchange().to("hear from QEMU")?;
        reply.get("return").cloned().ok_or_else(|| {
            let reason = quote(reply["error"]["desc"].as_str().unwrap_or_default());
            HostError::Failed(format!("QEMU refused {command}: {reason}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::socket::tests::pair;
    use super::*;

    fn address(said: &str) -> Result<u64, String> {
        let (socket, mut qemu) = pair();
        writeln!(qemu, "{}", said.replace("ID", r#""id":"human-monitor-command""#)).unwrap();
        qemu.shutdown(std::net::Shutdown::Write).unwrap();
        Monitor { socket, timeout: TIMEOUT }.ram_address().map_err(|error| error.explain())
    }

    #[test]
    fn replies_are_checked() {
        assert_eq!(
            address("{\"event\":\"STOP\"}\n{ID,\"return\":\"for 0x0 (ram) is 0x7f00\\r\\n\"}"),
            Ok(0x7f00)
        );
        assert!(address(r#"{ID,"return":"is 0xffffffffffffffff"}"#).unwrap_err().contains("did not say"));
        assert!(address(r#"{ID,"error":{"desc":"no"}}"#).unwrap_err().ends_with("command: no"));
        for nonsense in ["[1]", "{", r#"{"id":"other","return":"is 0x1"}"#] {
            assert!(address(nonsense).unwrap_err().starts_with("cannot hear from QEMU"), "{nonsense}");
        }
    }
}
