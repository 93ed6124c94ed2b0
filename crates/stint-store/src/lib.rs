//! Durable state and its migrations.
