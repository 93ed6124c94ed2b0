//! Dumps a frozen container, and leaves it as it was.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use stint_wire::guest::OOM_COUNTER_FD;

use super::jail::{FIRST_FD, Job};
use super::protobuf::Message;
use super::session::{DUMP, Outcome, Scratch, Session, option};
use super::{Criu, DEV, EXTERNAL_MOUNTS, EXTERNALS, Externals, GUEST, dev, tree};
use crate::boundary::Capture;
use crate::boundary::container::channel;
use crate::cgroup::read_number;
use crate::data_dir::path_of;
use crate::error::{Context, HostError, Result};

/// An overlay cannot open a file by its handle, so CRIU searches these for what inotify watches.
const WATCHED_DIRECTORIES: [&str; 9] =
    ["/workspace", "/tmp", "/home", "/root", "/srv", "/opt", "/var", "/mnt", "/usr"];

impl Criu {
    pub fn save(&self, capture: Capture) -> Result<()> {
        let Capture { cgroup, pid, directory, lock, while_still, patrol, .. } = capture;
        let init = PathBuf::from(format!("/proc/{pid}"));
        let scratch = Scratch::new()?;
        let (listener, connection) = (scratch.create("listener")?, scratch.create("connection")?);
        let sockets = mount_id(channel::pair().to("make a socket pair")?.0.as_fd())?;
        let externals = Externals {
            guest: name_of(&init.join("exe"), None)?,
            oom_counter: name_of(&init.join(format!("fd/{OOM_COUNTER_FD}")), None)?,
            listener: name_of(&path_of(&listener), Some(sockets))?,
            connection: name_of(&path_of(&connection), Some(sockets))?,
        };
        let files = [&externals.guest, &externals.oom_counter, &externals.listener, &externals.connection];
        let options = Message::default()
            .number(option::PID, pid.unsigned_abs())
            .number(option::LEAVE_RUNNING, true)
            .number(option::LINK_REMAP, true)
            .number(option::TCP_SKIP_IN_FLIGHT, true)
            .number(option::GHOST_LIMIT, u32::MAX)
            .bytes(option::FREEZE_CGROUP, format!("/proc/self/fd/{}", FIRST_FD + 2))
            .each(option::IRMAP_SCAN_PATHS, WATCHED_DIRECTORIES)
            .each(option::EXTERNAL, files)
            .each(option::EXTERNAL, EXTERNAL_MOUNTS.map(|(path, _)| format!("mnt[{path}]:{path}")));

        let network_inode = fs::metadata(init.join("ns/net")).to("find the sandbox's network")?.ino();
        let first_id = read_number(init.join("status"), "Uid:")?
            .try_into()
            .map_err(io::Error::other)
            .to("find the sandbox's ids")?;
        let unified = cgroup.open_unified()?;
        let images = File::open(directory).to("open the directory for the memory")?;
        let descriptors = [listener.as_fd(), connection.as_fd(), unified.as_fd(), lock];
        let mut on_stage = |stage: &[u8], _| match stage {
            b"post-dump" => save_files(&init, first_id, directory, &externals).and_then(|()| while_still()),
            _ => Ok(()),
        };
        let outcome = Session::start(self, scratch, &Job::Save { first_id, network_inode }, &descriptors)
            .and_then(|mut session| session.call(DUMP, options, &images, &mut on_stage, patrol));
        // CRIU thaws the cgroup while it holds the tasks, and one that crashed has not frozen it again.
        let _ = fs::write(path_of(&unified).join("cgroup.freeze"), "1");
        match outcome? {
            Outcome::Done => tree::mend(directory).to("mend the saved process tree"),
            Outcome::Refused(why) => Err(HostError::Failed(format!(
                "the sandbox holds something that cannot be saved; end the process that has it. CRIU says: {why}"
            ))),
        }
    }
}

fn save_files(init: &Path, first_id: u32, directory: &Path, externals: &Externals) -> Result<()> {
    let create = |name| File::create_new(directory.join(name)).to_path("create", name);
    serde_json::to_writer(create(EXTERNALS)?, externals).to_path("write", EXTERNALS)?;
    // The guest's pages refer to its program, and Stint may be upgraded before they are restored.
    let mut guest = create(GUEST)?;
    File::open(init.join("exe")).and_then(|mut it| io::copy(&mut it, &mut guest)).to("save the guest")?;
    // CRIU gives names to files that have lost theirs, and takes them away again after this stage.
    if directory.join("remap-fpath.img").exists() {
        let root = File::open(init.join("root"));
        root.and_then(|root| Ok(rustix::fs::syncfs(root)?)).to("flush the sandbox's files")?;
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let dev = rustix::fs::open(init.join("root/dev"), flags, Mode::empty()).to("open the sandbox's /dev")?;
    dev::save(dev.as_fd(), first_id, create(DEV)?).to("save the sandbox's /dev")
}

/// CRIU's name for a file. It finds a stand-in on the mount of the socket that it stands for.
fn name_of(path: &Path, mount: Option<u64>) -> Result<String> {
    let file = File::from(
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).to_path("open", path)?,
    );
    let mount = mount.map_or_else(|| mount_id(file.as_fd()), Ok)?;
    Ok(format!("file[{mount:x}:{:x}]", file.metadata().to_path("read", path)?.ino()))
}

fn mount_id(file: BorrowedFd) -> Result<u64> {
    read_number(format!("/proc/self/fdinfo/{}", file.as_raw_fd()), "mnt_id:")
}
