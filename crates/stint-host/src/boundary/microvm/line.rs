//! The host's end of the serial line to a guest's init.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use stint_wire::vm::{Action, Answer, BOOTED, Order};

use super::hardware::LINE;
use super::quote;
use super::socket::{Reader, Socket};
use crate::boundary::wire;
use crate::error::{Context, HostError, Result};

const PATROL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Line(Socket);

impl Line {
    pub fn connect(root: impl AsFd) -> Result<Self> {
        Socket::connect(root, LINE).map(Self).to("reach the guest's serial line")
    }

    pub fn wait_for_boot(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        hear(self.0.reader(start).to("hear from the guest")?, BOOTED, "boot", (start, timeout), &|| Ok(()))
    }

    /// Gives up as soon as `patrol` fails.
    pub fn call(
        &self,
        action: Action,
        verb: &str,
        timeout: Duration,
        patrol: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let reader = self.0.reader(start + timeout).to("wait for the guest's serial line")?;
        // Answers that came too late, also for an earlier host process, must not be taken for this one.
        let id = wire::fresh()?.unix_ns;
        self.0.send(&Order { id, action }, None).to("write to the guest's serial line")?;
        hear(reader, id, verb, (start, timeout), patrol)
    }

    /// Does not block.
    pub fn resume(&self) -> Result<()> {
        let fresh = wire::fresh()?;
        let order = Order { id: fresh.unix_ns, action: Action::Resume(fresh) };
        self.0.send(&order, None).to("write to the guest's serial line")
    }
}

fn hear(
    mut reader: Reader,
    id: u64,
    verb: &str,
    (start, timeout): (Instant, Duration),
    patrol: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut complaint = String::new();
    let problem = loop {
        patrol()?;
        if start.elapsed() > timeout {
            break format!("the guest did not {verb} within {} s", timeout.as_secs());
        }
        let line = match reader.line(PATROL_INTERVAL) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                break format!("the guest ended before it could {verb}");
            }
            other => other.to("hear from the guest")?.unwrap_or_default(),
        };
        match serde_json::from_str::<Answer>(&line) {
            Ok(answer) if answer.id == id => {
                return answer.failure.map_or(Ok(()), |failure| Err(HostError::Failed(quote(&failure))));
            }
            // The first words name the cause, and a panic follows them.
            Err(_) if complaint.is_empty() => complaint = quote(&line),
            _ => {}
        }
    };
    Err(HostError::Failed(if complaint.is_empty() { problem } else { format!("{problem} ({complaint})") }))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::socket::tests::pair;
    use super::*;

    fn outcome(said: &str, ends: bool) -> Result<(), String> {
        let (socket, mut guest) = pair();
        guest.write_all(said.as_bytes()).unwrap();
        let _guest = (!ends).then_some(guest);
        let timeout = if ends { Duration::from_secs(60) } else { Duration::ZERO };
        Line(socket).wait_for_boot(timeout).map_err(|error| error.explain())
    }

    #[test]
    fn only_the_awaited_answer_counts() {
        assert_eq!(outcome("noise\n{\"id\":7,\"failure\":\"old\"}\n{\"id\":0}\n", true), Ok(()));
        assert_eq!(outcome("{\"id\":0,\"failure\":\"no\\u001b disk\"}\n", true).unwrap_err(), "no  disk");
        assert_eq!(
            outcome("{\"id\":7}\ncause\npanic\n", true).unwrap_err(),
            "the guest ended before it could boot (cause)"
        );
        assert_eq!(outcome("", false).unwrap_err(), "the guest did not boot within 0 s");
    }
}
