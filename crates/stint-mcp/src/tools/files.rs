//! Reading, writing, editing and listing files.

use schemars::JsonSchema;
use serde::Deserialize;
use stint_client::{Download, Entry, EntryKind, Method};
use stint_core::settings::within;

use super::{Effect, Outcome, Tool, absolute};
use crate::call::{Call, read_past};
use crate::failure::Failure;
use crate::page::{Cut, Page};
use crate::reply::{IMAGE_BYTES, image_type, printable};

/// The most that one write takes.
const MAX_FILE_BYTES: usize = 1 << 20;
/// A file is binary if this much of its start holds a NUL.
const SNIFFED_BYTES: usize = 8 << 10;
/// How far into a file `offset` may lie, since all before it must be fetched to count the lines.
const MAX_SKIPPED_BYTES: usize = 64 << 20;
const MAX_ENTRIES: u32 = 1_000;

/// Read a text file in the sandbox, or look at a PNG, JPEG, GIF or WebP image. A long file comes a page at a
/// time, and the reply gives the offset of the next page.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// Absolute, or relative to /workspace.
    path: String,
    /// The number of the first line to read. Default 1.
    #[schemars(range(min = 1))]
    offset: Option<u64>,
    /// The most lines to read. Default: as many as fit.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for ReadFile {
    const NAME: &'static str = "read_file";
    const TITLE: &'static str = "Read a file";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &mut Call) -> Outcome {
        let first_line = self.offset.unwrap_or(1).max(1);
        let max_lines = self.limit.filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let mut file = call.sandbox(self.sandbox.as_deref()).await?.open(&absolute(&self.path)).await?;
        let mut start = Vec::new();
        read_past(&mut file, &mut start, SNIFFED_BYTES).await?;
        let size = file.size().map(|size| format!(" of {size} bytes")).unwrap_or_default();

        if image_type(&start).is_some() {
            read_past(&mut file, &mut start, IMAGE_BYTES).await?;
            let advice =
                format!("Make a copy of under {} KiB with run_code, and read that.", IMAGE_BYTES >> 10);
            let too_large = || Failure::new(format!("This is an image{size}, too large to show."), advice);
            return call.reply.image(&start).then_some(()).ok_or_else(too_large);
        }
        if start.iter().take(SNIFFED_BYTES).any(|byte| *byte == 0) {
            let advice = "Look into it with run_command (`od -c FILE | head`) or run_code.";
            return Err(Failure::new(format!("This is a binary file{size}."), advice));
        }

        let mut page = Page::new(first_line, max_lines, call.output_bytes());
        page.push(&start);
        call.unless_cancelled(fill(&mut page, &mut file)).await??;
        let (text, line) = (String::from_utf8_lossy(&page.text), page.line);
        match page.cut {
            Some(Cut::BeforeLine) => call.reply.note(format!(
                "Cut after line {} of a file{size}. Read on with offset={line}.",
                line - 1
            )),
            Some(Cut::WithinLine) => call.reply.note(format!(
                "Line {line} is cut after {0} bytes. For more of it, use run_command with `sed -n {line}p FILE | cut \
                 -b {1}-{2}`; for the next line, offset={3}.",
                page.text.len(),
                page.text.len() + 1,
                page.text.len() * 2,
                line + 1
            )),
            None if start.is_empty() => call.reply.note("The file is empty."),
            None if text.is_empty() => call.reply.note(format!("The file ends before line {first_line}.")),
            None if text.trim().is_empty() => call.reply.note(format!("It holds only white space: {text:?}")),
            None => {}
        }
        if std::str::from_utf8(&page.text).is_err() {
            call.reply.note("The file is not UTF-8; \u{fffd} stands for bytes that could not be read.");
        }
        call.reply.text(text);
        Ok(())
    }
}

async fn fill(page: &mut Page, file: &mut Download) -> Outcome {
    let mut fetched = 0;
    while page.cut.is_none()
        && let Some(chunk) = file.next().await?
    {
        page.push(&chunk);
        fetched += chunk.len();
        if fetched > MAX_SKIPPED_BYTES && page.text.is_empty() {
            let advice = "Use run_command with `tail` or `sed -n`.";
            return Err(Failure::new("That line is over 64 MiB into the file.", advice));
        }
    }
    Ok(())
}

/// Create a text file in the sandbox, or replace one whole. Missing directories are made. To change part of
/// a file, use edit_file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// Absolute, or relative to /workspace.
    path: String,
    /// All of the file's text, up to 1 MiB.
    content: String,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for WriteFile {
    const NAME: &'static str = "write_file";
    const TITLE: &'static str = "Write a file";
    const EFFECT: Effect = Effect::Destroys { idempotent: true };

    async fn run(self, call: &mut Call) -> Outcome {
        let (path, size) = (absolute(&self.path), self.content.len());
        if size > MAX_FILE_BYTES {
            let advice = "Write it as several files, and join them with run_command.";
            return Err(Failure::new(
                format!("The content has {size} bytes, and the most is 1 MiB."),
                advice,
            ));
        }
        let sandbox = call.sandbox(self.sandbox.as_deref()).await?;
        let _turn = call.lock_files(&sandbox).await?;
        sandbox.write(&path, self.content).await?;
        call.reply.text(format!("Wrote {size} bytes to {path}."));
        Ok(())
    }
}

