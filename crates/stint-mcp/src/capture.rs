//! Output of any length, of which a model is shown the start and the end.

use std::collections::VecDeque;

/// How much of the start is held, to be saved if the output is cut. It is the most that one write takes.
pub const SAVED_BYTES: usize = 1 << 20;

pub struct Capture {
    shown_bytes: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    total: u64,
}

#[derive(Debug, PartialEq)]
pub enum Shown {
    Whole(String),
    Cut { head: String, left_out: u64, first_cut_line: usize, tail: String },
}

impl Capture {
    /// `shown_bytes` may not be over [`SAVED_BYTES`].
    pub fn new(shown_bytes: usize) -> Self {
        Self { shown_bytes, start: Vec::new(), end: VecDeque::new(), total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.start.extend(&bytes[..bytes.len().min(SAVED_BYTES - self.start.len())]);
        let half = self.shown_bytes / 2;
        self.end.extend(&bytes[bytes.len().saturating_sub(half)..]);
        self.end.drain(..self.end.len().saturating_sub(half));
    }

    /// Adds text that starts on a line of its own.
    pub fn push_section(&mut self, text: &str) {
        if !text.is_empty() && self.end.back().is_some_and(|last| *last != b'\n') {
            self.push(b"\n");
        }
        self.push(text.as_bytes());
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn into_saved(self) -> Vec<u8> {
        self.start
    }

    /// Cuts fall between lines, unless that would waste over half of the room.
    pub fn shown(&self) -> Shown {
        if self.total <= self.shown_bytes as u64 {
            return Shown::Whole(String::from_utf8_lossy(&self.start).into_owned());
        }
        let (half, is_newline) = (self.shown_bytes / 2, |byte: &u8| *byte == b'\n');
        let after_line = self.start[..half].iter().rposition(is_newline).map(|at| at + 1);
        let head_end = after_line.filter(|end| *end > half / 2);
        let head = &self.start[..head_end.unwrap_or_else(|| character_start(&self.start, half))];

        let end = Vec::from(self.end.clone());
        let after_line = end.iter().position(is_newline).map(|at| at + 1).filter(|start| *start < half / 2);
        let tail = &end
            [after_line.unwrap_or_else(|| end.iter().take(3).take_while(|byte| continues(**byte)).count())..];
        Shown::Cut {
            head: String::from_utf8_lossy(head).into_owned(),
            left_out: self.total - (head.len() + tail.len()) as u64,
            first_cut_line: head.iter().filter(|byte| is_newline(byte)).count() + 1,
            tail: String::from_utf8_lossy(tail).into_owned(),
        }
    }
}

/// Whether a byte of UTF-8 is not the first of its character.
fn continues(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// Where the character that holds `bytes[at]` starts.
pub fn character_start(bytes: &[u8], at: usize) -> usize {
    (at.saturating_sub(3)..=at).rev().find(|start| !continues(bytes[*start])).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn what_is_shown_and_what_is_left_out_add_up(text in "[aé€😀\n]{0,200}", limit in 16..200_usize, chunk in 1..50_usize) {
            let mut capture = Capture::new(limit);
            text.as_bytes().chunks(chunk).for_each(|bytes| capture.push(bytes));
            match capture.shown() {
                Shown::Whole(whole) => prop_assert!(whole == text && text.len() <= limit),
                Shown::Cut { head, left_out, first_cut_line, tail } => {
                    prop_assert!(text.starts_with(&head) && text.ends_with(&tail));
                    prop_assert!(head.len() + tail.len() <= limit && left_out > 0);
                    prop_assert_eq!((head.len() + tail.len()) as u64 + left_out, text.len() as u64);
                    prop_assert_eq!(first_cut_line, head.matches('\n').count() + 1);
                }
            }
        }
    }

    #[test]
    fn memory_does_not_grow_with_the_output() {
        let mut capture = Capture::new(1_024);
        (0..3).for_each(|_| capture.push(&vec![b'x'; SAVED_BYTES - 1]));
        assert_eq!((capture.start.len(), capture.end.len()), (SAVED_BYTES, 512));
    }
}
