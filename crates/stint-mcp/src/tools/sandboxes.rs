//! Sharing a port, forking and deleting.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use stint_client::{Method, SandboxInfo};
use stint_core::settings::within;

use super::{Effect, Outcome, Tool};
use crate::call::Call;
use crate::workspace::MAIN;

const MAX_COPIES: u32 = 10;

/// Get a private link at which the user can open, in their own browser, a web server that runs in the
/// sandbox. Start the server first, in the background. Anyone who has the link can use it for a day, so give
/// it only to the user. To test the server yourself, use run_command with curl on localhost.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    /// The port that the server listens on.
    port: NonZeroU16,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for Preview {
    const NAME: &'static str = "preview";
    const TITLE: &'static str = "Share a port";
    const EFFECT: Effect = Effect::Exposes;

    async fn run(self, call: &mut Call) -> Outcome {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Shared {
            url_with_token: String,
        }

        let request = call.sandbox(self.sandbox.as_deref()).await?.request(Method::POST, "/previews");
        let shared: Shared = request.json(&json!({"port": self.port})).call().await?;
        call.reply.text(shared.url_with_token);
        call.reply.note("The link works for a day, or until the sandbox is deleted.");
        Ok(())
    }
}

/// Copy a sandbox as it is now, with its files, running processes and run_code variables, to try something
/// risky or several approaches side by side. Returns the ids of the copies: pass one as `sandbox` to any
/// other tool. The original is not changed. Each copy costs as much as the original, so delete it with
/// delete_sandbox when you are done.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// How many copies to make. Default 1.
    #[schemars(range(min = 1, max = 10))]
    count: Option<u32>,
    /// The id of a fork to copy. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for Fork {
    const NAME: &'static str = "fork";
    const TITLE: &'static str = "Fork the sandbox";
    const EFFECT: Effect = Effect::Adds { idempotent: false };

    async fn run(self, call: &mut Call) -> Outcome {
        #[derive(Deserialize)]
        struct Forked {
            sandboxes: Vec<SandboxInfo>,
        }

        let count = within("count", self.count.unwrap_or(1), 1..=MAX_COPIES)?;
        let request = call.sandbox(self.sandbox.as_deref()).await?.request(Method::POST, ":fork");
        let forked: Forked = request.json(&json!({"count": count})).call().await?;
        let handles: Vec<_> = forked.sandboxes.iter().map(|copy| call.workspace.handle(copy)).collect();
        call.reply.text(handles.join("\n"));
        call.reply.note(
            "Pass such an id as `sandbox` to work in that copy. Without it, calls go to the main sandbox.",
        );
        Ok(())
    }
}

/// Delete a sandbox with all its files and processes, which ends its cost. This cannot be undone. Use it for
/// a fork that you no longer need, or on `main` to start afresh: the next call then gets a new, empty one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteSandbox {
    /// The id of a fork, or `main`.
    sandbox: String,
}

impl Tool for DeleteSandbox {
    const NAME: &'static str = "delete_sandbox";
    const TITLE: &'static str = "Delete a sandbox";
    const EFFECT: Effect = Effect::Destroys { idempotent: true };

    async fn run(self, call: &mut Call) -> Outcome {
        match call.workspace.find(&self.sandbox).await? {
            Some(found) => {
                call.workspace.client.sandbox(&found.id).delete().await?;
                call.reply.text(format!("Deleted the sandbox {}.", call.workspace.handle(&found)));
            }
            None => call.reply.text(format!("There is no {MAIN} sandbox to delete.")),
        }
        Ok(())
    }
}
