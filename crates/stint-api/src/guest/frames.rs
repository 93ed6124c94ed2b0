//! Reading frames in a way that can be interrupted and taken up again.

use bytes::{Buf, BytesMut};
use stint_wire::frame::{Frame, FrameError, HEADER_BYTES};
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES: usize = 4 << 10;

pub struct Frames<R> {
    reader: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: BytesMut::new() }
    }

    /// Cancel-safe, unlike `Frame::receive`.
    pub async fn next(&mut self) -> Result<Frame, FrameError> {
        self.fill(HEADER_BYTES).await?;
        let header = *self.buffer.first_chunk().ok_or(FrameError::Closed)?;
        let end = HEADER_BYTES + Frame::payload_length(header)?;
        self.fill(end).await?;
        let payload = self.buffer[HEADER_BYTES..end].to_vec();
        self.buffer.advance(end);
        Frame::decode(header, payload)
    }

    async fn fill(&mut self, length: usize) -> Result<(), FrameError> {
        while self.buffer.len() < length {
            self.buffer.reserve((length - self.buffer.len()).max(READ_BYTES));
            if self.reader.read_buf(&mut self.buffer).await? == 0 {
                return Err(FrameError::Closed);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_read_that_is_given_up_loses_nothing() {
        let (mut guest, server) = tokio::io::duplex(64);
        let (mut frames, frame) = (Frames::new(server), Frame::Data(b"bytes".to_vec()));
        for byte in frame.encode().unwrap() {
            assert!(frames.next().now_or_never().is_none());
            guest.write_all(&[byte]).await.unwrap();
        }
        assert_eq!(frames.next().await.unwrap(), frame);

        guest.write_all(&[1, 255, 255, 255, 255]).await.unwrap();
        assert!(matches!(frames.next().await, Err(FrameError::TooLarge(_))));
    }
}
