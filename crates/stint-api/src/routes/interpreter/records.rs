//! Separates a runner's records from the output that they travel in, which keeps the two in order.
//!
//! A record is the lines `open KIND`, any number of `data BYTES`, and `close`. Each line follows a mark:
//! the byte 0x1e, the cell's id and a space. A line is short enough for a pipe to take whole, so other
//! writers can come between lines but not into one.

const MAX_LINE_BYTES: usize = 4_096;
/// Runners send 4 MiB of values at most.
const MAX_RECORD_BYTES: usize = 5 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Output(Vec<u8>),
    Record { kind: String, body: Vec<u8> },
}

pub struct Splitter {
    mark: Vec<u8>,
    /// The start of a line, or of what may be a mark.
    pending: Vec<u8>,
    open: Option<(String, Vec<u8>)>,
    /// After a gap, how many bytes may still be the rest of a line.
    doubtful: usize,
    /// What was in a gap, or in a record that could not be completed.
    pub lost_bytes: u64,
}

impl Splitter {
    pub fn new(cell_id: &str) -> Self {
        let mark = format!("\x1e{cell_id} ").into_bytes();
        Self { mark, pending: Vec::new(), open: None, doubtful: 0, lost_bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Vec<Part> {
        let mut input = std::mem::take(&mut self.pending);
        input.extend_from_slice(self.after_doubt(bytes));
        let (mut rest, mut parts) = (input.as_slice(), Vec::new());
        loop {
            let could_be_mark = |at: &usize| rest[*at..].iter().zip(&self.mark).all(|(a, b)| a == b);
            let (output, line) = rest.split_at((0..rest.len()).find(could_be_mark).unwrap_or(rest.len()));
            parts.extend((!output.is_empty()).then(|| Part::Output(output.to_vec())));
            rest = match line.iter().take(MAX_LINE_BYTES).position(|byte| *byte == b'\n') {
                Some(end) => {
                    parts.extend(self.take(&line[self.mark.len()..end]));
                    &line[end + 1..]
                }
                None if line.len() >= MAX_LINE_BYTES => {
                    self.lose(MAX_LINE_BYTES);
                    &line[MAX_LINE_BYTES..]
                }
                None => {
                    self.pending = line.to_vec();
                    return parts;
                }
            };
        }
    }

    /// This many bytes are missing before the next.
    pub fn skip(&mut self, bytes: u64) {
        let pending = std::mem::take(&mut self.pending);
        self.lose(pending.len());
        self.abandon();
        (self.lost_bytes, self.doubtful) = (self.lost_bytes.saturating_add(bytes), MAX_LINE_BYTES);
    }

    /// The output that was held back in case it began a mark.
    pub fn finish(&mut self) -> Vec<u8> {
        self.abandon();
        let pending = std::mem::take(&mut self.pending);
        if pending.len() < self.mark.len() { pending } else { Vec::new() }
    }

    pub fn lose(&mut self, bytes: usize) {
        self.lost_bytes = self.lost_bytes.saturating_add(bytes as u64);
    }

    fn after_doubt<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let doubtful = &bytes[..bytes.len().min(self.doubtful)];
        let line_end = doubtful.iter().position(|byte| *byte == b'\n');
        let skipped = line_end.map_or(doubtful.len(), |end| end + 1);
        self.doubtful = if line_end.is_some() { 0 } else { self.doubtful - skipped };
        self.lose(skipped);
        &bytes[skipped..]
    }

    fn take(&mut self, line: &[u8]) -> Option<Part> {
        if line == b"close" {
            return self.open.take().map(|(kind, body)| Part::Record { kind, body });
        }
        match (line.strip_prefix(b"open "), line.strip_prefix(b"data "), &mut self.open) {
            // The one before was cut short, if it is still open.
            (Some(kind), ..) => {
                self.abandon();
                self.open = Some((String::from_utf8_lossy(kind).into_owned(), Vec::new()));
            }
            (_, Some(data), Some((_, body))) if body.len() + data.len() <= MAX_RECORD_BYTES => {
                body.extend_from_slice(data);
            }
            _ => {
                self.abandon();
                self.lose(line.len());
            }
        }
        None
    }

    fn abandon(&mut self) {
        if let Some((_, body)) = self.open.take() {
            self.lose(body.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn line(text: &str) -> String {
        format!("\x1eid {text}\n")
    }

    /// The output, and the records, each with how much output came before it.
    fn split(splitter: &mut Splitter, input: &[u8], size: usize) -> (Vec<u8>, Vec<(usize, Vec<u8>)>) {
        let (mut output, mut records) = (Vec::new(), Vec::new());
        for part in input.chunks(size).flat_map(|chunk| splitter.push(chunk)) {
            match part {
                Part::Output(bytes) => output.extend(bytes),
                Part::Record { body, .. } => records.push((output.len(), body)),
            }
        }
        output.extend(splitter.finish());
        (output, records)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn output_and_records_come_out_whole_and_in_order(
            records in vec(vec(("[\x1eid\nx]{0,6}", "[\x1eid x]{0,6}"), 0..4), 0..4),
            last in "[\x1eid\nx]{0,6}",
            size in 1..20_usize,
        ) {
            let (mut input, mut output, mut expected) = (String::new(), String::new(), Vec::new());
            for pieces in records {
                input += &line("open result");
                for (between, data) in &pieces {
                    input += &format!("{between}{}", line(&format!("data {data}")));
                    output += between;
                }
                input += &line("close");
                expected.push((output.len(), pieces.into_iter().flat_map(|(_, data)| data.into_bytes()).collect()));
            }
            let mut splitter = Splitter::new("id");
            let found = split(&mut splitter, (input + &last).as_bytes(), size);
            prop_assert_eq!(found, ((output + &last).into_bytes(), expected));
            prop_assert_eq!(splitter.lost_bytes, 0);
        }
    }

    #[test]
    fn a_record_that_is_cut_short_or_too_large_is_lost_and_the_next_is_not() {
        let good = line("open a") + &line("data good") + &line("close");
        let flood = line(&format!("data {}", "x".repeat(4_000))).repeat(MAX_RECORD_BYTES / 4_000 + 1);
        for bad in [line("open a") + &line("data cut"), line("open a") + &flood + &line("close")] {
            let mut splitter = Splitter::new("id");
            let found = split(&mut splitter, (bad + &good).as_bytes(), 1 << 16);
            assert_eq!(found, (Vec::new(), vec![(0, b"good".to_vec())]));
            assert!(splitter.lost_bytes > 0);
        }
    }

    #[test]
    fn the_rest_of_a_record_after_a_gap_is_not_taken_for_output() {
        let mut splitter = Splitter::new("id");
        splitter.skip(100);
        let input = "rest\n".to_owned() + &line("data more") + &line("close") + "text";
        assert_eq!(split(&mut splitter, input.as_bytes(), 3), (b"text".to_vec(), Vec::new()));
        assert_eq!(splitter.lost_bytes, 100 + 5 + 9);
    }
}
