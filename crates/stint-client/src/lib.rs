//! A typed Rust client for Stint's API.
