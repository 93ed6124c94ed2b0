//! Argon2id, away from the threads that serve requests, and with a bound on the memory and CPU that it takes.

use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use stint_core::{Code, Refusal};
use tokio::sync::Semaphore;

/// Each takes 19 MiB and a core.
const AT_ONCE: usize = 2;
const WAITING: usize = 32;

#[derive(Clone)]
pub struct Passwords {
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self { places: Semaphore::new(AT_ONCE + WAITING).into(), turns: Semaphore::new(AT_ONCE).into() }
    }
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    tracing::error!(%error, "hashing a password failed");
    Refusal::new(Code::InternalError, "The server could not hash the password.")
        .hint("Its log has the cause.")
}

fn hash(password: &str) -> Result<String, Refusal> {
    let salt: [u8; 16] = rand::random();
    Ok(Argon2::default().hash_password_with_salt(password.as_bytes(), &salt).map_err(failed)?.to_string())
}

impl Passwords {
    pub async fn hash(&self, password: String) -> Result<String, Refusal> {
        self.run(move || hash(&password)).await
    }

    /// Without a hash it does the same work, and says no.
    pub async fn verify(&self, password: String, stored: Option<String>) -> Result<bool, Refusal> {
        self.run(move || match stored {
            Some(stored) => {
                Ok(Argon2::default().verify_password(password.as_bytes(), stored.as_str()).is_ok())
            }
            None => hash(&password).map(|_| false),
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let busy = |_| Refusal::new(Code::Busy, "Too many people are signing in.").hint("Try again shortly.");
        let place = self.places.clone().try_acquire_owned().map_err(busy)?;
        let turn = self.turns.clone().acquire_owned().await.map_err(failed)?;
        // The permits go with the work, which goes on if its caller hangs up.
        let done = tokio::task::spawn_blocking(move || {
            let _permits = (place, turn);
            work()
        });
        done.await.map_err(failed)?
    }
}
