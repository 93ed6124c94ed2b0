//! The console's files are embedded, so a change to any of them, or a new one, must rebuild this crate.

fn main() {
    println!("cargo::rerun-if-changed=../../console/dist");
}
