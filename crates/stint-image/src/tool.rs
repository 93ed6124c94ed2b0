//! Programs of the machine that Stint runs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

/// Searched after `PATH`, which often lacks them outside a root login.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];

#[derive(Debug, Clone, Copy)]
pub struct Tool {
    pub program: &'static str,
    /// The Debian and Ubuntu package that has it.
    pub package: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{} is not installed; run `apt-get install {}`", .0.program, .0.package)]
    Missing(Tool),
    #[error("cannot run {}", .0.program)]
    Spawn(Tool, #[source] io::Error),
    #[error("{} failed: {}", .0.program, .1)]
    Failed(Tool, String),
}

impl Tool {
    pub fn locate(self) -> Result<PathBuf, ToolError> {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|directory| directory.is_absolute())
            .chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
            .map(|directory| directory.join(self.program))
            .find(|path| path.is_file())
            .ok_or(ToolError::Missing(self))
    }

    /// Runs it to its end with `options` and then `target`, and returns its output.
    pub fn run(self, options: &[&str], target: Option<&Path>) -> Result<String, ToolError> {
        let output = Command::new(self.locate()?)
            .args(options)
            .args(target)
            .stdin(Stdio::null())
            .output()
            .map_err(|error| ToolError::Spawn(self, error))?;
        if output.status.success() {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        } else {
            Err(ToolError::Failed(self, String::from_utf8_lossy(&output.stderr).trim().to_owned()))
        }
    }
}
