//! A process's standard input: what it has been given, and what it has yet to read.

use std::collections::VecDeque;
use std::ops::Range;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use stint_wire::guest::ErrorCode;

use crate::failure::{Outcome, failure};
use crate::poller::{Key, Source, Watched};

const MAX_PENDING_BYTES: usize = 1 << 20;
const END_OF_FILE: u8 = 0x04;

pub struct Stdin {
    sink: Option<Watched>,
    is_terminal: bool,
    pending: VecDeque<u8>,
    mid_line: bool,
    open: bool,
    offset: u64,
}

impl Stdin {
    pub fn new(sink: Option<Watched>, is_terminal: bool) -> Self {
        Self { open: sink.is_some(), sink, is_terminal, pending: VecDeque::new(), mid_line: false, offset: 0 }
    }

    pub fn sink(&self) -> Option<&Watched> {
        self.sink.as_ref()
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < MAX_PENDING_BYTES
    }

    /// Gives the whole input at once.
    pub fn supply(&mut self, body: Vec<u8>) {
        self.offset = body.len() as u64;
        self.mid_line = body.last().is_some_and(|&byte| byte != b'\n');
        self.pending = body.into();
        self.finish();
    }

    /// Takes what fits of a body that starts at `offset`, and returns how far that got.
    pub fn write(&mut self, offset: Option<u64>, body: &[u8], eof: bool) -> Outcome<u64> {
        let offset = offset.unwrap_or(self.offset);
        let room = MAX_PENDING_BYTES.saturating_sub(self.pending.len());
        let Some(fresh) = fresh_part(self.offset, offset, body.len(), room) else {
            let message =
                format!("The input has {} bytes so far. Write from there, not {offset}.", self.offset);
            return Err(failure(ErrorCode::OffsetMismatch, message));
        };
        if !self.open && fresh.start < body.len() {
            let message = "The process's input is closed. To write to a process, start it with a stdin pipe.";
            return Err(failure(ErrorCode::StdinClosed, message));
        }
        self.offset += fresh.len() as u64;
        self.enqueue(&body[fresh.clone()]);
        if eof && self.open && fresh.end == body.len() {
            self.finish();
        }
        Ok(offset + fresh.end as u64)
    }

    /// Queues bytes outside the sequence of offsets, as for keys typed at a terminal.
    pub fn enqueue(&mut self, bytes: &[u8]) {
        if let (Some(&last), Some(_)) = (bytes.last(), &self.sink) {
            self.mid_line = last != b'\n' && last != b'\r';
            self.pending.extend(bytes);
        }
    }

    fn finish(&mut self) {
        self.open = false;
        if self.is_terminal {
            // In the middle of a line, the first of these only sends the line.
            self.enqueue(&[END_OF_FILE; 2][..=usize::from(self.mid_line)]);
        }
    }

    pub fn close(&mut self) {
        (self.sink, self.pending, self.open) = (None, VecDeque::new(), false);
    }

    pub fn flush(&mut self, key: Key) {
        let Some(sink) = &mut self.sink else { return };
        while !self.pending.is_empty() {
            match rustix::io::write(&*sink, self.pending.as_slices().0) {
                Ok(count @ 1..) => drop(self.pending.drain(..count)),
                Ok(0) | Err(Errno::AGAIN | Errno::INTR) => {
                    return sink.watch(Source::Stdin, key, EventFlags::OUT);
                }
                Err(_) => return self.close(),
            }
        }
        sink.unwatch();
        self.pending = VecDeque::new();
        if !self.open && !self.is_terminal {
            self.close();
        }
    }
}

/// The part of a body at `offset` that is new and fits, or `None` if it would leave a gap.
fn fresh_part(taken: u64, offset: u64, length: usize, room: usize) -> Option<Range<usize>> {
    let resent = usize::try_from(taken.checked_sub(offset)?).unwrap_or(usize::MAX).min(length);
    Some(resent..length.min(resent + room))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn resends_and_partial_writes_deliver_each_byte_once(
            writes in proptest::collection::vec((0..60usize, 0..30usize, 0..30usize), 0..40),
        ) {
            let mut taken = Vec::new();
            for (offset, length, room) in writes {
                let before = taken.len();
                let fresh = fresh_part(before as u64, offset as u64, length, room);
                prop_assert_eq!(fresh.is_none(), offset > before);
                if let Some(fresh) = fresh {
                    taken.extend(fresh.map(|index| offset + index));
                    prop_assert_eq!(taken.len(), (offset + length).clamp(before, before + room));
                }
            }
            prop_assert!(taken.iter().copied().eq(0..taken.len()));
        }
    }
}
