//! Where the checks run: a private server in throwaway namespaces, which play the host.
//!
//! A sandbox that gets past a guard finds only the probe's own processes, and a network with no route out.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use stint_client::{Client, NewSandbox, Sandbox};
use stint_core::boundary::Boundary;
use stint_image::Tool;
use tempfile::TempDir;

use super::canaries::{self, DENIED_HOST, Image, OPEN_HOST};
use super::processes::Processes;
use super::subject::Subject;
use crate::client::private_server::PrivateServer;

// Small, so that passing them costs the machine little.
pub const TASKS: u64 = 128;
pub const MEMORY_MIB: u32 = 256;
const DISK_MIB: u32 = 256;

const UNSHARE: Tool = Tool { program: "unshare", package: "util-linux" };
/// The settings that decide how a boundary runs. The others describe the machine's real server.
const INHERITED: [&str; 3] = ["STINT_CACHE_DIR", "STINT_KVM", "STINT_ALLOW_EMULATION"];

pub struct Stage {
    pub boundary: Boundary,
    pub image: Image,
    pub processes: Processes,
    /// Among the server's variables, where no sandbox should find it.
    pub secret: String,
    client: Client,
    /// Leads to the root of the stage's mount namespace.
    root: PathBuf,
    sandboxes: RefCell<Vec<Sandbox>>,
    emulated: Cell<bool>,
    // Dropped in this order.
    server: PrivateServer,
    canaries: TempDir,
}

impl Stage {
    /// Moves the calling thread into the stage's network.
    pub async fn set(program: &Path, boundary: Boundary) -> Result<Self> {
        let (canaries, secret) = (canaries::directory()?, canaries::token());
        let mut server = PrivateServer::create()?;
        let image = Image::put_in(&server.data_dir())?;

        let mut command = Command::new(UNSHARE.locate()?);
        command.args(["--pid", "--mount-proc", "--net", "--uts", "--ipc", "--kill-child", "--"]);
        command.arg(std::env::current_exe()?).arg("probe-init").arg(canaries.path()).arg("--").arg(program);
        for (name, value) in std::env::vars_os() {
            if name == INHERITED[0] && !value.is_empty() {
                command.env(name, std::path::absolute(value)?);
            } else if name.as_encoded_bytes().starts_with(b"STINT_")
                && !INHERITED.iter().any(|it| name == *it)
            {
                command.env_remove(name);
            }
        }
        command.env("STINT_BOUNDARY", boundary.name()).env("STINT_TASKS_PER_SANDBOX", TASKS.to_string());
        command.env("STINT_NETWORK_REACHABLE", format!("{OPEN_HOST},{DENIED_HOST}")).env("CANARY", &secret);
        command.stdin(Stdio::piped());
        let outside = PathBuf::from(format!("/proc/{}", server.launch(program, command)?));

        let network = outside.join("ns/net");
        let own_network = fs::read_link("/proc/thread-self/ns/net")?;
        while fs::read_link(&network).is_ok_and(|it| it == own_network) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let network = File::open(network).map_err(|_| server.failure())?;
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        let client = server.client().await?;

        let root = outside.join("root");
        let processes = Processes::at(root.join("proc"));
        let (sandboxes, emulated) = Default::default();
        Ok(Self { boundary, image, processes, secret, client, root, sandboxes, emulated, server, canaries })
    }

    /// A new sandbox, which lasts until [`Self::clear`].
    pub async fn sandbox(&self) -> Result<Subject<'_>> {
        let mut wanted = NewSandbox {
            vcpu: Some(1),
            memory_mib: Some(MEMORY_MIB),
            disk_mib: Some(DISK_MIB),
            user: Some("root".to_owned()),
            ..NewSandbox::default()
        };
        wanted.other.insert("network".to_owned(), json!({"internet": true, "deny": [DENIED_HOST]}));
        let created = self.client.create(&wanted).await.map_err(|error| {
            // The log goes with the server, so this is the only place to see the cause.
            let log = self.server.log();
            let cause =
                log.lines().rev().find_map(|line| Some(line.split_once("host call failed")?.1.trim()));
            anyhow!("cannot create a sandbox: {}", cause.map_or_else(|| error.to_string(), str::to_owned))
        })?;
        self.emulated.set(created.emulated);
        let sandbox = self.client.sandbox(&created.id);
        self.sandboxes.borrow_mut().push(sandbox.clone());
        Ok(Subject::new(sandbox, &self.processes))
    }

    pub async fn clear(&self) -> Result<()> {
        for sandbox in self.sandboxes.take() {
            sandbox.delete().await.context("cannot delete a sandbox")?;
        }
        Ok(())
    }

    pub fn is_emulated(&self) -> bool {
        self.emulated.get()
    }

    /// The directory of the canary files.
    pub fn canaries(&self) -> &Path {
        self.canaries.path()
    }

    /// The probe's way to a path of the stage's mount namespace.
    pub fn reach(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }
}
