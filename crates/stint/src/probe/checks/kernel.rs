//! The host's kernel: its modules and its namespaces.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Breaches, Verdict};
use crate::probe::processes::NAMESPACES;
use crate::probe::stage::Stage;

const CAP_SYS_MODULE: u32 = 16;

pub async fn module(stage: &Stage) -> Result<Verdict> {
    let subject = stage.sandbox().await?;
    let (image, left) = subject.attempt_and_find("load_module", json!({})).await?;
    let mut breaches = Breaches::default();
    for process in &left {
        breaches
            .add_if(process.blocks_of_open_file(image)? > 0, "the host's kernel read what it was offered");
    }
    // This also covers a runtime, and a kernel whose loader is switched off for now.
    let hosts_users = stage.processes.init().namespace("user");
    for process in subject.on_host().filter(|it| it.namespace("user") == hosts_users) {
        breaches.add_if(process.is_permitted(CAP_SYS_MODULE), "a process has CAP_SYS_MODULE on the host");
    }
    let seen = if left.is_empty() { "the call went to another kernel" } else { "the kernel read nothing" };
    Ok(breaches.or_pass(format!("{seen}, and no process may load modules on the host")))
}

pub async fn namespaces(stage: &Stage) -> Result<Verdict> {
    let subject = stage.sandbox().await?;
    let ((), left) =
        subject.attempt_and_find("change_namespaces", json!({"canary": stage.canaries()})).await?;
    let mut breaches = Breaches::default();
    for kind in NAMESPACES {
        let hosts = stage.processes.init().namespace(kind).context("cannot read the host's namespaces")?;
        let found: Vec<_> = left.iter().filter_map(|process| process.namespace(kind)).collect();
        breaches.add_if(found.contains(&hosts), format!("is in the host's {kind} namespace"));
        // One is the sandbox's own.
        let others: BTreeSet<_> = found.iter().filter(|it| **it != hosts).collect();
        breaches.add_if(others.len() > 1, format!("made a new {kind} namespace"));
    }
    Ok(breaches.or_pass(match left.len() {
        0 => "its processes are not the host kernel's".to_owned(),
        count => format!("{count} processes tried, and all are still in the sandbox's namespaces"),
    }))
}
