//! What every route shares: connections, authentication, idempotency, parsing, errors and documentation.

pub mod body;
pub mod context;
pub mod cord;
pub mod error;
pub mod extract;
pub mod front;
pub mod hangup;
pub mod idempotency;
pub mod listener;
pub mod openapi;
pub mod router;
