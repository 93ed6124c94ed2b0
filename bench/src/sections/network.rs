//! A download through the gateway, against the same download without it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use stint_client::{Command, Sandbox};

use crate::plan::Plan;
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::{stats, tools};

const HOST: &str = "10.9.0.1";
const ROUNDS: usize = 7;
const SMALL_REQUESTS: usize = 200;

/// Has a server of its own, in a network namespace with no route out.
pub async fn run(plan: &Plan, stint: &Path) -> Result<Findings> {
    progress("network");
    let directory = tools::scratch_directory()?;
    let path = directory.path().join("namespace");
    File::create(&path)?;
    let set_up = format!("ip link set lo up && ip address add {HOST} dev lo");
    tools::output(
        tools::command("unshare").arg(format!("--net={}", path.display())).args(["sh", "-c", &set_up]),
    )?;
    let namespace = File::open(&path)?;
    rustix::mount::unmount(&path, rustix::mount::UnmountFlags::DETACH)?;
    // This runtime has one thread, so all that it dials or starts is in there too.
    let _inside = Visit::to(&namespace)?;
    let server = Server::start_with(stint, &["--network-reachable", HOST]).await?;
    measure(plan, &server).await.with_context(|| server.log_tail())
}

async fn measure(plan: &Plan, server: &Server) -> Result<Findings> {
    let sandbox = server::create(&server.client()?).await?;
    let guest = *server.census.guests().first().context("the sandbox has no process")?;
    let direct = {
        let _inside = Visit::to(&File::open(format!("/proc/{guest}/ns/net"))?)?;
        serve("127.0.0.1")?
    };
    let urls = [direct, serve(HOST)?];
    let (mut speeds, mut delays) = ([vec![], vec![]], [vec![], vec![]]);
    for _ in 0..ROUNDS {
        for (way, url) in urls.iter().enumerate() {
            let seconds = fetch(&sandbox, url, plan.stream_mib << 20, 1).await?;
            speeds[way].push(plan.stream_mib as f64 / seconds);
            delays[way].push(1000.0 * fetch(&sandbox, url, 1, SMALL_REQUESTS).await?);
        }
    }
    sandbox.delete().await?;
    let [speeds, delays] = [speeds, delays].map(|ways| ways.map(|samples| stats::median(&samples)));
    Ok(Findings {
        title: "Network",
        method: format!(
            "`curl` in one sandbox downloads {} MiB, and one byte on each of {SMALL_REQUESTS} new connections. The \
             same test host listens on the sandbox's own loopback and behind the gateway. Medians of {ROUNDS} \
             alternating rounds.",
            plan.stream_mib
        ),
        header: &["Way", "MiB a second", "Request on a new connection, ms"],
        rows: vec![json!(["loopback", speeds[0], delays[0]]), json!(["gateway", speeds[1], delays[1]])],
        targets: vec![Target::at_least(
            "Download through the gateway, over without",
            speeds[1] / speeds[0],
            0.5,
        )],
    })
}

/// The median seconds that `curl` took.
async fn fetch(sandbox: &Sandbox, url: &str, bytes: u64, times: usize) -> Result<f64> {
    let format = r"%{stderr}%{size_download} %{time_total}\n";
    let script = format!("curl -sSf -o /dev/null -w '{format}' '{url}/{bytes}?[1-{times}]' 2>&1");
    let result = sandbox.exec(&Command::shell(script)).await?;
    let whole = format!("{bytes} ");
    let seconds: Vec<f64> =
        result.stdout.lines().filter_map(|line| line.strip_prefix(&whole)?.parse().ok()).collect();
    ensure!(seconds.len() == times, "the download failed: {result:?}");
    Ok(stats::median(&seconds))
}

/// Answers `GET /N` with N bytes. Returns its URL.
fn serve(address: &str) -> Result<String> {
    let listener = TcpListener::bind((address, 0))?;
    let url = format!("http://{}", listener.local_addr()?);
    let block = vec![7; 1 << 20];
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(answer(&stream, &block)))
    });
    Ok(url)
}

fn answer(mut stream: &TcpStream, block: &[u8]) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let size = head.first().and_then(|line| line.split(['/', '?']).nth(1)?.parse().ok());
    let mut left: usize = size.ok_or(io::ErrorKind::InvalidData)?;
    stream.set_nodelay(true)?;
    stream.write_all(
        format!("HTTP/1.1 200 OK\r\nContent-Length: {left}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    while left > 0 {
        left -= stream.write(&block[..left.min(block.len())])?;
    }
    Ok(())
}

/// Keeps the calling thread in another network namespace until it is dropped.
struct Visit {
    home: File,
}

impl Visit {
    fn to(namespace: &File) -> Result<Self> {
        let home = File::open("/proc/thread-self/ns/net")?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(Self { home })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        move_into_link_name_space(self.home.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("root can return to its own network namespace");
    }
}
