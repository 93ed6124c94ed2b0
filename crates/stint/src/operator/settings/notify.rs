//! The settings of webhooks and email.

use anyhow::{Context, Result};
use stint_core::address::Reachable;
use stint_core::settings::within;
use stint_notify::Mailer;

use super::Settings;

pub struct Notifications {
    pub reachable: Reachable,
    pub mailer: Option<Mailer>,
    pub retry_speedup: u32,
}

impl Settings {
    pub fn reachable(&self) -> Result<Reachable> {
        self.network_reachable.as_deref().unwrap_or_default().parse().context("cannot use network-reachable")
    }

    pub fn notifications(&self) -> Result<Notifications> {
        let [url, from, to] = [&self.smtp_url, &self.smtp_from, &self.notify_email].map(Option::as_deref);
        Ok(Notifications {
            reachable: self.reachable()?,
            mailer: Mailer::configure(url, from, to)?,
            retry_speedup: within(
                "notify-retry-speedup",
                self.notify_retry_speedup.unwrap_or(1),
                1..=1_000_000,
            )?,
        })
    }
}
