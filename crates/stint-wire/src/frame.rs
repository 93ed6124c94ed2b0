//! Framing: one kind byte, a big-endian `u32` length, then that many bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const HEADER_BYTES: usize = 5;
/// The largest payload. A reader refuses more before it allocates, because a guest is untrusted.
pub const MAX_PAYLOAD_BYTES: usize = 4 << 20;
/// The size that senders cut bulk data into.
pub const CHUNK_BYTES: usize = 64 << 10;

const OFFSET_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    /// One JSON value.
    Message(Vec<u8>),
    /// Bulk bytes. An empty frame ends a body.
    Data(Vec<u8>),
    /// Process output, at an offset in the one sequence that both streams share.
    Output { stream: Stream, offset: u64, bytes: Vec<u8> },
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the connection closed")]
    Closed,
    #[error("a frame of {0} bytes is over the limit of {MAX_PAYLOAD_BYTES}")]
    TooLarge(usize),
    #[error("a frame is malformed or out of turn")]
    Malformed,
    #[error("a message is not the JSON expected")]
    Json(#[from] serde_json::Error),
    #[error("the connection failed")]
    Io(#[source] io::Error),
}

impl From<io::Error> for FrameError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl Frame {
    pub fn message(value: &impl Serialize) -> Result<Self, FrameError> {
        Ok(Self::Message(serde_json::to_vec(value)?))
    }

    /// The value in a message frame. Any other frame is out of turn.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FrameError> {
        match self {
            Self::Message(json) => Ok(serde_json::from_slice(json)?),
            _ => Err(FrameError::Malformed),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, FrameError> {
        let (kind, offset, bytes) = match self {
            Self::Message(bytes) => (0, None, bytes),
            Self::Data(bytes) => (1, None, bytes),
            Self::Output { stream: Stream::Stdout, offset, bytes } => (2, Some(offset), bytes),
            Self::Output { stream: Stream::Stderr, offset, bytes } => (3, Some(offset), bytes),
        };
        let length = bytes.len() + offset.map_or(0, |_| OFFSET_BYTES);
        let declared = u32::try_from(length).ok().filter(|_| length <= MAX_PAYLOAD_BYTES);
        let mut encoded = Vec::with_capacity(HEADER_BYTES + length);
        encoded.push(kind);
        encoded.extend(declared.ok_or(FrameError::TooLarge(length))?.to_be_bytes());
        encoded.extend(offset.into_iter().flat_map(|offset| offset.to_be_bytes()));
        encoded.extend_from_slice(bytes);
        Ok(encoded)
    }

    /// How many bytes follow this header.
    pub fn payload_length(header: [u8; HEADER_BYTES]) -> Result<usize, FrameError> {
        let [_, length @ ..] = header;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_PAYLOAD_BYTES { Err(FrameError::TooLarge(length)) } else { Ok(length) }
    }

    pub fn decode(header: [u8; HEADER_BYTES], mut payload: Vec<u8>) -> Result<Self, FrameError> {
        let stream = match header[0] {
            0 => return Ok(Self::Message(payload)),
            1 => return Ok(Self::Data(payload)),
            2 => Stream::Stdout,
            3 => Stream::Stderr,
            _ => return Err(FrameError::Malformed),
        };
        let offset = u64::from_be_bytes(*payload.first_chunk().ok_or(FrameError::Malformed)?);
        payload.drain(..OFFSET_BYTES);
        Ok(Self::Output { stream, offset, bytes: payload })
    }

    pub fn read(reader: &mut impl Read) -> Result<Self, FrameError> {
        let mut header = [0; HEADER_BYTES];
        reader.read_exact(&mut header)?;
        let mut payload = vec![0; Self::payload_length(header)?];
        reader.read_exact(&mut payload)?;
        Self::decode(header, payload)
    }

    pub fn write(&self, writer: &mut impl Write) -> Result<(), FrameError> {
        Ok(writer.write_all(&self.encode()?)?)
    }
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

    use super::{Frame, FrameError, HEADER_BYTES};

    impl Frame {
        /// Not cancel-safe: dropping the future midway loses the connection's place.
        pub async fn receive(reader: &mut (impl AsyncRead + Unpin)) -> Result<Self, FrameError> {
            let mut header = [0; HEADER_BYTES];
            reader.read_exact(&mut header).await?;
            let mut payload = vec![0; Self::payload_length(header)?];
            reader.read_exact(&mut payload).await?;
            Self::decode(header, payload)
        }

        pub async fn send(&self, writer: &mut (impl AsyncWrite + Unpin)) -> Result<(), FrameError> {
            Ok(writer.write_all(&self.encode()?).await?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_round_trips() {
        for frame in [
            Frame::Message(b"{}".to_vec()),
            Frame::Data(Vec::new()),
            Frame::Output { stream: Stream::Stdout, offset: 0, bytes: Vec::new() },
            Frame::Output { stream: Stream::Stderr, offset: u64::MAX, bytes: b"\xff".to_vec() },
        ] {
            assert_eq!(Frame::read(&mut frame.encode().unwrap().as_slice()).unwrap(), frame);
        }
    }

    #[test]
    fn hostile_frames_are_refused() {
        let read = |mut bytes: &[u8]| Frame::read(&mut bytes).unwrap_err();
        assert!(matches!(read(&[1, 255, 255, 255, 255]), FrameError::TooLarge(_)));
        assert!(matches!(read(&[9, 0, 0, 0, 0]), FrameError::Malformed));
        assert!(matches!(read(&[2, 0, 0, 0, 1, 7]), FrameError::Malformed));
        assert!(matches!(read(&[1, 0, 0, 0, 2, 7]), FrameError::Closed));
    }
}
