//! The states of a frozen task that a dump would wait for in vain.

use std::fs;

use crate::cgroup::Cgroup;
use crate::error::Result;

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// It waits in the kernel, most often for a child of `vfork` to run its program. That soon passes.
    Waiting(String),
    Traced(String),
}

impl Obstacle {
    pub fn find(cgroup: &Cgroup) -> Result<Option<Self>> {
        let status = |thread| fs::read(format!("/proc/{thread}/status")).ok();
        Ok(cgroup
            .threads()?
            .into_iter()
            .filter_map(status)
            .find_map(|it| Self::read(&String::from_utf8_lossy(&it))))
    }

    fn read(status: &str) -> Option<Self> {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        let pid = || field("NStgid:\t")?.rsplit('\t').next().map(str::to_owned);
        if field("TracerPid:\t")? != "0" {
            pid().map(Self::Traced)
        } else {
            field("State:\t")?.starts_with('D').then(pid)?.map(Self::Waiting)
        }
    }

    pub fn explain(&self) -> String {
        match self {
            Self::Waiting(pid) => format!(
                "process {pid} was frozen in a system call that cannot be saved; let the sandbox run, and try again"
            ),
            Self::Traced(pid) => {
                format!("process {pid} is being traced, and so cannot be saved; end its debugger")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_format() {
        let read = |state, tracer| {
            Obstacle::read(&format!(
                "Name:\tState:\tD\nState:\t{state}\nTracerPid:\t{tracer}\nNStgid:\t900\t7\n"
            ))
        };
        assert_eq!(read("S (sleeping)", 0), None);
        assert_eq!(read("D (disk sleep)", 0), Some(Obstacle::Waiting("7".to_owned())));
        assert_eq!(read("t (tracing stop)", 899), Some(Obstacle::Traced("7".to_owned())));
    }
}
