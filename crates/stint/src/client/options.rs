//! Options that several commands share.

use std::time::Duration;

use stint_client::{Command, NewSandbox, SandboxInfo};
use stint_core::boundary::{Boundary, EMULATION_WARNING};

use crate::output;

pub type Pair = (String, String);

#[derive(clap::Args)]
pub struct Size {
    /// Most CPUs to use at once [default: 2]
    #[arg(long, value_name = "COUNT")]
    vcpu: Option<u32>,
    /// Most memory, such as 512M or 8G [default: 4G]
    #[arg(short, long, value_name = "SIZE", value_parser = mebibytes)]
    memory: Option<u32>,
    /// Most disk, such as 20G [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    disk: Option<u32>,
}

impl Size {
    pub fn sandbox(&self) -> NewSandbox {
        NewSandbox { vcpu: self.vcpu, memory_mib: self.memory, disk_mib: self.disk, ..NewSandbox::default() }
    }
}

#[derive(clap::Args)]
pub struct Isolation {
    /// container, gvisor or microvm [default: the server's, or the key's minimum]
    #[arg(long, value_name = "NAME")]
    boundary: Option<Boundary>,
}

impl Isolation {
    pub fn boundary(&self) -> Option<String> {
        self.boundary.map(|boundary| boundary.to_string())
    }
}

pub fn warn_if_emulated<'a>(sandboxes: impl IntoIterator<Item = &'a SandboxInfo>) {
    if sandboxes.into_iter().any(|sandbox| sandbox.emulated) {
        output::note(&format!("warning: {EMULATION_WARNING}"));
    }
}

#[derive(clap::Args)]
pub struct Identity {
    /// Set a variable; a bare NAME passes on your own value
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<Pair>,
    #[command(flatten)]
    pub user: User,
}

#[derive(clap::Args)]
pub struct User {
    /// Run commands as this user
    #[arg(id = "user", short = 'u', long = "user", value_name = "USER", value_parser = ["sandbox", "root"])]
    pub name: Option<String>,
}

/// A command line to run in a sandbox.
#[derive(clap::Args)]
pub struct Invocation {
    #[command(flatten)]
    identity: Identity,
    /// Start in this directory [default: /workspace]
    #[arg(short = 'w', long, value_name = "DIR")]
    cwd: Option<String>,
    /// Kill the command after this long, such as 90s or 5m, and exit with 124
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Leave standard input unread; the command finds its own empty
    #[arg(short, long)]
    pub no_stdin: bool,
    /// The program and its arguments; no shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<String>,
}

impl Invocation {
    /// The command, as arguments of `wrapper`.
    pub fn command(&self, wrapper: &[&str]) -> Command {
        let mut command = Command::argv(wrapper.iter().copied().chain(self.argv.iter().map(String::as_str)));
        command.env = self.identity.env.iter().cloned().collect();
        command.user.clone_from(&self.identity.user.name);
        command.cwd.clone_from(&self.cwd);
        command.timeout_ms = self.timeout.map(|timeout| timeout.as_secs().saturating_mul(1000));
        command
    }
}

pub fn label(text: &str) -> Result<Pair, &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn variable(text: &str) -> Result<Pair, &'static str> {
    label(text).or_else(|_| match std::env::var(text) {
        Ok(value) => Ok((text.to_owned(), value)),
        Err(_) => Err("you have no such variable; write NAME=VALUE"),
    })
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = scaled(text, &[("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)]);
    seconds.map(|seconds| Duration::from_secs(seconds.into())).ok_or("write a whole number of s, m, h or d")
}

pub fn mebibytes(text: &str) -> Result<u32, &'static str> {
    let units = [("", 1), ("m", 1), ("mib", 1), ("g", 1024), ("gib", 1024)];
    scaled(text, &units).ok_or("write a whole number of M (MiB) or G (GiB)")
}

fn scaled(text: &str, units: &[(&str, u32)]) -> Option<u32> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    number.parse::<u32>().ok()?.checked_mul(*scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_take_units() {
        assert_eq!(["512", "512M", "2g", "2GiB"].map(mebibytes), [Ok(512), Ok(512), Ok(2048), Ok(2048)]);
        assert_eq!(["7", "2m", "1h"].map(|text| duration(text).unwrap().as_secs()), [7, 120, 3600]);
        for text in ["", "G", "-1", "1.5G", "1T", "4194304G", "1é"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
