//! What evaluation harnesses need of a sandbox that others should not have to wait for.

use std::time::Duration;

use stint_core::boundary::Boundary;
use stint_core::sandbox::Sandbox;
use stint_wire::guest::{PROGRAM_PATH, User};

use crate::guest::{Guest, Program};
use crate::http::context::Context;
use crate::http::error::Result;

/// How the SDK's adapters for Inspect and Harbor mark their sandboxes.
const LABEL: &str = "created_by";
const HARNESSES: [&str; 2] = ["harbor", "inspect-ai"];
/// They call `sudo` by this path, and gVisor ignores the setuid bit of the image's.
const THEIR_SUDO: &str = "/usr/bin/sudo";
const LINK_TIME: Duration = Duration::from_secs(30);

/// Never fails the create, whose sandbox exists by now. A harness checks `sudo`, and says if it is broken.
pub async fn prepare(cx: &Context, sandbox: &Sandbox) {
    let creator = sandbox.settings.labels.get(LABEL);
    if sandbox.boundary == Boundary::Gvisor
        && creator.is_some_and(|creator| HARNESSES.contains(&creator.as_str()))
        && !link_sudo(cx, sandbox).await.unwrap_or(false)
    {
        tracing::warn!(sandbox = %sandbox.id, "cannot link {THEIR_SUDO} for a harness");
    }
}

async fn link_sudo(cx: &Context, sandbox: &Sandbox) -> Result<bool> {
    let guest = Guest::new(cx.control.access(&cx.caller, sandbox.id).await?);
    let link = Program::script(r#"mkdir -p "${2%/*}" && ln -sf "$1" "$2""#, [PROGRAM_PATH, THEIR_SUDO]);
    Ok(guest.run(link.user(User::Root), LINK_TIME, 0).await?.succeeded())
}
