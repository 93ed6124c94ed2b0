//! Restarts a server that asked for it in `run/server.json`, and then died.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};
use std::{env, io};

use serde::Deserialize;
use stint_wire::host::RUN_DIR;

use crate::data_dir::{DataDir, SERVER_LOCK};
use crate::error::{self, Context, HostError, Result};

const VERSION: u32 = 1;
pub const LOG: &str = "server.log";

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST_BACK_OFF: Duration = Duration::from_millis(100);
/// A server that lasts this long has also earned the shortest back-off again.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Server {
    version: u32,
    argv: Vec<String>,
    cwd: PathBuf,
    env: BTreeMap<String, String>,
}

pub fn spawn(data: Arc<DataDir>) -> Result<()> {
    let program = env::current_exe().to("find this program")?;
    let supervise = move || {
        let wish = data.path.join(RUN_DIR).join("server.json");
        let mut back_off = SHORTEST_BACK_OFF;
        loop {
            while !wish.exists() {
                thread::sleep(LOOK_INTERVAL);
            }
            let began = Instant::now();
            error::log("", restart_when_dead(&data, &wish, &program, back_off));
            let lasted = began.elapsed() > back_off + LONGEST_BACK_OFF;
            back_off =
                if lasted || !wish.exists() { SHORTEST_BACK_OFF } else { LONGEST_BACK_OFF.min(back_off * 2) };
        }
    };
    thread::Builder::new().name("supervisor".to_owned()).spawn(supervise).map(drop).to("start the supervisor")
}

/// Returns when the restarted server has ended, or when there turns out to be none to restart.
fn restart_when_dead(data: &DataDir, wish: &Path, own_program: &Path, back_off: Duration) -> Result<()> {
    let waited = data.open_lock(SERVER_LOCK).and_then(|lock| lock.lock().to_path("lock", SERVER_LOCK));
    thread::sleep(back_off);
    waited?;
    if !wish.exists() || data.try_lock(SERVER_LOCK)?.is_none() {
        return Ok(());
    }
    let server = serde_json::from_slice(&fs::read(wish).to_path("read", wish)?).ok();
    let Server { argv, cwd, env, .. } = server
        .filter(|server: &Server| server.version == VERSION && !server.argv.is_empty())
        .ok_or_else(|| HostError::Failed(format!("{} is damaged, or from a newer Stint", wish.display())))?;

    // A bare name was found through a PATH that is not recorded.
    let mut command =
        Command::new(if argv[0].contains('/') { cwd.join(&argv[0]) } else { own_program.to_owned() });
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"STINT_")) {
        command.env_remove(name);
    }
    command
        .args(&argv[1..])
        .envs(env)
        .current_dir(if cwd.is_dir() { &cwd } else { &data.path })
        .process_group(0);
    tracing::warn!("the server died; starting it again");
    let mut run = || -> io::Result<_> {
        let log = File::options().create(true).append(true).open(data.path.join(LOG))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).status()
    };
    run().map(drop).to("restart the server")
}
