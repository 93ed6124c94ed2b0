//! Many idle sandboxes at once.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use stint_client::Filter;

use crate::kernel;
use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{mean, median, ms_since, percentile};

const SETTLING_TIME: Duration = Duration::from_secs(2);
/// Where the memory goes, as lines of `/proc/meminfo`.
const PARTS: [&str; 7] = ["AnonPages", "Cached", "Buffers", "Slab", "Percpu", "PageTables", "KernelStack"];

pub async fn run(plan: &Plan, server: &Server) -> Result<Findings> {
    let count = plan.sandboxes_at_once;
    progress(&format!("density, {count} sandboxes"));
    let client = server.client()?;
    // A slow first create would flatter the last ones.
    for _ in 0..count / 50 {
        server::lifecycle(&client).await?;
    }
    server.await_teardown().await?;
    tokio::time::sleep(SETTLING_TIME).await;

    let memory_before = kernel::read("/proc/meminfo");
    let (mut sandboxes, mut creates) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let started = Instant::now();
        let sandbox = server::create(&client).await?;
        creates.push(ms_since(started));
        server::exec_true(&sandbox).await?;
        sandboxes.push(sandbox);
    }
    tokio::time::sleep(SETTLING_TIME).await;
    let guests = server.census.guests();
    ensure!(guests.len() == count, "found {} guests for {count} sandboxes", guests.len());
    let (wake_ups, cpu_percent) = watch_idle(plan.idle_stretch, server, &guests).await?;
    let memory_after = kernel::read("/proc/meminfo");
    let private = guests.iter().map(|guest| private_mib(*guest)).collect::<Result<Vec<_>>>()?;
    let running = client.list(&Filter { states: vec!["running".into()], ..Filter::default() }).await?.len();
    for sandbox in &sandboxes {
        sandbox.delete().await?;
    }
    server.await_teardown().await?;

    let growth = |name| {
        anyhow::Ok((kernel::mib(&memory_after, name)? - kernel::mib(&memory_before, name)?) / count as f64)
    };
    let (free, available) = (-growth("MemFree")?, -growth("MemAvailable")?);
    // A cost below the guests' own memory means that some other program freed memory meanwhile.
    let host_cost = Some(free.max(available)).filter(|cost| *cost >= mean(&private)).unwrap_or(f64::NAN);
    let edge = count.div_ceil(20);
    let (first, last) = (median(&creates[..edge]), median(&creates[count - edge..]));
    let largest = percentile(&private, 100);
    let mut rows = vec![
        json!([format!("Median of the first {edge} creates"), first, "ms"]),
        json!([format!("Median of the last {edge} creates"), last, "ms"]),
        json!(["A guest's private memory, mean", mean(&private), "MiB"]),
        json!(["A guest's private memory, largest", largest, "MiB"]),
        json!(["Context switches of all guests while idle", wake_ups, ""]),
        json!(["CPU of the server and host process while idle", cpu_percent, "% of a core"]),
        json!(["Fall in `MemFree`", free, "MiB a sandbox"]),
        json!(["Fall in `MemAvailable`", available, "MiB a sandbox"]),
    ];
    for part in PARTS {
        rows.push(json!([format!("Rise in `{part}`"), growth(part)?, "MiB a sandbox"]));
    }
    Ok(Findings {
        title: "Density",
        method: format!(
            "{count} sandboxes are created one by one, run `true`, and then idle for {:?}. Private memory is \
             from `smaps_rollup`. The host's cost is the larger of the two falls, so it includes kernel memory \
             and page cache.",
            plan.idle_stretch
        ),
        header: &["Measure", "Value", "Unit"],
        rows,
        targets: vec![
            Target::at_least("Sandboxes running at once", running as f64, count as f64),
            Target::at_most("Create time, last / first", last / first, 1.5),
            Target::under("Largest private memory of an idle guest, MiB", largest, 0.43),
            Target::at_most("Wake-ups of idle guests", wake_ups as f64, 0.0),
            Target::under("Host memory per sandbox, MiB", host_cost, 3.0),
            Target::under(format!("CPU for {count} idle sandboxes, % of a core"), cpu_percent, 2.0),
        ],
    })
}

/// Returns the guests' context switches, and the percentage of a core that the server and host took.
async fn watch_idle(stretch: Duration, server: &Server, guests: &[u32]) -> Result<(u64, f64)> {
    let switches = || guests.iter().map(|guest| kernel::context_switches(*guest)).sum::<Result<u64>>();
    let (switches_before, cpu_before, started) = (switches()?, server.cpu_seconds()?, Instant::now());
    tokio::time::sleep(stretch).await;
    let cpu_percent = (server.cpu_seconds()? - cpu_before) / started.elapsed().as_secs_f64() * 100.0;
    // The sum falls if a thread ends, which is a wake-up too.
    Ok((switches()?.abs_diff(switches_before), cpu_percent))
}

fn private_mib(pid: u32) -> Result<f64> {
    let rollup = kernel::read(format!("/proc/{pid}/smaps_rollup"));
    Ok(kernel::mib(&rollup, "Private_Clean")? + kernel::mib(&rollup, "Private_Dirty")?)
}
