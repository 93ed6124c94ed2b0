//! Stint's tools for the Model Context Protocol, on standard input and output and over HTTP.
//!
//! The tools are a client of the API like any other, so they can do only what the caller's key can.
//! To add one, implement `Tool` in a module of `tools`, and name it in that module's table.

#![forbid(unsafe_code)]

mod call;
mod capture;
mod failure;
mod http;
mod offer;
mod page;
mod reply;
mod server;
mod stdio;
mod tools;
mod workspace;

pub use http::{Hosting, endpoint};
pub use offer::Offer;
pub use stdio::{StdioError, serve_stdio};
