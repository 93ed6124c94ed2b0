//! Runs the real binary as PID 1, in namespaces of its own on a scratch root. Needs root.

mod files;
mod harness;
mod processes;
