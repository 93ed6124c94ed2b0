//! `stint serve`.

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stint_api::Port;
use stint_build::{DefaultRegistry, Images};
use stint_control::previews::Previews;
use stint_control::{Config, Control, LocalHost, Store, System, Webhooks};
use stint_core::boundary::EMULATION_WARNING;
use stint_core::cluster::HostId;
use stint_core::preview::Site;
use stint_notify::Notifier;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::data_dir::{DataDir, RESTART_ORDER, URL};
use super::host_process::{self, Restart};
use super::joining::Footing;
use super::settings::notify::Notifications;
use super::settings::{Location, LogFormat, Settings};
use super::{detach, sandboxes, systemd};

#[derive(clap::Args)]
// A restart appends the address that the first start was given.
#[command(args_override_self = true)]
pub struct Serve {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    settings: Settings,
    /// Have the host process start the server again if it dies
    #[arg(long)]
    supervised: bool,
    /// Run in the background, supervised, and print the URL once it is ready
    #[arg(long)]
    detach: bool,
    #[arg(long, hide = true)]
    new_session: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        if self.new_session {
            // This fails only for a process that already leads a group.
            let _ = rustix::process::setsid();
        }
        // All that can be wrong with the settings is found before anything is made.
        let settings = self.settings.over_file(self.location)?;
        let (address, tls, mut capacity) = (settings.address()?, settings.tls()?, settings.capacity()?);
        let mut config = settings.control()?;
        let notifications = settings.notifications()?;
        let (mcp, hosting) = (settings.mcp()?, settings.hosting()?);
        settings.preview_site(tls.is_some(), address.port())?;
        let default_registry =
            settings.default_registry.as_deref().map(DefaultRegistry::parse).transpose()?;
        stint_host::preflight()?;

        let data = DataDir::create(settings.data_dir())?;
        let lock = data.become_server()?;
        let runtime = tokio::runtime::Runtime::new()?;
        let is_tls = tls.is_some();
        let port = Port::claim(address, tls)?;
        capacity.gateway.api.push(port.address().to_string());
        config.image = stint_image::ensure_base(settings.cache_dir(), &data.path)?;
        if self.detach {
            drop((port, lock));
            return detach::start(&data);
        }

        start_log(settings.log_format);
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
            .context("cannot raise the limit on open files")?;
        if !is_tls && !address.ip().is_loopback() {
            tracing::warn!(
                "keys cross the network unencrypted, and the SDK refuses that; set tls-cert and tls-key"
            );
        }
        if !self.supervised {
            data.remove(RESTART_ORDER)?;
        }
        if hosting
            .as_ref()
            .is_some_and(|it| it.entry.database.endpoint().is_some() && !it.entry.database.is_encrypted())
        {
            tracing::warn!(
                "the connection to the database is not encrypted; add sslmode=verify-full to database-url"
            );
        }
        let footing = runtime.block_on(Footing::find(&data, hosting))?;
        capacity.gateway.api.extend(footing.peers.iter().map(|(port, _)| port.address().to_string()));
        let server = Server {
            host: Arc::new(LocalHost::new(&data.path, capacity)),
            images: stint_build::Config {
                data_dir: data.path.clone(),
                cache_dir: settings.cache_dir().to_owned(),
                reachable: settings.reachable()?,
                api: port.address(),
                default_registry,
            },
            data,
            notifications,
            mcp,
            preview_site: settings.preview_site(is_tls, port.address().port())?,
            supervised: self.supervised,
        };
        let outcome = runtime.block_on(server.run(config, footing, port, is_tls));
        // What is unfinished is finished by the next server, as after a crash.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    }
}

struct Server {
    data: DataDir,
    host: Arc<LocalHost>,
    images: stint_build::Config,
    notifications: Notifications,
    mcp: stint_mcp::Hosting,
    preview_site: Site,
    supervised: bool,
}

