//! Running a shell command.

use schemars::JsonSchema;
use serde::Deserialize;
use stint_client::{Artifact, Command, Event, Exit, Output, Sandbox};

use super::{Effect, Outcome, Tool, absolute, timeout_ms};
use crate::call::Call;
use crate::capture::Capture;
use crate::reply::printable;

const MAX_LISTED_ARTIFACTS: usize = 20;

/// Run a bash command in the sandbox, and return its output (stdout and stderr together) and exit code. Each
/// call is a new shell, so `cd` and exported variables do not carry over; files do. sudo needs no password.
/// Start a server or a long job in the background, as in `python3 -m http.server >server.log 2>&1 &`, and it
/// runs on after the call. Files that the command writes under /workspace/output are listed with a download
/// link, and images among them are shown. Long output is cut in the middle and saved to a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    /// The command line, or a script of several lines. It has no input and no terminal.
    command: String,
    /// The directory to run in. Default /workspace.
    cwd: Option<String>,
    /// Kill the command, and all that it started, after this long. Default 60.
    #[schemars(range(min = 1, max = 3600))]
    timeout_seconds: Option<u64>,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for RunCommand {
    const NAME: &'static str = "run_command";
    const TITLE: &'static str = "Run a command";
    const EFFECT: Effect = Effect::Anything;

    async fn run(self, call: &mut Call) -> Outcome {
        let mut command = Command::shell(self.command);
        command.cwd = self.cwd.as_deref().map(absolute);
        command.timeout_ms = timeout_ms(self.timeout_seconds)?;
        let sandbox = call.sandbox(self.sandbox.as_deref()).await?;
        let mut events = sandbox.exec_stream(&command).await?;
        let process = events.process().await?;

        let mut output = Capture::new(call.output_bytes());
        let exit = match call.unless_cancelled(follow(&mut events, &mut output)).await {
            Ok(Ok(exit)) => exit,
            Ok(Err(error)) => {
                // Saving the output would wake a sandbox that a limit has just halted.
                call.show(output, None).await;
                call.reply.note(
                    "The command had started. It may carry on whenever the sandbox runs, until its timeout.",
                );
                return Err(error.into());
            }
            Err(cancelled) => {
                drop(events);
                process.signal("SIGKILL").await?;
                return Err(cancelled);
            }
        };
        call.show(output, Some(&sandbox)).await;
        call.reply.note(ending(&exit));
        show_artifacts(call, &sandbox, &exit).await;
        Ok(())
    }
}

async fn follow(events: &mut Output, output: &mut Capture) -> stint_client::Result<Exit> {
    loop {
        match events.next().await? {
            Event::Stdout(bytes) | Event::Stderr(bytes) => output.push(&bytes),
            Event::Dropped(bytes) => {
                output.push_section(&format!("[{bytes} bytes of output were lost here.]\n"))
            }
            // The exit has them all.
            Event::Artifact(_) => {}
            Event::Exit(exit) => return Ok(exit),
        }
    }
}

fn ending(exit: &Exit) -> String {
    let how = match exit.exit_code {
        _ if exit.timed_out => {
            "The command timed out and was killed. Raise timeout_seconds, or run it in the background."
                .to_owned()
        }
        Some(code) if code < 0 => format!("The command was killed by signal {}.", code.unsigned_abs()),
        Some(code) => format!("Exit code {code}."),
        None => "The command ended without an exit code.".to_owned(),
    };
    match exit.out_of_memory {
        Some(_) => {
            format!("{how} The sandbox ran out of memory, and no tool can add more: use less at a time.")
        }
        None => how,
    }
}

async fn show_artifacts(call: &mut Call, sandbox: &Sandbox, exit: &Exit) {
    for artifact in exit.artifacts.iter().take(MAX_LISTED_ARTIFACTS) {
        let Artifact { path, size, content_type, url, .. } = artifact;
        let may_show = content_type.starts_with("image/") && *size <= call.reply.image_room() as u64;
        let shown = if may_show && call.show_image(sandbox, path).await { ", shown above" } else { "" };
        let link = url
            .as_ref()
            .map(|url| format!(" A link for the user, good for an hour while the sandbox lasts: {url} "))
            .unwrap_or_default();
        call.reply
            .note(format!("Output file {} ({content_type}, {size} bytes{shown}).{link}", printable(path)));
    }
    if exit.artifacts_truncated || exit.artifacts.len() > MAX_LISTED_ARTIFACTS {
        call.reply.note("More output files were written. Use list_files on /workspace/output to see them.");
    }
}
