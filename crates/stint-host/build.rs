//! Builds the guest as a static program, and the library that is preloaded into CRIU, for the host to embed.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

const SHIM: &str = "src/boundary/container/criu/shim.c";

fn main() -> Result<(), Box<dyn Error>> {
    for input in [SHIM, "../stint-guest", "../stint-wire", "../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Cargo tags its target directory. Building there lets every profile, and clippy, share one guest.
    let shared = out.ancestors().find(|directory| directory.join("CACHEDIR.TAG").exists());
    let target_dir = shared.unwrap_or(&out).join("embedded");

    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--manifest-path", "../stint-guest/Cargo.toml", "--profile", "guest"])
        .args(["--target", &target, "--target-dir"])
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .stdout(io::stderr())
        .status()?;
    if !status.success() {
        return Err("building stint-guest failed".into());
    }
    fs::copy(target_dir.join(target).join("guest/stint-guest"), out.join("stint-guest"))?;

    let mut compiler = Command::new(env::var("CC").unwrap_or_else(|_| "cc".to_owned()));
    compiler.args(["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-s", SHIM, "-ldl", "-o"]);
    if !compiler.arg(out.join("criu-shim.so")).status()?.success() {
        return Err("building CRIU's shim failed".into());
    }
    Ok(())
}
