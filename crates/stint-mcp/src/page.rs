//! A range of lines from a file of any size.

use crate::capture::character_start;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cut {
    BeforeLine,
    /// The page's first line is longer than a page.
    WithinLine,
}

pub struct Page {
    first_line: u64,
    max_lines: u64,
    max_bytes: usize,
    /// Where in `text` the present line starts.
    line_start: usize,
    pub text: Vec<u8>,
    /// The line that the next byte belongs to, from 1.
    pub line: u64,
    /// Set once the page is full and more of the file follows.
    pub cut: Option<Cut>,
}

impl Page {
    pub fn new(first_line: u64, max_lines: u64, max_bytes: usize) -> Self {
        Self { first_line, max_lines, max_bytes, line_start: 0, text: Vec::new(), line: 1, cut: None }
    }

    /// Takes the next bytes of the file.
    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.cut.is_some() {
                return;
            }
            if self.line >= self.first_line {
                self.take(piece);
            }
            if self.cut.is_none() && piece.ends_with(b"\n") {
                (self.line, self.line_start) = (self.line + 1, self.text.len());
            }
        }
    }

    fn take(&mut self, piece: &[u8]) {
        self.text.extend(piece);
        let is_too_long = self.text.len() > self.max_bytes;
        if is_too_long && self.line == self.first_line {
            self.text.truncate(character_start(&self.text, self.max_bytes));
            self.cut = Some(Cut::WithinLine);
        } else if is_too_long || self.line - self.first_line >= self.max_lines {
            self.text.truncate(self.line_start);
            self.cut = Some(Cut::BeforeLine);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn pages_put_together_are_the_file(text in "([aé]{0,7}\n){0,30}a{0,3}", lines in 1..9_u64, bytes in 16..60_usize, chunk in 1..40_usize) {
            let (mut read, mut first) = (Vec::new(), 1);
            loop {
                let mut page = Page::new(first, lines, bytes);
                text.as_bytes().chunks(chunk).for_each(|piece| page.push(piece));
                prop_assert!(page.text.len() <= bytes && page.line - first <= lines);
                read.extend(page.text);
                let Some(cut) = page.cut else { break };
                prop_assert!(cut == Cut::BeforeLine && page.line > first);
                first = page.line;
            }
            prop_assert_eq!(read, text.into_bytes());
        }
    }

    #[test]
    fn a_line_longer_than_a_page_is_cut_between_characters() {
        let mut page = Page::new(2, 10, 5);
        page.push("skipped\nééééé\nnext\n".as_bytes());
        assert_eq!((page.text.as_slice(), page.line, page.cut), ("éé".as_bytes(), 2, Some(Cut::WithinLine)));
    }
}
