//! A parcel on the connection to the server: data frames, of which an empty one is the last.

use std::io::{self, Cursor, Read, Write};
use std::os::unix::net::UnixStream;

use stint_wire::frame::{CHUNK_BYTES, Frame, FrameError};

use super::format::broken;

pub struct Sender<'a>(pub &'a UnixStream);

impl Sender<'_> {
    pub fn finish(mut self) -> io::Result<()> {
        Frame::Data(Vec::new()).write(&mut self.0).map_err(broken)
    }
}

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !piece.is_empty() {
            Frame::Data(piece.to_vec()).write(&mut self.0).map_err(broken)?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Ends only at the empty frame, which the server sends once it has checked the whole.
pub struct Receiver<'a> {
    stream: &'a UnixStream,
    piece: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<'a> Receiver<'a> {
    pub fn new(stream: &'a UnixStream) -> Self {
        Self { stream, piece: Cursor::default(), has_ended: false }
    }
}

impl Read for Receiver<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.has_ended && self.piece.position() == self.piece.get_ref().len() as u64 {
            let Frame::Data(bytes) = Frame::read(&mut self.stream).map_err(broken)? else {
                return Err(broken(FrameError::Malformed));
            };
            (self.has_ended, self.piece) = (bytes.is_empty(), Cursor::new(bytes));
        }
        self.piece.read(buffer)
    }
}
