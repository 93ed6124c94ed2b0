//! A self-hosted sandbox server for AI agents.

fn main() {}
