//! Init of a microVM. It takes the host's orders on the serial line ([`stint_wire::vm`]), and runs the
//! ordinary guest as PID 1 of a PID namespace, in a cgroup that has the sandbox's limits.
//!
//! The host saves the machine once it has booted, and starts many sandboxes from that. So all that can be
//! done beforehand is, and nothing that a sandbox must have for itself.

mod fresh;
mod kernel;
mod root;
mod sandbox;

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use fresh::Refresher;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{OptionalActions, tcdrain, tcgetattr, tcsetattr};
use sandbox::Sandbox;
use stint_wire::vm::{Action, Answer, BOOTED, Order};

use crate::poller::{Read, read_some};

/// Returns only when the machine should end, which it does with this process.
pub fn run(memory_mib: &str) -> ExitCode {
    let Err(error) = memory_mib.parse().map_err(io::Error::other).and_then(serve);
    rustix::fs::sync();
    eprintln!("stint-guest: {error}");
    let _ = tcdrain(io::stderr());
    ExitCode::FAILURE
}

fn serve(memory_mib: u64) -> io::Result<Infallible> {
    let line = io::stdin();
    let mut settings = tcgetattr(&line)?;
    settings.make_raw();
    tcsetattr(&line, OptionalActions::Now, &settings)?;
    kernel::prepare()?;
    let (sandbox, refresher) = (Sandbox::prepare(memory_mib << 20)?, Refresher::open()?);
    answer(BOOTED, Ok(()))?;

    let mut unread = Vec::new();
    loop {
        let mut ready = [PollFd::new(&line, PollFlags::IN), PollFd::new(&sandbox.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[1].revents().is_empty() {
            return Err(io::Error::other("the sandbox's PID 1 has ended"));
        }
        match read_some(&line, 4096) {
            Read::Bytes(bytes) => unread.extend(bytes),
            Read::Later => {}
            Read::Ended => return Err(io::Error::other("the serial line has closed")),
        }
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            // A host process that died may have left half a line.
            if let Ok(order) = serde_json::from_slice(unread.drain(..=end).as_slice()) {
                obey(order, &sandbox, &refresher)?;
            }
        }
    }
}

fn obey(Order { id, action }: Order, sandbox: &Sandbox, refresher: &Refresher) -> io::Result<()> {
    let outcome = match action {
        Action::Start(start) => refresher.take(&start.fresh).and_then(|()| sandbox.start(&start)),
        Action::Sync => {
            rustix::fs::sync();
            Ok(())
        }
        Action::Hold => sandbox.hold().map(|()| rustix::fs::sync()),
        // Processes that would repeat another copy's random numbers had better not run at all.
        Action::Resume(fresh) => return refresher.take(&fresh).and_then(|()| sandbox.resume()),
    };
    answer(id, outcome)
}

fn answer(id: u64, outcome: io::Result<()>) -> io::Result<()> {
    let answer = serde_json::to_string(&Answer { id, failure: outcome.err().map(|it| it.to_string()) })?;
    io::stdout().write_all(format!("\n{answer}\n").as_bytes())
}

/// Names what was being done when a system call failed.
trait Step<T> {
    fn to(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn to(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("cannot {action}: {}", error.into())))
    }
}
