//! Kills everything that a command started.
//!
//! The supervisor is stopped first, so it neither exits nor reaps. Orphans therefore stay below it,
//! and the dead keep their places under the task limit, which starves a fork bomb of new ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::lineage;
use crate::accounts::read_config;

const PASS_INTERVAL: Duration = Duration::from_millis(2);
/// How long to wait for processes that were killed but are stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Sweep {
    root: Pid,
    killed: BTreeSet<i32>,
    last_kill: Instant,
    pub next_pass: Instant,
}

impl Sweep {
    /// `root` is the supervisor, or the command itself if the sandbox killed its supervisor.
    pub fn begin(root: Pid, group: Option<Pid>, now: Instant) -> Self {
        let _ = kill_process(root, Signal::STOP);
        if let Some(group) = group.filter(|&group| group != root) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        Self { root, killed: BTreeSet::new(), last_kill: now, next_pass: now }
    }

    /// Kills what there is now, and says whether the sweep is over.
    pub fn pass(&mut self) -> bool {
        let started = Instant::now();
        let (known, mut dying) = (self.killed.len(), false);
        let mut groups = BTreeSet::new();
        for task in descendants(scan(), self.root.as_raw_pid()) {
            dying |= !task.dead;
            if self.killed.insert(task.pid) || !task.dead {
                groups.insert(task.group);
                let _ = Pid::from_raw(task.pid).map(|pid| kill_process(pid, Signal::KILL));
            }
        }
        // A group dies at once, children forked since the scan included. Those up to 1 are PID 1's.
        for group in groups.range(2..).filter_map(|&group| Pid::from_raw(group)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let now = Instant::now();
        let found_more = self.killed.len() > known;
        if found_more {
            self.last_kill = now;
        }
        // Resting as long as the pass took leaves the dying some CPU, and other calls their turn.
        self.next_pass = now + PASS_INTERVAL.max(now - started);
        let over = !found_more && (!dying || now - self.last_kill > PATIENCE);
        if over {
            let _ = kill_process(self.root, Signal::KILL);
        }
        over
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Task {
    pid: i32,
    parent: i32,
    group: i32,
    dead: bool,
}

fn scan() -> impl Iterator<Item = Task> {
    std::fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
        let task = read_task(entry.ok()?.file_name().to_str()?.parse().ok()?)?;
        Some(Task { parent: lineage::foster_parent(task.pid).unwrap_or(task.parent), ..task })
    })
}

pub fn parent_of(pid: i32) -> Option<i32> {
    read_task(pid).map(|task| task.parent)
}

fn read_task(pid: i32) -> Option<Task> {
    parse_stat(&read_config(&format!("/proc/{pid}/stat")))
}

fn parse_stat(stat: &str) -> Option<Task> {
    // The name in between is the process's own choice, brackets and all.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let dead = matches!(fields.next()?, "Z" | "X");
    let mut number = || fields.next()?.parse().ok();
    Some(Task { pid: stat.split(' ').next()?.parse().ok()?, parent: number()?, group: number()?, dead })
}

fn descendants(tasks: impl Iterator<Item = Task>, root: i32) -> Vec<Task> {
    let mut children = BTreeMap::<i32, Vec<Task>>::new();
    for task in tasks {
        children.entry(task.parent).or_default().push(task);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(task) = found.get(next) {
        found.extend(children.remove(&task.pid).unwrap_or_default());
        next += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_disguise_a_process() {
        let task = parse_stat("7 (x) Z 1 1 \n) S 5 6 6 0 -1");
        assert_eq!(task, Some(Task { pid: 7, parent: 5, group: 6, dead: false }));
    }

    #[test]
    fn only_what_is_below_the_root_is_found() {
        let tasks = [(2, 1), (3, 9), (4, 1), (5, 4), (9, 2)];
        let tasks = tasks.into_iter().map(|(pid, parent)| Task { pid, parent, group: pid, dead: false });
        assert_eq!(descendants(tasks, 2).iter().map(|task| task.pid).collect::<Vec<_>>(), [9, 3]);
    }
}
