//! The machine that QEMU presents, as its command line. No text of a user's goes into that.

use std::fs::File;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use stint_wire::host::Spec;
use stint_wire::network::GUEST_MAC;
use stint_wire::vm::{CA_BUNDLE_DRIVE, DISK_DRIVE, FIRST_VOLUME_DRIVE, IMAGE_DRIVE, INIT_PATH};

use crate::disk::MIB;
use crate::sys;

/// QEMU's descriptors, after the standard three. The image, the disk and the volumes follow.
const MONITOR_FD: usize = 3;
const LINE_FD: usize = 4;
const TAP_FD: usize = 5;
const KVM_FD: usize = 6;
const IMAGE_FD: usize = 7;

/// The files in QEMU's root.
pub const MONITOR: &str = "monitor";
pub const LINE: &str = "line";
pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
pub const CA_BUNDLE: &str = "ca-bundle";
pub const DEVICES: &str = "devices";
pub const RAM: &str = "ram";

/// Up to 16 processors, 64 threads that wait for files, and a few more.
pub const MOST_THREADS: u64 = 96;
/// The guest's kernel takes this much, and a 64th of all memory to describe its pages.
const KERNEL_MIB: u64 = 72;
const QEMU_MIB: u64 = 64;
const TRANSLATED_CODE_MIB: u64 = 64;
/// A guest reads a drive's size once, at boot. So it is told of drives larger than any, and its
/// filesystems keep it within the real ones.
const BLANK_DRIVE_BYTES: u64 = 1 << 44;

const KERNEL_OPTIONS: &str = "console=ttyS0 panic=-1 reboot=t pci=off iommu=off audit=0 \
                              no_timer_check cryptomgr.notests transparent_hugepage=madvise psi=0 lsm=landlock";
/// Nobody reads the serial line between orders, and a kernel takes minutes to give up on a long report.
const TERSE: &str = "loglevel=1 printk.console_no_auto_verbose=1";
/// A frozen guest must not take the time that it lost for a fault.
const FREEZABLE: &str = "tsc=reliable nowatchdog rcupdate.rcu_cpu_stall_suppress=1";
/// These guard a real processor, and emulation makes them slow.
const UNGUARDED: &str = "mitigations=off init_on_alloc=0 randomize_kstack_offset=off hardened_usercopy=off";

/// The emulator is slow at these, and programs do without them.
const EMULATED_PROCESSOR: &str = "max,la57=off,svm=off,erms=off,fsrm=off,smap=off,smep=off,pku=off,pks=off";

/// All that saved state must have in common with the machine that it is loaded into.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub vcpu: u32,
    pub memory_mib: u32,
    pub volumes: usize,
    pub emulated: bool,
}

pub struct Drives {
    pub image: File,
    pub ca_bundle: Vec<u8>,
    /// The disk, and then the volumes.
    pub disks: Vec<File>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Boots [`KERNEL`].
    Kernel,
    /// Waits for the state of its devices. Its memory is a private view of [`RAM`].
    Template,
    /// Waits for the state of its devices. Its memory is empty.
    Saved,
}

impl Shape {
    pub fn of(spec: &Spec) -> Self {
        let &Spec { vcpu, memory_mib, emulated, .. } = spec;
        Self { vcpu, memory_mib, volumes: spec.volumes.len(), emulated }
    }

    /// Leaves the sandbox's processes all of their memory.
    pub fn ram_bytes(self) -> u64 {
        let own = u64::from(self.memory_mib);
        (own + own / 48 + KERNEL_MIB).next_multiple_of(2) * MIB
    }

    pub fn extra_memory_bytes(self) -> u64 {
        let qemu = QEMU_MIB + if self.emulated { TRANSLATED_CODE_MIB } else { 0 };
        let page_tables = self.ram_bytes() / 256;
        self.ram_bytes() - u64::from(self.memory_mib) * MIB + page_tables + qemu * MIB
    }

