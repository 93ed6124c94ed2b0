//! What each hardening setting does to a lifecycle, on each boundary.

use anyhow::Result;
use serde_json::{Value, json};
use stint_client::NewSandbox;

use super::Subject;
use crate::plan::Plan;
use crate::report::{Findings, progress};
use crate::server::{self, Server};
use crate::stats::median;

/// Each changes one thing of the benchmark's usual sandbox, which is first. They are the table's columns.
const CHANGES: [fn(&mut NewSandbox); 6] = [
    |_| (),
    |it| drop(it.other.insert("network".into(), json!({"internet": false}))),
    |it| drop(it.other.insert("network".into(), json!({"internet": true, "allow": ["example.com"]}))),
    |it| it.vcpu = Some(2),
    |it| it.memory_mib = Some(128),
    |it| it.disk_mib = Some(64),
];

pub async fn run(plan: &Plan, server: &Server, subjects: &[Subject]) -> Result<Findings> {
    let (client, mut rows) = (server.client()?, Vec::new());
    for subject in subjects {
        progress(&format!("settings, {}", subject.name()));
        let mut samples: [Vec<f64>; CHANGES.len()] = Default::default();
        for round in 0..=plan.boundary_repeats {
            for (change, times) in CHANGES.iter().zip(&mut samples) {
                let mut wanted = subject.wanted.clone();
                change(&mut wanted);
                let whole = server::lifecycle_of(&client, &wanted).await?.iter().sum();
                server.await_cgroups().await?;
                // The first round fills what is cached for each size.
                times.extend((round > 0).then_some::<f64>(whole));
            }
        }
        let medians = samples.iter().map(|times| json!(median(times)));
        rows.push(Value::from_iter([json!(subject.name())].into_iter().chain(medians)));
    }
    Ok(Findings {
        title: "Settings",
        method: format!(
            "Median milliseconds of {} lifecycles with one setting changed, in turn, each on an idle machine.",
            plan.boundary_repeats
        ),
        header: &["Boundary", "Usual", "Network off", "Allow-list", "2 vCPUs", "128 MiB", "64 MiB of disk"],
        rows,
        targets: Vec::new(),
    })
}
