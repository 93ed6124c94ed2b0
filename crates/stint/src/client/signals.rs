//! Catching the signals that would otherwise end a command before it has cleaned up.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{self, SignalKind};

#[derive(Clone, Copy, PartialEq)]
pub struct Signal {
    pub name: &'static str,
    kind: SignalKind,
}

pub const INTERRUPT: Signal = Signal { name: "SIGINT", kind: SignalKind::interrupt() };
pub const BROKEN_PIPE: Signal = Signal { name: "SIGPIPE", kind: SignalKind::pipe() };
const HANGUP: Signal = Signal { name: "SIGHUP", kind: SignalKind::hangup() };
const CAUGHT: [Signal; 6] = [
    HANGUP,
    INTERRUPT,
    Signal { name: "SIGQUIT", kind: SignalKind::quit() },
    Signal { name: "SIGTERM", kind: SignalKind::terminate() },
    Signal { name: "SIGUSR1", kind: SignalKind::user_defined1() },
    Signal { name: "SIGUSR2", kind: SignalKind::user_defined2() },
];

impl Signal {
    /// The exit status of a process that this signal ended.
    pub fn status(self) -> u8 {
        shell_status(-self.kind.as_raw_value())
    }
}

/// The API's exit code, where `-N` is death by signal N, as a shell would report it.
pub fn shell_status(code: i32) -> u8 {
    u8::try_from(if code < 0 { 128_i32.saturating_sub(code) } else { code }).unwrap_or(u8::MAX)
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let caught = CAUGHT.into_iter().filter(|signal| *signal != HANGUP || !under_nohup());
        caught.map(|signal| Ok((signal, unix::signal(signal.kind)?))).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = |(signal, stream): &mut (Signal, unix::Signal)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            };
            self.0.iter_mut().find_map(arrived).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

fn under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    // The lowest bit of the mask is signal 1.
    ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|mask| mask & 1 == 1)
}
