//! A process's output, as text, as a watch's lines and as a cell's records.

use stint_wire::frame::Stream;

use crate::allocation::{at_most, fair_share};
use crate::lines::{Lines, Record};
use crate::reads;
use crate::records::{Part, Splitter};
use crate::text::{Decoder, Piece};

#[derive(Clone)]
enum Event {
    Bytes(Stream, Vec<u8>),
    Gap(u64),
}

/// A read that begins with `e` is stderr, with `g` a gap of the number that follows, and otherwise stdout.
/// Also returns the final offset. The events end before that would overflow, as the server's `Output` does.
fn events(input: &[u8]) -> (Vec<Event>, u64) {
    let (mut events, mut position) = (Vec::new(), 0_u64);
    for read in reads(input) {
        let (length, event) = match read {
            [] => continue,
            [b'g', digits @ ..] => {
                let gap = digits.iter().fold(0, |gap: u64, byte| gap << 8 | u64::from(*byte)).max(1);
                (gap, Event::Gap(gap))
            }
            [b'e', bytes @ ..] => (bytes.len() as u64, Event::Bytes(Stream::Stderr, bytes.to_vec())),
            [_, bytes @ ..] => (bytes.len() as u64, Event::Bytes(Stream::Stdout, bytes.to_vec())),
        };
        let Some(next) = position.checked_add(length) else { break };
        position = next;
        events.push(event);
    }
    (events, position)
}

/// The same output, had all between two gaps come in one read.
fn uncut(events: &[Event]) -> Vec<Event> {
    let mut joined = Vec::new();
    for event in events {
        match (joined.last_mut(), event) {
            (Some(Event::Bytes(_, earlier)), Event::Bytes(_, bytes)) => earlier.extend(bytes),
            _ => joined.push(event.clone()),
        }
    }
    joined
}

/// A client's cursor, the exact bytes and the text are all right, wherever characters are cut.
pub fn text(input: &[u8]) {
    let (events, end) = events(input);
    for binary in [false, true] {
        let mut decoder = Decoder::new(0, binary);
        for run in events.split_inclusive(|event| matches!(event, Event::Gap(_))) {
            let (mut cursor, mut pieces, mut gap) = (decoder.cursor(), Vec::new(), 0);
            for event in run {
                match event {
                    Event::Bytes(stream, bytes) => {
                        pieces.extend(at_most(fair_share(bytes.len()), || {
                            decoder.push(*stream, bytes.clone())
                        }));
                    }
                    Event::Gap(bytes) => gap = *bytes,
                }
            }
            pieces.extend(decoder.flush());
            for piece in &pieces {
                assert_eq!(piece.offset, cursor);
                assert!(piece.exact.is_some() || !binary);
                cursor += bytes_of(piece).len() as u64;
            }
            for stream in [Stream::Stdout, Stream::Stderr] {
                let (written, own) =
                    (written_to(stream, run), pieces.iter().filter(|it| it.stream == stream));
                assert_eq!(own.clone().map(bytes_of).collect::<Vec<_>>().concat(), written);
                assert_eq!(
                    own.map(|piece| &*piece.text).collect::<String>(),
                    String::from_utf8_lossy(&written)
                );
            }
            decoder.skip_to(cursor + gap);
        }
        assert_eq!(decoder.cursor(), end);
    }
}

fn bytes_of(piece: &Piece) -> &[u8] {
    piece.exact.as_deref().unwrap_or(piece.text.as_bytes())
}

fn written_to(wanted: Stream, events: &[Event]) -> Vec<u8> {
    let own = events.iter().filter_map(|event| match event {
        Event::Bytes(stream, bytes) if *stream == wanted => Some(bytes.as_slice()),
        _ => None,
    });
    own.collect::<Vec<_>>().concat()
}

/// Every byte is in a line or counted as lost, however the output is cut.
pub fn watch(input: &[u8]) {
    let read = |events: &[Event]| {
        let mut lines = Lines::at(0);
        for event in events {
            match event {
                Event::Bytes(_, bytes) => lines.push(bytes),
                Event::Gap(bytes) => lines.skip(*bytes),
            }
        }
        let position = lines.position();
        lines.skip(0);
        (lines.records, position)
    };
    let (events, end) = events(input);
    let (records, position) = at_most(fair_share(input.len()), || read(&events));
    let mut cursor = 0;
    for (record, after) in &records {
        assert!(*after > cursor);
        assert!(matches!(record, Record::Line(_)) || *record == Record::Lost(after - cursor));
        cursor = *after;
    }
    assert_eq!((cursor, position), (end, end));
    assert_eq!(read(&uncut(&events)).0, records);
}

/// Output and records come out the same however they are cut, and no byte is counted twice.
pub fn cell(input: &[u8]) {
    let split = |events: &[Event]| {
        let (mut splitter, mut output, mut records) = (Splitter::new("id"), Vec::new(), Vec::new());
        for event in events {
            let parts = match event {
                Event::Bytes(_, bytes) => splitter.push(bytes),
                Event::Gap(bytes) => {
                    splitter.skip(*bytes);
                    continue;
                }
            };
            for part in parts {
                match part {
                    Part::Output(bytes) => output.extend(bytes),
                    Part::Record { kind, body } => records.push((output.len(), kind, body)),
                }
            }
        }
        output.extend(splitter.finish());
        (output, records, splitter.lost_bytes)
    };
    let (events, end) = events(input);
    let found = at_most(fair_share(input.len()), || split(&events));
    assert_eq!(split(&uncut(&events)), found);

    let (output, records, lost) = found;
    let kept = output.len() + records.iter().map(|(_, _, body)| body.len()).sum::<usize>();
    assert!(kept as u64 + lost <= end);
    let has_gap = events.iter().any(|event| matches!(event, Event::Gap(_)));
    if !has_gap && !input.contains(&0x1e) {
        assert_eq!(output.len() as u64, end, "output without a mark passes whole");
    }
}
