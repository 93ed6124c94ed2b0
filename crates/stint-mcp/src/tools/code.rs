//! Running a cell in the code interpreter.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stint_client::{CellResult, Execution, Method, Sandbox};

use super::{Effect, Outcome, Tool, timeout_ms};
use crate::call::Call;
use crate::capture::Capture;
use crate::reply::printable;

const DEFAULT_TIMEOUT_MS: u64 = 60_000;
const IMAGE_TYPES: [&str; 2] = ["image/png", "image/jpeg"];

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Language {
    #[default]
    Python,
    JavaScript,
    Bash,
}

impl Language {
    /// Also that of its default context.
    fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
            Self::Bash => "bash",
        }
    }
}

/// Run code in the sandbox as a notebook cell: variables, imports and functions stay defined between calls.
/// Returns what it prints, the value of its last expression, any traceback, and matplotlib figures as
/// images. If a package is missing, install it with run_command. Long output is cut in the middle and saved
/// to a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    /// The source of the cell.
    code: String,
    /// Each language has variables of its own.
    #[serde(default)]
    language: Language,
    /// Interrupt the cell after this long. Default 60.
    #[schemars(range(min = 1, max = 3600))]
    timeout_seconds: Option<u64>,
    /// Forget all variables of this language first.
    #[serde(default)]
    restart: bool,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for RunCode {
    const NAME: &'static str = "run_code";
    const TITLE: &'static str = "Run code";
    const EFFECT: Effect = Effect::Anything;

    async fn run(self, call: &mut Call) -> Outcome {
        let timeout_ms = timeout_ms(self.timeout_seconds)?.unwrap_or(DEFAULT_TIMEOUT_MS);
        let (sandbox, language) = (call.sandbox(self.sandbox.as_deref()).await?, self.language.name());
        if self.restart
            && let Err(error) =
                sandbox.request(Method::DELETE, &format!("/interpreter/contexts/{language}")).read().await
            && error.code() != Some("context_not_found")
        {
            return Err(error.into());
        }
        let execution = call.unless_cancelled(sandbox.run_cell(language, &self.code, timeout_ms)).await??;

        let output = transcript(&execution, call.output_bytes());
        let is_silent = output.total() == 0 && execution.results.is_empty();
        call.show(output, Some(&sandbox)).await;
        let mut unshown = 0;
        for result in execution.results.iter().filter(|result| is_image(result)) {
            unshown += usize::from(!show_image(call, &sandbox, result).await);
        }
        call.reply.note(ending(&execution, is_silent));
        if unshown > 0 {
            call.reply.note(format!(
                "{unshown} of the cell's images did not fit in this reply. Show fewer at a time, or smaller ones."
            ));
        }
        if execution.context_started && !self.restart {
            call.reply
                .note(format!("A new {language} interpreter ran this cell, with no earlier variables."));
        }
        Ok(())
    }
}

fn is_image(result: &CellResult) -> bool {
    IMAGE_TYPES.iter().any(|kind| result.data.contains_key(*kind) || result.refs.contains_key(*kind))
}

/// All the text that a cell gave.
fn transcript(execution: &Execution, shown_bytes: usize) -> Capture {
    let mut output = Capture::new(shown_bytes);
    output.push_section(&execution.stdout);
    output.push_section(&execution.stderr);
    for overflow in &execution.overflow {
        let rest = overflow
            .path
            .as_deref()
            .map_or_else(|| "is lost".to_owned(), |path| format!("is in {}", printable(path)));
        output.push_section(&format!(
            "[The cell's {} was cut, and the rest {rest}.]",
            printable(&overflow.stream)
        ));
    }
    for result in execution.results.iter().filter(|result| !is_image(result)) {
        output.push_section(result.data.get("text/plain").and_then(|text| text.as_str()).unwrap_or_default());
        if let Some(stored) = result.refs.get("text/plain") {
            output.push_section(&format!(
                "[A value of {} bytes is in {}.]",
                stored.bytes,
                printable(&stored.path)
            ));
        }
    }
    match &execution.error {
        Some(error) if error.traceback.is_empty() => {
            output.push_section(&format!("{}: {}", error.name, error.value))
        }
        Some(error) => output.push_section(&error.traceback),
        None => {}
    }
    output
}

async fn show_image(call: &mut Call, sandbox: &Sandbox, result: &CellResult) -> bool {
    if let Some(encoded) = IMAGE_TYPES.iter().find_map(|kind| result.data.get(*kind)?.as_str()) {
        return BASE64_STANDARD.decode(encoded).is_ok_and(|bytes| call.reply.image(&bytes));
    }
    match IMAGE_TYPES.iter().find_map(|kind| result.refs.get(*kind)) {
        Some(stored) if stored.bytes <= call.reply.image_room() as u64 => {
            call.show_image(sandbox, &stored.path).await
        }
        _ => false,
    }
}

fn ending(execution: &Execution, is_silent: bool) -> &'static str {
    match execution.status.as_str() {
        "ok" if is_silent => "The cell ran, and gave no output.",
        "ok" => "The cell ran.",
        "error" => "The cell ended with an error. What it had defined by then is kept.",
        "timeout" => "The cell timed out and was interrupted. Raise timeout_seconds, or do less in one cell.",
        "interrupted" => "The cell was interrupted.",
        _ => {
            "The interpreter ended under the cell, and its variables are gone. The next call starts a new one."
        }
    }
}
