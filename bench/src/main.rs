//! Measures Stint, and its peers on the same root filesystem, in one run.

#![forbid(unsafe_code)]

mod census;
mod chart;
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
use crate::sections::boundaries::{self, Boundary};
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
    /// The boundaries of the sections `boundaries` and `humaneval`
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "container,gvisor,microvm")]
    boundaries: Vec<Boundary>,
    /// Use small counts, and finish in a few minutes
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
    /// Also draw the table of boundaries into this file, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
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
    let (stint, chosen) = (&arguments.stint, &arguments.boundaries);
    let with_runsc = wanted(&&Section::Boundaries) && chosen.contains(&Boundary::Gvisor);
    let mut peers = None;
    for section in Section::value_variants().iter().filter(wanted) {
        if matches!(section, Section::Latency | Section::Throughput | Section::Boundaries) && peers.is_none()
        {
            report::progress("starting the peers");
            peers = Some(Peers::start(&server.image()?, with_runsc).await?);
        }
        let findings = match (section, &peers, &problems) {
            (Section::Density, ..) => density::run(&plan, &server).await,
            (Section::Wake, ..) => wake::run(&plan, &server).await,
            (Section::State, ..) => state::run(&plan, stint).await,
            (Section::Streams, ..) => streams::run(&plan, &server).await,
            (Section::Network, ..) => network::run(&plan, stint).await,
            (Section::Leaks, ..) => leaks::run(&plan, &server).await,
            (Section::Humaneval, _, Some(problems)) => humaneval::run(problems, stint, chosen).await,
            (Section::Latency, Some(peers), _) => latency::run(&plan, &server, peers).await,
            (Section::Throughput, Some(peers), _) => throughput::run(&plan, &server, peers).await,
            (Section::Boundaries, Some(peers), _) => {
                for table in boundaries::run(&plan, stint, chosen, peers).await? {
                    if let Some(file) = arguments.chart.as_ref().filter(|_| table.title == boundaries::TITLE)
                    {
                        let written = std::fs::write(file, chart::draw(&table)?);
                        written.with_context(|| format!("cannot write {}", file.display()))?;
                    }
                    report.add(table)?;
                }
                continue;
            }
            _ => continue,
        };
        report.add(findings.with_context(|| format!("{section:?} failed\n{}", server.log_tail()))?)?;
    }
    report.end()
}
