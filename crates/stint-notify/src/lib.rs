//! Sends what the outbox holds: webhooks and email.
//!
//! A delivery stays due until the outcome of its attempt is committed, so a crash can repeat one but never
//! lose it.

#![forbid(unsafe_code)]

mod email;
mod post;
mod signature;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use email::{Mailer, MailerError};
use stint_control::Webhooks;
use stint_core::Refusal;
use stint_core::time::millis;
use stint_core::webhook::{ATTEMPT_TIME, Attempt, Delivery, DeliveryId, Endpoint, Webhook};
use stint_store::{Scope, Tx};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// Other processes write events too, so the outbox is polled.
const POLL_GAP: Duration = Duration::from_millis(250);
/// Keeps a store that cannot be written from turning one delivery into a flood.
const FAULT_GAP: Duration = Duration::from_secs(10);
const SENDS_PER_ENDPOINT: usize = 4;
/// Beyond these an endpoint gets only its first send, which slow ones therefore cannot take from it.
const SHARED_SENDS: usize = 64;
/// Mail servers may pause on purpose before they answer.
const EMAIL_TIME: Duration = Duration::from_secs(60);
const MAX_ERROR_CHARS: usize = 300;

pub struct Notifier {
    pub webhooks: Webhooks,
    /// Without one, emails are cancelled.
    pub mailer: Option<Mailer>,
    /// Divides the gaps between attempts.
    pub retry_speedup: u32,
}

type Sending = HashMap<tokio::task::Id, (Endpoint, DeliveryId)>;

impl Notifier {
    /// Never returns.
    pub async fn run(self) {
        let (notifier, mut tasks, mut sending) = (Arc::new(self), JoinSet::new(), Sending::new());
        loop {
            notifier.start_due(&mut tasks, &mut sending).await;
            // Ended sends are forgotten only between reads, or a stale read could start one again.
            let mut ended = tokio::select! {
                Some(ended) = tasks.join_next_with_id() => Some(ended),
                () = sleep(POLL_GAP) => None,
            };
            while let Some(outcome) = ended {
                sending.remove(&outcome.map_or_else(|panic| panic.id(), |(id, ())| id));
                ended = tasks.try_join_next_with_id();
            }
        }
    }

    async fn start_due(self: &Arc<Self>, tasks: &mut JoinSet<()>, sending: &mut Sending) {
        if !self.webhooks.is_sender() {
            return;
        }
        let now = self.webhooks.now();
        let due = self.webhooks.store().read(move |tx| {
            let due = tx.due_endpoints(now)?.into_iter();
            due.map(|endpoint| {
                Ok((live_webhook(tx, endpoint)?, tx.due_deliveries(endpoint, now, SENDS_PER_ENDPOINT)?))
            })
            .collect::<Result<Vec<_>, Refusal>>()
        });
        let Ok(due) = due.await else { return sleep(FAULT_GAP).await };
        for (webhook, deliveries) in due {
            for delivery in deliveries {
                let send = (delivery.endpoint, delivery.id);
                if may_start(sending.values(), send) {
                    let (notifier, webhook) = (self.clone(), webhook.clone());
                    let task = tasks.spawn(async move {
                        if notifier.deliver(delivery, webhook).await.is_err() {
                            sleep(FAULT_GAP).await;
                        }
                    });
                    sending.insert(task.id(), send);
                }
            }
        }
    }

    async fn deliver(&self, delivery: Delivery, webhook: Option<Webhook>) -> Result<(), Refusal> {
        let attempt = match (delivery.endpoint, &webhook, &self.mailer) {
            (Endpoint::Webhook(_), Some(webhook), _) => {
                let post = async { post::send(&self.webhooks, webhook, &delivery).await.map(Some) };
                Some(self.attempt(ATTEMPT_TIME, post).await)
            }
            (Endpoint::Email, _, Some(mailer)) => {
                Some(self.attempt(EMAIL_TIME, async { mailer.send(&delivery).await.map(|()| None) }).await)
            }
            _ => None,
        };
        if let Some(error) = attempt.as_ref().and_then(|attempt| attempt.error.as_deref()) {
            let (endpoint, attempt) = (delivery.endpoint, delivery.attempts + 1);
            tracing::warn!(%endpoint, delivery = %delivery.id, attempt, error, "a delivery failed");
        }
        let speedup = self.retry_speedup;
        let scope = webhook.map_or(Scope::Rows, |webhook| Scope::Account(webhook.account));
        self.webhooks.store().write_in(scope, move |tx| record(tx, delivery.id, attempt, speedup)).await
    }

