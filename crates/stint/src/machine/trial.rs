//! Finds out what works here, by running, saving and waking sandboxes in a temporary data directory.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use stint_core::boundary::Boundary;
use stint_core::settings::{DISK_MIB, MEMORY_MIB};
use stint_wire::frame::Frame;
use stint_wire::host::{Acceleration, Capacity, Grant, HOST_SOCKET, Offer, RUN_DIR, Reply, Request, Spec};
use stint_wire::network::Network;
use tempfile::TempDir;

/// The first microVM of a size boots a kernel, perhaps under emulation.
const TIMEOUT: Duration = Duration::from_secs(180);
const IMAGE_BYTES: u64 = 4 << 20;

/// A host process of its own. Dropping it removes all that it made.
pub struct Trial {
    data: TempDir,
    host: Child,
    image: String,
}

impl Trial {
    pub fn begin(cache_dir: &Path) -> Result<Self> {
        let data = tempfile::Builder::new().prefix("stint-doctor-").tempdir()?;
        let image = empty_image(data.path())?;
        let host = Command::new(std::env::current_exe()?)
            .args(["host-process", "--data-dir"])
            .arg(data.path())
            .env(stint_host::CACHE_DIR_VARIABLE, std::path::absolute(cache_dir)?)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut trial, deadline) = (Self { data, host, image }, Instant::now() + TIMEOUT);
        while trial.connect().is_err() {
            let waiting = trial.host.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(waiting, "a host process does not start");
            thread::sleep(Duration::from_millis(10));
        }
        trial.call(&Request::Hello(Capacity::default()))?;
        Ok(trial)
    }

    /// Leaves a sandbox running on the boundary, under the boundary's name.
    pub fn start(&self, boundary: Boundary, acceleration: Acceleration) -> Result<Offer> {
        let Reply::Offer(offer) =
            self.call(&Request::Offer { boundary: boundary.to_string(), acceleration })?
        else {
            bail!("the host process answered out of turn");
        };
        let spec = Spec {
            id: boundary.to_string(),
            boot: 1,
            boundary: boundary.to_string(),
            emulated: offer.emulated,
            image: self.image.clone(),
            vcpu: 1,
            memory_mib: *MEMORY_MIB.start(),
            disk_mib: *DISK_MIB.start(),
            network: Network::default(),
            from: None,
            volumes: Vec::new(),
        };
        self.call(&Request::Start { spec, grant: Grant::default() })?;
        Ok(offer)
    }

    pub fn save_and_wake(&self, boundary: Boundary) -> Result<()> {
        let id = || boundary.to_string();
        self.call(&Request::Freeze { id: id() })?;
        self.call(&Request::Save { id: id() })?;
        self.call(&Request::Thaw { id: id(), grant: Grant::default() }).map(drop)
    }

    fn connect(&self) -> std::io::Result<UnixStream> {
        UnixStream::connect(self.data.path().join(RUN_DIR).join(HOST_SOCKET))
    }

    fn call(&self, request: &Request) -> Result<Reply> {
        let mut stream = self.connect()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Frame::message(request)?.write(&mut stream)?;
        match Frame::read(&mut stream)?.parse()? {
            Reply::Failed(failure) => bail!(failure.message),
            reply => Ok(reply),
        }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = self.host.kill().and_then(|()| self.host.wait());
        if let Err(error) = stint_host::purge(self.data.path()) {
            // `stint purge` needs its files to finish the job.
            self.data.disable_cleanup(true);
            crate::output::note(&format!("cannot purge {}: {error}", self.data.path().display()));
        }
    }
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
