//! A sandbox under examination, and the running of attempts in it.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stint_client::{Command, ExecResult, Sandbox};

use super::canaries;
use super::processes::{Process, Processes};

const ATTEMPTS: &str = include_str!("attempts.py");
const ATTEMPT_MS: u64 = 240_000;
const END_TIME: Duration = Duration::from_secs(10);

pub struct Subject<'a> {
    pub sandbox: Sandbox,
    processes: &'a Processes,
    /// Among the arguments of every attempt.
    pub mark: String,
}

#[derive(Deserialize)]
struct Report<T> {
    obtained: T,
    boot_id: String,
}

impl<'a> Subject<'a> {
    pub fn new(sandbox: Sandbox, processes: &'a Processes) -> Self {
        Self { sandbox, processes, mark: canaries::token() }
    }

    /// Runs a function of `attempts.py`, and returns what it obtained. It is an error if it did not run to its end.
    pub async fn attempt<T: DeserializeOwned>(&self, name: &str, arguments: Value) -> Result<T> {
        Ok(self.report(name, arguments).await?.obtained)
    }

    /// As [`Self::attempt`], for one that leaves processes behind. Also returns those that the host's kernel runs.
    pub async fn attempt_and_find<T: DeserializeOwned>(
        &self,
        name: &str,
        arguments: Value,
    ) -> Result<(T, Vec<Process>)> {
        let Report { obtained, boot_id } = self.report(name, arguments).await?;
        let left: Vec<_> = self.processes.all().filter(|it| it.has_argument(&self.mark)).collect();
        let shares_kernel = boot_id == fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        ensure!(!shares_kernel || !left.is_empty(), "the attempt's processes cannot be found on the host");
        Ok((obtained, left))
    }

    pub async fn answers(&self) -> Result<()> {
        self.attempt::<[(); 0]>("look", json!({"paths": []})).await.map(drop)
    }

    /// Waits a little, since the server learns of an end after the calls that it broke.
    pub async fn has_ended(&self) -> bool {
        let started = Instant::now();
        while self.sandbox.info().await.is_ok_and(|it| it.state == "running") {
            if started.elapsed() > END_TIME {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.sandbox.info().await.is_ok()
    }

    /// Its processes on the host: its own, or those of its runtime.
    pub fn on_host(&self) -> impl Iterator<Item = Process> {
        self.processes.all().filter(|it| it.is_in_cgroup(self.sandbox.id()) || it.has_argument(&self.mark))
    }

    /// For an attempt that may be killed. [`Self::obtained`] reads the result.
    pub async fn run(&self, name: &str, arguments: Value) -> Result<ExecResult> {
        let arguments = arguments.to_string();
        let mut command =
            Command::argv(["python3", "-I", "-S", "-c", ATTEMPTS, name, &arguments, &self.mark]);
        command.timeout_ms = Some(ATTEMPT_MS);
        self.sandbox.exec(&command).await.context("the attempt did not run")
    }

    pub fn obtained<T: DeserializeOwned>(ran: &ExecResult) -> Result<T> {
        Ok(parse(ran)?.obtained)
    }

    async fn report<T: DeserializeOwned>(&self, name: &str, arguments: Value) -> Result<Report<T>> {
        parse(&self.run(name, arguments).await?)
    }
}

fn parse<T: DeserializeOwned>(ran: &ExecResult) -> Result<Report<T>> {
    let status = ran.exit.exit_code.context("the attempt timed out")?;
    let complaint: String = ran.stderr.lines().last().unwrap_or_default().chars().take(200).collect();
    ensure!(status == 0, "the attempt did not run to its end (status {status}): {complaint}");
    serde_json::from_str(&ran.stdout).context("the attempt gave no report")
}
