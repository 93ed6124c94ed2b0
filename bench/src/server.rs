//! The Stint server under test, on a data directory of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use stint_client::{Client, Command, Method, NewSandbox, Sandbox};
use tempfile::TempDir;

use crate::census::{self, Census, Resource};
use crate::plan::{MEMORY_MIB, TASKS, VCPU};
use crate::stats::ms_since;
use crate::{kernel, report, tools};

/// The first start on a machine builds the base image.
const START_TIME: Duration = Duration::from_secs(900);
const TEARDOWN_TIME: Duration = Duration::from_secs(120);
const MACHINE_SETTINGS: [&str; 3] = ["STINT_CACHE_DIR", "STINT_KVM", "STINT_ALLOW_EMULATION"];
const ACCOUNT_LIMIT: &str = "100000";
/// What a deleted sandbox may hold for a while after the reply; the cheapest to count is first.
const TORN_DOWN: [Resource; 3] = [Resource::Files, Resource::Cgroups, Resource::LoopDevices];

pub struct Server {
    pub census: Census,
    binary: PathBuf,
    directory: TempDir,
    process: Child,
    url: String,
    key: String,
    /// The counts of [`TORN_DOWN`] with no sandbox.
    at_rest: [usize; 3],
}

impl Server {
    pub async fn start(binary: &Path) -> Result<Self> {
        Self::start_with(binary, &[]).await
    }

    pub async fn start_with(binary: &Path, flags: &[&str]) -> Result<Self> {
        Self::launch(binary, flags, &[]).await
    }

    /// One that boots every microVM from scratch.
    pub async fn start_cold(binary: &Path) -> Result<Self> {
        Self::launch(binary, &[], &[("STINT_MICROVM_COLD", "1")]).await
    }

    async fn launch(binary: &Path, flags: &[&str], variables: &[(&str, &str)]) -> Result<Self> {
        let directory = tools::scratch_directory()?;
        let data_dir = directory.path().join("data");
        let key = tools::output(stint(binary).args(["key", "create", "bench", "--data-dir"]).arg(&data_dir))?;
        let log = File::create(directory.path().join("server.log"))?;
        let process = stint(binary)
            .args(["serve", "--listen", "127.0.0.1:0", "--tasks-per-sandbox", &TASKS.to_string()])
            .args(["--max-running", ACCOUNT_LIMIT, "--max-kept", ACCOUNT_LIMIT, "--data-dir"])
            .arg(&data_dir)
            .args(flags)
            .envs(variables.iter().copied())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let (binary, census) = (binary.to_owned(), Census::default());
        let mut server =
            Self { census, binary, directory, process, url: String::new(), key, at_rest: [0; 3] };
        ensure!(tools::within(START_TIME, async || server.is_ready().await).await?, "Stint did not start");
        server.calibrate().await?;
        Ok(server)
    }

    async fn is_ready(&mut self) -> Result<bool> {
        ensure!(self.process.try_wait()?.is_none(), "Stint exited:\n{}", self.log_tail());
        self.url = kernel::read(self.data_dir().join("run/url")).trim().to_owned();
        Ok(!self.url.is_empty() && self.client()?.request(Method::GET, "/healthz").read().await.is_ok())
    }

    /// Proves that the census sees a sandbox come and go, or its counts would mean nothing.
    async fn calibrate(&mut self) -> Result<()> {
        let sandbox = create(&self.client()?).await?;
        exec_true(&sandbox).await?;
        self.census = Census::learn(&self.data_dir(), self.process.id(), sandbox.id())?;
        let with_one = TORN_DOWN.map(|resource| self.census.count(resource));
        sandbox.delete().await?;
        let mut last_change = (with_one, Instant::now());
        let came_to_rest = async || {
            let counts = TORN_DOWN.map(|resource| self.census.count(resource));
            if counts != last_change.0 {
                last_change = (counts, Instant::now());
            }
            let all_fell = counts.iter().zip(with_one).all(|(now, before)| *now < before);
            Ok(all_fell && last_change.1.elapsed() > Duration::from_millis(500))
        };
        let seen = tools::within(Duration::from_secs(30), came_to_rest).await?;
        self.at_rest = last_change.0;
        ensure!(seen, "{TORN_DOWN:?} are {with_one:?} with a sandbox and {:?} without", self.at_rest);
        Ok(())
    }

