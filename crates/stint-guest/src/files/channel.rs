//! A worker's connection, with blocking I/O.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::{ErrorCode, Failure, Reply};

use crate::failure::{Context, Outcome, failure};

pub struct Channel(UnixStream);

impl Channel {
    pub fn new(socket: BorrowedFd<'_>) -> io::Result<Self> {
        let stream = UnixStream::from(socket.try_clone_to_owned()?);
        stream.set_nonblocking(false)?;
        Ok(Self(stream))
    }

    pub fn reply(&mut self, reply: &Reply) -> Outcome<()> {
        let sent = Frame::message(reply).and_then(|frame| frame.write(&mut self.0));
        sent.map_err(io::Error::other).cannot("send", "the reply")
    }

    /// Reads on until the caller hangs up, so that one still sending a body gets to hear why.
    pub fn fail(mut self, failure: Failure) {
        if self.reply(&Reply::Failed(failure)).is_ok() && self.0.shutdown(Shutdown::Write).is_ok() {
            let _ = io::copy(&mut self.0, &mut io::sink());
        }
    }

    /// The body that follows the request. Reading it fails if it is cut short.
    pub fn body(&mut self) -> impl Read {
        BodyReader { stream: &mut self.0, frame: Cursor::default(), ended: false }
    }

    pub fn whole_body(&mut self, limit: u64) -> Outcome<Vec<u8>> {
        let mut bytes = Vec::new();
        self.body().take(limit + 1).read_to_end(&mut bytes).cannot("receive", "the body")?;
        if bytes.len() as u64 > limit {
            return Err(failure(
                ErrorCode::SizeExceeded,
                format!("The body is over {limit} bytes. Send it in parts."),
            ));
        }
        Ok(bytes)
    }

    /// Sends what `produce` writes as a body, which is closed only if it succeeds.
    pub fn send_body(&mut self, produce: impl FnOnce(&mut dyn Write) -> Outcome<()>) -> Outcome<()> {
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, BodyWriter(&mut self.0));
        produce(&mut writer)?;
        writer.flush().cannot("send", "the body")?;
        Frame::Data(Vec::new()).write(writer.get_mut().0).map_err(io::Error::other).cannot("send", "the body")
    }
}

struct BodyReader<'a> {
    stream: &'a mut UnixStream,
    frame: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for BodyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.frame.position() == self.frame.get_ref().len() as u64 {
            let Frame::Data(bytes) = Frame::read(self.stream).map_err(io::Error::other)? else {
                return Err(io::Error::other("a body may hold only data frames"));
            };
            self.ended = bytes.is_empty();
            self.frame = Cursor::new(bytes);
        }
        self.frame.read(buffer)
    }
}

struct BodyWriter<'a>(&'a mut UnixStream);

impl Write for BodyWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK_BYTES);
        if length > 0 {
            Frame::Data(bytes[..length].to_vec()).write(self.0).map_err(io::Error::other)?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
