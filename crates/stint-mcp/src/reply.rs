//! What a call gives back: text, images, and notes about them.

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock};

use crate::failure::Failure;

/// For all the images of one reply. Clients refuse an event of over 1 MiB, and base64 adds a third.
pub const IMAGE_BYTES: usize = 600 << 10;
const MAX_IMAGES: usize = 8;

#[derive(Default)]
pub struct Reply {
    content: Vec<ContentBlock>,
    /// Kept apart from what the sandbox wrote, and shown last.
    notes: Vec<String>,
    images: usize,
    image_bytes: usize,
}

impl Reply {
    pub fn text(&mut self, text: impl Into<String>) {
        let text = text.into();
        // Some models' APIs refuse a block that is blank.
        if !text.trim().is_empty() {
            self.content.push(ContentBlock::text(text));
        }
    }

    pub fn note(&mut self, note: impl AsRef<str>) {
        self.notes.push(format!("[{}]", note.as_ref()));
    }

    /// The size of the largest image that still fits.
    pub fn image_room(&self) -> usize {
        if self.images < MAX_IMAGES { IMAGE_BYTES - self.image_bytes } else { 0 }
    }

    /// False if the bytes do not fit, or are not of a type that models take.
    pub fn image(&mut self, bytes: &[u8]) -> bool {
        let Some(kind) = image_type(bytes).filter(|_| bytes.len() <= self.image_room()) else { return false };
        self.content.push(ContentBlock::image(BASE64_STANDARD.encode(bytes), kind));
        self.images += 1;
        self.image_bytes += bytes.len();
        true
    }

    /// A failure comes first, and keeps what the tool had to show by then.
    pub fn finish(mut self, outcome: Result<(), Failure>) -> CallToolResult {
        let notes = self.notes.join("\n");
        self.text(notes);
        match outcome {
            Ok(()) => CallToolResult::success(self.content),
            Err(failure) => {
                self.content.insert(0, ContentBlock::text(failure.to_string()));
                CallToolResult::error(self.content)
            }
        }
    }
}

/// Goes by the first bytes, because a model's API refuses an image that is not of its declared type.
pub fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// A path or a name that the sandbox chose, in a form that cannot pass for another line.
pub fn printable(text: &str) -> String {
    if text.contains(char::is_control) { format!("{text:?}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_share_one_allowance_and_must_be_images() {
        let jpeg = |bytes| [&[0xff, 0xd8, 0xff][..], &vec![0; bytes - 3]].concat();
        let mut reply = Reply::default();
        assert!(!reply.image(b"<svg/>"));
        assert!(reply.image(&jpeg(IMAGE_BYTES - 100)));
        assert!(!reply.image(&jpeg(101)));
        assert_eq!((0..10).filter(|_| reply.image(&jpeg(3))).count(), MAX_IMAGES - 1);
    }
}
