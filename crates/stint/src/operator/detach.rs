//! A server in the background, which the host process starts again if it dies.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;

use super::data_dir::{DataDir, Log, POLL, RESTART_ORDER, URL};
use crate::output;

const LOG: &str = "server.log";

/// Runs this same command in the background, and prints its URL once it serves.
pub fn start(data: &DataDir) -> Result<()> {
    let mut log = Log::open(data, LOG)?;
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1).filter(|argument| argument != "--detach"));
    log.capture(command.args(["--supervised", "--new-session"]))?;
    let mut server = command.spawn().context("cannot start the server")?;
    // The server bounds its own start, and ends if that fails.
    let url = loop {
        if let Ok(url) = fs::read_to_string(data.path.join(URL)) {
            break url;
        }
        if server.try_wait()?.is_some() {
            bail!("the server did not start: {}", log.tail()?);
        }
        thread::sleep(POLL);
    };
    let log = data.path.join(LOG);
    output::note(&format!(
        "the server is running, and logs to {}; `{}` ends it",
        log.display(),
        data.down_command()
    ));
    Ok(output::line(url.trim())?)
}

/// Tells the host process how to start this server again, on the same port.
pub fn order_restarts(data: &DataDir, address: SocketAddr) -> Result<()> {
    let text =
        |text: OsString| text.into_string().map_err(|_| anyhow!("--supervised needs settings in UTF-8"));
    let arguments = env::args_os().skip(1).chain([format!("--listen={address}").into()]);
    let mut argv: Vec<_> =
        [env::current_exe()?.into()].into_iter().chain(arguments).map(text).collect::<Result<_>>()?;
    // A server that was restarted has the address already.
    argv.dedup_by(|last, before| last == before && last.starts_with("--listen="));
    let own = env::vars_os().filter(|(name, _)| {
        [&b"STINT_"[..], b"AWS_"].iter().any(|start| name.as_encoded_bytes().starts_with(start))
            && name != "STINT_KEY"
    });
    let env: BTreeMap<_, _> =
        own.map(|(name, value)| Ok((text(name)?, text(value)?))).collect::<Result<_>>()?;
    let order = json!({ "version": 1, "argv": argv, "cwd": text(env::current_dir()?.into())?, "env": env });
    data.publish(RESTART_ORDER, order.to_string().as_bytes())
}
