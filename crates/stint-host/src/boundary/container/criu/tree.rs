//! Mends the image of the process tree where CRIU could not restore it.
//!
//! CRIU gives a process its session by forking it from the session's leader, and allows for an orphan only
//! if PID 1 has adopted it. Here a command's supervisor adopts its orphans, so the image is made to say PID 1.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io, iter};

use super::image::Image;
use super::protobuf::{self, Message};

const INIT: u64 = 1;
/// Fields of `pstree_entry`.
const PID: u8 = 1;
const PARENT: u8 = 2;
const SESSION: u8 = 4;

#[derive(Clone, Copy)]
struct Process {
    pid: u64,
    parent: u64,
    session: u64,
}

pub fn mend(directory: &Path) -> io::Result<()> {
    let path = directory.join("pstree.img");
    let mut image = Image::decode(&fs::read(&path)?)?;
    let read = |entry: &Message| {
        let [pid, parent, session] = [PID, PARENT, SESSION].map(|field| protobuf::number(&entry.0, field));
        Some(Process { pid: pid?, parent: parent?, session: session? })
    };
    let processes =
        image.entries.iter().map(read).collect::<Option<Vec<_>>>().ok_or(io::ErrorKind::InvalidData)?;
    for index in strays(&processes) {
        // The last value of a field counts.
        image.entries[index] = image.entries[index].clone().number(PARENT, INIT);
    }
    fs::write(path, image.encode()?)
}

/// The positions of those that could not inherit their session. Parents come before their children.
fn strays(processes: &[Process]) -> Vec<usize> {
    let mut known: HashMap<u64, Process> = HashMap::new();
    // The session that a process must start in, since it forked a child before making its own.
    let mut born_in = HashMap::new();
    let mut strays = Vec::new();
    for (index, &process) in processes.iter().enumerate() {
        let Process { pid, mut parent, session } = process;
        let inherits = known.get(&parent).is_none_or(|parent| parent.session == session);
        if !inherits && session != pid && parent != INIT {
            let ancestors = iter::successors(known.get(&parent), |it| known.get(&it.parent)).map(|it| it.pid);
            let between: Vec<_> = ancestors.take(processes.len()).take_while(|it| *it != session).collect();
            let is_free = |pid: &u64| *pid != INIT && born_in.get(pid).is_none_or(|other| *other == session);
            if between.iter().all(is_free) {
                born_in.extend(between.into_iter().map(|pid| (pid, session)));
            } else {
                parent = INIT;
                strays.push(index);
            }
        }
        known.insert(pid, Process { parent, ..process });
    }
    strays
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_processes_cut_off_from_their_sessions_leader_move() {
        let tree = [
            ("init", 1, 0, 1),
            ("supervisor", 3, 1, 1),
            ("command", 4, 3, 4),
            ("new leader", 5, 4, 5),
            ("forked before its parent's new session", 6, 5, 4),
            ("orphan of the command", 7, 3, 4),
            ("its child", 8, 7, 4),
            ("daemon whose leader has gone", 10, 3, 9),
            ("orphan that init has adopted", 12, 1, 11),
        ];
        let processes = tree.map(|(_, pid, parent, session)| Process { pid, parent, session });
        let moved: Vec<_> = strays(&processes).into_iter().map(|index| tree[index].0).collect();
        assert_eq!(moved, ["orphan of the command", "daemon whose leader has gone"]);
    }
}