    /// A client with connections of its own, which hides no error behind a retry.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.url, &self.key)?.without_retries())
    }

    /// Waits until nothing is left of any deleted sandbox.
    pub async fn await_teardown(&self) -> Result<()> {
        self.await_rest(&TORN_DOWN).await
    }

    /// Waits until every deleted sandbox has ended. A boundary may keep files once it has been used.
    pub async fn await_cgroups(&self) -> Result<()> {
        self.await_rest(&[Resource::Cgroups]).await
    }

    /// Of the server and the host process, without their children.
    pub fn cpu_seconds(&self) -> Result<f64> {
        [self.census.server, self.census.host].map(kernel::cpu_seconds).into_iter().sum()
    }

    async fn await_rest(&self, resources: &[Resource]) -> Result<()> {
        for (resource, at_rest) in
            TORN_DOWN.into_iter().zip(self.at_rest).filter(|it| resources.contains(&it.0))
        {
            let gone =
                tools::within(TEARDOWN_TIME, async || Ok(self.census.count(resource) <= at_rest)).await?;
            ensure!(gone, "{}: {} instead of {at_rest}", resource.name(), self.census.count(resource));
        }
        Ok(())
    }

    /// The base image, an ext4 file.
    pub fn image(&self) -> Result<PathBuf> {
        let mut files = kernel::children(self.data_dir().join("images")).map(|entry| entry.path());
        files.find(|path| path.extension().is_some_and(|it| it == "ext4")).context("Stint has no image")
    }

    pub fn log_tail(&self) -> String {
        let logs = [self.directory.path().join("server.log"), self.data_dir().join("host.log")];
        logs.map(|log| tools::tail(&log)).join("\n")
    }

    fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let mut purge = stint(&self.binary);
        if let Err(error) = tools::output(purge.args(["purge", "--yes", "--data-dir"]).arg(self.data_dir())) {
            self.directory.disable_cleanup(true);
            report::progress(&format!("{} is left: {error:#}", self.data_dir().display()));
        }
    }
}

/// No setting of the caller's, but those that describe the machine, changes what is measured.
fn stint(binary: &Path) -> std::process::Command {
    let mut command = tools::command(binary);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"STINT_")
            && !MACHINE_SETTINGS.iter().any(|kept| name == *kept)
        {
            command.env_remove(name);
        }
    }
    command
}

pub fn standard() -> NewSandbox {
    NewSandbox { vcpu: Some(VCPU), memory_mib: Some(MEMORY_MIB), ..NewSandbox::default() }
}

pub async fn create(client: &Client) -> Result<Sandbox> {
    create_as(client, &standard()).await
}

pub async fn create_as(client: &Client, wanted: &NewSandbox) -> Result<Sandbox> {
    let info = client.create(wanted).await?;
    census::enrol(&info.id);
    ensure!(info.state == "running", "a new sandbox is {}", info.state);
    Ok(client.sandbox(&info.id))
}

/// `sandbox.exec("true")` as the SDK sends it: a shell command, so bash starts first.
pub async fn exec_true(sandbox: &Sandbox) -> Result<()> {
    let result = sandbox.exec(&Command::shell("true")).await?;
    ensure!(result.exit.exit_code == Some(0), "`true` failed: {result:?}");
    Ok(())
}

pub async fn lifecycle(client: &Client) -> Result<[f64; 3]> {
    lifecycle_of(client, &standard()).await
}

/// Returns the milliseconds of create, exec and delete.
pub async fn lifecycle_of(client: &Client, wanted: &NewSandbox) -> Result<[f64; 3]> {
    let started = Instant::now();
    let sandbox = create_as(client, wanted).await?;
    let created = ms_since(started);
    let ran = exec_true(&sandbox).await.map(|()| ms_since(started));
    sandbox.delete().await?;
    let ran = ran?;
    Ok([created, ran - created, ms_since(started) - ran])
}
