//! Webhooks, and the deliveries that wait for them or for email.

use stint_core::event::Event;
use stint_core::key::Key;
use stint_core::webhook::{Delivery, DeliveryId, DeliveryState, EMAILED, Endpoint, Webhook, WebhookId};
use stint_core::{AccountId, Timestamp};

use crate::events::KEPT_FOR;
use crate::sql::{Query, Result, record};
use crate::{Page, StoreError, Tx, values};

impl Tx<'_> {
    pub fn save_webhook(&self, webhook: &Webhook) -> Result<()> {
        self.execute(
            "INSERT INTO webhooks (id, account_id, key_id, record) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET record = $4",
            values![webhook.id.to_string(), webhook.account, webhook.key, record(webhook)?],
        )
    }

    pub fn webhook(&self, id: WebhookId) -> Result<Option<Webhook>> {
        self.first("SELECT record FROM webhooks WHERE id = $1", values![id.to_string()], |row| row.record(0))
    }

    /// Oldest first, each with the key that made it.
    pub fn webhooks_of(&self, account: AccountId) -> Result<Vec<(Webhook, Key)>> {
        self.all(
            "SELECT webhooks.record, keys.record FROM webhooks JOIN keys ON keys.id = webhooks.key_id
             WHERE webhooks.account_id = $1 ORDER BY webhooks.seq",
            values![account],
            |row| Ok((row.record(0)?, row.record(1)?)),
        )
    }

    /// Its deliveries go with it.
    pub fn delete_webhook(&self, id: WebhookId) -> Result<()> {
        self.execute("DELETE FROM deliveries WHERE endpoint = $1", values![id.to_string()])?;
        self.execute("DELETE FROM webhooks WHERE id = $1", values![id.to_string()])
    }

    /// Runs for every event. In an account without webhooks it is one look-up in an index.
    pub(crate) fn queue_deliveries(&self, event: &Event) -> Result<()> {
        for (webhook, owner) in self.webhooks_of(event.account)? {
            if webhook.wants(&owner, event) {
                self.save_delivery(&self.new_delivery(Endpoint::Webhook(webhook.id), event)?)?;
            }
        }
        if EMAILED.contains(&event.kind.as_str()) {
            self.save_delivery(&self.new_delivery(Endpoint::Email, event)?)?;
        }
        Ok(())
    }

    /// Not yet saved.
    pub fn new_delivery(&self, endpoint: Endpoint, event: &Event) -> Result<Delivery> {
        let body = serde_json::to_string(&self.publish(event.clone())?);
        Ok(Delivery::new(endpoint, event, body.map_err(|error| StoreError::Corrupt(error.to_string()))?))
    }

    pub fn save_delivery(&self, delivery: &Delivery) -> Result<()> {
        let Delivery { id, endpoint, state, due_at, created_at, .. } = *delivery;
        self.execute(
            "INSERT INTO deliveries (id, endpoint, state, due_at, created_at, record) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (id) DO UPDATE SET state = $3, due_at = $4, record = $6",
            values![id.to_string(), endpoint.to_string(), state.name(), due_at, created_at, record(delivery)?],
        )
    }

    pub fn delivery(&self, id: DeliveryId) -> Result<Option<Delivery>> {
        self.first("SELECT record FROM deliveries WHERE id = $1", values![id.to_string()], |row| {
            row.record(0)
        })
    }

    /// Newest first.
    pub fn deliveries(
        &self,
        webhook: WebhookId,
        state: Option<DeliveryState>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Page<Delivery>> {
        let mut query =
            Query::new("SELECT seq, record FROM deliveries WHERE endpoint = ?", values![webhook.to_string()]);
        query.push_some(" AND state = ?", state.map(DeliveryState::name));
        self.newest_first(query, before, limit, |row| row.record(1))
    }

    /// The endpoints that have a delivery due. The cost does not grow with their backlogs.
    pub fn due_endpoints(&self, now: Timestamp) -> Result<Vec<Endpoint>> {
        self.all(
            "SELECT id FROM (SELECT id FROM webhooks UNION ALL SELECT 'email') AS endpoints
             WHERE EXISTS (SELECT 1 FROM deliveries WHERE endpoint = endpoints.id AND due_at <= $1) ORDER BY id",
            values![now],
            |row| Ok(row.get::<String>(0)?.parse().map_or(Endpoint::Email, Endpoint::Webhook)),
        )
    }

    /// Those that have waited longest.
    pub fn due_deliveries(&self, endpoint: Endpoint, now: Timestamp, limit: usize) -> Result<Vec<Delivery>> {
        self.all(
            "SELECT record FROM deliveries WHERE endpoint = $1 AND due_at <= $2 ORDER BY due_at, seq LIMIT $3",
            values![endpoint.to_string(), now, limit as u64],
            |row| row.record(0),
        )
    }

    /// Removes up to `batch` old deliveries that have ended, and says whether there were any.
    pub fn expire_deliveries(&self, now: Timestamp, batch: u32) -> Result<bool> {
        let removed = self.first(
            "DELETE FROM deliveries WHERE seq IN
                 (SELECT seq FROM deliveries WHERE due_at IS NULL AND created_at <= $1 LIMIT $2)
             RETURNING seq",
            values![now - KEPT_FOR, batch],
            |_| Ok(()),
        );
        Ok(removed?.is_some())
    }
}
