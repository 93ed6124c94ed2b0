//! The sandbox within the machine: its cgroup, its namespaces and its PID 1.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{PidfdFlags, pidfd_open};
use stint_wire::frame::Frame;
use stint_wire::vm::Start;

use super::root::{self, NO_PROGRAMS, mount};
use super::{Step, kernel};
use crate::boot::Place;
use crate::{control, sys};

const CGROUP: &str = "/cgroups/sandbox";
/// A task that is still in the kernel after this runs none of its own code before it freezes.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(2);

/// What PID 1 tells init, once when it is prepared and once when it has started.
type Report = Result<(), String>;

pub struct Sandbox {
    pub pidfd: OwnedFd,
    channel: UnixStream,
    is_held: Cell<bool>,
}

impl Sandbox {
    /// Returns once PID 1 has done all that needs no drive.
    pub fn prepare(memory_bytes: u64) -> io::Result<Self> {
        mount("cgroup2", "/cgroups", "cgroup2", NO_PROGRAMS, "nsdelegate")?;
        fs::write("/cgroups/cgroup.subtree_control", "+memory +pids").to("enable cgroup controllers")?;
        fs::create_dir(CGROUP)?;
        set("memory.max", memory_bytes)?;

        let (channel, theirs) = UnixStream::pair()?;
        sys::unshare(libc::CLONE_NEWPID).to("make a PID namespace")?;
        let pid = sys::fork(&[theirs.as_fd()], || become_guest(&theirs, memory_bytes))?;
        drop(theirs);
        let sandbox =
            Self { pidfd: pidfd_open(pid, PidfdFlags::empty())?, channel, is_held: Cell::new(false) };
        sandbox.hear().map(|()| sandbox)
    }

    pub fn start(&self, start: &Start) -> io::Result<()> {
        set("pids.max", start.tasks)?;
        send(&self.channel, start)?;
        self.hear()
    }

    pub fn hold(&self) -> io::Result<()> {
        self.is_held.set(true);
        set("cgroup.freeze", 1)?;
        let deadline = Instant::now() + FREEZE_TIMEOUT;
        let is_frozen =
            || fs::read_to_string(format!("{CGROUP}/cgroup.events")).map(|it| it.contains("frozen 1"));
        while !is_frozen()? && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn resume(&self) -> io::Result<()> {
        if self.is_held.take() { set("cgroup.freeze", 0) } else { Ok(()) }
    }

    fn hear(&self) -> io::Result<()> {
        receive::<Report>(&self.channel)?.map_err(io::Error::other)
    }
}

fn set(file: &str, value: u64) -> io::Result<()> {
    fs::write(format!("{CGROUP}/{file}"), value.to_string()).to(format_args!("write {file}"))
}

fn become_guest(init: &UnixStream, memory_bytes: u64) -> i32 {
    let outcome = prepare_and_start(init, memory_bytes);
    let _ = send::<Report>(init, &outcome.as_ref().map(drop).map_err(ToString::to_string));
    if let Ok((machine_id, place)) = outcome {
        crate::serve(&machine_id, place);
    }
    libc::EXIT_FAILURE
}

fn prepare_and_start(init: &UnixStream, memory_bytes: u64) -> io::Result<(String, Place)> {
    // These become standard input, output and error.
    for _ in 0..3 {
        let null = rustix::fs::open("/dev/null", rustix::fs::OFlags::RDWR, rustix::fs::Mode::empty())?;
        std::mem::forget(null);
    }
    set("cgroup.procs", 0)?;
    sys::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWCGROUP).to("make namespaces")?;
    rustix::process::setsid()?;
    let staged = root::stage(memory_bytes)?;
    let (drives, listener) =
        (kernel::prepare_drives().to("prepare the drives")?, control::listen().to("listen for calls")?);
    let oom_counter = Some(File::open("/sys/fs/cgroup/memory.events")?);
    send::<Report>(init, &Ok(()))?;

    let start: Start = receive(init)?;
    staged.enter(&drives, &start)?;
    Ok((start.machine_id, Place::Vm { listener, oom_counter }))
}

fn send<T: serde::Serialize>(mut channel: &UnixStream, message: &T) -> io::Result<()> {
    Frame::message(message).and_then(|frame| frame.write(&mut channel)).map_err(io::Error::other)
}

fn receive<T: serde::de::DeserializeOwned>(mut channel: &UnixStream) -> io::Result<T> {
    Frame::read(&mut channel).and_then(|frame| frame.parse()).map_err(io::Error::other)
}
