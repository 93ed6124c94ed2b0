//! A seeded simulation: the real control plane, rules and SQL, with a fake clock and host, random requests,
//! and crashes on either side of every commit and host call.
//!
//! `STINT_SIM_STEPS` sets the length and `STINT_SIM_SEED` the first episode's seed. A failure prints the
//! seed that replays it.

mod actions;
mod fake_host;
mod fake_storage;
mod faults;
mod invariants;
#[path = "../../../stint-store/tests/postgres_support/mod.rs"]
mod postgres_support;
mod state;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;

use stint_store::Engine;

use crate::faults::InMemory;
use crate::postgres_support::Cluster;
use crate::world::World;

/// Each episode starts from an empty store, which keeps the checks after every step cheap.
const EPISODE_STEPS: u64 = 500;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

struct Replay(u64);

impl Drop for Replay {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with STINT_SIM_SEED={} STINT_SIM_STEPS={EPISODE_STEPS}", self.0);
        }
    }
}

async fn episode(seed: u64, database: Arc<dyn Engine>) -> BTreeMap<String, u64> {
    let _replay = Replay(seed);
    let mut world = World::new(seed, database).await;
    for _ in 0..EPISODE_STEPS {
        world.step().await;
        world.recover_if_crashed().await;
        world.check().await;
    }
    world.wind_down().await;
    world.seen
}

#[tokio::test]
async fn limits_hold_through_random_requests_and_crashes() {
    let (first, steps) = (setting("STINT_SIM_SEED", 0), setting("STINT_SIM_STEPS", 8_000));
    let mut seen = BTreeMap::<String, u64>::new();
    for seed in first..first + steps.div_ceil(EPISODE_STEPS) {
        for (what, count) in episode(seed, InMemory::engine()).await {
            *seen.entry(what).or_default() += count;
        }
    }
    println!("{steps} steps: {seen:#?}");
    if steps >= 8_000 {
        // A simulation that never meets a limit would prove nothing about it.
        for what in [
            "crash",
            "forked",
            "resized",
            "expired",
            "created with a snapshot",
            "created with a volume",
            "woke from disk",
            "paid for something stored",
            "refused: state_corrupt",
            "refused: volume_attached",
            "paid for traffic",
            "refused: spending_limit_reached",
            "refused: budget_reached",
            "refused: budget_exceeded",
            "refused: insufficient_funds",
            "refused: forbidden",
            "halted: SpendingLimit",
            "halted: Budget",
            "halted: LifetimeCap",
            "halted: TimeLimit",
            "halted: Idle",
        ] {
            assert!(seen.contains_key(what), "never saw {what}");
        }
    }
}

#[tokio::test]
async fn a_seed_replays_the_same_episode() {
    assert_eq!(episode(7, InMemory::engine()).await, episode(7, InMemory::engine()).await);
}

#[tokio::test]
async fn limits_hold_on_postgresql() {
    let first = setting("STINT_SIM_SEED", 0);
    for seed in first..first + setting("STINT_SIM_POSTGRES_STEPS", 1_000).div_ceil(EPISODE_STEPS) {
        let server = Cluster::start();
        assert!(episode(seed, server.engine()).await.contains_key("crash"));
    }
}
