//! A typed, asynchronous client for Stint's API.
//!
//! ```no_run
//! # async fn example() -> stint_client::Result<()> {
//! use stint_client::{Client, Command, NewSandbox};
//!
//! let client = Client::new("http://127.0.0.1:7420", "rtcloud_...")?;
//! let sandbox = client.sandbox(&client.create(&NewSandbox::default()).await?.id);
//! println!("{}", sandbox.exec(&Command::shell("uname -a")).await?.stdout);
//! sandbox.delete().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Every write carries an idempotency key, so a request that is sent again takes effect once.

#![forbid(unsafe_code)]

mod error;
mod files;
mod interpreter;
mod lines;
mod output;
mod process;
mod sandbox;
mod terminal;
mod tls;
mod transport;
mod tunnel;

pub use error::{ApiError, Error, Result};
pub use files::{Download, Entry, EntryKind};
pub use interpreter::{CellError, CellResult, Execution, Overflow, StoredResult};
pub use output::{Event, Output};
pub use process::{Artifact, Command, ExecResult, Exit, OutOfMemory, Process};
pub use reqwest::{Body, Method};
pub use sandbox::{Filter, NewSandbox, Sandbox, SandboxInfo, Transition};
pub use terminal::{Keyboard, Screen, ScreenEvent, WindowSize};
pub use transport::{Client, Identity, Request, segment};
pub use tunnel::Tunnel;
