//! What commands print: tables for people, JSON for programs.
//!
//! Print through these functions rather than `println!`, which panics when the reader has gone.

use std::io::{self, Write};

use serde::Serialize;

/// The `--json` flag, for a command to flatten into its arguments.
#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, for programs
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `value` under `--json`, and otherwise the table.
    pub fn table<const N: usize>(
        self,
        value: &impl Serialize,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        if self.json { json(value) } else { line(&render(header, rows)) }
    }
}

/// Prints `text` as it is, and a newline.
pub fn line(text: &str) -> io::Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    line(&serde_json::to_string_pretty(value)?)
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn bytes(data: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(data).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Tells the user something on standard error. The text may quote a server or a sandbox.
pub fn note(text: &str) {
    let lines: Vec<String> = text.lines().map(escape).collect();
    let _ = writeln!(io::stderr(), "stint: {}", lines.join("\n"));
}

/// Spells out the characters that would move the cursor, restyle the terminal or reorder the line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub fn render<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    use unicode_width::UnicodeWidthStr;

    let mut table = vec![header.map(str::to_owned)];
    table.extend(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    let widths: [usize; N] =
        std::array::from_fn(|column| table.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let lines = table.iter().map(|row| {
        let padded = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.width()));
        row.iter().zip(widths).map(padded).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_and_escaped_text() {
        let rows = [["日本", "a"], ["\x1b[2J\n", "b"], ["é\u{202e}", ""]].map(|row| row.map(str::to_owned));
        let expected = ["NAME         X", "日本         a", r"\u{1b}[2J\n  b", r"é\u{202e}"];
        assert_eq!(render(["NAME", "X"], rows), expected.join("\n"));
    }
}
