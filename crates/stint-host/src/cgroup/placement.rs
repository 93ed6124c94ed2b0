//! Where in the machine's cgroup hierarchies Stint's cgroups go.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::data_dir::{self, DataDir};
use crate::error::{Context, HostError, Result};

const VERSION: u32 = 1;
const MEMBERSHIP: &str = "/proc/self/cgroup";
const MOUNTS: &str = "/proc/self/mountinfo";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// On pure v2, Stint's own processes move here, because a cgroup that hands out controllers holds none.
const OWN_LEAF: &str = "stint-processes";
/// Names a cgroup that was delegated to Stint, by its path in every hierarchy, to use instead of its own.
const GIVEN_VARIABLE: &str = "STINT_CGROUP";

/// One cgroup's directory in each hierarchy. On pure v2 they are all the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Directories {
    pub unified: PathBuf,
    pub cpu: PathBuf,
    pub memory: PathBuf,
    pub pids: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Recorded {
    version: u32,
    boot_id: String,
    directories: Directories,
}

impl Directories {
    /// The cgroups that this process is in.
    pub fn own() -> Result<Self> {
        Self::parse(&read(MEMBERSHIP)?, &read(MOUNTS)?)
    }

    /// The cgroups at `path`, made ready to hand out controllers. Whatever runs in them is there for Stint.
    fn given(path: &str) -> Result<Self> {
        let given = Self::parse(&moved_to(&read(MEMBERSHIP)?, path), &read(MOUNTS)?)?;
        if !path.starts_with('/') || !given.distinct().iter().all(|directory| directory.is_dir()) {
            return Err(HostError::Unsupported(format!(
                "{GIVEN_VARIABLE} names {path}, and there is no such cgroup; start stint-sandboxes.service"
            )));
        }
        if !given.is_hybrid() && enable_controllers(&given.unified).is_err() {
            vacate(&given.unified, |_| true);
            enable_controllers(&given.unified)?;
        }
        Ok(given)
    }

    fn parse(membership: &str, mounts: &str) -> Result<Self> {
        let unsupported = |problem: &str| {
            HostError::Unsupported(format!("{problem}; boot with systemd.unified_cgroup_hierarchy=1"))
        };
        let find = |controller| locate(membership, mounts, controller);
        let unified = find("").ok_or_else(|| unsupported("cgroup v2 is not mounted"))?;
        match CONTROLLERS.map(find) {
            [Some(cpu), Some(memory), Some(pids)] => Ok(Self { unified, cpu, memory, pids }),
            [None, None, None] => Ok(Self::pure(&unified)),
            _ => Err(unsupported("the cpu, memory and pids controllers are split between cgroup v1 and v2")),
        }
    }

    fn pure(path: &Path) -> Self {
        Self { unified: path.into(), cpu: path.into(), memory: path.into(), pids: path.into() }
    }

    pub fn is_hybrid(&self) -> bool {
        self.memory != self.unified
    }

    pub fn join(&self, name: &str) -> Self {
        let [unified, cpu, memory, pids] =
            [&self.unified, &self.cpu, &self.memory, &self.pids].map(|it| it.join(name));
        Self { unified, cpu, memory, pids }
    }

    /// Each directory once, the v2 one first.
    pub fn distinct(&self) -> Vec<&Path> {
        let mut distinct = Vec::new();
        for directory in [&self.unified, &self.cpu, &self.memory, &self.pids] {
            if !distinct.contains(&directory.as_path()) {
                distinct.push(directory.as_path());
            }
        }
        distinct
    }

    /// Where a data directory's cgroups have been since the machine booted.
    pub fn recorded(data: &DataDir) -> Result<Option<Self>> {
        let path = data.path.join(data_dir::CGROUPS);
        if !path.exists() {
            return Ok(None);
        }
        let recorded = serde_json::from_slice(&fs::read(&path).to_path("read", &path)?).ok();
        let Recorded { boot_id, directories, .. } =
            recorded.filter(|it: &Recorded| it.version == VERSION).ok_or_else(|| {
                HostError::Failed(format!("{} is damaged, or from a newer Stint", path.display()))
            })?;
        let ours = directories.distinct().iter().all(|directory| directory.ends_with(&data.name));
        Ok((ours && boot_id == current_boot_id()?).then_some(directories))
    }

    /// Chooses a place beneath the given cgroups or this process's, and records it, before anything is made there.
    pub fn choose(data: &DataDir) -> Result<Self> {
        let own = Self::own()?;
        let parent = match std::env::var(GIVEN_VARIABLE) {
            Ok(path) if !path.is_empty() => Self::given(&path)?,
            _ if own.is_hybrid() => own,
            _ => Self::pure(&delegate(&own.unified)?),
        };
        let directories = parent.join(&data.name);
        let recorded = Recorded { version: VERSION, boot_id: current_boot_id()?, directories };
        let path = data.path.join(data_dir::CGROUPS);
        stint_image::replace(&path, |file| Ok(serde_json::to_writer(file, &recorded)?))
            .to_path("write", &path)?;
        Ok(recorded.directories)
    }
}

fn read(path: &str) -> Result<String> {
    fs::read(path).map(|it| String::from_utf8_lossy(&it).into_owned()).to_path("read", path)
}

