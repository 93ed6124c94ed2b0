//! Measures Stint, and its peers on the same root filesystem, in one run.

#![forbid(unsafe_code)]

mod census;
mod kernel;
mod peers;
mod plan;
mod report;
mod sections;
mod server;
mod stats;
mod tools;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

use crate::peers::Peers;
use crate::plan::Plan;
use crate::report::Report;
use crate::sections::{
    Section, density, humaneval, latency, leaks, network, state, streams, throughput, wake,
};
use crate::server::Server;

/// Benchmarks Stint against Docker, runc and bubblewrap. Needs root and a quiet machine.
#[derive(Parser)]
struct Arguments {
    /// The binary to measure
    #[arg(long, value_name = "FILE", default_value = "target/release/stint")]
    stint: PathBuf,
    /// Run only these sections
    #[arg(long, value_name = "SECTION", value_delimiter = ',')]
    only: Vec<Section>,
    /// Use small counts, and finish in about a minute
    #[arg(long)]
    quick: bool,
    /// Use the least counts that exercise the benchmark itself
    #[arg(long, conflicts_with = "quick")]
    smoke: bool,
    /// Also run the HumanEval problems in this .jsonl or .jsonl.gz file
    #[arg(long, value_name = "FILE", required_if_eq("only", "humaneval"))]
    humaneval: Option<PathBuf>,
    /// Also write the results to this file as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[arg(long, hide = true)]
    in_mount_namespace: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    ensure!(rustix::process::geteuid().is_root(), "the benchmark needs root; run it with sudo");
    if !arguments.in_mount_namespace {
        // The peers' mounts then end with this process, however it ends.
        let error = Command::new("unshare")
            .args(["--mount", "--propagation", "private"])
            .arg(std::env::current_exe()?)
            .arg("--in-mount-namespace")
            .args(std::env::args_os().skip(1))
            .exec();
        return Err(error).context("cannot run unshare; install util-linux");
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // All that the run starts is cleaned up when it is dropped.
    tokio::select! {
        outcome = run(&arguments) => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    bail!("interrupted")
}

async fn run(arguments: &Arguments) -> Result<()> {
    let plan = match (arguments.quick, arguments.smoke) {
        (true, _) => Plan::QUICK,
        (_, true) => Plan::SMOKE,
        _ => Plan::FULL,
    };
    let wanted = |section: &&Section| arguments.only.is_empty() || arguments.only.contains(section);
    let problems = arguments.humaneval.as_deref().map(humaneval::load).transpose()?;

    report::progress("starting Stint; its first start on a machine builds the base image");
    let server = Server::start(&arguments.stint).await?;
    let mut report = Report::begin(&plan, &arguments.stint, arguments.json.as_deref())?;
    let mut peers = None;
    for section in Section::value_variants().iter().filter(wanted) {
        if matches!(section, Section::Latency | Section::Throughput) && peers.is_none() {
            report::progress("starting the peers");
            peers = Some(Peers::start(&server.image()?).await?);
        }
        let findings = match (section, &peers, &problems) {
            (Section::Density, ..) => density::run(&plan, &server).await,
            (Section::Wake, ..) => wake::run(&plan, &server).await,
            (Section::State, ..) => state::run(&plan, &arguments.stint).await,
            (Section::Streams, ..) => streams::run(&plan, &server).await,
            (Section::Network, ..) => network::run(&plan, &arguments.stint).await,
            (Section::Leaks, ..) => leaks::run(&plan, &server).await,
            (Section::Humaneval, _, Some(problems)) => humaneval::run(problems, &server).await,
            (Section::Latency, Some(peers), _) => latency::run(&plan, &server, peers).await,
            (Section::Throughput, Some(peers), _) => throughput::run(&plan, &server, peers).await,
            _ => continue,
        };
        report.add(findings.with_context(|| format!("{section:?} failed\n{}", server.log_tail()))?)?;
    }
    report.end()
}
