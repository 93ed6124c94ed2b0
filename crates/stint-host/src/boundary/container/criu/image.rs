//! CRIU's image files: two magic numbers, and then messages, each after its length.

use std::io;

use super::protobuf::Message;

pub struct Image {
    magic: [u8; 8],
    pub entries: Vec<Message>,
}

impl Image {
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let (magic, mut rest) = bytes.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut entries = Vec::new();
        while let Some((length, after)) = rest.split_first_chunk() {
            let entry;
            let length = u32::from_ne_bytes(*length) as usize;
            (entry, rest) = after.split_at_checked(length).ok_or(io::ErrorKind::UnexpectedEof)?;
            entries.push(Message(entry.to_vec()));
        }
        Ok(Self { magic: *magic, entries })
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = self.magic.to_vec();
        for Message(entry) in &self.entries {
            bytes.extend(u32::try_from(entry.len()).map_err(io::Error::other)?.to_ne_bytes());
            bytes.extend(entry);
        }
        Ok(bytes)
    }
}
