//! Makes a container from a dump, with the ids, cgroups, mounts and sockets of a new boot.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::process::{Pid, PidfdFlags};
use rustix::thread::LinkNameSpaceType;

use super::image::Image;
use super::jail::{FIRST_FD, Job};
use super::protobuf::Message;
use super::session::{Outcome, RESTORE, Scratch, Session, option};
use super::{Criu, DEV, EXTERNAL_MOUNTS, EXTERNALS, Externals, GUEST, loopback};
use crate::boundary::container::channel::{Order, Parts};
use crate::boundary::container::{self, IDS_PER_SANDBOX, init};
use crate::cgroup::read_number;
use crate::data_dir::path_of;
use crate::error::{Context, HostError, Result};
use crate::memory::Memory;
use crate::sys;

impl Criu {
    /// Returns the first process's pid, and a pidfd.
    pub fn restore(
        &self,
        memory: &Memory,
        order: Order,
        parts: &Parts,
        disk: BorrowedFd,
    ) -> Result<(i32, OwnedFd)> {
        let directory = memory.path();
        let read = |name| fs::read(directory.join(name)).to_path("read", name);
        let externals: Externals = serde_json::from_slice(&read(EXTERNALS)?).to_path("read", EXTERNALS)?;
        let program = read(GUEST)?;
        let older_guest = (program != container::GUEST).then(|| container::guest_program(&program));
        let older_guest = older_guest.transpose().to("prepare the guest program")?;
        let first_id = order.first_id;
        set_ids(directory, first_id).to("give the saved processes their ids")?;

        // The guest finds that its callers have hung up.
        let (dead, _) = UnixStream::pair().to("make a socket pair")?;
        rustix::io::ioctl_fionbio(parts.listener, true).to("listen for the guest")?;
        let guest = older_guest.as_ref().map_or(parts.guest, File::as_fd);
        let dev = File::open(directory.join(DEV)).to_path("open", DEV)?;
        let fixed = [
            parts.listener,
            dead.as_fd(),
            guest,
            parts.oom_counter,
            parts.cgroup,
            parts.image,
            disk,
            dev.as_fd(),
        ];
        let names = [externals.listener, externals.connection, externals.guest, externals.oom_counter];
        // Given a whole name CRIU opens the file again, which a socket cannot be. Without its first
        // letter the name counts as a path, and CRIU takes the descriptor as it is.
        let inherited = names
            .iter()
            .zip(FIRST_FD..)
            .map(|(name, fd)| Message::default().bytes(1, name.get(1..).unwrap_or_default()).number(2, fd));
        let options = Message::default()
            .bytes(option::ROOT, "/root")
            .each(option::INHERIT_FD, inherited)
            .each(option::EXTERNAL, EXTERNAL_MOUNTS.map(|(name, source)| format!("mnt[{name}]:{source}")));

        let images = File::open(directory).to("open the saved memory")?;
        let descriptors = [&fixed[..], &parts.v1_entrances].concat();
        let mut session = Session::start(self, Scratch::new()?, &Job::Restore(order), &descriptors)?;
        let has_connections = find_image(directory, "tcp-stream-").is_some();
        let (mut first, mut held_packets) = (None, None);
        let outcome = thread::scope(|threads| {
            let mut checking = Some(threads.spawn(|| memory.verify_pages()));
            let mut pages_are_whole = || checking.take().map_or(Ok(()), joined);
            let mut on_stage = |stage: &[u8], pid| match (stage, pid) {
                (b"setup-namespaces", Some(pid)) => {
                    first = Some((pid, open_process(pid).to("watch the sandbox")?));
                    let configure = move || configure_network(pid, first_id, has_connections);
                    held_packets = joined(threads.spawn(configure)).to("configure the network")?;
                    Ok(())
                }
                // No process has run yet.
                (b"post-restore", Some(pid)) => {
                    pages_are_whole()?;
                    drop(held_packets.take());
                    sys::raise_priority_of(pid, init::GUEST_NICE).to("raise the guest's priority")
                }
                _ => Ok(()),
            };
            let outcome = session.call(RESTORE, options, &images, &mut on_stage, &mut || Ok(()));
            pages_are_whole().and(outcome)
        });
        match outcome? {
            Outcome::Done => first.ok_or_else(|| HostError::Failed("CRIU named no process".to_owned())),
            Outcome::Refused(_) if has_run_out_of_memory(parts.oom_counter) => Err(HostError::NoCapacity(
                "the saved processes do not fit in the sandbox's memory, or in what the host has free"
                    .to_owned(),
            )),
            // The checksums held, so the cause may pass, and the save is kept.
            Outcome::Refused(why) => Err(HostError::Unsupported(format!(
                "the saved memory cannot be restored now. Try again, or stop and restart the sandbox to boot from its files. CRIU says: {why}"
            ))),
        }
    }
}

fn has_run_out_of_memory(oom_counter: BorrowedFd) -> bool {
    read_number(path_of(oom_counter), "oom_kill ").is_ok_and(|kills| kills > 0)
}

fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn open_process(pid: i32) -> rustix::io::Result<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_raw(pid).ok_or(rustix::io::Errno::SRCH)?, PidfdFlags::empty())
}

/// Moves the calling thread for good.
fn configure_network(pid: i32, first_id: u32, has_connections: bool) -> io::Result<Option<OwnedFd>> {
    let namespace = File::open(format!("/proc/{pid}/ns/net"))?;
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
    init::configure_network(first_id)?;
    // Connections to the outside are restored too, and are then reset since nothing answers them.
    stint_gateway::add_routes()?;
    // Most connections come through without this, so a kernel that lacks nftables gets its try.
    let warn = |error: &io::Error| tracing::warn!(%error, "cannot hold back packets during a restore");
    Ok(has_connections.then(loopback::hold).and_then(|held| held.inspect_err(warn).ok()))
}

fn find_image(directory: &Path, prefix: &str) -> Option<PathBuf> {
    let mut entries = fs::read_dir(directory).ok()?.flatten();
    entries
        .find(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
        .map(|it| it.path())
}

/// Replaces the image of the user namespace, the only one that holds host ids.
fn set_ids(directory: &Path, first_id: u32) -> io::Result<()> {
    let path = find_image(directory, "userns-").ok_or(io::ErrorKind::NotFound)?;
    let extent = Message::default().number(1, 0_u8).number(2, first_id).number(3, IDS_PER_SANDBOX);
    let mut image = Image::decode(&fs::read(&path)?)?;
    image.entries = vec![Message::default().bytes(1, &extent).bytes(2, &extent)];
    // The old file is a link to the original.
    fs::remove_file(&path)?;
    fs::write(&path, image.encode()?)?;
    fs::set_permissions(&path, Permissions::from_mode(0o644))
}
