//! Stint's HTTP API.
