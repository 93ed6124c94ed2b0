//! A process's recent output: both streams in one sequence of offsets.

use std::collections::VecDeque;

use stint_wire::frame::Stream;

/// Remembering a change of stream costs memory too, so their number is bounded as well.
const MAX_RUNS: usize = 32 << 10;

pub struct Output {
    capacity: usize,
    bytes: VecDeque<u8>,
    end: u64,
    /// Where each stretch of one stream ends.
    runs: VecDeque<(u64, Stream)>,
}

impl Output {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, bytes: VecDeque::new(), end: 0, runs: VecDeque::new() }
    }

    /// The offset of the oldest byte retained.
    pub fn start(&self) -> u64 {
        self.end - self.bytes.len() as u64
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.runs.capacity() * size_of::<(u64, Stream)>()
    }

    /// Appends, and drops old bytes to stay within bounds, but never one from `keep_from` on.
    pub fn push(&mut self, stream: Stream, bytes: &[u8], keep_from: Option<u64>) {
        if bytes.is_empty() {
            return;
        }
        let mut start = (self.end + bytes.len() as u64).saturating_sub(self.capacity as u64);
        if let Some(excess) = self.runs.len().checked_sub(MAX_RUNS) {
            start = start.max(self.runs[excess].0);
        }
        self.drop_before(start.min(keep_from.unwrap_or(u64::MAX)));

        let needed = self.bytes.len() + bytes.len();
        if needed > self.bytes.capacity() {
            self.bytes
                .reserve_exact(needed.next_power_of_two().min(self.capacity).max(needed) - self.bytes.len());
        }
        self.bytes.extend(bytes);
        self.end += bytes.len() as u64;
        match self.runs.back_mut() {
            Some((end, last)) if *last == stream => *end = self.end,
            _ => self.runs.push_back((self.end, stream)),
        }
    }

    fn drop_before(&mut self, offset: u64) {
        self.bytes.drain(..self.index_of(offset));
        let start = self.start();
        self.runs.drain(..self.runs.partition_point(|&(end, _)| end <= start));
    }

    fn index_of(&self, offset: u64) -> usize {
        usize::try_from(offset.saturating_sub(self.start())).unwrap_or(usize::MAX).min(self.bytes.len())
    }

    /// Up to `limit` bytes of one stream, from exactly `offset`.
    pub fn read(&self, offset: u64, limit: usize) -> Option<(Stream, Vec<u8>)> {
        if offset < self.start() {
            return None;
        }
        let &(run_end, stream) = self.runs.get(self.runs.partition_point(|&(end, _)| end <= offset))?;
        let from = self.index_of(offset);
        let to = self.index_of(run_end).min(from + limit);
        let (front, back) = self.bytes.as_slices();
        let split = front.len();
        let parts =
            [&front[from.min(split)..to.min(split)], &back[from.max(split) - split..to.max(split) - split]];
        Some((stream, parts.concat()))
    }

    /// Frees the memory and keeps the offsets.
    pub fn release(&mut self) {
        *self = Self { end: self.end, ..Self::new(self.capacity) };
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn retained(output: &Output, limit: usize) -> Vec<(Stream, u8)> {
        let mut all = Vec::new();
        while let Some((stream, bytes)) = output.read(output.start() + all.len() as u64, limit) {
            assert!((1..=limit).contains(&bytes.len()));
            all.extend(bytes.into_iter().map(|byte| (stream, byte)));
        }
        all
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_keeps_the_last_bytes_and_all_that_a_follower_needs(
            writes in vec((any::<bool>(), vec(any::<u8>(), 0..40)), 0..30),
            keep_from in proptest::option::of(0..600u64),
            limit in 1..80usize,
        ) {
            let mut output = Output::new(64);
            let mut written = Vec::new();
            for (is_stdout, bytes) in writes {
                let stream = if is_stdout { Stream::Stdout } else { Stream::Stderr };
                output.push(stream, &bytes, keep_from);
                written.extend(bytes.into_iter().map(|byte| (stream, byte)));
                let start = written.len().saturating_sub(64).min(keep_from.map_or(usize::MAX, |at| at.try_into().unwrap()));
                prop_assert_eq!((output.start(), output.end()), (start as u64, written.len() as u64));
                prop_assert_eq!(retained(&output, limit), &written[start..]);
            }
        }
    }

    #[test]
    fn alternating_streams_cannot_grow_it_without_bound() {
        let mut output = Output::new(1 << 20);
        for stream in [Stream::Stdout, Stream::Stderr].into_iter().cycle().take(3 * MAX_RUNS) {
            output.push(stream, b"x", None);
        }
        assert_eq!(retained(&output, 9).len(), MAX_RUNS);
        output.release();
        assert_eq!((output.memory_bytes(), output.start()), (0, 3 * MAX_RUNS as u64));
    }
}