/// Replace an exact piece of text in a file in the sandbox. The piece must occur exactly once, unless
/// replace_all is set. If it does not, nothing is changed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    /// Absolute, or relative to /workspace.
    path: String,
    /// The text to replace, with its indentation, and with enough around it to be unique.
    old_text: String,
    /// The text to put in its place.
    new_text: String,
    /// Replace every occurrence.
    #[serde(default)]
    replace_all: bool,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for EditFile {
    const NAME: &'static str = "edit_file";
    const TITLE: &'static str = "Edit a file";
    const EFFECT: Effect = Effect::Destroys { idempotent: false };

    async fn run(self, call: &mut Call) -> Outcome {
        if self.old_text.is_empty() {
            return Err(Failure::new("old_text is empty.", "Give the text to replace, or use write_file."));
        }
        let (sandbox, path) = (call.sandbox(self.sandbox.as_deref()).await?, absolute(&self.path));
        let _turn = call.lock_files(&sandbox).await?;
        let mut bytes = Vec::new();
        read_past(&mut sandbox.open(&path).await?, &mut bytes, MAX_FILE_BYTES).await?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(not_editable("The file is larger than 1 MiB."));
        }
        let text = String::from_utf8(bytes).map_err(|_| not_editable("The file is not UTF-8 text."))?;
        let (edited, summary) = self.apply(&text)?;
        sandbox.write(&path, edited).await?;
        call.reply.text(format!("Edited {path}: {summary}."));
        Ok(())
    }
}

impl EditFile {
    /// The new text, and what was done.
    fn apply(&self, text: &str) -> Result<(String, String), Failure> {
        // A model writes line ends as `\n`, whatever the file has.
        let is_crlf = text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count();
        let [old, new] = [&self.old_text, &self.new_text].map(|piece| {
            if is_crlf { piece.replace("\r\n", "\n").replace('\n', "\r\n") } else { piece.clone() }
        });

        let Some(first) = text.find(&old) else {
            let advice =
                "Nothing was changed. Use read_file, and copy the text exactly, with its white space.";
            return Err(Failure::new("old_text does not occur in the file.", advice));
        };
        let (count, line) = (text.matches(&old).count(), text[..first].matches('\n').count() + 1);
        if count > 1 && !self.replace_all {
            return Err(Failure::new(
                format!("old_text occurs {count} times, first on line {line}."),
                "Nothing was changed. Add the lines around it to make it unique, or set replace_all.",
            ));
        }
        if text.len() - count * old.len() + count * new.len() > MAX_FILE_BYTES {
            return Err(not_editable("The file would be larger than 1 MiB."));
        }
        let summary = match count {
            1 => format!("1 replacement, on line {line}"),
            _ => format!("{count} replacements, the first on line {line}"),
        };
        Ok((text.replace(&old, &new), summary))
    }
}

fn not_editable(cause: &str) -> Failure {
    Failure::new(cause, "Nothing was changed. Edit it with run_command or run_code.")
}

/// List a directory in the sandbox, or find files under it by a pattern. Directories end in a slash, and
/// files have their size in bytes. To search inside files, use run_command with grep.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    /// The directory: absolute, or relative to /workspace. Default /workspace.
    path: Option<String>,
    /// Only paths that match, such as `*.py` or `**/*.{js,ts}`.
    glob: Option<String>,
    /// How many levels to list. Default: 1, or as many as glob needs.
    #[schemars(range(min = 1, max = 64))]
    depth: Option<u32>,
    /// Also list names that start with a dot.
    #[serde(default)]
    hidden: bool,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for ListFiles {
    const NAME: &'static str = "list_files";
    const TITLE: &'static str = "List files";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &mut Call) -> Outcome {
        #[derive(Deserialize)]
        struct Listing {
            data: Vec<Entry>,
            truncated: bool,
        }

        let path = absolute(self.path.as_deref().unwrap_or_default());
        let depth = self.depth.map(|depth| within("depth", depth, 1..=64)).transpose()?;
        let request = call.sandbox(self.sandbox.as_deref()).await?.request(Method::GET, "/files/list");
        let request = request
            .query(&[("path", Some(&path)), ("glob", self.glob.as_ref().filter(|glob| !glob.is_empty()))])
            .query(&[("depth", depth), ("limit", Some(MAX_ENTRIES))])
            .query(&[("hidden", self.hidden)]);
        let listing: Listing = call.unless_cancelled(request.call()).await??;

        let (mut text, mut listed) = (String::new(), 0);
        for line in listing.data.iter().map(|entry| line(entry, &path)) {
            if text.len() + line.len() > call.output_bytes() {
                break;
            }
            text.push_str(&line);
            listed += 1;
        }
        call.reply.text(text);
        if listing.truncated || listed < listing.data.len() {
            call.reply.note(format!(
                "Cut after {listed} entries. Narrow it with path, glob or depth to see the rest."
            ));
        } else if listed == 0 {
            let unless = if self.hidden { "" } else { ", unless its name starts with a dot" };
            call.reply.note(format!("There is nothing to list in {path}{unless}."));
        }
        Ok(())
    }
}

fn line(entry: &Entry, directory: &str) -> String {
    let below =
        entry.path.strip_prefix(directory.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
    let path = printable(below.unwrap_or(&entry.path));
    match entry.kind {
        EntryKind::File => format!("{path}\t{}\n", entry.size),
        EntryKind::Directory => format!("{path}/\n"),
        EntryKind::Symlink => {
            format!("{path} -> {}\n", printable(entry.symlink_target.as_deref().unwrap_or("?")))
        }
        EntryKind::Other => format!("{path}\t(special file)\n"),
    }
}
