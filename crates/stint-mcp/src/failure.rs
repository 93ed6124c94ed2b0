//! Why a tool could not do its work, and what a model should do about it.

use std::fmt;

use stint_client::{ApiError, Error};
use stint_core::Refusal;

/// A cause may quote what the model or the sandbox wrote.
const MAX_CAUSE_CHARS: usize = 2_000;
const STOP_AND_ASK: &str = "Retrying will not help, and no tool can change this. Stop, and tell the user";
const UNKNOWN_OUTCOME: &str =
    "What you asked for may or may not have happened, so check before you repeat it.";
const LAST_RESORT: &str = "If calls keep failing, delete_sandbox starts afresh, but loses the files.";

#[derive(Debug)]
pub struct Failure {
    cause: String,
    advice: String,
}

impl Failure {
    pub fn new(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        let mut cause = cause.into();
        if let Some((end, _)) = cause.char_indices().nth(MAX_CAUSE_CHARS) {
            cause.replace_range(end.., "…");
        }
        Self { cause, advice: advice.into() }
    }

    pub fn bad_arguments(problem: impl fmt::Display) -> Self {
        Self::new(format!("The arguments are not valid: {problem}"), "Correct them, and call the tool again.")
    }

    /// No client reads this, since it has cancelled the call or gone.
    pub fn cancelled() -> Self {
        Self::new("The call was cancelled.", "Call the tool again if you still need it.")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}\n{}", self.cause, self.advice)
    }
}

/// An argument outside its range.
impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::bad_arguments(refusal.message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(refusal) => {
                Self::new(format!("{} ({})", refusal.message, refusal.code), advice(&refusal))
            }
            Error::Transport { source, .. } => Self::new(
                format!("The connection to the sandbox server failed: {source}."),
                format!("{UNKNOWN_OUTCOME} If calls keep failing, tell the user to check the Stint server."),
            ),
            other => Self::new(
                format!("Stint failed: {other}."),
                "Try once more; if that fails too, tell the user.",
            ),
        }
    }
}

