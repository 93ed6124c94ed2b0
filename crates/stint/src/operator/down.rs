//! `stint down`.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use stint_control::cluster::Company;
use stint_control::{Control, LocalHost, System, Vault};

use super::data_dir::{DataDir, HOST_LOCK, RESTART_ORDER, SERVER_LOCK, URL};
use super::enrolment::Enrolment;
use super::host_process::{self, Restart};
use super::sandboxes;
use super::serve::count_active;
use super::settings::Location;
use crate::output;

/// After this a server is killed, which for it is an ordinary stop.
const PARTING_TIME: Duration = Duration::from_secs(10);
const END_TIME: Duration = Duration::from_secs(30);
const SIGNAL_GAP: Duration = Duration::from_millis(200);

pub async fn run(location: Location) -> Result<()> {
    let settings = location.settings()?;
    let (config, capacity) = (settings.control()?, settings.capacity()?);
    let data = DataDir::existing(settings.data_dir())?;
    let _lock = end_server(&data)?;
    data.remove(RESTART_ORDER)?;
    data.remove(URL)?;

    let (store, id) = (data.store()?, Enrolment::settled(&data)?.map(|enrolment| enrolment.host));
    if data.lock(HOST_LOCK, Duration::ZERO)?.is_some() && count_active(&store, id).await? == 0 {
        output::note("nothing is running");
        return Ok(());
    }
    let host = Arc::new(LocalHost::new(&data.path, capacity));
    host_process::ensure(&data, &host, settings.cache_dir(), Restart::Never).await?;
    let company = match id {
        Some(id) => Company::Leaving { id, local: data.local_store()? },
        None => Company::Alone,
    };
    let control =
        Control::open(store, Vault::open(&data.path)?, host.clone(), config, Arc::new(System), company)
            .await?;
    let paused = control.pause_all().await?;
    let unsaved = control.save_all().await?;
    if let Some(cause) = unsaved.first() {
        let count = sandboxes(unsaved.len());
        output::note(&format!("could not save {count}, whose processes will not survive a reboot: {cause}"));
    }
    host.exit().await?;
    data.lock(HOST_LOCK, END_TIME)?.context("the host process does not end; see host.log")?;
    output::note(&format!("paused {}, and ended the server and the host process", sandboxes(paused)));
    Ok(())
}

/// Returns the server's lock, which keeps another from starting meanwhile.
fn end_server(data: &DataDir) -> Result<File> {
    let (began, mut patience) = (Instant::now(), Duration::ZERO);
    loop {
        data.remove(RESTART_ORDER)?;
        if let Some(lock) = data.lock(SERVER_LOCK, patience)? {
            lock.set_len(0)?;
            return Ok(lock);
        }
        ensure!(began.elapsed() < END_TIME, "the server of {} does not end", data.path.display());
        if let Some(pid) =
            data.holder(SERVER_LOCK).filter(|pid| holds_lock(data, *pid)).and_then(Pid::from_raw)
        {
            let _ =
                kill_process(pid, if began.elapsed() < PARTING_TIME { Signal::TERM } else { Signal::KILL });
        }
        patience = SIGNAL_GAP;
    }
}

/// The number may be stale, or mean another process if the server runs in another PID namespace.
fn holds_lock(data: &DataDir, pid: i32) -> bool {
    let (lock, descriptors) = (data.path.join(SERVER_LOCK), fs::read_dir(format!("/proc/{pid}/fd")));
    pid.cast_unsigned() != std::process::id()
        && descriptors
            .into_iter()
            .flatten()
            .flatten()
            .any(|fd| fs::read_link(fd.path()).is_ok_and(|open| open == lock))
}
