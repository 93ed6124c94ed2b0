//! Turns what a cell's process writes into events, and keeps a bounded part for its execution.

use std::time::Duration;

use stint_wire::frame::Stream;

use super::contexts::is_result_name;
use super::objects::{CellError, CellEvent, CellResult, Overflow};
use super::programs::results_home;
use super::records::{Part, Splitter};
use super::supervisor::Supervisor;
use crate::guest::Program;
use crate::guest::text::Decoder;
use crate::http::error::excerpt;

const KEPT_TEXT_BYTES: usize = 256 << 10;
const MAX_SPILLED_BYTES: u64 = 16 << 20;
const SPILL_BYTES: usize = 1 << 20;
const SPILL_TIME: Duration = Duration::from_secs(30);
const SPILL: &str =
    r#"PATH=/usr/bin:/bin:$PATH; mkdir -p "${1%/*}" && { [ "$2" != 0 ] || : >"$1"; } && cat >>"$1""#;
const KEPT_RESULT_BYTES: usize = 8 << 20;
const KEPT_RESULTS: usize = 1_000;
const MAX_FORMS: usize = 64;
const MAX_ERROR_CHARS: usize = 128 << 10;

pub struct Transcript {
    /// Where this context's results are, with a final slash.
    directory: String,
    pub splitter: Splitter,
    decoder: Decoder,
    /// Stderr from before the cell's start was heard of. If it never is, this says why.
    pub early: Option<Vec<u8>>,
    pub stdout: Text,
    pub stderr: Text,
    pub results: Vec<CellResult>,
    result_bytes: usize,
    dropped_result_bytes: u64,
    pub count: Option<u64>,
    pub error: Option<CellError>,
    /// The runner's exit status, if it ended.
    pub ended: Option<u8>,
}

impl Transcript {
    pub fn new(context: &str, cell_id: &str) -> Self {
        let directory = format!("{}/out/", results_home(context));
        let text = |stream| Text::new(stream, format!("{directory}{cell_id}-{stream}.txt"));
        Self {
            splitter: Splitter::new(cell_id),
            decoder: Decoder::new(0, false),
            early: Some(Vec::new()),
            stdout: text("stdout"),
            stderr: text("stderr"),
            results: Vec::new(),
            result_bytes: 0,
            dropped_result_bytes: 0,
            count: None,
            error: None,
            ended: None,
            directory,
        }
    }

    pub fn push(&mut self, stream: Stream, bytes: Vec<u8>, events: &mut Vec<CellEvent>) {
        match (stream, &mut self.early) {
            (Stream::Stdout, _) => {
                for part in self.splitter.push(&bytes) {
                    match part {
                        Part::Output(bytes) => self.push_text(stream, bytes, events),
                        Part::Record { kind, body } => {
                            if self.push_record(&kind, &body, events).is_none() {
                                self.splitter.lose(body.len());
                            }
                        }
                    }
                }
            }
            (Stream::Stderr, Some(early)) if early.len() < KEPT_TEXT_BYTES => early.extend(bytes),
            (Stream::Stderr, _) => {
                self.release_early(events);
                self.push_text(stream, bytes, events);
            }
        }
    }

    /// Gives out what was held back, at the end of the output.
    pub fn finish(&mut self, events: &mut Vec<CellEvent>) {
        self.release_early(events);
        let rest = self.splitter.finish();
        self.push_text(Stream::Stdout, rest, events);
        for piece in self.decoder.flush() {
            self.keep_text(piece.stream, piece.text, events);
        }
    }

    pub fn overflow(&self) -> Vec<Overflow> {
        let results =
            Overflow { stream: "results", path: None, bytes: 0, dropped: self.dropped_result_bytes };
        let all = [self.stdout.overflow(), self.stderr.overflow(), results];
        all.into_iter().filter(|overflow| overflow.bytes > 0 || overflow.dropped > 0).collect()
    }

    fn release_early(&mut self, events: &mut Vec<CellEvent>) {
        if let Some(early) = self.early.take() {
            self.push_text(Stream::Stderr, early, events);
        }
    }

    fn push_text(&mut self, stream: Stream, bytes: Vec<u8>, events: &mut Vec<CellEvent>) {
        for piece in self.decoder.push(stream, bytes) {
            self.keep_text(piece.stream, piece.text, events);
        }
    }

    fn keep_text(&mut self, stream: Stream, text: String, events: &mut Vec<CellEvent>) {
        match stream {
            _ if text.is_empty() => {}
            Stream::Stdout => {
                self.stdout.push(&text);
                events.push(CellEvent::Stdout { text });
            }
            Stream::Stderr => {
                self.stderr.push(&text);
                events.push(CellEvent::Stderr { text });
            }
        }
    }

