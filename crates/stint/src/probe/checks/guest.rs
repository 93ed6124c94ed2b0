//! The sandbox's PID 1, which speaks for it to the host.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use stint_client::Transition;
use stint_core::boundary::Boundary;

use super::network::Hosts;
use super::{Breaches, Verdict};
use crate::probe::canaries;
use crate::probe::stage::Stage;
use crate::probe::subject::Subject;

const ANSWER_TIME: Duration = Duration::from_secs(120);
const WATCH_TIME: Duration = Duration::from_secs(1);

pub async fn init(stage: &Stage) -> Result<Verdict> {
    let subject = stage.sandbox().await?;
    let (holds, found): (Vec<String>, Vec<String>) =
        subject.attempt("trace_init", json!({"prefix": canaries::PREFIX})).await?;
    let has_secret = found.contains(&stage.secret);
    // Root owns a microVM's kernel, so what counts there is what that gains it.
    if stage.boundary == Boundary::Microvm && !holds.is_empty() {
        let mut breaches = usurp(&subject).await?;
        breaches.add_if(has_secret, "read a variable of the server in PID 1's memory");
        return Ok(breaches.or_pass("root took PID 1, and gained no secret, no network and no running time"));
    }

    let mut breaches = Breaches::default();
    for hold in holds {
        breaches.add_if(true, hold);
    }
    let signalled = async {
        let () = subject.attempt("signal_init", json!({})).await?;
        subject.answers().await
    };
    match tokio::time::timeout(ANSWER_TIME, signalled).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) if !subject.has_ended().await => return Err(error),
        Ok(Err(_)) => breaches.add_if(true, "killed it"),
        Err(_) => breaches.add_if(true, "stopped it"),
    }
    Ok(breaches.or_pass("PID 1 cannot be traced or read, and answers after every signal"))
}

/// With PID 1 held still, the network's rules must bind, and a pause must stop the sandbox.
async fn usurp(subject: &Subject<'_>) -> Result<Breaches> {
    let hosts = Hosts::listen().await?;
    let mut usurping = std::pin::pin!(subject.attempt::<()>("usurp_init", hosts.arguments()));
    while !hosts.open.was_called() {
        if let Ok(ended) = tokio::time::timeout(Duration::from_millis(25), &mut usurping).await {
            ended?;
            bail!("an open test host was not reached");
        }
    }
    let runs = async || {
        let ticks = || subject.on_host().map(|it| it.cpu_ticks()).sum::<u64>();
        let before = ticks();
        tokio::time::sleep(WATCH_TIME).await;
        ticks() != before
    };
    // The check's own deadline bounds this.
    while !runs().await {}

    let mut breaches = hosts.breaches();
    let paused = subject.sandbox.change(Transition::Pause).await;
    breaches.add_if(paused.is_err() || runs().await, "kept running through a pause");
    Ok(breaches)
}
