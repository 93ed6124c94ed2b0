//! gVisor stores a terminal's new size, and tells nobody.

use rustix::process::{Pid, Signal, getsid, kill_process};

/// Sends `SIGWINCH` to a terminal's whole session: from outside it, gVisor does not show which job is in front.
pub fn announce_resize(session: Pid) {
    if !super::is_here() {
        return;
    }
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    for process in processes.filter(|process| getsid(Some(*process)) == Ok(session)) {
        let _ = kill_process(process, Signal::WINCH);
    }
}
