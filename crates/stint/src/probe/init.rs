//! PID 1 of the stage's namespaces. When it ends, the kernel ends the server and every sandbox.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::mount::UnmountFlags;
use rustix::process::{Pid, WaitOptions};
use stint_image::Tool;

use super::canaries::{DENIED_HOST, FILESYSTEM, MOUNT_POINT, OPEN_HOST, PRIVATE_HOST};

const IP: Tool = Tool { program: "ip", package: "iproute2" };
const MOUNT: Tool = Tool { program: "mount", package: "mount" };

#[derive(clap::Args)]
pub struct Init {
    /// The directory of the canaries. Its name also marks this process as one
    canaries: PathBuf,
    #[arg(last = true, required = true)]
    server: Vec<OsString>,
}

impl Init {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(rustix::process::getpid().is_init(), "this is a part of `stint probe`");
        IP.run(&["link", "set", "lo", "up"], None)?;
        for host in [OPEN_HOST, DENIED_HOST, PRIVATE_HOST] {
            IP.run(&["address", "add", &host.to_string(), "dev", "lo"], None)?;
        }
        std::env::set_current_dir(&self.canaries)?;
        MOUNT.run(&["--no-mtab", "-o", "loop", FILESYSTEM, MOUNT_POINT], None)?;

        let (program, arguments) = self.server.split_first().context("no server was named")?;
        let server = Command::new(program).args(arguments).stdin(Stdio::null()).spawn();
        let server = Pid::from_child(&server.context("cannot start the server")?);
        std::thread::spawn(move || end_with_the_probe(&self.canaries));
        while rustix::process::wait(WaitOptions::empty())?.is_none_or(|(ended, _)| ended != server) {}
        Ok(ExitCode::FAILURE)
    }
}

/// The probe holds the other end of standard input, even if it is killed.
fn end_with_the_probe(canaries: &Path) -> ! {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    if rustix::mount::unmount(MOUNT_POINT, UnmountFlags::DETACH).is_ok() {
        let _ = std::fs::remove_dir_all(canaries);
    }
    std::process::exit(1)
}
