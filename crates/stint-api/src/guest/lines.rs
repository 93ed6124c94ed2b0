//! Cuts a watch's output into lines.

use std::mem;

use stint_wire::watch::Line;

#[derive(Debug, PartialEq)]
pub enum Record {
    Line(Line),
    /// This many bytes are no longer retained, or are no whole line.
    Lost(u64),
}

/// The cursor only ever rests between two lines.
pub struct Lines {
    pub records: Vec<(Record, u64)>,
    pub cursor: u64,
    partial: Vec<u8>,
}

impl Lines {
    pub fn at(cursor: u64) -> Self {
        Self { records: Vec::new(), cursor, partial: Vec::new() }
    }

    pub fn position(&self) -> u64 {
        self.cursor + self.partial.len() as u64
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if !piece.ends_with(b"\n") {
                continue;
            }
            match serde_json::from_slice(&self.partial) {
                Ok(line) => {
                    self.cursor += mem::take(&mut self.partial).len() as u64;
                    self.records.push((Record::Line(line), self.cursor));
                }
                Err(_) => self.skip(0),
            }
        }
    }

    /// Gives up the line that was begun, and this many bytes after it.
    pub fn skip(&mut self, bytes: u64) {
        let lost = mem::take(&mut self.partial).len() as u64 + bytes;
        self.cursor += lost;
        match self.records.last_mut() {
            Some((Record::Lost(earlier), cursor)) => (*earlier, *cursor) = (*earlier + lost, self.cursor),
            _ if lost > 0 => self.records.push((Record::Lost(lost), self.cursor)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_part_of_a_line_or_counted_as_lost_however_it_is_cut() {
        let text = b"{\"limit\":1}\n{\"limit\":2}\n{\"lim";
        for (gap, cut) in (0..=12).flat_map(|gap| (gap..=text.len()).map(move |cut| (gap, cut))) {
            let mut lines = Lines::at(100);
            lines.skip(gap as u64);
            lines.push(&text[gap..cut]);
            lines.push(&text[cut..]);
            let first = if gap == 0 { Record::Line(Line::Limit(1)) } else { Record::Lost(12) };
            assert_eq!(lines.records, [(first, 112), (Record::Line(Line::Limit(2)), 124)]);
            assert_eq!((lines.cursor, lines.position()), (124, 129));
        }
    }
}
