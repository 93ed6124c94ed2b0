//! The measurements.

pub mod boundaries;
pub mod density;
pub mod humaneval;
pub mod latency;
pub mod leaks;
pub mod network;
pub mod state;
pub mod streams;
pub mod throughput;
pub mod wake;

use anyhow::Result;

/// In running order. Density is first, since memory that earlier work gives back would flatter it.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Section {
    Density,
    Wake,
    State,
    Streams,
    Network,
    Humaneval,
    Latency,
    Throughput,
    Leaks,
    Boundaries,
}

#[derive(Default)]
struct Tally {
    done: usize,
    errors: usize,
}

/// Has `clients` clients repeat `work` for as long as `more`, given how many were started, allows.
async fn drive<T>(clients: usize, more: impl Fn(usize) -> bool, work: impl AsyncFn() -> Result<T>) -> Tally {
    let (started, errors) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let client = async |_| {
        while more(started.get()) {
            started.update(|count| count + 1);
            if let Err(error) = work().await {
                if errors.replace(errors.get() + 1) == 0 {
                    crate::report::progress(&format!("first error of {clients} clients: {error:#}"));
                }
                tokio::task::yield_now().await;
            }
        }
    };
    futures_util::future::join_all((0..clients).map(client)).await;
    Tally { done: started.get() - errors.get(), errors: errors.get() }
}
