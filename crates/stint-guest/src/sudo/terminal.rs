//! A terminal of the command's own, since a process outside the caller's session cannot control the caller's.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

use crate::poller::{Read, read_some};
use crate::process::open_pty;

const CHUNK_BYTES: usize = 4096;
/// More than a terminal holds. A process that was left running may write without end.
const MOST_CHUNKS_AFTER_EXIT: usize = 64;

/// The caller's terminal is raw until this is dropped.
pub struct Terminal {
    outer_end: OwnedFd,
    inner_end: Option<OwnedFd>,
    screen: File,
    modes: Termios,
    typed: Vec<u8>,
    input_ended: bool,
    output_ended: bool,
}

impl Terminal {
    /// `None` in a pipeline or in the background, where the command shares the caller's streams.
    pub fn open() -> io::Result<Option<Self>> {
        let in_background = termios::tcgetpgrp(stdin()).is_ok_and(|it| it != rustix::process::getpgrp());
        if !termios::isatty(stdin()) || !termios::isatty(stdout()) || in_background {
            return Ok(None);
        }
        let ((outer_end, inner_end), modes) = (open_pty()?, termios::tcgetattr(stdin())?);
        termios::tcsetattr(&inner_end, OptionalActions::Now, &modes)?;
        let (screen, mut raw) = (stdout().try_clone_to_owned()?.into(), modes.clone());
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        let (inner_end, typed) = (Some(inner_end), Vec::new());
        let terminal =
            Self { outer_end, inner_end, screen, modes, typed, input_ended: false, output_ended: false };
        terminal.resize();
        Ok(Some(terminal))
    }

    pub fn take_inner_end(&mut self) -> Option<OwnedFd> {
        self.inner_end.take()
    }

    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(stdin()).and_then(|size| termios::tcsetwinsize(&self.outer_end, size));
    }

    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, !self.typed.is_empty());
        let command = (!self.output_ended).then(|| PollFd::new(&self.outer_end, flags));
        let keyboard = self.wants_keys().then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN));
        command.into_iter().chain(keyboard)
    }

    pub fn relay(&mut self) {
        let mut keyboard = [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
        if self.wants_keys() && poll(&mut keyboard, Some(&Timespec::default())) == Ok(1) {
            match read_some(stdin(), CHUNK_BYTES) {
                Read::Bytes(bytes) => self.typed = bytes,
                Read::Later => {}
                Read::Ended => self.input_ended = true,
            }
        }
        if !self.typed.is_empty() {
            match rustix::io::write(&self.outer_end, &self.typed) {
                Ok(count) => drop(self.typed.drain(..count)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.typed.clear(),
            }
        }
        self.show();
    }

    /// Shows what the command wrote before it ended.
    pub fn drain(&mut self) {
        let _ = (0..MOST_CHUNKS_AFTER_EXIT).all(|_| self.show());
    }

    fn wants_keys(&self) -> bool {
        self.typed.is_empty() && !self.input_ended && !self.output_ended
    }

    fn show(&mut self) -> bool {
        match read_some(self.outer_end.as_fd(), CHUNK_BYTES) {
            Read::Bytes(bytes) => return self.screen.write_all(&bytes).is_ok(),
            Read::Later => {}
            Read::Ended => self.output_ended = true,
        }
        false
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.modes);
    }
}
