//! Copying the files of a disk that a guest kernel wrote onto one that the host may mount.
//!
//! A microVM mounts the disk and packs its files as a layer, which a container unpacks as it would one
//! from a registry. Neither runs a command or has a network, and the host only passes the frames on.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use stint_wire::frame::{Frame, FrameError};
use stint_wire::guest::{FileOperation, Reply, Request, User};
use stint_wire::host::{Spec, guest_socket};
use stint_wire::image::{Operation, Placement};
use stint_wire::storage::Attachment;

use crate::boundary::{Fate, container, wire};
use crate::disk::MIB;
use crate::error::{self, Context, HostError, Result};
use crate::machine::{Machine, Running};
use crate::memory::Subject;

/// Fixed ids serve, since one image is flattened at a time. The server's are UUIDs.
const READER: &str = "flatten-reader";
const WRITER: &str = "flatten-writer";
const MEMORY_MIB: u32 = 512;
const READER_DISK_MIB: u32 = 64;
/// Resolved in a fresh sandbox of the image, so a name that no image is likely to have.
const MOUNT_POINT: &str = "/.stint-flatten";
const TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A sandbox that only the host knows. It is destroyed when this is dropped.
struct Helper<'a> {
    machine: &'a Machine,
    id: &'static str,
    running: Option<Running>,
}

impl Machine {
    /// Returns a disk with the snapshot's files over `image`, which takes at most `room` bytes.
    pub(super) fn transcribe(&self, snapshot: &str, image: &str, emulated: bool, room: u64) -> Result<File> {
        let size = self.pool.snapshots.open_disk(snapshot)?.metadata().to("measure the snapshot")?.len();
        // Rounded, since each size leaves a template.
        let disk_mib = u32::try_from(size.min(room.next_power_of_two() / 2) / MIB).unwrap_or(u32::MAX);
        let spec = |id: &str, boundary: &str, disk_mib| Spec {
            id: id.to_owned(),
            boot: 1,
            boundary: boundary.to_owned(),
            emulated: false,
            image: image.to_owned(),
            vcpu: 1,
            memory_mib: MEMORY_MIB,
            disk_mib,
            network: Default::default(),
            from: None,
            volumes: Vec::new(),
        };
        let volumes =
            vec![Attachment { volume: snapshot.to_owned(), path: MOUNT_POINT.to_owned(), copy: true }];
        let reader = Spec { emulated, volumes, ..spec(READER, "microvm", READER_DISK_MIB) };
        let reader = Helper::boot(self, READER, &reader)?;
        let writer = Helper::boot(self, WRITER, &spec(WRITER, container::NAME, disk_mib))?;

        let mut source = reader.call(Operation::ExportLayer { upper: format!("{MOUNT_POINT}/upper") })?;
        let mut target = writer.call(Operation::Place {
            how: Placement::Layer,
            to: "/".to_owned(),
            owner: None,
            mode: None,
        })?;
        pass_body(&mut source, &mut target)?;
        writer.running.iter().try_for_each(|running| Subject::of(WRITER, running).flush())?;
        let disk = File::open(self.pool.path(WRITER)).and_then(|disk| self.pool.drafts.private_copy(&disk));
        disk.to("copy the image's files")
    }

    /// Ends what an earlier host process was flattening with.
    pub fn remove_helpers(&self) {
        for id in [READER, WRITER].into_iter().filter(|id| self.pool.path(id).exists()) {
            self.abandon_boot(id, Fate::Discard);
        }
    }
}

impl<'a> Helper<'a> {
    fn boot(machine: &'a Machine, id: &'static str, spec: &Spec) -> Result<Self> {
        Ok(Self { machine, id, running: Some(machine.boot(spec, None)?.0) })
    }

    fn call(&self, operation: Operation) -> Result<UnixStream> {
        let socket = self.machine.data.socket(&guest_socket(self.id));
        let mut stream = UnixStream::connect(socket).to("connect to the guest")?;
        let request = Request::File { user: User::Root, operation: FileOperation::Image(operation) };
        Frame::message(&request).and_then(|frame| frame.write(&mut stream)).map_err(lost)?;
        Ok(stream)
    }
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            error::log(self.id, running.cgroup.kill());
            running.link.inspect(|link| link.detach());
            running.boundary.release(running.instance, Fate::Discard);
        }
        self.machine.abandon_boot(self.id, Fate::Discard);
    }
}

/// Passes the body that `source` answers with to `target`, and waits until that has taken it.
fn pass_body(source: &mut UnixStream, target: &mut UnixStream) -> Result<()> {
    let streams = [source.try_clone().to("copy the files")?, target.try_clone().to("copy the files")?];
    let (_unfinished, finished) = std::sync::mpsc::channel::<()>();
    let started = Instant::now();
    // A timeout on each read would let a guest go on for ever, a byte at a time.
    std::thread::spawn(move || {
        let _ = finished.recv_timeout(TIMEOUT);
        streams.iter().for_each(|stream| drop(stream.shutdown(std::net::Shutdown::Both)));
    });
    let mut pass = || {
        succeeded(&Frame::read(source).map_err(lost)?)?;
        loop {
            let frame = Frame::read(source).map_err(lost)?;
            let Frame::Data(bytes) = &frame else {
                return succeeded(&frame).and(Err(lost(FrameError::Malformed)));
            };
            // A guest that has hung up gives its reason in its reply.
            if frame.write(target).is_err() || bytes.is_empty() {
                return succeeded(&Frame::read(target).map_err(lost)?);
            }
        }
    };
    pass().map_err(|error| match started.elapsed() < TIMEOUT {
        true => error,
        false => HostError::Failed(format!("copying its files took over {} minutes", TIMEOUT.as_secs() / 60)),
    })
}

fn succeeded(reply: &Frame) -> Result<()> {
    match reply.parse().map_err(lost)? {
        Reply::Failed(failure) => Err(HostError::Failed(wire::quote(&failure))),
        _ => Ok(()),
    }
}

fn lost(error: FrameError) -> HostError {
    HostError::Failed(format!("a sandbox that copies its files stopped answering ({error})"))
}