/// The API's own hints name routes and fields that a model does not have, so the common ones are replaced.
fn advice(refusal: &ApiError) -> String {
    let hint = refusal.hint.as_deref().unwrap_or_default();
    let person = |remedy: &str| format!("{STOP_AND_ASK}: {remedy}");
    let missing = |remedy: &str| format!("Retrying will not help. Do without it, or tell the user: {remedy}");
    match refusal.code.as_str() {
        "spending_limit_reached" => person(
            "a person who runs the Stint server can raise the limit, in its console or with `stint key set NAME \
             --daily-limit USD`. It also frees up as charges become 24 hours old. Your files are kept.",
        ),
        "budget_reached" => person(
            "a person who runs the Stint server can raise the budget, in its console or with `stint budget set`. \
             Your files are kept.",
        ),
        "insufficient_funds" => person(
            "a person who runs the Stint server can add credit, in its console or with `stint credit add`. Your \
             files are kept.",
        ),
        "budget_exceeded" => person(
            "this sandbox has cost all that the key's policy allows, and only a person who runs the Stint server \
             can raise `max_cost_usd`.",
        ),
        "unauthorized" => person("the API key is wrong or revoked, and a person must configure another."),
        "forbidden" | "quota_exceeded" if refusal.details["ceiling"] == "max_sandboxes" => {
            "Free a place with delete_sandbox, or fork fewer copies. Only a person can raise the limit.".to_owned()
        }
        "quota_exceeded" => {
            "Free a place with delete_sandbox, fork fewer copies, or try later. Only a person can raise the limit."
                .to_owned()
        }
        "forbidden" if refusal.details["ceiling"] == "max_stored_mib" => {
            "Free storage with delete_sandbox, or fork fewer copies. Only a person can raise the limit.".to_owned()
        }
        "forbidden" if refusal.details["ceiling"] == "budget_per_label_usd" => person(
            "a person must give that label, with `stint mcp --label NAME=VALUE` or the URL `/mcp?label=NAME:VALUE`.",
        ),
        "forbidden" => person("only a person who runs the Stint server can change what this key may do."),
        "desktop_not_installed" => missing(
            "the desktop tools need the image `desktop`, which a person chooses with `stint mcp --image desktop` or \
             the server's setting `mcp-image`. The other tools work without it.",
        ),
        "image_not_found" => person("a person must choose an image that this key has."),
        "snapshot_not_found" | "volume_not_found" | "volume_attached" | "guest_kernel_disk" => {
            person("the snapshot or volume that `stint mcp` was started with cannot be used.")
        }
        "unsupported" => missing(format!("the server is not set up for this. {hint}").trim_end()),
        "image_building" => "Tell the user, and try again in a few minutes.".to_owned(),
        "language_unavailable" => "Use another language, or run_command.".to_owned(),
        "interpreter_failed" => "Call run_code again with restart=true, or use run_command.".to_owned(),
        "desktop_failed" => {
            "Try once more. If that fails too, end programs that use much memory, or do without the desktop."
                .to_owned()
        }
        "fork_failed" => "`budget` lists the copies that started. Use them, or delete_sandbox them.".to_owned(),
        "insufficient_storage" => "Free storage with delete_sandbox, or tell the user.".to_owned(),
        "memory_full" | "process_limit" => format!("End background processes with run_command. {LAST_RESORT}"),
        // A tool that is called again sends a new request, which the server cannot tell is a repeat.
        "guest_failed" | "operation_outcome_unknown" => format!("{UNKNOWN_OUTCOME} {LAST_RESORT}"),
        "time_limit_too_short" => "Set timeout_seconds below that, or leave it out.".to_owned(),
        "file_not_found" => "Check the path with list_files. A relative path starts at /workspace.".to_owned(),
        "cwd_not_found" => "Check `cwd` with list_files, or make the directory first.".to_owned(),
        "is_a_directory" => "Give the path of a file; list_files shows what a directory holds.".to_owned(),
        "not_a_directory" => "Check the path with list_files; read_file shows what a file holds.".to_owned(),
        "permission_denied" => "Work under /workspace, or use run_command with sudo.".to_owned(),
        "no_space" => "Remove files with run_command. No tool can make the disk larger.".to_owned(),
        "sandbox_paused" => "The next call wakes it, if its limits allow; `budget` shows them.".to_owned(),
        "sandbox_stopped" | "not_found" => {
            "Call the tool again. A stopped sandbox starts again from its files, and a deleted main one is made anew."
                .to_owned()
        }
        _ if refusal.retryable == Some(true) => {
            "This should pass. Wait a few seconds, and try again; after three failures, tell the user.".to_owned()
        }
        _ if hint.is_empty() => "The same call will fail again; change it, or take another way.".to_owned(),
        _ => hint.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_limit_on_money_says_to_stop_and_who_can_lift_it() {
        for code in ["spending_limit_reached", "budget_reached", "insufficient_funds", "budget_exceeded"] {
            let said = advice(&ApiError { code: code.to_owned(), ..ApiError::default() });
            assert!(said.contains("Retrying will not help") && said.contains("a person"), "{said}");
        }
    }

    #[test]
    fn a_call_that_may_have_happened_is_not_simply_to_be_repeated() {
        let said = |code: &str| {
            advice(&ApiError { code: code.to_owned(), retryable: Some(true), ..ApiError::default() })
        };
        assert!(said("guest_failed").contains("check before you repeat it"));
        assert!(said("busy").contains("try again"));
    }

    #[test]
    fn a_long_cause_is_cut_and_keeps_its_advice() {
        let said = Failure::new("é".repeat(5_000), "Do this.").to_string();
        assert!(said.ends_with("é…\nDo this.") && said.chars().count() < 2_020);
    }
}
