//! The host process: its lock, its socket and its threads.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use stint_wire::frame::{Frame, FrameError};
use stint_wire::host::{ErrorCode, Failure, HOST_SOCKET, RUN_DIR, Reply, Request};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::data_dir::{DataDir, HOST_LOCK};
use crate::error::{Context, HostError, Result, unless_absent};
use crate::host::Host;
use crate::machine::Machine;
use crate::{checks, memory, network, recovery, supervisor, sys, wait, watchdog};

/// Tells the host process where to look for helper programs first.
pub const CACHE_DIR_VARIABLE: &str = "STINT_CACHE_DIR";
pub const DEFAULT_CACHE_DIR: &str = "/var/cache/stint";
/// Above the guests, so that the watchdog is on time on a busy machine.
const WATCHDOG_NICE: i32 = -15;
/// How long a host process that was just killed may still hold the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs the host process of a data directory until it is told to exit.
pub fn serve(data_dir: &Path) -> Result<()> {
    checks::preflight()?;
    // This fails only for a process that already leads a group.
    let _ = rustix::process::setsid();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let run = data_dir.join(RUN_DIR);
    DirBuilder::new().recursive(true).mode(0o700).create(&run).to_path("create", &run)?;
    let data = Arc::new(DataDir::open(data_dir)?);
    std::env::set_current_dir(&data.path).to_path("enter", &data.path)?;
    let _lock = lock(&data)?;

    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .to("raise the limit on open files")?;
    sys::raise_priority(WATCHDOG_NICE).to("raise the watchdog's priority")?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().to("start the runtime")?;
    let (traffic, gateway, alerts) = network::open_gateway(&data)?;
    let host = Host::new(Machine::open(data, gateway, &cache_dir())?);
    runtime.spawn(network::announce_alerts(host.clone(), alerts));
    let outcome = runtime.block_on(run_until_exit(host));
    // What is unfinished is finished by the next host process, as after a crash.
    runtime.shutdown_timeout(Duration::from_secs(5));
    traffic.shutdown_timeout(Duration::from_secs(1));
    outcome
}

fn cache_dir() -> PathBuf {
    std::env::var_os(CACHE_DIR_VARIABLE).map_or_else(|| DEFAULT_CACHE_DIR.into(), PathBuf::from)
}

fn lock(data: &DataDir) -> Result<File> {
    let mut lock =
        wait::until(HOST_LOCK, LOCK_TIMEOUT, || data.try_lock(HOST_LOCK)).map_err(|error| match error {
            HostError::Failed(_) => {
                HostError::Failed(format!("{} already has a host process", data.path.display()))
            }
            other => other,
        })?;
    let pid = format!("{}\n", std::process::id());
    lock.set_len(0).and_then(|()| lock.write_all(pid.as_bytes())).to_path("write", HOST_LOCK)?;
    Ok(lock)
}

