//! What each boundary costs.

mod crowd;
mod lifecycle;
mod settings;
mod sleep;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use stint_client::NewSandbox;

use crate::peers::Peers;
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};

pub const TITLE: &str = "Boundaries";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Boundary {
    Container,
    Gvisor,
    Microvm,
}

/// A boundary that has been seen to work on this machine.
pub struct Subject {
    pub boundary: Boundary,
    pub emulated: bool,
    pub wanted: NewSandbox,
}

impl Subject {
    /// Also fills the boundary's caches.
    pub async fn try_out(boundary: Boundary, server: &Server) -> Result<Self> {
        let name = format!("{boundary:?}").to_lowercase();
        let wanted = NewSandbox { boundary: Some(name), ..server::standard() };
        let sandbox = server::create_as(&server.client()?, &wanted).await;
        let sandbox = sandbox.context("set this boundary up, or leave it out of --boundaries")?;
        server::exec_true(&sandbox).await?;
        let emulated = sandbox.info().await?.emulated;
        sandbox.delete().await?;
        Ok(Self { boundary, emulated, wanted })
    }

    pub fn name(&self) -> String {
        let note = if self.emulated { ", emulated" } else { "" };
        format!("`{}`{note}", self.wanted.boundary.as_deref().unwrap_or_default())
    }
}

/// Has a server of its own, which saves a paused sandbox after a second.
pub async fn run(plan: &Plan, stint: &Path, boundaries: &[Boundary], peers: &Peers) -> Result<Vec<Findings>> {
    let server = Server::start_with(stint, &["--save-after-seconds", "1"]).await?;
    measure(plan, stint, &server, boundaries, peers).await.with_context(|| server.log_tail())
}

async fn measure(
    plan: &Plan,
    stint: &Path,
    server: &Server,
    boundaries: &[Boundary],
    peers: &Peers,
) -> Result<Vec<Findings>> {
    let mut subjects = Vec::new();
    for boundary in boundaries {
        subjects.push(Subject::try_out(*boundary, server).await?);
    }
    let (lifecycles, against_peers) = lifecycle::run(plan, stint, server, &subjects, peers).await?;
    let (mut rows, mut targets): (Vec<Value>, _) = (Vec::new(), Vec::new());
    for (subject, lifecycle) in subjects.iter().zip(lifecycles) {
        let name = subject.name();
        progress(&format!("boundaries, {name}"));
        let crowd = crowd::run(plan, server, subject).await?;
        let [thaw, wake, fork] = sleep::run(plan, server, subject).await?;
        let (whole, own) = (lifecycle.whole_ms, lifecycle.own_percent);
        rows.push(json!([name, whole, own, crowd.rate, thaw, wake, fork, crowd.idle_mib]));
        targets.push(Target::none(format!("Errors of {} clients, {name}", crowd::CLIENTS), crowd.errors));
    }
    let overview = Findings {
        title: TITLE,
        method: format!(
            "Times are medians. Stint's share is the CPU time of the server and the host process, over the time \
             that the lifecycles took. Throughput is that of {clients} clients, teardown included. A wake lasts until \
             an exec of `true` has ended; wakes and forks are of a sandbox that runs nothing, {} times each. Idle \
             memory is the mean charge to the cgroups of {clients} sandboxes that were created at once and ran `true`.",
            plan.boundary_repeats,
            clients = crowd::CLIENTS,
        ),
        header: &[
            "Boundary",
            "Lifecycle, ms",
            "Stint's share, %",
            "Lifecycles a second",
            "Wake from frozen, ms",
            "Wake from disk, ms",
            "Fork, ms",
            "Idle memory, MiB",
        ],
        rows,
        targets,
    };
    Ok(vec![overview, against_peers, settings::run(plan, server, &subjects).await?])
}