    /// `None` if it makes no sense.
    fn push_record(&mut self, kind: &str, body: &[u8], events: &mut Vec<CellEvent>) -> Option<()> {
        match kind {
            "queued" if self.count.is_none() => events.push(CellEvent::Queued),
            "start" if self.count.is_none() => {
                let n = serde_json::from_slice(body).ok()?;
                self.count = Some(n);
                events.push(CellEvent::Start { n });
                self.release_early(events);
            }
            "result" => {
                let result = serde_json::from_slice(body).ok().filter(|result| self.is_sound(result))?;
                if self.results.len() < KEPT_RESULTS && self.result_bytes + body.len() <= KEPT_RESULT_BYTES
                    || self.is_first_main(&result)
                {
                    self.result_bytes += body.len();
                    self.results.push(result.clone());
                } else {
                    self.dropped_result_bytes += body.len() as u64;
                }
                events.push(CellEvent::Result(result));
            }
            "error" => {
                let CellError { name, value, traceback } = serde_json::from_slice(body).ok()?;
                let [name, value, traceback] =
                    [name, value, traceback].map(|text| excerpt(&text, MAX_ERROR_CHARS));
                self.error = Some(CellError { name, value, traceback });
            }
            "ended" => self.ended = Some(serde_json::from_slice(body).ok()?),
            _ => return None,
        }
        Some(())
    }

    /// The final value is kept however many results came before it.
    fn is_first_main(&self, result: &CellResult) -> bool {
        result.main && !self.results.iter().any(|kept| kept.main)
    }

    fn is_sound(&self, result: &CellResult) -> bool {
        let is_own = |path: &str| path.strip_prefix(&self.directory).is_some_and(is_result_name);
        result.data.len() + result.refs.len() <= MAX_FORMS
            && result.refs.values().all(|stored| is_own(&stored.path))
    }
}

/// One stream: its start is kept here, what follows goes to a file in the sandbox, and the rest is counted.
pub struct Text {
    stream: &'static str,
    pub kept: String,
    is_full: bool,
    path: String,
    unspilled: Vec<u8>,
    spilled: u64,
    dropped: u64,
}

impl Text {
    fn new(stream: &'static str, path: String) -> Self {
        Self {
            stream,
            kept: String::new(),
            is_full: false,
            path,
            unspilled: Vec::new(),
            spilled: 0,
            dropped: 0,
        }
    }

    fn push(&mut self, text: &str) {
        let room = if self.is_full { 0 } else { KEPT_TEXT_BYTES - self.kept.len() };
        let (kept, rest) = text.split_at(boundary(text, room));
        self.kept += kept;
        self.is_full |= !rest.is_empty();
        let room =
            if self.dropped > 0 { 0 } else { MAX_SPILLED_BYTES - self.spilled - self.unspilled.len() as u64 };
        let (spilled, dropped) = rest.split_at(boundary(rest, usize::try_from(room).unwrap_or(usize::MAX)));
        self.unspilled.extend_from_slice(spilled.as_bytes());
        self.dropped += dropped.len() as u64;
    }

    /// Writes what has gathered, if that is enough or the `last`. After a failure, all that follows is dropped.
    pub async fn spill(&mut self, supervisor: &Supervisor, last: bool) {
        if self.unspilled.len() < if last { 1 } else { SPILL_BYTES } {
            return;
        }
        let (bytes, arguments) = (self.unspilled.len() as u64, [self.path.clone(), self.spilled.to_string()]);
        let append = Program::script(SPILL, arguments)
            .user(supervisor.user)
            .input(std::mem::take(&mut self.unspilled));
        match supervisor.guest.run(append, SPILL_TIME, 0).await {
            Ok(ran) if ran.succeeded() => self.spilled += bytes,
            _ => self.dropped += bytes,
        }
    }

    fn overflow(&self) -> Overflow {
        let path = (self.spilled > 0).then(|| self.path.clone());
        Overflow { stream: self.stream, path, bytes: self.spilled, dropped: self.dropped }
    }
}

/// The length of the longest start of `text` that fits in `room`.
fn boundary(text: &str, room: usize) -> usize {
    (0..=room.min(text.len())).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: &str, body: &str) -> Vec<u8> {
        format!("\x1eid open {kind}\n\x1eid data {body}\n\x1eid close\n").into_bytes()
    }

    #[test]
    fn text_is_cut_between_characters_and_nothing_comes_after_a_cut() {
        let mut text = Text::new("stdout", String::new());
        text.push(&"x".repeat(KEPT_TEXT_BYTES - 1));
        text.push("é");
        text.push("y");
        assert_eq!((text.kept.len(), text.unspilled.as_slice()), (KEPT_TEXT_BYTES - 1, "éy".as_bytes()));
    }

    #[test]
    fn a_result_can_refer_only_to_its_contexts_files() {
        for (path, is_kept) in [("c/out/a.png", true), ("d/out/a.png", false), ("c/out/../../a", false)] {
            let stored =
                format!(r#"{{"path":"/workspace/.runtime/interpreter/{path}","bytes":1,"sha256":""}}"#);
            let result = format!(r#"{{"main":true,"data":{{}},"refs":{{"image/png":{stored}}}}}"#);
            let mut transcript = Transcript::new("c", "id");
            transcript.push(Stream::Stdout, record("result", &result), &mut Vec::new());
            assert_eq!(
                (transcript.results.len() == 1, transcript.splitter.lost_bytes == 0),
                (is_kept, is_kept)
            );
        }
    }

    #[test]
    fn the_start_comes_before_stderr_that_overtook_it() {
        let (mut transcript, mut events) = (Transcript::new("c", "id"), Vec::new());
        transcript.push(Stream::Stderr, b"early".to_vec(), &mut events);
        transcript.push(Stream::Stdout, record("start", "1"), &mut events);
        assert!(matches!(events[..], [CellEvent::Start { n: 1 }, CellEvent::Stderr { .. }]));
    }
}
