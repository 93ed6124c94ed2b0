//! The server's memory while much data passes through it.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use stint_client::{Command, Event, Sandbox};

use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::{kernel, tools};

const PATH: &str = "/workspace/large";
/// Growth below this counts as flat.
const FLAT_MIB: f64 = 32.0;

pub async fn run(plan: &Plan, server: &Server) -> Result<Findings> {
    progress("streams");
    let sandbox = server::create(&server.client()?).await?;
    let (size, pid) = (plan.stream_mib << 20, server.census.server);
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for stream in ["upload", "download", "output"] {
        // Resets the peak to the present size.
        std::fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
        let (before, started) = (kernel::mib(&kernel::status(pid), "VmRSS")?, Instant::now());
        let moved = match stream {
            "upload" => upload(&sandbox, size).await?,
            "download" => sandbox.download(PATH, tokio::io::sink()).await?,
            _ => output(&sandbox, size).await?,
        };
        ensure!(moved == size, "the {stream} moved {moved} bytes instead of {size}");
        let speed = plan.stream_mib as f64 / started.elapsed().as_secs_f64();
        let peak = kernel::mib(&kernel::status(pid), "VmHWM")?;
        rows.push(json!([stream, before, peak, speed]));
        let what = format!("Server's growth in a {} MiB {stream}, MiB", plan.stream_mib);
        targets.push(Target::under(what, peak - before, FLAT_MIB));
    }
    sandbox.delete().await?;
    server.await_teardown().await?;
    Ok(Findings {
        title: "Streams",
        method: format!(
            "{} MiB each: a file of zeros in and out, and lines of text from a streamed exec.",
            plan.stream_mib
        ),
        header: &["Stream", "Server's RSS before, MiB", "Peak, MiB", "MiB a second"],
        rows,
        targets,
    })
}

async fn upload(sandbox: &Sandbox, size: u64) -> Result<u64> {
    let file = tempfile::tempfile_in(tools::scratch_directory()?)?;
    file.set_len(size)?;
    sandbox.upload(PATH, 0o644, tokio::fs::File::from_std(file)).await?;
    Ok(sandbox.stat(PATH).await?.map_or(0, |entry| entry.size))
}

async fn output(sandbox: &Sandbox, size: u64) -> Result<u64> {
    let mut command = Command::shell(format!("yes {} | head -c {size}", "x".repeat(79)));
    command.timeout_ms = Some(600_000);
    let (mut events, mut received) = (sandbox.exec_stream(&command).await?, 0);
    loop {
        match events.next().await? {
            Event::Stdout(bytes) => received += bytes.len() as u64,
            Event::Exit(exit) if exit.exit_code == Some(0) => return Ok(received),
            event => bail!("the output stream gave {event:?}"),
        }
    }
}