async fn run_until_exit(host: Arc<Host>) -> Result<()> {
    recovery::recover(&host).await?;
    let socket = host.machine.data.socket(HOST_SOCKET);
    unless_absent(fs::remove_file(&socket)).to("remove the old socket")?;
    let listener = UnixListener::bind(&socket).to("listen")?;
    tokio::spawn(watchdog::watch_disk(host.clone()));
    tokio::spawn(memory::watch_memory(host.clone()));
    tokio::spawn(memory::share_pages(host.clone()));
    supervisor::spawn(host.machine.data.clone())?;
    tracing::info!(sandboxes = host.all().len(), "the host process is ready");

    let exit = Arc::new(Notify::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = exit.notified() => return fs::remove_file(&socket).to("remove the socket"),
        };
        match accepted {
            Ok((stream, _)) => drop(tokio::spawn(converse(host.clone(), stream, exit.clone()))),
            Err(error) => {
                tracing::error!(%error, "cannot accept a call");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(host: Arc<Host>, mut stream: UnixStream, exit: Arc<Notify>) -> Result<(), FrameError> {
    let frame =
        timeout(REQUEST_TIMEOUT, Frame::receive(&mut stream)).await.map_err(|_| FrameError::Closed)??;
    let reply = match frame.parse() {
        Ok(Request::Hello(settings)) => host.hello(settings).await.map_err(Failure::from),
        Ok(Request::Offer { boundary, acceleration }) => {
            let offer = host.on_machine(move |machine| machine.boundary(&boundary)?.offer(acceleration));
            offer.await.map(Reply::Offer).map_err(Failure::from)
        }
        Ok(Request::Start { spec, grant }) => {
            host.start(spec, grant).await.map(Reply::Report).map_err(Failure::from)
        }
        Ok(Request::Freeze { id }) => host.freeze(&id).await.map(Reply::Report).map_err(Failure::from),
        Ok(Request::Thaw { id, grant }) => {
            host.thaw(&id, grant).await.map(Reply::Report).map_err(Failure::from)
        }
        Ok(Request::Save { id }) => host.save(&id).await.map(Reply::Report),
        Ok(Request::Stop { id }) => host.stop(&id).await.map(Reply::Report),
        Ok(Request::Destroy { id }) => {
            let report = host.destroy(&id).await;
            host.free_volumes(&id).await.and(report).map(Reply::Report).map_err(Failure::from)
        }
        Ok(Request::Storage(request)) => host.storage(request).await.map(Reply::Items).map_err(Failure::from),
        Ok(Request::Room) => host.on_machine(Machine::room).await.map(Reply::Room).map_err(Failure::from),
        Ok(Request::Holds(subject)) => {
            host.holds(&subject).await.map(|()| Reply::Done).map_err(Failure::from)
        }
        Ok(Request::Export(subject)) => {
            host.export(subject, stream).await;
            return Ok(());
        }
        Ok(Request::Import(subject)) => {
            host.import(subject, stream).await;
            return Ok(());
        }
        Ok(Request::Renew(grants)) => Ok(Reply::Reports(host.renew(grants).await)),
        Ok(Request::Inspect(ids)) => Ok(Reply::Reports(host.inspect(ids).await)),
        Ok(Request::SetNetwork { id, network }) => {
            network::set(&host, &id, network).await.map(Reply::Report).map_err(Failure::from)
        }
        Ok(Request::NetworkLog { id }) => {
            network::log(&host, &id).await.map(Reply::NetworkLog).map_err(Failure::from)
        }
        Ok(Request::Authority) => {
            Ok(Reply::Authority(host.machine.gateway.authority_certificate().to_owned()))
        }
        Ok(Request::Tunnel { id, port }) => match network::tunnel(&host, &id, port).await {
            Ok(tunnel) => {
                send(&mut stream, &Reply::Done).await?;
                tunnel.join(stream.into_std()?);
                return Ok(());
            }
            Err(error) => Err(error.into()),
        },
        Ok(Request::Watch) => return watch(&host, stream).await,
        Ok(Request::Exit) => {
            let sent = send(&mut stream, &Reply::Done).await;
            exit.notify_one();
            return sent;
        }
        _ => Err(Failure {
            code: ErrorCode::Unsupported,
            message: "the host process does not know this call; run `stint down` to replace it".to_owned(),
        }),
    };
    if let Err(Failure { code: ErrorCode::Failed, message }) = &reply {
        tracing::error!("{message}");
    }
    send(&mut stream, &reply.unwrap_or_else(Reply::Failed)).await
}

async fn watch(host: &Host, mut stream: UnixStream) -> Result<(), FrameError> {
    let mut events = host.events.subscribe();
    send(&mut stream, &Reply::Done).await?;
    loop {
        let event = tokio::select! {
            event = events.recv() => event,
            _ = stream.read_u8() => return Ok(()),
        };
        let Ok(report) = event else { return Ok(()) };
        send(&mut stream, &Reply::Report(report)).await?;
    }
}

async fn send(stream: &mut UnixStream, reply: &Reply) -> Result<(), FrameError> {
    Frame::message(reply)?.send(stream).await
}