    /// Without real drives, it has blank ones.
    pub fn arguments(self, origin: Origin, has_drives: bool) -> Vec<String> {
        let mac = GUEST_MAC.map(|byte| format!("{byte:02x}")).join(":");
        let options = [
            "-nodefaults -no-user-config -display none -no-reboot".to_owned(),
            "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny".to_owned(),
            "-machine microvm,acpi=on,pcie=off,usb=off,pit=off,pic=off,rtc=on,memory-backend=ram".to_owned(),
            // The state of devices alone has neither the header nor the trailer of a migration.
            "-global migration.send-configuration=off -machine suppress-vmdesc=on".to_owned(),
            "-global virtio-mmio.force-legacy=off".to_owned(),
            self.processors(),
            self.memory(origin),
            format!(
                "-chardev socket,id=monitor,fd={MONITOR_FD},server=on,wait=off -mon monitor,mode=control"
            ),
            format!("-chardev socket,id=line,fd={LINE_FD},server=on,wait=off -serial chardev:line"),
            format!("-netdev tap,id=wire,fd={TAP_FD}"),
            format!("-device virtio-net-device,netdev=wire,mac={mac},guest_announce=off"),
        ];
        let drives = (0..FIRST_VOLUME_DRIVE + self.volumes).map(|number| drive(number, has_drives));
        let options: Vec<_> = options.into_iter().chain(drives).collect();
        let mut arguments: Vec<_> = options.iter().flat_map(|it| it.split(' ')).map(str::to_owned).collect();
        arguments.extend(match origin {
            Origin::Kernel => {
                let (kernel, initramfs) = (format!("/{KERNEL}"), format!("/{INITRAMFS}"));
                let options = self.kernel_options();
                ["-kernel", &kernel, "-initrd", &initramfs, "-append", &options].map(str::to_owned).to_vec()
            }
            Origin::Template | Origin::Saved => vec!["-incoming".to_owned(), "defer".to_owned()],
        });
        arguments
    }

    /// Differs between templates that were booted differently.
    pub fn recipe(self) -> String {
        format!(
            "{} {KERNEL_OPTIONS} {TERSE} {FREEZABLE} {UNGUARDED}",
            self.arguments(Origin::Template, true).join(" ")
        )
    }

    fn processors(self) -> String {
        let vcpu = self.vcpu;
        if self.emulated {
            format!("-smp {vcpu} -cpu {EMULATED_PROCESSOR} -accel tcg,tb-size={TRANSLATED_CODE_MIB}")
        } else {
            let accelerator =
                format!("-add-fd fd={KVM_FD},set={KVM_FD} -accel kvm,device=/dev/fdset/{KVM_FD}");
            format!("-smp {vcpu} -cpu host,vmx=off,svm=off {accelerator}")
        }
    }

    fn memory(self, origin: Origin) -> String {
        let backend = match origin {
            Origin::Template => format!("memory-backend-file,mem-path=/{RAM},share=off,readonly=on,rom=off"),
            Origin::Kernel | Origin::Saved => "memory-backend-ram".to_owned(),
        };
        // Merging pages would let one guest time its way into another's memory.
        // Sizes are caps, so none is reserved.
        let mib = self.ram_bytes() / MIB;
        format!("-m {mib}M -object {backend},id=ram,size={mib}M,merge=off,dump=off,reserve=off")
    }

    fn kernel_options(self) -> String {
        // The kernel's own measurement of its clock often hangs under emulation.
        let emulation = self.emulated.then(|| format!("{UNGUARDED} tsc_early_khz={}", cycles_per_ms()));
        let (emulation, memory_mib) = (emulation.unwrap_or_default(), self.memory_mib);
        format!("{KERNEL_OPTIONS} {TERSE} {FREEZABLE} {emulation} rdinit={INIT_PATH} -- vm {memory_mib}")
    }
}

fn drive(number: usize, is_real: bool) -> String {
    let inherited = |fd: usize| {
        (format!("-add-fd fd={fd},set={fd} "), format!("file,filename=/dev/fdset/{fd},locking=off"))
    };
    let (descriptor, source) = match number {
        _ if !is_real => (String::new(), format!("null-co,read-zeroes=on,size={BLANK_DRIVE_BYTES}")),
        IMAGE_DRIVE => inherited(IMAGE_FD),
        CA_BUNDLE_DRIVE => (String::new(), format!("file,filename=/{CA_BUNDLE},locking=off")),
        _ => inherited(IMAGE_FD + 1 + number - DISK_DRIVE),
    };
    // Guests share the host's cache of an image. What they write, they cache themselves.
    let access = if number < DISK_DRIVE { "read-only=on" } else { "cache.direct=on,discard=unmap" };
    format!(
        "{descriptor}-blockdev {source},{access},node-name=drive{number} \
         -device virtio-blk-device,drive=drive{number},serial={number},num-queues=1,werror=report,rerror=report"
    )
}

/// An emulated processor reads the host's cycle counter.
fn cycles_per_ms() -> u128 {
    let reading = || {
        // Of several, the one that was least disturbed.
        let readings = (0..16).map(|_| (Instant::now(), sys::cycles(), Instant::now()));
        readings.min_by_key(|(before, _, after)| *after - *before).map(|(time, cycles, _)| (time, cycles))
    };
    let first = reading();
    std::thread::sleep(Duration::from_millis(50));
    first.zip(reading()).map_or(0, |((start, from), (end, to))| {
        u128::from(to.wrapping_sub(from)) * 1_000_000 / (end - start).as_nanos()
    })
}
