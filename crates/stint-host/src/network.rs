//! The calls about a sandbox's network, which [`stint_gateway`] carries out.

use std::fs::File;
use std::sync::Arc;

use stint_gateway::{Gateway, GatewayError, Link, Namespace, Tunnel};
use stint_wire::host::{Condition, Report};
use stint_wire::network::{LogEntry, Network};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::boundary::Instance;
use crate::data_dir::DataDir;
use crate::error::{Context, HostError, Result};
use crate::host::Host;
use crate::machine::{Machine, Running};

const MOST_THREADS: usize = 8;
/// An alert that does not fit is dropped. The gateway repeats it once traffic has to wait.
const ALERT_BACKLOG: usize = 4096;

/// The ids of sandboxes that need a traffic grant.
pub type Alerts = mpsc::Receiver<String>;

/// Traffic has threads of its own, at normal priority, so that it never delays the watchdog.
pub fn open_gateway(data: &DataDir) -> Result<(Runtime, Arc<Gateway>, Alerts)> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS))
        .thread_name("stint-gateway")
        .enable_all()
        .build()
        .to("start the gateway's threads")?;
    let (sender, alerts) = mpsc::channel(ALERT_BACKLOG);
    let alert = move |id: &str| drop(sender.try_send(id.to_owned()));
    let gateway = Gateway::open(&data.path, runtime.handle().clone(), alert)?;
    Ok((runtime, gateway, alerts))
}

pub async fn announce_alerts(host: Arc<Host>, mut alerts: Alerts) {
    while let Some(id) = alerts.recv().await {
        let host = host.clone();
        // A sandbox that is busy holds up no other.
        tokio::spawn(async move {
            if let Ok(mut sandbox) = host.turn(&id).await {
                let _ = host.events.send(host.report(&mut sandbox));
            }
        });
    }
}

/// Without `network`, the rules last set apply.
pub fn attach(
    gateway: &Arc<Gateway>,
    id: &str,
    boot: u32,
    instance: &Instance,
    wired: bool,
    network: Option<&Network>,
) -> Result<Arc<Link>> {
    let namespace = File::open(format!("/proc/{}/ns/net", instance.pid)).to("find the sandbox's network")?;
    // Checked after opening: once the process has ended, its pid may be another's.
    if instance.has_ended() {
        return Err(HostError::Failed("the sandbox ended before its network was ready".to_owned()));
    }
    Ok(gateway.attach(id, boot, Namespace { fd: namespace.into(), wired }, network)?.into())
}

/// Gives a sandbox of an earlier host process its network back, and a wired one its calls.
pub fn reattach(
    machine: &Machine,
    id: &str,
    boot: u32,
    running: &mut Running,
    network: Option<&Network>,
) -> Result<()> {
    let link = attach(&machine.gateway, id, boot, &running.instance, running.wired, network)?;
    if running.wired {
        link.relay_calls(machine.listen_for_calls(id)?)?;
    }
    running.link = Some(link);
    Ok(())
}

/// A sandbox that has ended gets its network at its next start.
pub async fn set(host: &Host, id: &str, network: Network) -> Result<Report> {
    let mut sandbox = host.turn(id).await?;
    let boot = sandbox.record.boot;
    if let Some(running) = sandbox.live.as_mut().map(|live| &mut live.running) {
        match &running.link {
            Some(link) => link.set_network(network).await?,
            None => {
                reattach(&host.machine, id, boot, running, Some(&network))?;
                sandbox.link().inspect(|link| link.grant(sandbox.record.grant.traffic));
            }
        }
    } else if sandbox.record.condition == Condition::Saved {
        // Its processes run before the server can be heard again.
        host.machine.gateway.store_rules(id, &network)?;
    }
    Ok(host.report(&mut sandbox))
}

pub async fn log(host: &Arc<Host>, id: &str) -> Result<Vec<LogEntry>> {
    let sandbox = host.turn(id).await?;
    let (link, cleanup, id) = (sandbox.link().cloned(), sandbox.cleanup.clone(), id.to_owned());
    drop(sandbox);
    // A tear-down saves the log.
    let _ = crate::host::finished(cleanup).await;
    host.on_machine(
        move |machine| Ok(link.map_or_else(|| machine.gateway.stored_log(&id), |link| link.log())),
    )
    .await
}

pub async fn tunnel(host: &Host, id: &str, port: u16) -> Result<Tunnel> {
    let link = host.turn(id).await?.link().cloned().ok_or(GatewayError::PortClosed(port))?;
    Ok(link.tunnel(port).await?)
}
