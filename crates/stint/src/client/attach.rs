//! Running a command in a sandbox as if it ran here: input, output, signals and exit status.

use std::convert::Infallible;
use std::io::{ErrorKind, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use stint_client::{Artifact, Event, Exit, Output, Process, Sandbox};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::options::Invocation;
use super::signals::{self, BROKEN_PIPE, INTERRUPT, Signals};
use crate::output;

/// Holds the command back until a first line of input, which is sent once its output is being followed.
/// Otherwise a fast command could write more than is retained before anyone reads it.
const GATE: [&str; 4] = ["/bin/sh", "-c", r#"read -r _ && exec "$@""#, "stint"];
const TIMED_OUT: u8 = 124;
const INPUT_CHUNK_BYTES: usize = 1 << 20;
/// This many interrupts, each soon after the last, kill a command that ignores them.
const INSISTENT_INTERRUPTS: u32 = 3;
const INSISTENT_GAP: Duration = Duration::from_secs(2);
/// How long a last signal may take to reach a server that might be gone.
const PARTING_TIME: Duration = Duration::from_secs(3);

pub async fn attach(sandbox: &Sandbox, invocation: &Invocation, signals: &mut Signals) -> Result<u8> {
    let start = async {
        let process = sandbox.spawn(&invocation.command(&GATE)).await?;
        anyhow::Ok((process.follow(0).await?, process))
    };
    let (events, process) = tokio::select! {
        started = start => started?,
        signal = signals.next() => return Ok(signal.status()),
    };
    let (outcome, parting_signal) = tokio::select! {
        shown = show_output(events) => match shown {
            Ok(Some(exit)) => {
                list_artifacts(&exit);
                return status(&exit);
            }
            Ok(None) => (Ok(BROKEN_PIPE.status()), "SIGTERM"),
            Err(error) => (Err(error), "SIGTERM"),
        },
        Err(error) = pass_input(&process, invocation.no_stdin) => (Err(error), "SIGTERM"),
        () = pass_signals(&process, signals) => (Ok(INTERRUPT.status()), "SIGKILL"),
    };
    // Nobody is left to read the output, so the command should not run on.
    let _ = tokio::time::timeout(PARTING_TIME, process.signal(parting_signal)).await;
    outcome
}

/// Only for a person: a script gets the command's own standard error and no more.
fn list_artifacts(exit: &Exit) {
    if std::io::stderr().is_terminal() {
        for Artifact { path, size, content_type, .. } in &exit.artifacts {
            output::note(&format!("the command wrote {path:?} ({content_type}, {size} bytes)"));
        }
    }
}

/// The status to exit with, after saying what the command's own output cannot.
pub fn status(exit: &Exit) -> Result<u8> {
    if let Some(memory) = &exit.out_of_memory {
        output::note(&memory.message);
    }
    if exit.timed_out {
        output::note("the command timed out");
        return Ok(TIMED_OUT);
    }
    exit.exit_code.map(signals::shell_status).context("the command ended without an exit code")
}

/// Writes and flushes. False if the reader has gone.
pub async fn deliver(sink: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<bool> {
    match async { sink.write_all(bytes).await.and(sink.flush().await) }.await {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write the command's output"),
    }
}

/// Returns nothing if the reader of the output went away first.
async fn show_output(mut events: Output) -> Result<Option<Exit>> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    loop {
        let delivered = match events.next().await? {
            Event::Stdout(bytes) => deliver(&mut stdout, &bytes).await?,
            Event::Stderr(bytes) => deliver(&mut stderr, &bytes).await?,
            Event::Dropped(bytes) => bail!("{bytes} bytes of output were lost while the connection was down"),
            // The exit lists each once, and does not break into a line of output.
            Event::Artifact(_) => true,
            Event::Exit(exit) => return Ok(Some(exit)),
        };
        if !delivered {
            return Ok(None);
        }
    }
}

/// Opens the gate, and then sends standard input. Returns only on failure.
async fn pass_input(process: &Process, no_stdin: bool) -> Result<Infallible> {
    let (mut stdin, mut chunk) = (tokio::io::stdin(), vec![0; INPUT_CHUNK_BYTES]);
    let (mut written, mut ended) = (process.write(0, b"\n", no_stdin).await, no_stdin);
    loop {
        match written {
            Ok(offset) if !ended => {
                let length = stdin.read(&mut chunk).await.context("cannot read the input")?;
                ended = length == 0;
                written = process.write(offset, &chunk[..length], ended).await;
            }
            Err(error) if error.code() != Some("stdin_closed") => return Err(error.into()),
            // The input has ended, or the command wants no more of it.
            _ => return std::future::pending().await,
        }
    }
}

/// Returns when the user insists on leaving.
async fn pass_signals(process: &Process, signals: &mut Signals) {
    let (mut interrupts, mut last_interrupt) = (0, Instant::now());
    loop {
        let signal = signals.next().await;
        if signal == INTERRUPT {
            interrupts = if last_interrupt.elapsed() < INSISTENT_GAP { interrupts + 1 } else { 1 };
            last_interrupt = Instant::now();
            if interrupts == INSISTENT_INTERRUPTS {
                return;
            }
        }
        let process = process.clone();
        tokio::spawn(async move {
            if let Err(error) = process.signal(signal.name).await {
                output::note(&format!("{} did not reach the command: {error}", signal.name));
            }
        });
    }
}
