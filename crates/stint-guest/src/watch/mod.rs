//! A file watch. It runs in a child of PID 1 that has the user's ids, and sleeps until something changes.

mod batch;
mod filter;
mod tree;

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use stint_wire::watch::{Ending, Watch};

use self::batch::Batch;
use self::tree::Tree;
use crate::failure::{Context, Outcome};
use crate::sys;

pub struct Watcher {
    tree: Tree,
    batch: Batch,
    stop_signal: OwnedFd,
    ends_at: Option<Instant>,
}

impl Watcher {
    /// No change is missed once this has returned.
    pub fn begin(watch: &Watch) -> Outcome<Self> {
        let _ = rustix::thread::set_name(c"stint-watch");
        let stop_signal = sys::catch_signals(&[Signal::TERM]).cannot("start", "the watch")?;
        let mut batch = Batch::new(Duration::from_millis(watch.batch_ms));
        let tree = Tree::new(watch, &mut batch)?;
        let ends_at = watch.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        Ok(Self { tree, batch, stop_signal, ends_at })
    }

    pub fn run(mut self, output: &mut impl Write) -> io::Result<Ending> {
        loop {
            self.sleep();
            // Asked first, so that what changed before the stop is still read.
            let is_stopped = sys::next_signal(self.stop_signal.as_fd()).is_some();
            self.tree.read(&mut self.batch);
            let now = Instant::now();
            let ending = if self.tree.is_gone() {
                Some(Ending::RootRemoved)
            } else if is_stopped {
                Some(Ending::Stopped)
            } else {
                self.ends_at.filter(|at| *at <= now).map(|_| Ending::Timeout)
            };
            if ending.is_some() || self.batch.due_at().is_some_and(|at| at <= now) {
                for line in self.batch.take() {
                    let mut json = serde_json::to_vec(&line)?;
                    json.push(b'\n');
                    output.write_all(&json)?;
                }
            }
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    fn sleep(&self) {
        let deadline = self.ends_at.into_iter().chain(self.batch.due_at()).min();
        let timeout =
            deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let mut sources =
            [PollFd::new(&self.tree, PollFlags::IN), PollFd::new(&self.stop_signal, PollFlags::IN)];
        let _ = poll(&mut sources, timeout.as_ref());
    }
}