impl Server {
    async fn run(self, config: Config, footing: Footing, port: Port, is_tls: bool) -> Result<()> {
        let Self { data, host, images, notifications, mcp, preview_site, supervised } = self;
        let Footing { store, vault, company, peers } = footing;
        let (peer_port, peer_client) = peers.unzip();
        host_process::ensure(&data, &host, &images.cache_dir, Restart::Always).await?;
        host.hello().await.context("the host process refuses the settings")?;
        let control =
            Control::open(store.clone(), vault, host.clone(), config, Arc::new(System), company).await?;
        let Config { boundary, acceleration, .. } = *control.config();
        control.isolation(boundary).await.with_context(|| format!("cannot use the boundary {boundary}"))?;
        if acceleration.emulation {
            tracing::warn!("emulation is allowed; {EMULATION_WARNING}");
        }
        let background = tokio::spawn(control.clone().run());
        let Notifications { reachable, mailer, retry_speedup } = notifications;
        let webhooks = Webhooks::new(control.clone(), reachable);
        let notifier = tokio::spawn(Notifier { webhooks: webhooks.clone(), mailer, retry_speedup }.run());
        let previews = Previews::new(control.clone(), preview_site);
        let images = Images::open(control.clone(), images).await?;
        tokio::spawn(images.clone().run());
        let router = stint_api::router(control.clone(), host, webhooks, previews, images, peer_client)?;
        let router = router.mount("/mcp", |api| stint_mcp::endpoint(api, mcp));

        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        if supervised {
            detach::order_restarts(&data, port.address())?;
        }
        let url = url(port.address(), is_tls);
        let (listener, peer_listener) = (port.open()?, peer_port.map(Port::open).transpose()?);
        control.beat().await?;
        data.publish(URL, format!("{url}\n").as_bytes())?;
        tracing::info!(%url, data_dir = %data.path.display(), version = env!("CARGO_PKG_VERSION"), "ready");
        if let Err(error) = systemd::announce_ready() {
            tracing::warn!("cannot tell the service manager that the server is ready: {error}");
        }

        let (end, ending) = tokio::sync::watch::channel(());
        let asked_to_end = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            drop(end);
        };
        let for_hosts = router.clone().for_hosts();
        let serve_hosts = async {
            if let Some(listener) = peer_listener {
                listener.serve(for_hosts, async { drop(ending.clone().changed().await) }).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(listener.serve(router, asked_to_end), serve_hosts) } => {}
            // Without it no limit would be kept, so ending is the safer way to fail.
            ended = background => return ended.context("the control plane's background work failed"),
            ended = notifier => return ended.context("sending webhooks and email failed"),
        }
        data.remove(RESTART_ORDER)?;
        data.remove(URL)?;
        control.save_loads().await?;
        control.save_commands().await?;
        tracing::info!(
            "the server has ended, and left {} and the host process running; `{}` pauses sandboxes and ends it",
            sandboxes(count_active(&store, control.host_id()).await?),
            data.down_command()
        );
        Ok(())
    }
}

pub async fn count_active(store: &Store, host: Option<HostId>) -> Result<usize> {
    let kept = store.read(move |tx| Ok(tx.sandboxes_at(host)?)).await?;
    Ok(kept.iter().filter(|sandbox| sandbox.state.is_active()).count())
}

/// Where a client on this machine reaches the server.
pub fn url(mut address: SocketAddr, is_tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("{}://{address}", if is_tls { "https" } else { "http" })
}

fn start_log(format: Option<LogFormat>) {
    // Reporting that standard error has closed would write to it, and panic.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_writer(io::stderr).with_target(false);
    // The MCP library would log session ids, and text that callers chose.
    let sources = Targets::new().with_default(LevelFilter::INFO).with_target("rmcp", LevelFilter::OFF);
    match format {
        Some(LogFormat::Json) => log.json().flatten_event(true).finish().with(sources).init(),
        Some(LogFormat::Text) | None => {
            log.with_ansi(io::stderr().is_terminal()).finish().with(sources).init()
        }
    }
}
