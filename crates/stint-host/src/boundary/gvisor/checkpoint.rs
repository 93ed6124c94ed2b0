//! Saving a sandbox's memory, by the Sentry's checkpoint call.
//!
//! The call is made as `runsc checkpoint` makes it, but with pipes in place of files. So the Sentry never
//! holds a file of the pool, its output is bounded and is not charged to its memory, and when this side
//! gives up or dies, the checkpoint fails and the sandbox runs on.

use std::fs::{self, File};
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};
use serde::Deserialize;
use serde_json::json;
use stint_wire::guest::PROGRAM_PATH;

use super::state::State;
use crate::boundary::Capture;
use crate::error::{Context, HostError, Result};
use crate::memory::Memory;

pub const GUEST: &str = "guest";
const PAGES: &str = "pages-1";
/// In the order that the Sentry takes them. `runsc restore` looks for the first two by these names.
const FILES: [&str; 3] = ["checkpoint.img", "pages_meta.img", PAGES];
const PAGES_FOR_RUNSC: &str = "pages.img";

const PIPE_BYTES: usize = 1 << 20;
const LARGEST_GUEST: u64 = 64 << 20;
const LONGEST_REPLY: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 300;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const PATROL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
/// How the Sentry says that a process holds a file which has no name.
const DELETED_FILE: &str = "deleted and invalidated dentries";

type Patrol<'a> = &'a mut dyn FnMut() -> Result<()>;

pub fn save(state: &State, capture: Capture) -> Result<()> {
    let Capture { cgroup, directory, while_still, patrol, .. } = capture;
    let root = state.open_root(cgroup)?;
    copy_guest(&root, directory).to("save the guest program")?;
    let hold = Hold::request(state).to("reach gVisor")?;
    cgroup.set_frozen(false)?;
    let mut save = || {
        await_input(&[hold.pipe.as_fd()], patrol)?;
        write_files(state, directory, patrol)?;
        rustix::fs::syncfs(&root).to("flush the sandbox's files")?;
        while_still()
    };
    let outcome = save();
    // Before the hold ends, so that nothing happens which the saved memory does not know of.
    cgroup.set_frozen(true).and(outcome)
}

/// The running one may be of an earlier Stint. The Sentry can change this tree, so the path is not trusted.
fn copy_guest(root: &File, directory: &Path) -> io::Result<u64> {
    let (path, flags) =
        (PROGRAM_PATH.trim_start_matches('/'), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC);
    let guest = File::from(rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    io::copy(&mut guest.take(LARGEST_GUEST), &mut File::create_new(directory.join(GUEST))?)
}

/// Gives `runsc` the names that it expects.
pub fn open_for_restore(memory: &Memory) -> Result<File> {
    let directory = memory.path();
    let linked = fs::hard_link(directory.join(PAGES), directory.join(PAGES_FOR_RUNSC));
    linked.and_then(|()| File::open(directory)).to("open the saved memory")
}

/// Keeps the sandbox's processes still, while the Sentry itself runs, until it is dropped.
///
/// The Sentry's call to pause would outlast a host process that died. This is a checkpoint instead, stuck
/// at its header in a pipe that nobody reads. The first byte shows that the processes have stopped.
struct Hold {
    pipe: OwnedFd,
    _call: UnixStream,
}

impl Hold {
    fn request(state: &State) -> io::Result<Self> {
        let (pipe, theirs) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let capacity = rustix::pipe::fcntl_setpipe_size(&pipe, 1)?;
        Ok(Self { _call: call(state, &[theirs.as_fd()], capacity)?, pipe })
    }
}

/// Asks for a checkpoint, after which the sandbox is to run on, with a header of at least `padding` bytes.
fn call(state: &State, outputs: &[BorrowedFd], padding: usize) -> io::Result<UnixStream> {
    let metadata = json!({"compression": "none", "padding": " ".repeat(padding)});
    let options = json!({"metadata": metadata, "have_pages_file": outputs.len() > 1, "Resume": true});
    let request = json!({"method": "containerManager.Checkpoint", "arg": options}).to_string();

    let mut socket = state.connect()?;
    socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
    socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES.len()))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(outputs));
    let request = request.as_bytes();
    let sent = rustix::net::sendmsg(&socket, &[IoSlice::new(request)], &mut control, SendFlags::NOSIGNAL)?;
    socket.write_all(&request[sent..]).map(|()| socket)
}

fn write_files(state: &State, directory: &Path, patrol: Patrol) -> Result<()> {
    let (mut streams, mut theirs) = (Vec::new(), Vec::new());
    for name in FILES {
        let (pipe, end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).to("make a pipe")?;
        // Only for speed.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        streams.push((pipe, File::create_new(directory.join(name)).to("write the memory to disk")?));
        theirs.push(end);
    }
    let reply = call(state, &theirs.iter().map(OwnedFd::as_fd).collect::<Vec<_>>(), 0).to("reach gVisor")?;
    drop(theirs);

    while !streams.is_empty() {
        await_input(&streams.iter().map(|(pipe, _)| pipe.as_fd()).collect::<Vec<_>>(), patrol)?;
        for index in (0..streams.len()).rev() {
            let (pipe, file) = &streams[index];
            match rustix::pipe::splice(pipe, None, file, None, PIPE_BYTES, SpliceFlags::NONBLOCK) {
                Ok(0) => drop(streams.remove(index)),
                Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error).to("write the memory to disk"),
            }
        }
    }
    await_input(&[reply.as_fd()], patrol)?;
    judge(reply)
}

/// Returns when one of them can be read or has been closed.
fn await_input(sources: &[BorrowedFd], patrol: Patrol) -> Result<()> {
    let mut sources: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let start = Instant::now();
    while start.elapsed() < LONGEST_SILENCE {
        patrol()?;
        let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, Some(&PATROL_INTERVAL)));
        if ready.to("wait for gVisor")? > 0 {
            return Ok(());
        }
    }
    Err(HostError::Failed(format!("gVisor wrote nothing for {} s", LONGEST_SILENCE.as_secs())))
}

fn judge(reply: impl Read) -> Result<()> {
    #[derive(Deserialize)]
    struct Reply {
        success: bool,
        err: String,
    }
    let mut reply = serde_json::Deserializer::from_reader(BufReader::new(reply.take(LONGEST_REPLY)));
    let Reply { success, err } = Reply::deserialize(&mut reply).to("hear from gVisor")?;
    if success {
        return Ok(());
    }
    Err(HostError::Failed(if err.contains(DELETED_FILE) {
        "gVisor cannot save a process that holds a deleted file or directory; end it, or keep such files in \
         /dev/shm"
            .to_owned()
    } else {
        let first_line = err.lines().next().unwrap_or_default();
        let quote: String = first_line.escape_debug().take(LONGEST_QUOTE).collect();
        format!("gVisor could not save the sandbox: {quote}")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_reply_of_success_passes() {
        assert!(judge(&br#"{"success":true,"err":"","result":{}}"#[..]).is_ok());
        assert!(judge(&br#"{"success":true,"#[..]).is_err());
        assert!(judge(br#"{"err":""#.chain(io::repeat(b'x'))).is_err());
        let long = json!({"success": false, "err": format!("\u{1b}{}\nstack", "x".repeat(9000))}).to_string();
        let message = judge(long.as_bytes()).unwrap_err().explain();
        assert!(message.len() < 2 * LONGEST_QUOTE && !message.contains(['\u{1b}', '\n']), "{message}");
    }
}