    /// `send` gives the answer's HTTP status, if there is such a thing.
    async fn attempt(
        &self,
        limit: Duration,
        send: impl Future<Output = Result<Option<u16>, String>>,
    ) -> Attempt {
        let started = Instant::now();
        let (status, error) = match timeout(limit, send).await {
            Ok(Ok(status @ (None | Some(200..300)))) => (status, None),
            Ok(Ok(Some(status @ 300..400))) => (Some(status), Some("Redirects are not followed.".to_owned())),
            Ok(Ok(Some(status))) => (Some(status), Some(format!("The answer had status {status}."))),
            Ok(Err(error)) => (None, Some(error.chars().take(MAX_ERROR_CHARS).collect())),
            Err(_) => (None, Some(format!("No answer came within {} seconds.", limit.as_secs()))),
        };
        Attempt { at: self.webhooks.now(), duration_ms: millis(started.elapsed()), status, error }
    }
}

fn may_start<'a>(
    sending: impl ExactSizeIterator<Item = &'a (Endpoint, DeliveryId)>,
    (endpoint, id): (Endpoint, DeliveryId),
) -> bool {
    let allowed = if sending.len() < SHARED_SENDS { SENDS_PER_ENDPOINT } else { 1 };
    let own: Vec<_> = sending.filter(|send| send.0 == endpoint).map(|send| send.1).collect();
    own.len() < allowed && !own.contains(&id)
}

fn live_webhook(tx: &Tx<'_>, endpoint: Endpoint) -> Result<Option<Webhook>, Refusal> {
    let Endpoint::Webhook(id) = endpoint else { return Ok(None) };
    let Some(webhook) = tx.webhook(id)? else { return Ok(None) };
    Ok(webhook.is_live(&tx.key(webhook.key)?).then_some(webhook))
}

/// Without an attempt, the delivery had nowhere to go.
fn record(tx: &Tx<'_>, id: DeliveryId, attempt: Option<Attempt>, speedup: u32) -> Result<(), Refusal> {
    // Its webhook may have been deleted meanwhile.
    let Some(mut delivery) = tx.delivery(id)? else { return Ok(()) };
    match attempt {
        None => delivery.cancel(),
        Some(attempt) => {
            if let Endpoint::Webhook(id) = delivery.endpoint
                && let Some(mut webhook) = tx.webhook(id)?
            {
                webhook.health.note(&attempt);
                tx.save_webhook(&webhook)?;
            }
            delivery.note(attempt, speedup);
        }
    }
    Ok(tx.save_delivery(&delivery)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(endpoint: usize, delivery: usize) -> (Endpoint, DeliveryId) {
        let id = |number: usize| format!("{number:032}");
        (Endpoint::Webhook(id(endpoint).parse().unwrap()), id(delivery).parse().unwrap())
    }

    #[test]
    fn endpoints_that_never_answer_are_bounded_and_leave_every_other_a_send() {
        let mut sending = Vec::new();
        for wanted in
            (0..100).flat_map(|endpoint| [0, 0, 1, 2, 3, 4, 5].map(|delivery| send(endpoint, delivery)))
        {
            if may_start(sending.iter(), wanted) {
                sending.push(wanted);
            }
        }
        assert_eq!(sending[..5], [send(0, 0), send(0, 1), send(0, 2), send(0, 3), send(1, 0)]);
        assert!((0..100).all(|endpoint| sending.contains(&send(endpoint, 0))));
        assert!(sending.len() <= SHARED_SENDS + 100);
    }
}
