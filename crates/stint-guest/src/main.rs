//! PID 1 of every sandbox. `docs/guest.md` describes its behaviour and bounds.
//!
//! One thread runs one epoll loop and never blocks on anything that the sandbox controls. Whatever
//! could block, such as starting a command or touching a file, happens in a forked child.

mod accounts;
mod boot;
mod calls;
mod connection;
mod event_loop;
mod failure;
mod files;
mod identity;
mod image;
mod poller;
mod process;
#[allow(unsafe_code)]
mod sys;
mod workers;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let machine_id = match arguments.as_slice() {
        // Booting edits /etc, so it must never happen by accident on a real machine.
        [verb, machine_id] if verb == "init" && std::process::id() == 1 => machine_id.to_string_lossy(),
        _ => {
            eprintln!("stint-guest: Stint starts this as PID 1 of a sandbox: stint-guest init MACHINE_ID");
            return ExitCode::from(2);
        }
    };
    let Err(error) = boot::boot(&machine_id).and_then(event_loop::run);
    eprintln!("stint-guest: {error}");
    ExitCode::FAILURE
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
