//! A build's log: cut into lines, bounded, and written in batches.

use std::time::Duration;

use parking_lot::Mutex;
use stint_control::Caller;
use stint_core::image::{Image, ImageId, LogLine, LogSize};

use crate::{Images, Result};

const MAX_BYTES: u64 = 1 << 20;
const MAX_LINES: u32 = 10_000;
const MAX_LINE_BYTES: usize = 4_096;
const FLUSH_GAP: Duration = Duration::from_millis(200);

pub struct Log {
    images: Images,
    id: ImageId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    size: LogSize,
    unwritten: Vec<LogLine>,
    /// Of standard output and standard error.
    partial: [Vec<u8>; 2],
    last_output: String,
}

impl Log {
    pub fn new(images: Images, id: ImageId) -> Self {
        Self { images, id, state: Mutex::default() }
    }

    /// Stint's own lines are kept past the limit, so that a log always shows which step failed.
    pub fn say(&self, text: &str) {
        self.add(&mut self.state.lock(), true, text.chars().take(500).collect());
    }

    pub fn output(&self, stream: usize, bytes: &[u8]) {
        let state = &mut *self.state.lock();
        for &byte in bytes {
            if byte == b'\n' || state.partial[stream].len() >= MAX_LINE_BYTES {
                self.end_line(state, stream);
            }
            state.partial[stream].extend((byte != b'\n').then_some(byte));
        }
    }

    /// Ends a step's output, and returns its last line.
    pub fn end_output(&self) -> String {
        let state = &mut *self.state.lock();
        for stream in 0..state.partial.len() {
            if !state.partial[stream].is_empty() {
                self.end_line(state, stream);
            }
        }
        std::mem::take(&mut state.last_output)
    }

    fn end_line(&self, state: &mut State, stream: usize) {
        let text = String::from_utf8_lossy(&std::mem::take(&mut state.partial[stream])).trim_end().to_owned();
        if !text.is_empty() {
            state.last_output.clone_from(&text);
        }
        state.size.truncated |= state.size.bytes >= MAX_BYTES || state.size.lines >= MAX_LINES;
        if !state.size.truncated {
            self.add(state, false, text);
        }
    }

    fn add(&self, state: &mut State, system: bool, text: String) {
        state.size.lines += 1;
        state.size.bytes += text.len() as u64;
        state.unwritten.push(LogLine {
            seq: state.size.lines,
            at: self.images.control().now(),
            system,
            text,
        });
    }

    pub async fn flush(&self) -> Result<()> {
        let (id, (lines, size)) = (self.id, {
            let mut state = self.state.lock();
            (std::mem::take(&mut state.unwritten), state.size)
        });
        let write = self.images.amend(id, move |tx, image| {
            image.log = size;
            Ok(lines.iter().try_for_each(|line| tx.append_image_log(id, line))?)
        });
        write.await
    }

    /// Never ends, unless the store fails.
    pub async fn keep_flushing(&self) -> Result<()> {
        loop {
            tokio::time::sleep(FLUSH_GAP).await;
            if !self.state.lock().unwritten.is_empty() {
                self.flush().await?;
            }
        }
    }
}

impl Images {
    /// The lines after `after`. With none yet, waits up to `patience` for one, or for the build's end.
    pub async fn log(
        &self,
        caller: &Caller,
        id: ImageId,
        after: u32,
        patience: Duration,
    ) -> Result<(Image, Vec<LogLine>)> {
        let (mut progress, deadline) = (self.0.progress.subscribe(), tokio::time::Instant::now() + patience);
        loop {
            // In this order, the lines of an image that has ended are all there.
            let image = self.get(caller, id).await?;
            if image.key != caller.key.id {
                return Err(crate::catalog::not_own());
            }
            let lines = self.store().read(move |tx| Ok(tx.image_log(id, after)?)).await?;
            let waits = lines.is_empty() && image.state.is_under_way();
            if !waits || tokio::time::timeout_at(deadline, progress.changed()).await.is_err() {
                return Ok((image, lines));
            }
        }
    }
}
