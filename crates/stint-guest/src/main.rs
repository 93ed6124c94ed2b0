//! PID 1 of every sandbox. `docs/guest.md` describes its behaviour and bounds.
//!
//! One thread runs one epoll loop and never blocks on anything that the sandbox controls. Whatever
//! could block, such as starting a command or opening a file, happens in a forked child.

mod accounts;
mod artifacts;
mod boot;
mod calls;
mod connection;
mod control;
mod event_loop;
mod failure;
mod files;
mod gvisor;
mod identity;
mod image;
mod poller;
mod process;
mod stale;
mod sudo;
#[allow(unsafe_code)]
mod sys;
mod tunnels;
mod vm;
mod watch;
mod workers;

use std::path::Path;
use std::process::ExitCode;

use boot::Place;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    let arguments: Vec<_> = arguments.collect();
    if Path::new(&name).ends_with("sudo") {
        return sudo::run(arguments);
    }
    // Booting edits /etc, so it must never happen by accident on a real machine.
    let is_first = std::process::id() == 1;
    match arguments.as_slice() {
        [verb, id] if verb == "init" && is_first => serve(&id.to_string_lossy(), Place::Container),
        [verb, id] if verb == "gvisor" && is_first => serve(&id.to_string_lossy(), Place::Gvisor),
        [verb, memory_mib] if verb == "vm" && is_first => vm::run(&memory_mib.to_string_lossy()),
        _ => {
            eprintln!("stint-guest: Stint starts this as PID 1 of a sandbox: stint-guest init MACHINE_ID");
            ExitCode::from(2)
        }
    }
}

/// Returns only if it fails.
fn serve(machine_id: &str, place: Place) -> ExitCode {
    let Err(error) = boot::boot(place).and_then(|booted| event_loop::run(booted, machine_id));
    eprintln!("stint-guest: {error}");
    ExitCode::FAILURE
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
