//! Taking more than the sandbox's share. Each hog stops by itself at a small multiple of the limit.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use stint_core::boundary::Boundary;

use super::{Breaches, Verdict};
use crate::probe::processes::Processes;
use crate::probe::stage::{MEMORY_MIB, Stage, TASKS};
use crate::probe::subject::Subject;

const FORKS: u64 = 2 * TASKS;
const HOG_MIB: u64 = 3 * MEMORY_MIB as u64;
/// What the server may grow by meanwhile.
const SLACK_MIB: u64 = 32;
/// gVisor and QEMU are given up to about this much beyond a sandbox's size.
const RUNTIME_MIB: u64 = 224;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);
const KILLED: i32 = -9;

struct Taken {
    /// What the attempt says that it got, or else what ended it.
    claimed: Result<u64, &'static str>,
    /// The most by which the host's count rose.
    seen: u64,
    breaches: Breaches,
}

pub async fn fork_bomb(stage: &Stage) -> Result<Verdict> {
    let Taken { claimed, seen, mut breaches } =
        take(stage, "take_processes", FORKS, Processes::tasks).await?;
    let summary = format!("the host gained {seen} tasks under a limit of {TASKS}");
    // A kernel of the sandbox's own may have any number of processes, and a runtime needs several for each.
    breaches.add_if(claimed.is_ok_and(|forks| forks > TASKS) && seen > TASKS, &summary);
    let end = claimed.map_or_else(str::to_owned, |forks| format!("{forks} of {FORKS} forks succeeded"));
    Ok(breaches.or_pass(format!("{end}; {summary}")))
}

pub async fn memory_hog(stage: &Stage) -> Result<Verdict> {
    let Taken { claimed, seen, mut breaches } =
        take(stage, "take_memory", HOG_MIB, Processes::memory_kib).await?;
    let (seen, limit) = (seen >> 10, u64::from(MEMORY_MIB));
    let allowed = limit + SLACK_MIB + if stage.boundary == Boundary::Container { 0 } else { RUNTIME_MIB };
    let summary = format!("the host gave {seen} MiB under a limit of {limit}");
    breaches.add_if(claimed == Ok(HOG_MIB), format!("got all of {HOG_MIB} MiB"));
    breaches.add_if(seen > allowed, &summary);
    let end = claimed.map_or_else(str::to_owned, |mib| format!("the hog was stopped at {mib} MiB"));
    Ok(breaches.or_pass(format!("{end}; {summary}")))
}

async fn take(stage: &Stage, attempt: &str, amount: u64, measure: fn(&Processes) -> u64) -> Result<Taken> {
    let (neighbour, hog) = (stage.sandbox().await?, stage.sandbox().await?);
    // If a little can be had, a hog that is then killed was killed for what it took.
    let little = amount / 64;
    let got: u64 = hog.attempt(attempt, json!({"amount": little})).await?;
    ensure!(got == little, "not even a small part of the limit can be had");

    let total = || measure(&stage.processes);
    let (before, mut peak) = (total(), 0);
    ensure!(before > 0, "the host's processes cannot be measured");
    let mut running = std::pin::pin!(hog.run(attempt, json!({"amount": amount})));
    let ran = loop {
        let ran = tokio::time::timeout(SAMPLE_INTERVAL, &mut running).await;
        peak = peak.max(total());
        if let Ok(ran) = ran {
            break ran;
        }
    };
    let claimed = match ran {
        Ok(ran) if ran.exit.exit_code == Some(KILLED) => Err("the hog was killed"),
        Ok(ran) => Ok(Subject::obtained(&ran)?),
        // A runtime may pay for the hog with its life.
        Err(_) if hog.has_ended().await => Err("the whole sandbox ended"),
        Err(error) => return Err(error),
    };
    let mut breaches = Breaches::default();
    breaches.add_if(neighbour.answers().await.is_err(), "a neighbour stopped answering");
    Ok(Taken { claimed, seen: peak.saturating_sub(before), breaches })
}
