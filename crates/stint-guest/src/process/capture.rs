//! Reads one of a process's two output streams.

use rustix::event::epoll::EventFlags;
use stint_wire::frame::{CHUNK_BYTES, Stream};

use super::output::Output;
use crate::poller::{Key, Read, Source, Watched, read_some};

/// More than the kernel buffers for a pty, which cannot be asked how much it holds.
const PTY_BUFFER_BYTES: u64 = 256 << 10;

pub struct Capture {
    stream: Stream,
    source: Option<Watched>,
    /// How many more bytes to keep.
    allowance: u64,
    pub truncated: bool,
}

impl Capture {
    pub fn new(stream: Stream, source: Option<Watched>, limit: Option<u64>) -> Self {
        Self { stream, source, allowance: limit.unwrap_or(u64::MAX), truncated: false }
    }

    pub fn source(&self) -> Option<&Watched> {
        self.source.as_ref()
    }

    /// Reads once, and returns the number of bytes.
    pub fn read(&mut self, output: &mut Output, keep_from: Option<u64>) -> u64 {
        match self.source.as_ref().map_or(Read::Ended, |source| read_some(source, CHUNK_BYTES)) {
            Read::Bytes(bytes) => {
                let kept = bytes.len().min(usize::try_from(self.allowance).unwrap_or(usize::MAX));
                self.allowance -= kept as u64;
                self.truncated |= kept < bytes.len();
                output.push(self.stream, &bytes[..kept], keep_from);
                return bytes.len() as u64;
            }
            Read::Ended => self.close(),
            Read::Later => {}
        }
        0
    }

    /// Reads what the process wrote before it ended, however fast its children go on writing.
    /// Returns the stream if one of them still has it open.
    pub fn finish(&mut self, output: &mut Output, keep_from: Option<u64>, is_pty: bool) -> Option<Watched> {
        let source = self.source.as_ref()?;
        let owed = if is_pty { PTY_BUFFER_BYTES } else { rustix::io::ioctl_fionread(source).unwrap_or(0) };
        let mut taken = 0;
        while taken <= owed
            && let count @ 1.. = self.read(output, keep_from)
        {
            taken += count;
        }
        self.source.take()
    }

    pub fn close(&mut self) {
        self.source = None;
    }

    pub fn watch(&mut self, key: Key, wanted: bool) {
        let name = if self.stream == Stream::Stdout { Source::Stdout } else { Source::Stderr };
        match &mut self.source {
            Some(source) if wanted => source.watch(name, key, EventFlags::IN),
            Some(source) => source.unwatch(),
            None => {}
        }
    }
}
