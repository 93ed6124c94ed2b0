//! A BPF program that hands TCP connections for any address and port to one listener.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use stint_wire::network::GUEST_ADDRESS;

use super::DNS_PORT;
use crate::sys::{self, Instruction};

const MOST_SANDBOXES: u32 = 16_384;

/// One map of listeners, and a program for each entry. Loading one is slow, so programs are used again.
pub struct Steering {
    listeners: OwnedFd,
    loaded: AtomicU32,
    idle: Mutex<Vec<Program>>,
    /// An empty namespace with a program attached. The first attachment on a machine, and the end of the
    /// last, make the kernel patch its own code; this keeps that out of every sandbox's start and end.
    _anchor: (File, OwnedFd),
}

struct Program {
    index: u32,
    fd: OwnedFd,
}

/// Steers until it is dropped.
pub struct Attachment {
    link: Option<(OwnedFd, Program)>,
    steering: Arc<Steering>,
}

impl Steering {
    pub fn new() -> io::Result<Arc<Self>> {
        let listeners = sys::create_socket_map(MOST_SANDBOXES)?;
        let empty = std::thread::spawn(|| {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        });
        let empty = empty.join().map_err(|_| io::ErrorKind::Other)??;
        let first = sys::load_lookup_program(&program(listeners.as_fd(), 0))?;
        let link = sys::attach_lookup_program(first.as_fd(), empty.as_fd())?;
        Ok(Arc::new(Self {
            listeners,
            loaded: AtomicU32::new(1),
            idle: Mutex::default(),
            _anchor: (empty, link),
        }))
    }

    pub fn attach(self: &Arc<Self>, namespace: BorrowedFd, listener: BorrowedFd) -> io::Result<Attachment> {
        let idle = self.idle.lock().pop();
        let program = idle.map_or_else(|| self.load(), Ok)?;
        let linked = sys::store_socket(self.listeners.as_fd(), program.index, listener)
            .and_then(|()| sys::attach_lookup_program(program.fd.as_fd(), namespace));
        match linked {
            Ok(link) => Ok(Attachment { link: Some((link, program)), steering: self.clone() }),
            Err(error) => {
                self.idle.lock().push(program);
                Err(error)
            }
        }
    }

    fn load(&self) -> io::Result<Program> {
        let index = self.loaded.fetch_add(1, Ordering::Relaxed);
        Ok(Program { index, fd: sys::load_lookup_program(&program(self.listeners.as_fd(), index))? })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Some((link, program)) = self.link.take() {
            drop(link);
            self.steering.idle.lock().push(program);
        }
    }
}

const LOAD_WORD: u8 = 0x61;
const LOAD_WIDE: u8 = 0x18;
const STORE_WORD: u8 = 0x62;
const COPY: u8 = 0xbf;
const SET: u8 = 0xb7;
const ADD: u8 = 0x07;
const SHIFT_RIGHT: u8 = 0x77;
const FROM_BIG_ENDIAN: u8 = 0xdc;
const IF_WORD_IS: u8 = 0x16;
const IF_WORD_IS_NOT: u8 = 0x56;
const IF_IS: u8 = 0x15;
const GO_TO: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// Offsets in `struct bpf_sk_lookup`.
const FAMILY: i16 = 8;
const PROTOCOL: i16 = 12;
const ADDRESS: i16 = 40;
const PORT: i16 = 60;

const MAP_LOOKUP: u32 = 1;
const SOCKET_RELEASE: u32 = 86;
const SOCKET_ASSIGN: u32 = 124;
const IS_MAP: u8 = 1;
const FRAME: u8 = 10;

/// Jump targets, which become distances once the program is whole.
const PASS: i16 = i16::MAX;
const REFUSE: i16 = i16::MAX - 1;

/// The guest's own addresses and DNS are left to the kernel. Other UDP is refused, and other TCP steered.
fn program(listeners: BorrowedFd, index: u32) -> Vec<Instruction> {
    let op = |code, to: u8, from: u8, offset, immediate| Instruction {
        code,
        registers: to | from << 4,
        offset,
        immediate,
    };
    let mut program = vec![
        op(COPY, 6, 1, 0, 0),
        op(LOAD_WORD, 2, 6, FAMILY, 0),
        op(IF_WORD_IS_NOT, 2, 0, PASS, libc::AF_INET.unsigned_abs()),
        op(LOAD_WORD, 2, 6, ADDRESS, 0),
        op(FROM_BIG_ENDIAN, 2, 0, 0, 32),
        op(IF_WORD_IS, 2, 0, PASS, GUEST_ADDRESS.to_bits()),
        op(SHIFT_RIGHT, 2, 0, 0, 24),
        op(IF_WORD_IS, 2, 0, PASS, 127),
        op(LOAD_WORD, 2, 6, PROTOCOL, 0),
        op(IF_WORD_IS, 2, 0, 3, libc::IPPROTO_TCP.unsigned_abs()),
        // UDP.
        op(LOAD_WORD, 2, 6, PORT, 0),
        op(IF_WORD_IS, 2, 0, PASS, DNS_PORT.into()),
        op(GO_TO, 0, 0, REFUSE, 0),
        // TCP: find the listener.
        op(STORE_WORD, FRAME, 0, -4, index),
        op(COPY, 2, FRAME, 0, 0),
        op(ADD, 2, 0, 0, (-4_i32).cast_unsigned()),
        op(LOAD_WIDE, 1, IS_MAP, 0, sys::number(listeners)),
        op(0, 0, 0, 0, 0),
        op(CALL, 0, 0, 0, MAP_LOOKUP),
        op(IF_IS, 0, 0, REFUSE, 0),
        // Give it the connection.
        op(COPY, 7, 0, 0, 0),
        op(COPY, 1, 6, 0, 0),
        op(COPY, 2, 7, 0, 0),
        op(SET, 3, 0, 0, 0),
        op(CALL, 0, 0, 0, SOCKET_ASSIGN),
        op(COPY, 1, 7, 0, 0),
        op(CALL, 0, 0, 0, SOCKET_RELEASE),
        // PASS.
        op(SET, 0, 0, 0, 1),
        op(EXIT, 0, 0, 0, 0),
        // REFUSE.
        op(SET, 0, 0, 0, 0),
        op(EXIT, 0, 0, 0, 0),
    ];
    for (following, instruction) in (0..).zip(program.iter_mut().rev()) {
        match instruction.offset {
            PASS => instruction.offset = following - 4,
            REFUSE => instruction.offset = following - 2,
            _ => {}
        }
    }
    program
}
