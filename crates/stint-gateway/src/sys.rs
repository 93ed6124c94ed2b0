//! BPF, taps and shared memory, which have no safe wrapper. This is the gateway's only `unsafe` code.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags};

const MAP_CREATE: c_int = 0;
const MAP_UPDATE: c_int = 2;
const PROGRAM_LOAD: c_int = 5;
const LINK_CREATE: c_int = 28;
const MAP_TYPE_SOCKMAP: u32 = 15;
const PROGRAM_TYPE_SK_LOOKUP: u32 = 30;
const ATTACH_SK_LOOKUP: u32 = 36;

/// `struct bpf_insn`, on a little-endian machine.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Instruction {
    pub code: u8,
    /// The destination in the low half, the source in the high half.
    pub registers: u8,
    pub offset: i16,
    pub immediate: u32,
}

/// # Safety
/// `attributes` is the start of `union bpf_attr` for `command`, and the addresses in it are valid.
unsafe fn bpf<T>(command: c_int, attributes: &T) -> io::Result<c_int> {
    // SAFETY: the caller's promise. These commands only read the attributes.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) };
    c_int::try_from(result).ok().filter(|value| *value >= 0).ok_or_else(io::Error::last_os_error)
}

pub fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd().unsigned_abs()
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// An array of sockets. An entry empties when its socket closes.
pub fn create_socket_map(entries: u32) -> io::Result<OwnedFd> {
    // SAFETY: type, key size, value size and entries; the result is a new descriptor.
    unsafe { bpf(MAP_CREATE, &[MAP_TYPE_SOCKMAP, 4, 8, entries]).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub fn store_socket(map: BorrowedFd, index: u32, socket: BorrowedFd) -> io::Result<()> {
    let value = u64::from(number(socket));
    let attributes = [number(map).into(), address(&raw const index), address(&raw const value), 0];
    // SAFETY: map, key, value and flags. The key and value have the map's sizes, and outlive the call.
    unsafe { bpf(MAP_UPDATE, &attributes) }.map(drop)
}

pub fn load_lookup_program(program: &[Instruction]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        program: u64,
        license: u64,
        log_and_flags: [u32; 6],
        name: [u8; 16],
        device: u32,
        attach_type: u32,
    }
    let attributes = Load {
        kind: PROGRAM_TYPE_SK_LOOKUP,
        length: program.len().try_into().map_err(io::Error::other)?,
        program: address(program.as_ptr()),
        license: address(c"Apache-2.0".as_ptr()),
        log_and_flags: [0; 6],
        name: *b"stint_gateway\0\0\0",
        device: 0,
        attach_type: ATTACH_SK_LOOKUP,
    };
    // SAFETY: the program and the licence outlive the call; the result is a new descriptor.
    unsafe { bpf(PROGRAM_LOAD, &attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// The program runs until the returned link is closed.
pub fn attach_lookup_program(program: BorrowedFd, namespace: BorrowedFd) -> io::Result<OwnedFd> {
    let attributes = [number(program), number(namespace), ATTACH_SK_LOOKUP, 0];
    // SAFETY: program, target, attach type and flags; the result is a new descriptor.
    unsafe { bpf(LINK_CREATE, &attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Turns an open `/dev/net/tun` into a new tap, whose frames each have a virtio header and nothing else.
pub fn make_tap(tun: BorrowedFd, name: &str) -> io::Result<()> {
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    let (name_field, flags_field) = request.split_at_mut(libc::IFNAMSIZ);
    name_field[..name.len()].copy_from_slice(name.as_bytes());
    let flags =
        i16::try_from(libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR).map_err(io::Error::other)?;
    flags_field[..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the call reads and writes one `struct ifreq`, which is the size of `request`.
    match unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The first words of a file. What is stored in them outlives this process, without a system call.
pub struct SharedWords<const N: usize>(usize);

impl<const N: usize> SharedWords<N> {
    pub fn map(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() < N as u64 * 8 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address that the kernel picks.
        let start =
            unsafe { rustix::mm::mmap(std::ptr::null_mut(), N * 8, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self(start.expose_provenance()))
    }

    pub fn words(&self) -> &[AtomicU64; N] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only used through atomics.
        unsafe { &*std::ptr::with_exposed_provenance(self.0) }
    }
}

impl<const N: usize> Drop for SharedWords<N> {
    fn drop(&mut self) {
        // SAFETY: `map` made this mapping, and no borrow of it is left.
        let _ = unsafe { rustix::mm::munmap(std::ptr::with_exposed_provenance_mut(self.0), N * 8) };
    }
}
