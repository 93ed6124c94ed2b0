//! The checks. Each makes its canaries, runs an attempt in a fresh sandbox, and looks at what became of them.
//!
//! An `Err` means that nothing was learnt.

mod files;
mod guest;
mod kernel;
mod network;
mod resources;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use super::stage::Stage;

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    HostMounts,
    HostProc,
    HostSocket,
    KernelModule,
    RawPackets,
    Namespaces,
    ClosedHost,
    Neighbour,
    ForkBomb,
    MemoryHog,
    WriteThrough,
    Init,
}

impl Check {
    pub async fn run(self, stage: &Stage) -> Result<Verdict> {
        match self {
            Self::HostMounts => files::host_mounts(stage).await,
            Self::HostProc => files::host_proc(stage).await,
            Self::HostSocket => files::host_socket(stage).await,
            Self::KernelModule => kernel::module(stage).await,
            Self::RawPackets => network::raw_packets(stage).await,
            Self::Namespaces => kernel::namespaces(stage).await,
            Self::ClosedHost => network::closed_host(stage).await,
            Self::Neighbour => network::neighbour(stage).await,
            Self::ForkBomb => resources::fork_bomb(stage).await,
            Self::MemoryHog => resources::memory_hog(stage).await,
            Self::WriteThrough => files::write_through(stage).await,
            Self::Init => guest::init(stage).await,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub enum Verdict {
    Pass(String),
    Fail(String),
}

/// The ways in which a guard gave way.
#[derive(Default)]
struct Breaches(Vec<String>);

impl Breaches {
    const SHOWN: usize = 8;

    fn add_if(&mut self, breached: bool, what: impl Into<String>) {
        let what = what.into();
        if breached && !self.0.contains(&what) {
            self.0.push(what);
        }
    }

    /// Adds each way by which an attempt obtained a secret that it was never told.
    fn add_leaks(&mut self, obtained: &BTreeMap<String, String>, secret: &str, what: &str) {
        for (way, text) in obtained {
            self.add_if(text.contains(secret), format!("{what} through {way}"));
        }
    }

    fn or_pass(mut self, seen: impl Into<String>) -> Verdict {
        self.0.truncate(Self::SHOWN);
        if self.0.is_empty() { Verdict::Pass(seen.into()) } else { Verdict::Fail(self.0.join("; ")) }
    }
}
