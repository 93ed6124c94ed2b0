//! A sandbox's machine on disk. It needs neither its template nor the kernel that it booted.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use serde::{Deserialize, Serialize};

use super::hardware::{DEVICES, Drives, RAM, Shape};
use super::qemu::{self, Qemu, Site};
use super::qmp::Monitor;
use super::ram::{CHUNK_PAGES, PAGE, PAGE_BYTES, Ram};
use crate::boundary::{Capture, Processes};
use crate::data_dir::path_of;
use crate::error::{Context, HostError, Result};
use crate::memory::Memory;

const MACHINE: &str = "machine.json";
/// Rises with any change to the hardware, to these files or to what init understands.
const VERSION: u32 = 1;
/// The pages that are not all zeroes, one after another.
const PAGES: &str = "pages-ram";
/// For each run of those, its first page and its length, as two little-endian `u32`.
const RUNS: &str = "runs";

#[derive(Serialize, Deserialize)]
struct Machine {
    version: u32,
    shape: Shape,
}

/// QEMU must be thawed.
pub fn save(processes: &Processes, capture: Capture) -> Result<()> {
    let monitor = Monitor::connect(qemu::reach(processes)?)?;
    let saved = monitor.stop().and_then(|()| save_stopped(&monitor, processes, capture));
    saved.and(monitor.run())
}

fn save_stopped(monitor: &Monitor, processes: &Processes, capture: Capture) -> Result<()> {
    let Capture { cgroup, pid, directory, while_still, patrol, .. } = capture;
    let write = |name, bytes: &[u8]| fs::write(directory.join(name), bytes).to("write the memory");
    let shape = Shape::of(&cgroup.load_spec()?);
    write(MACHINE, &serde_json::to_vec(&Machine { version: VERSION, shape }).to("write the memory")?)?;
    write(DEVICES, &monitor.save_devices()?)?;
    while_still()?;

    let root = qemu::reach(processes)?;
    let template =
        match File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(path_of(&root).join(RAM)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => Some(other.to("read the guest's template")?),
        };
    let (mut pages, mut runs) = (File::create(directory.join(PAGES)).to("write the memory")?, Vec::new());
    Ram::open(cgroup, pid, monitor.ram_address()?, shape.ram_bytes())?.scan(
        template.as_ref(),
        |offset, bytes| {
            patrol()?;
            for number in [offset, bytes.len() as u64] {
                runs.extend_from_slice(&(number / PAGE_BYTES).to_le_bytes()[..4]);
            }
            pages.write_all(bytes).to("write the memory")
        },
    )?;
    write(RUNS, &runs)
}

pub fn restore(site: &Site, shape: Shape, drives: Drives, memory: &Memory) -> Result<Qemu> {
    let read = |name| fs::read(memory.path().join(name)).to("read the saved memory");
    check(&read(MACHINE)?, shape)?;
    std::thread::scope(|scope| {
        let verified = scope.spawn(|| memory.verify_pages());
        let filled = Qemu::reload(site, shape, drives, &read(DEVICES)?, None).and_then(|qemu| {
            let pages = File::open(memory.path().join(PAGES)).to("read the saved memory")?;
            fill(&qemu.ram(site, shape)?, &read(RUNS)?, pages).to("restore the guest's memory").map(|()| qemu)
        });
        verified
            .join()
            .map_err(|_| HostError::Failed("the saved memory could not be checked".to_owned()))??;
        filled?.carry_on()
    })
}

fn check(stored: &[u8], wanted: Shape) -> Result<()> {
    let problem = match serde_json::from_slice(stored) {
        Ok(Machine { version: VERSION, shape }) if shape == wanted => return Ok(()),
        Ok(Machine { version: VERSION, shape }) => {
            let Shape { vcpu, memory_mib, emulated, .. } = shape;
            let how = if emulated { "under emulation" } else { "on KVM" };
            format!(
                "a microVM's memory needs the machine that it was saved on: {vcpu} vCPU and {memory_mib} MiB, {how}"
            )
        }
        _ => "the memory was saved by another version of Stint; run that version".to_owned(),
    };
    Err(HostError::Failed(problem))
}

fn fill(ram: &Ram, runs: &[u8], mut pages: File) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_PAGES * PAGE];
    for [first, length] in runs.as_chunks().0.as_chunks().0.iter().map(|run| run.map(u32::from_le_bytes)) {
        let bytes = buffer.get_mut(..length as usize * PAGE).ok_or(io::ErrorKind::InvalidData)?;
        pages.read_exact(bytes)?;
        ram.write(u64::from(first) * PAGE_BYTES, bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_restores_only_on_the_machine_and_version_that_saved_it() {
        let stored = r#"{"version":1,"shape":{"vcpu":1,"memory_mib":128,"volumes":0,"emulated":true}}"#;
        let shape = Shape { vcpu: 1, memory_mib: 128, volumes: 0, emulated: true };
        let refusal = |stored: &str, shape| check(stored.as_bytes(), shape).unwrap_err().explain();
        check(stored.as_bytes(), shape).unwrap();
        assert!(refusal(stored, Shape { emulated: false, ..shape }).ends_with("128 MiB, under emulation"));
        assert!(refusal(&stored.replace("n\":1", "n\":2"), shape).contains("another version"));
    }
}
