//! Protects PID 1 from the sandbox, and adds to the image what commands expect to find.

use std::cell::RefCell;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;
use stint_wire::guest::{LISTENER_FD, OOM_COUNTER_FD, User};
use stint_wire::network::GATEWAY_ADDRESS;

use crate::accounts::{GROUP, PASSWD, open_regular, read_config, records};
use crate::gvisor::memory::Killer;
use crate::gvisor::{self, shield};
use crate::identity::{Account, WORKSPACE, account};
use crate::{control, sudo, sys};

/// `prlimit` is allowed only on a process whose real, effective and saved ids all match the caller's.
const SAVED_UID: u32 = 65534;
/// Nobody may change the priority or scheduling of a process that holds a capability which they lack.
/// This one allows nothing inside a user namespace.
const OWN_CAPABILITY: CapabilitySet = CapabilitySet::WAKE_ALARM;

thread_local! {
    static MACHINE_ID: RefCell<String> = const { RefCell::new(String::new()) };
}

/// What the guest runs in.
pub enum Place {
    Container,
    Gvisor,
    Vm { listener: OwnedFd, oom_counter: Option<File> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Container,
    Gvisor,
    Vm,
}

pub struct Booted {
    pub kind: Kind,
    pub listener: OwnedFd,
    pub sudo_listener: Option<OwnedFd>,
    pub child_signals: OwnedFd,
    pub oom_counter: Option<File>,
    /// Where the kernel has none.
    pub oom_killer: Option<Killer>,
    /// The limit on open files that PID 1 was given and passes on. It raises its own to the maximum.
    pub open_files: Rlimit,
}

pub fn boot(place: Place) -> io::Result<Booted> {
    let kind = match place {
        Place::Container => Kind::Container,
        Place::Gvisor => Kind::Gvisor,
        Place::Vm { .. } => Kind::Vm,
    };
    let in_gvisor = kind == Kind::Gvisor;
    let oom_killer = in_gvisor.then(Killer::new).transpose()?;
    let (oom_counter, listener) = match place {
        Place::Container => (
            sys::inherited(OOM_COUNTER_FD).map(File::from),
            sys::inherited(LISTENER_FD).ok_or_else(|| io::Error::other("descriptor 3 is not open"))?,
        ),
        Place::Gvisor => (oom_killer.as_ref().map(Killer::counter).transpose()?, control::listen()?),
        Place::Vm { listener, oom_counter } => (oom_counter, listener),
    };
    let child_signals = sys::take_over_signals()?;
    if in_gvisor {
        gvisor::note_presence();
        shield::raise()?;
    }
    rustix::io::ioctl_fionbio(&listener, true)?;
    rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::from_raw(SAVED_UID))?;
    let _ = rustix::thread::remove_capability_from_bounding_set(OWN_CAPABILITY);
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let _ = rustix::thread::set_name(c"stint-guest");
    let open_files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
    sys::tune_allocator();
    furnish();
    // gVisor ignores setuid.
    let supplies_sudo = in_gvisor || (kind == Kind::Vm && !sudo::image_has_one());
    let sudo_listener = supplies_sudo.then(sudo::install).transpose()?;
    Ok(Booted { listener, kind, sudo_listener, child_signals, oom_counter, oom_killer, open_files })
}

/// Every step may fail: a sandbox with a full disk or a ruined /etc must still boot, to be repaired.
fn furnish() {
    let user = account(User::Sandbox);
    let _ = make_directory("/etc", 0o755, 0);
    let _ = make_directory("/tmp", 0o1777, 0);
    let _ = make_directory("/root", 0o700, 0);
    let _ = make_directory(WORKSPACE, 0o755, user.uid);
    if !fs::exists(stint_wire::image::BUILD_MARK).unwrap_or(false) {
        add_accounts();
    }
    let _ = add_hosts();
    let _ = add_name_server();
}

fn make_directory(path: &str, mode: u32, owner: u32) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    chown(path, Some(owner), Some(owner))
}

/// A copy of a sandbox gets its own. One that only slept keeps what it has, edited or not.
pub fn take_machine_id(id: &str) {
    if MACHINE_ID.replace(id.to_owned()) != id {
        let _ = write_machine_id(id);
    }
}

fn write_machine_id(id: &str) -> io::Result<()> {
    const PATH: &str = "/etc/machine-id";
    let open = || open_regular(PATH, OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW);
    let mut file = open().or_else(|_| fs::remove_file(PATH).and_then(|()| open()))?;
    let line = format!("{id}\n");
    // Truncating first would make ext4 flush the file on close.
    file.write_all(line.as_bytes())?;
    let length = line.len() as u64;
    if file.metadata()?.len() > length { file.set_len(length) } else { Ok(()) }
}

fn add_accounts() {
    let (passwd, group) = (read_config(PASSWD), read_config(GROUP));
    let (mut new_users, mut new_groups) = (String::new(), String::new());
    for user in [User::Root, User::Sandbox] {
        let Account { name, uid, home } = account(user);
        if records(&passwd).any(|record| record.name == name) {
            continue;
        }
        let shell = if fs::exists("/bin/bash").unwrap_or(false) { "/bin/bash" } else { "/bin/sh" };
        new_users += &format!("{name}:*:{uid}:{uid}::{home}:{shell}\n");
        if !records(&group).any(|record| record.name == name || record.id == uid) {
            new_groups += &format!("{name}:x:{uid}:\n");
        }
        if user == User::Sandbox {
            let _ = allow_sudo(uid);
        }
    }
    let _ = append(PASSWD, &passwd, &new_users);
    let _ = append(GROUP, &group, &new_groups);
}

/// By uid, because an image may already have another name for it.
fn allow_sudo(uid: u32) -> io::Result<()> {
    let mut file = open_regular("/etc/sudoers.d/runtime", OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    file.write_all(format!("#{uid} ALL=(ALL:ALL) NOPASSWD: ALL\n").as_bytes())?;
    file.set_permissions(Permissions::from_mode(0o440))
}

fn add_hosts() -> io::Result<()> {
    const PATH: &str = "/etc/hosts";
    let hosts = read_config(PATH);
    let system = rustix::system::uname();
    let entries = hosts.lines().filter_map(|line| line.split('#').next());
    let known = |name: &str| entries.clone().flat_map(str::split_whitespace).any(|word| word == name);
    let mut lines = String::new();
    if !known("localhost") {
        lines += "127.0.0.1\tlocalhost\n::1\tlocalhost\n";
    }
    let hostname = system.nodename().to_string_lossy();
    if !known(&hostname) {
        lines += &format!("127.0.1.1\t{hostname}\n");
    }
    append(PATH, &hosts, &lines)
}

/// The gateway answers at any address, but some resolvers insist on being given one.
fn add_name_server() -> io::Result<()> {
    const PATH: &str = "/etc/resolv.conf";
    let config = read_config(PATH);
    if config.lines().any(|line| line.starts_with("nameserver")) {
        return Ok(());
    }
    append(PATH, &config, &format!("nameserver {GATEWAY_ADDRESS}\n"))
}

fn append(path: &str, existing: &str, lines: &str) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let separator = if existing.is_empty() || existing.ends_with('\n') { "" } else { "\n" };
    let mut file = open_regular(path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW)?;
    file.write_all(format!("{separator}{lines}").as_bytes())
}