/// What `/proc/self/cgroup` would say of a process at `path` in every hierarchy.
fn moved_to(membership: &str, path: &str) -> String {
    let hierarchies = membership.lines().filter_map(|line| line.split(':').nth(1));
    hierarchies.map(|controllers| format!("0:{controllers}:{path}\n")).collect()
}

fn current_boot_id() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id").to("read the boot id")?.trim().to_owned())
}

/// This process's directory in the hierarchy of a v1 controller, or of v2 for the empty name.
fn locate(membership: &str, mounts: &str, controller: &str) -> Option<PathBuf> {
    let lists = |names: &str| names.split(',').any(|name| name == controller);
    let own = membership.lines().find_map(|line| {
        let (names, path) = line.split_once(':')?.1.split_once(':')?;
        lists(names).then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => lists(options),
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        let within = own.strip_prefix(root).ok().filter(|_| matches)?;
        Some(Path::new(mount_point).components().chain(within.components()).collect())
    })
}

fn lists_controllers(file: &Path) -> bool {
    let listed = fs::read_to_string(file).unwrap_or_default();
    CONTROLLERS.iter().all(|controller| listed.split_whitespace().any(|name| name == *controller))
}

pub fn enable_controllers(cgroup: &Path) -> Result<()> {
    let file = cgroup.join("cgroup.subtree_control");
    if lists_controllers(&file) {
        Ok(())
    } else {
        fs::write(&file, "+cpu +memory +pids").to_path("write", &file)
    }
}

/// `own` and its ancestors that have the controllers, nearest first.
pub fn candidates(own: &Path) -> impl Iterator<Item = &Path> {
    own.ancestors().filter(|it| !it.ends_with(OWN_LEAF) && lists_controllers(&it.join("cgroup.controllers")))
}

pub fn no_delegation() -> HostError {
    HostError::Unsupported(
        "no cgroup here can hand out the cpu, memory and pids controllers; \
         start Stint alone in one, as with `systemd-run --scope -p Delegate=yes stint serve`"
            .to_owned(),
    )
}

/// The nearest v2 cgroup that can give its children the controllers.
fn delegate(own: &Path) -> Result<PathBuf> {
    let usable = |cgroup: &&Path| {
        enable_controllers(cgroup).is_ok()
            || (*cgroup == own && vacate(own, is_stint) && enable_controllers(own).is_ok())
    };
    let chosen = candidates(own).find(usable).ok_or_else(no_delegation)?;
    if chosen != own && chosen.join(OWN_LEAF) != own {
        let (own, chosen) = (own.display(), chosen.display());
        tracing::warn!(
            "cgroup {own} holds other programs or lacks a controller, so sandboxes go under {chosen}"
        );
    }
    Ok(chosen.to_owned())
}

fn is_stint(pid: &str) -> bool {
    let program = |pid: &str| fs::metadata(format!("/proc/{pid}/exe")).ok().map(|it| (it.dev(), it.ino()));
    program(pid) == program("self")
}

/// Moves a cgroup's processes to a leaf, if all of them may be moved.
fn vacate(cgroup: &Path, may_move: fn(&str) -> bool) -> bool {
    let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let leaf = cgroup.join(OWN_LEAF);
    pids.lines().all(may_move)
        && fs::create_dir_all(&leaf).is_ok()
        && pids.lines().all(|pid| fs::write(leaf.join("cgroup.procs"), pid).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
    const HYBRID: &str = "\
        30 1 0:26 / /cg/unified rw - cgroup2 cgroup2 rw\n\
        31 1 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
        32 1 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
        33 1 0:29 /outer /cg/memory rw - cgroup cgroup rw,memory\n\
        34 1 0:30 / /cg/pids rw - cgroup cgroup rw,pids\n";

    #[test]
    fn finds_pure_v2() {
        let own = Directories::parse("0::/system.slice/a:b.service\n", V2).unwrap();
        assert!(!own.is_hybrid());
        assert_eq!(own.distinct(), [Path::new("/sys/fs/cgroup/system.slice/a:b.service")]);
    }

    #[test]
    fn finds_joint_controllers_and_mounted_subtrees() {
        let membership = "4:pids:/\n3:memory:/outer/inner\n2:cpuset:/x\n1:cpu,cpuacct:/c\n0::/u\n";
        let own = Directories::parse(membership, HYBRID).unwrap();
        assert!(own.is_hybrid());
        let expected = ["/cg/unified/u", "/cg/cpu,cpuacct/c", "/cg/memory/inner", "/cg/pids"];
        assert_eq!(own.distinct(), expected.map(Path::new));
    }

    #[test]
    fn finds_a_given_cgroup_in_every_hierarchy() {
        let membership = moved_to("4:pids:/\n3:memory:/outer/inner\n1:cpu,cpuacct:/c\n0::/a:b\n", "/outer/g");
        let expected = ["/cg/unified/outer/g", "/cg/cpu,cpuacct/outer/g", "/cg/memory/g", "/cg/pids/outer/g"];
        assert_eq!(Directories::parse(&membership, HYBRID).unwrap().distinct(), expected.map(Path::new));
    }

    #[test]
    fn refuses_v1_alone_and_a_split() {
        for membership in ["3:pids:/\n2:memory:/outer\n1:cpu:/\n", "1:cpu:/\n0::/\n"] {
            assert!(matches!(Directories::parse(membership, HYBRID), Err(HostError::Unsupported(_))));
        }
    }
}
