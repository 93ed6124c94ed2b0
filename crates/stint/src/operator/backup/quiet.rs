//! Making sure that nothing changes a data directory's files while they are copied.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use stint_control::{Host, LocalHost};
use stint_wire::host::{Capacity, Condition, Reply, Report, Request};

use super::contents::POOL;
use crate::operator::data_dir::{DataDir, HOST_LOCK, SERVER_LOCK};
use crate::operator::host_process::{self, Restart};
use crate::operator::sandboxes;
use crate::output;

/// A process that has just ended may still hold its lock.
const LOCK_TIME: Duration = Duration::from_secs(1);
/// The kernel writes out the disks and the pool before it lets go of them.
const RELEASE_TIME: Duration = Duration::from_secs(120);
const IDS_SHOWN: usize = 10;

/// While this lasts, no server or host process can start, and the pool cannot be mounted.
pub struct Quiet {
    _locks: Vec<File>,
}

impl Quiet {
    pub async fn demand(data: &DataDir, cache_dir: &Path, stop_unsaved: bool) -> Result<Self> {
        let lock = |name, patience| data.lock(name, patience)?.with_context(|| in_use(data));
        let (server, mut host) = (lock(SERVER_LOCK, LOCK_TIME)?, lock(HOST_LOCK, LOCK_TIME)?);
        // It would otherwise name a server that has ended.
        server.set_len(0)?;
        if !data.path.join(POOL).try_exists()? {
            return Ok(Self { _locks: vec![server, host] });
        }
        if let Some(pool) = data.lock(POOL, LOCK_TIME)? {
            return Ok(Self { _locks: vec![server, host, pool] });
        }

        // Sandboxes hold the pool, and only a host process can tell which.
        drop(host);
        let process = LocalHost::new(&data.path, Capacity::default());
        host_process::ensure(data, &process, cache_dir, Restart::Never).await?;
        let cleared = clear_holders(data, &process, stop_unsaved).await;
        process.exit().await?;
        host = lock(HOST_LOCK, RELEASE_TIME)?;
        cleared?;
        let pool = data.lock(POOL, RELEASE_TIME)?;
        let pool = pool.context("the disk pool is still attached; `losetup --list` shows where")?;
        Ok(Self { _locks: vec![server, host, pool] })
    }
}

fn in_use(data: &DataDir) -> String {
    format!("{} is in use; run `{}` first", data.path.display(), data.down_command())
}

async fn clear_holders(data: &DataDir, host: &LocalHost, stop_unsaved: bool) -> Result<()> {
    let Reply::Reports(mut holders) = host.call(Request::Inspect(None)).await? else {
        bail!("the host process did not list its sandboxes; see host.log");
    };
    ensure!(holders.iter().all(|report| report.condition != Condition::Running), in_use(data));
    holders.retain(|report| matches!(report.condition, Condition::Frozen(_)));
    ensure!(
        holders.is_empty() || stop_unsaved,
        "the disk pool is held by {} that `{}` has not saved: {}. Add --stop-unsaved to end their \
         processes and keep their files",
        sandboxes(holders.len()),
        data.down_command(),
        some_ids(&holders),
    );
    for Report { id, .. } in holders {
        host.call(Request::Stop { id: id.clone() }).await.with_context(|| format!("cannot stop {id}"))?;
        output::note(&format!("stopped {id}, which was not saved"));
    }
    Ok(())
}

fn some_ids(reports: &[Report]) -> String {
    let shown = reports.iter().take(IDS_SHOWN).map(|report| report.id.as_str());
    Vec::from_iter(shown.chain((reports.len() > IDS_SHOWN).then_some("and more"))).join(", ")
}
