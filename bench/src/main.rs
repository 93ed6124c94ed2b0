//! Stint's benchmark against its peers.

fn main() {}
