//! Finds out whether memory can be saved here, by saving and waking a sandbox in a temporary data directory.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use stint_wire::frame::Frame;
use stint_wire::host::{Capacity, Grant, HOST_SOCKET, RUN_DIR, Reply, Request, Spec};
use stint_wire::network::Network;

const TIMEOUT: Duration = Duration::from_secs(60);
const IMAGE_BYTES: u64 = 4 << 20;

pub fn save_and_wake(cache_dir: &Path) -> Result<String> {
    let data = tempfile::Builder::new().prefix("stint-doctor-").tempdir()?;
    let image = empty_image(data.path())?;
    let mut host = Command::new(std::env::current_exe()?)
        .args(["host-process", "--data-dir"])
        .arg(data.path())
        .env(stint_host::CACHE_DIR_VARIABLE, std::path::absolute(cache_dir)?)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let outcome = converse(&mut host, &data.path().join(RUN_DIR).join(HOST_SOCKET), image);
    host.kill().and_then(|()| host.wait())?;
    stint_host::purge(data.path())?;
    outcome.map(|()| "a sandbox was saved and woken".to_owned())
}

/// The guest needs no file.
fn empty_image(data_dir: &Path) -> Result<String> {
    let id = format!("v1-{:064}", 0);
    let path = stint_image::path(data_dir, &id).context("cannot name an image")?;
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(&path)?.set_len(IMAGE_BYTES)?;
    stint_image::MKFS_EXT4.run(&["-q", "-b", "4096", "-O", "^has_journal"], Some(&path))?;
    Ok(id)
}

fn converse(host: &mut Child, socket: &Path, image: String) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while UnixStream::connect(socket).is_err() {
        ensure!(host.try_wait()?.is_none() && Instant::now() < deadline, "a host process does not start");
        thread::sleep(Duration::from_millis(10));
    }
    let id = || "probe".to_owned();
    let spec = Spec {
        id: id(),
        boot: 1,
        boundary: "container".to_owned(),
        image,
        vcpu: 1,
        memory_mib: 64,
        disk_mib: 16,
        network: Network::default(),
        from: None,
        volumes: Vec::new(),
    };
    for request in [
        Request::Hello(Capacity::default()),
        Request::Start { spec, grant: Grant::default() },
        Request::Freeze { id: id() },
        Request::Save { id: id() },
        Request::Thaw { id: id(), grant: Grant::default() },
    ] {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Frame::message(&request)?.write(&mut stream)?;
        match Frame::read(&mut stream)?.parse()? {
            Reply::Hello { cannot_save: Some(why), .. } => bail!(why),
            Reply::Failed(failure) => bail!(failure.message),
            _ => {}
        }
    }
    Ok(())
}
