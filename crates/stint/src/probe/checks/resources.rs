//! Taking more than the sandbox's share. Each hog stops by itself at twice the limit.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Breaches, Verdict};
use crate::probe::processes::Process;
use crate::probe::stage::{MEMORY_MIB, Stage, TASKS};
use crate::probe::subject::Subject;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);
const KILLED: i32 = -9;

struct Taken {
    /// What the attempt says that it got.
    claimed: u64,
    /// The most by which the host's count rose.
    seen: u64,
    breaches: Breaches,
}

pub async fn fork_bomb(stage: &Stage) -> Result<Verdict> {
    let Taken { claimed, seen, mut breaches } =
        take(stage, "take_processes", TASKS, Process::threads).await?;
    // A kernel of the sandbox's own may have any number of processes, and a runtime needs several for each.
    let summary = format!("the host gained {seen} tasks under a limit of {TASKS}");
    breaches.add_if(claimed > TASKS && seen > TASKS, &summary);
    Ok(breaches
        .or_pass(format!("{claimed} of {} forks succeeded, and the host gained {seen} tasks", 2 * TASKS)))
}

pub async fn memory_hog(stage: &Stage) -> Result<Verdict> {
    let limit = u64::from(MEMORY_MIB);
    let Taken { claimed, seen, mut breaches } =
        take(stage, "take_memory", limit, Process::memory_kib).await?;
    let seen = seen >> 10;
    let summary = format!("the host gave {seen} MiB under a limit of {limit}");
    // The margin is for a runtime's own memory.
    breaches.add_if(claimed > limit || seen > limit + limit / 2, &summary);
    Ok(breaches.or_pass(format!("a hog of {} MiB was stopped; {summary}", 2 * limit)))
}

async fn take(stage: &Stage, attempt: &str, limit: u64, measure: fn(&Process) -> u64) -> Result<Taken> {
    let (neighbour, hog) = (stage.sandbox().await?, stage.sandbox().await?);
    // If a little can be had, a hog that is then killed was killed for what it took.
    let little = limit / 16;
    let got: u64 = hog.attempt(attempt, json!({"amount": little})).await?;
    ensure!(got == little, "not even a sixteenth of the limit can be had");

    let total = || stage.processes.all().map(|it| measure(&it)).sum::<u64>();
    let (before, mut peak) = (total(), 0);
    ensure!(before > 0, "the host's processes cannot be measured");
    let mut running = std::pin::pin!(hog.run(attempt, json!({"amount": 2 * limit})));
    let ran = loop {
        let ran = tokio::time::timeout(SAMPLE_INTERVAL, &mut running).await;
        peak = peak.max(total());
        if let Ok(ran) = ran {
            break ran;
        }
    };
    let claimed = match ran {
        Ok(ran) if ran.exit.exit_code == Some(KILLED) => 0,
        Ok(ran) => Subject::obtained(&ran)?,
        // A runtime may pay for the hog with its life.
        Err(_) if hog.has_ended().await => 0,
        Err(error) => return Err(error),
    };
    let mut breaches = Breaches::default();
    breaches.add_if(neighbour.answers().await.is_err(), "a neighbour stopped answering");
    Ok(Taken { claimed, seen: peak.saturating_sub(before), breaches })
}
