//! A Docker daemon of the benchmark's own, driven through its HTTP API.

use std::fs::File;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Ground, Runsc};
use crate::plan::{MEMORY_BYTES, TASKS, VCPU};
use crate::stats::ms_since;
use crate::{kernel, tools};

const IMAGE: &str = "base";
const PATIENCE: Duration = Duration::from_secs(120);
/// Hides the machine's own Docker, containerd and their settings, and takes the files that ours drops.
/// The shell stays, to reap orphans.
const PRIVATELY: &str = r#"for d in /run /etc/docker /opt; do [ ! -d $d ] || mount -t tmpfs tmpfs $d || exit; done
dockerd "$@" & wait $!"#;

pub struct Docker {
    daemon: Child,
    http: reqwest::Client,
}

impl Docker {
    pub(super) async fn start(ground: &Ground, runsc: Option<&Runsc>) -> Result<Self> {
        let (socket, log_file) = (ground.path("docker.sock"), ground.path("docker.log"));
        let http = reqwest::Client::builder().unix_socket(socket.clone()).timeout(PATIENCE).build()?;
        let log = File::create(&log_file)?;
        let runtime =
            |runsc: &Runsc| json!({Runsc::NAME: {"path": runsc.program, "runtimeArgs": Runsc::FLAGS}});
        let settings = ground.path("docker.json");
        std::fs::write(&settings, json!({"runtimes": runsc.map_or(json!({}), runtime)}).to_string())?;
        // In the machine's network namespace, `--bridge=none` would delete a real Docker's bridge.
        let daemon = tools::command("unshare")
            .args(["--mount", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", PRIVATELY, "sh"])
            .args(["--iptables=false", "--ip-forward=false", "--bridge=none", "--log-level=warn"])
            .args(["--exec-root=/run/docker", "--pidfile=/run/docker.pid"])
            .args(["--exec-opt=native.cgroupdriver=cgroupfs", "--cgroup-parent", &ground.cgroup])
            .arg(format!("--host=unix://{}", socket.display()))
            .arg("--config-file")
            .arg(settings)
            .arg("--data-root")
            .arg(ground.path("docker"))
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mut docker = Self { daemon, http };
        let answers = async || {
            ensure!(docker.daemon.try_wait()?.is_none(), "dockerd exited:\n{}", tools::tail(&log_file));
            Ok(send(docker.request(Method::GET, "/_ping")).await.is_ok())
        };
        ensure!(tools::within(PATIENCE, answers).await?, "dockerd is silent:\n{}", tools::tail(&log_file));

        let archive = ground.path("root.tar");
        let mut tar = tools::command("tar");
        tools::output(tar.arg("-cf").arg(&archive).arg("-C").arg(ground.path(Ground::ROOT)).arg("."))?;
        let import = docker.request(Method::POST, &format!("/images/create?fromSrc=-&repo={IMAGE}"));
        send(import.body(tokio::fs::File::open(&archive).await?)).await?;
        std::fs::remove_file(archive)?;
        // Or writing the image back would slow whoever is measured first.
        rustix::fs::syncfs(File::open(ground.path("docker"))?)?;
        Ok(docker)
    }

    pub async fn lifecycle(&self) -> Result<[f64; 3]> {
        self.lifecycle_with("runc").await
    }

    /// Returns the milliseconds of create and start, of exec, and of remove.
    pub async fn lifecycle_with(&self, runtime: &str) -> Result<[f64; 3]> {
        let started = Instant::now();
        let limits = json!({
            "Runtime": runtime,
            "NetworkMode": "none",
            "NanoCpus": u64::from(VCPU) * 1_000_000_000,
            "Memory": MEMORY_BYTES,
            "PidsLimit": TASKS,
        });
        let container = json!({"Image": IMAGE, "Cmd": ["sleep", "3600"], "HostConfig": limits});
        let container = format!("/containers/{}", self.make("/containers/create", &container).await?);
        let used = async {
            send(self.request(Method::POST, &format!("{container}/start"))).await?;
            let created = ms_since(started);
            self.exec_true(&container).await?;
            anyhow::Ok((created, ms_since(started)))
        };
        let used = used.await;
        send(self.request(Method::DELETE, &format!("{container}?force=true"))).await?;
        let (created, ran) = used?;
        Ok([created, ran - created, ms_since(started) - ran])
    }

    async fn exec_true(&self, container: &str) -> Result<()> {
        let command = json!({"Cmd": ["true"], "AttachStdout": true, "AttachStderr": true});
        let exec = format!("/exec/{}", self.make(&format!("{container}/exec"), &command).await?);
        send(self.request(Method::POST, &format!("{exec}/start")).json(&json!({}))).await?;
        let state = send(self.request(Method::GET, &format!("{exec}/json"))).await?;
        ensure!(state["ExitCode"] == 0, "`true` failed in Docker: {state}");
        Ok(())
    }

    /// Returns the id of what was made.
    async fn make(&self, path: &str, body: &Value) -> Result<String> {
        let made = send(self.request(Method::POST, path).json(body)).await?;
        made["Id"].as_str().map(str::to_owned).context("Docker returned no id")
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://localhost{path}"))
    }
}

/// Reads the whole reply; one that is not JSON is null.
async fn send(request: RequestBuilder) -> Result<Value> {
    let response = request.send().await?;
    let status = response.status();
    let body = response.text().await?;
    ensure!(status.is_success(), "Docker answered {status}: {}", body.trim());
    Ok(serde_json::from_str(&body).unwrap_or_default())
}

impl Drop for Docker {
    fn drop(&mut self) {
        // The end of a PID namespace's first process takes the daemon, its shims and its containers
        // along, whatever they are doing. `unshare` exits once all are gone.
        if matches!(self.daemon.try_wait(), Ok(None)) {
            let first = kernel::family(&[self.daemon.id()]).get(1).copied().unwrap_or(self.daemon.id());
            if let Some(pid) = Pid::from_raw(first.cast_signed()) {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = self.daemon.wait();
        }
    }
}
