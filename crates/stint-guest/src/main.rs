//! PID 1 of every sandbox: processes, terminals and files.

fn main() {}
