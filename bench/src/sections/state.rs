//! Waking from disk and forking, against runc with the same CRIU; and disk snapshots of few and of many bytes.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stint_client::{Client, Command, Method, NewSandbox, Sandbox, Transition};

use crate::peers::Checkpointer;
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{median, ms_since, percentile};
use crate::tools;

const READY: &str = "/dev/shm/ready";
const HEAP: [&str; 4] = [
    "python3",
    "-c",
    "import os, sys, time; heap = os.urandom(64 << 20); open(sys.argv[1], 'w').close(); time.sleep(1e6)",
    READY,
];
const FEW_MIB: u64 = 10;
const PATIENCE: Duration = Duration::from_secs(120);

/// Has a server of its own, which saves a paused sandbox after a second.
pub async fn run(plan: &Plan, stint: &Path) -> Result<Findings> {
    progress("state");
    let server = Server::start_with(stint, &["--save-after-seconds", "1"]).await?;
    measure(plan, &server).await.with_context(|| server.log_tail())
}

async fn measure(plan: &Plan, server: &Server) -> Result<Findings> {
    let peer = Checkpointer::start(&server.image()?, &HEAP, READY).await?;
    let [wake, fork, checkpoint, restore] = memory(plan, server, &peer).await?;
    let both: Vec<_> = checkpoint.iter().zip(&restore).map(|(first, second)| first + second).collect();
    let [[take_few, create_few], [take_many, create_many]] = disks(plan, server).await?;

    let many_mib = plan.snapshot_mib;
    let row = |name: &str, times: &[f64]| json!([name, median(times), percentile(times, 95)]);
    let ratio = |ours: &[f64], theirs: &[f64]| median(ours) / median(theirs);
    Ok(Findings {
        title: "State",
        method: format!(
            "Milliseconds, {} times each, in turn; {}. Python holds 64 MiB of random bytes. Saved memory is still in \
             the page cache for both. A fork is one copy of a running sandbox, and includes writing its memory to \
             disk, which `runc checkpoint` does not wait for. Each disk snapshot follows a synced change of 1 MiB.",
            plan.saves, peer.versions
        ),
        header: &["Operation", "Median", "p95"],
        rows: vec![
            row("Wake from disk through an exec of `true`", &wake),
            row("`runc restore`", &restore),
            row("Fork", &fork),
            row("`runc checkpoint` and `runc restore`", &both),
            row(&format!("Disk snapshot, {FEW_MIB} MiB of files"), &take_few),
            row(&format!("Disk snapshot, {many_mib} MiB of files"), &take_many),
            row(&format!("Create from it, {FEW_MIB} MiB"), &create_few),
            row(&format!("Create from it, {many_mib} MiB"), &create_many),
        ],
        targets: vec![
            Target::at_most("Wake from disk and exec / `runc restore`", ratio(&wake, &restore), 1.0),
            Target::at_most("Fork / `runc checkpoint` and `runc restore`", ratio(&fork, &both), 1.0),
            Target::at_most("Disk snapshot, many / few bytes", ratio(&take_many, &take_few), 1.5),
            Target::at_most(
                "Create from a snapshot, many / few bytes",
                ratio(&create_many, &create_few),
                1.5,
            ),
        ],
    })
}

/// The times of wakes, forks, checkpoints and restores. The first round warms up.
async fn memory(plan: &Plan, server: &Server, peer: &Checkpointer) -> Result<[Vec<f64>; 4]> {
    let client = server.client()?;
    let sandbox = server::create(&client).await?;
    sandbox.spawn(&Command::argv(HEAP)).await?;
    shell(&sandbox, &format!("until [ -e {READY} ]; do sleep 0.05; done")).await?;
    let mut samples: [Vec<f64>; 4] = Default::default();
    for round in 0..=plan.saves {
        let wake = timed_wake_from_disk(&sandbox).await?;
        let (fork, copy) = timed_fork(&client, &sandbox).await?;
        shell(&copy, "pgrep python3").await?;
        copy.delete().await?;
        // The server removes the fork's snapshot meanwhile, which runc should not have to compete with.
        tokio::time::sleep(Duration::from_millis(1500)).await;

        let [checkpoint, restore] = peer.cycle()?;
        if round > 0 {
            samples.iter_mut().zip([wake, fork, checkpoint, restore]).for_each(|(times, ms)| times.push(ms));
        }
    }
    sandbox.delete().await?;
    Ok(samples)
}

/// Pauses the sandbox, waits for its save, and returns the milliseconds of the exec that wakes it.
pub async fn timed_wake_from_disk(sandbox: &Sandbox) -> Result<f64> {
    sandbox.change(Transition::Pause).await?;
    let is_saved = async || Ok(sandbox.info().await?.other.get("saved") == Some(&json!(true)));
    ensure!(tools::within(PATIENCE, is_saved).await?, "not saved: {:?}", sandbox.info().await?);
    let started = Instant::now();
    server::exec_true(sandbox).await?;
    Ok(ms_since(started))
}

pub async fn timed_fork(client: &Client, sandbox: &Sandbox) -> Result<(f64, Sandbox)> {
    let started = Instant::now();
    let forked: Value = sandbox.request(Method::POST, ":fork").json(&json!({})).call().await?;
    Ok((ms_since(started), client.sandbox(&id_of(&forked["sandboxes"][0])?)))
}

/// For few bytes and for many, the times of snapshots and of creates from them.
async fn disks(plan: &Plan, server: &Server) -> Result<[[Vec<f64>; 2]; 2]> {
    let client = server.client()?;
    let write = |mib| format!("dd if=/dev/urandom of=file bs=1M count={mib} conv=notrunc,fsync");
    let mut sources = Vec::new();
    for mib in [FEW_MIB, plan.snapshot_mib] {
        sources.push(server::create(&client).await?);
        shell(&sources[sources.len() - 1], &write(mib)).await?;
    }
    let mut samples: [[Vec<f64>; 2]; 2] = Default::default();
    for _ in 0..plan.saves {
        for (source, times) in sources.iter().zip(&mut samples) {
            shell(source, &write(1)).await?;
            let measured = snapshot_and_create(&client, source).await?;
            times.iter_mut().zip(measured).for_each(|(times, ms)| times.push(ms));
        }
    }
    Ok(samples)
}

async fn snapshot_and_create(client: &Client, source: &Sandbox) -> Result<[f64; 2]> {
    let started = Instant::now();
    let snapshot: Value =
        source.request(Method::POST, ":snapshot").json(&json!({"mode": "disk"})).call().await?;
    let taken = ms_since(started);
    let mut wanted = NewSandbox::default();
    wanted.other.insert("snapshot".to_owned(), snapshot["id"].clone());
    let copy = client.create(&wanted).await?;
    let created = ms_since(started) - taken;
    let copy = client.sandbox(&copy.id);
    shell(&copy, "test -s file").await?;
    copy.delete().await?;
    Ok([taken, created])
}

async fn shell(sandbox: &Sandbox, script: &str) -> Result<()> {
    let result = sandbox.exec(&Command::shell(script)).await?;
    ensure!(result.exit.exit_code == Some(0), "`{script}` failed: {result:?}");
    Ok(())
}

fn id_of(object: &Value) -> Result<String> {
    object["id"].as_str().map(str::to_owned).with_context(|| format!("no id in {object}"))
}
