//! Feeds arbitrary bytes to the code that reads a guest. An input's first byte picks the reader.

#![no_main]

mod allocation;
mod messages;
mod output;

// The server's own source. These files need little, and the crate around them takes minutes to build.
#[path = "../../crates/stint-api/src/guest/frames.rs"]
mod frames;
#[path = "../../crates/stint-api/src/guest/lines.rs"]
mod lines;
#[path = "../../crates/stint-api/src/routes/interpreter/records.rs"]
mod records;
#[path = "../../crates/stint-api/src/guest/text.rs"]
mod text;

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'f', rest @ ..] => messages::frames(rest),
    [b'm', rest @ ..] => messages::message(rest),
    [b't', rest @ ..] => output::text(rest),
    [b'w', rest @ ..] => output::watch(rest),
    [b'c', rest @ ..] => output::cell(rest),
    _ => {}
});

/// `|` marks where one read of the connection ends and the next begins.
fn reads(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == b'|')
}
