//! Idempotency across hosts.
//!
//! Every request about one sandbox reaches its home, which orders them. The receipts of calls into it are kept
//! there, and move with it. Any other write may reach any host, so it takes a turn in the database.

use std::time::Duration;

use stint_core::{Code, KeyId, Refusal, SandboxId};
use stint_store::{Receipt, Scope, Store, Turn};
use tokio::time::{Instant, sleep};

use super::Membership;
use crate::Control;

/// The receipts of one sandbox that move with it.
const MOST_MOVED: u32 = 1_000;
const TURN_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_GAP: Duration = Duration::from_millis(10);
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// Released when dropped, as soon as the database can be reached.
pub struct ClusterTurn(Option<(Store, Turn)>);

impl ClusterTurn {
    /// Spares the next host a wait.
    pub async fn release(mut self) {
        if let Some((store, turn)) = self.0.clone()
            && release(&store, turn).await.is_ok()
        {
            self.0 = None;
        }
    }
}

impl Drop for ClusterTurn {
    fn drop(&mut self) {
        let Some((store, turn)) = self.0.take() else { return };
        tokio::spawn(async move {
            while release(&store, turn.clone()).await.is_err() {
                sleep(LONGEST_GAP).await;
            }
        });
    }
}

async fn release(store: &Store, turn: Turn) -> Result<(), Refusal> {
    store.write_in(Scope::Rows, move |tx| Ok(tx.release_turn(&turn)?)).await
}

async fn copy_receipts(from: &Store, to: &Store, id: SandboxId) -> Result<(), Refusal> {
    let receipts = from.read(move |tx| Ok(tx.receipts_inside(id, MOST_MOVED)?)).await?;
    if receipts.is_empty() {
        return Ok(());
    }
    to.write_in(Scope::Rows, move |tx| {
        Ok(receipts.iter().try_for_each(|receipt| tx.save_receipt(receipt))?)
    })
    .await
}

impl Control {
    /// Waits while another host is carrying out a request with this idempotency key.
    pub async fn take_turn(&self, key: KeyId, idempotency_key: &str) -> Result<ClusterTurn, Refusal> {
        let Some(host) = self.host_id() else { return Ok(ClusterTurn(None)) };
        let token = self.0.environment.new_id().to_string();
        let turn = Turn { key, idempotency_key: idempotency_key.to_owned(), host, token };
        // Made first, since a claim that fails may have been committed.
        let held = ClusterTurn(Some((self.store().clone(), turn.clone())));
        let (deadline, mut gap) = (Instant::now() + TURN_PATIENCE, FIRST_GAP);
        while Instant::now() < deadline {
            let turn = turn.clone();
            if self.store().write_in(Scope::Rows, move |tx| Ok(tx.claim_turn(&turn)?)).await? {
                return Ok(held);
            }
            sleep(gap).await;
            gap = LONGEST_GAP.min(gap * 2);
        }
        Err(Refusal::new(Code::Busy, "Another host has not finished a request with this Idempotency-Key.")
            .hint("Try again."))
    }

    /// Where a receipt is kept, by its [`Receipt::inside`].
    fn receipts(&self, inside: Option<SandboxId>) -> &Store {
        self.membership().filter(|_| inside.is_some()).map_or(self.store(), |membership| &membership.local)
    }

    pub async fn receipt(
        &self,
        key: KeyId,
        idempotency_key: &str,
        inside: Option<SandboxId>,
    ) -> Result<Option<Receipt>, Refusal> {
        let (idempotency_key, now) = (idempotency_key.to_owned(), self.now());
        self.receipts(inside).look_up(move |tx| Ok(tx.receipt(key, &idempotency_key, now)?)).await
    }

    pub async fn save_receipt(&self, receipt: Receipt) -> Result<(), Refusal> {
        self.receipts(receipt.inside).write_in(Scope::Rows, move |tx| Ok(tx.save_receipt(&receipt)?)).await
    }

    /// For a receipt that no reply waits for.
    pub async fn save_receipt_unhurried(&self, receipt: Receipt) -> Result<(), Refusal> {
        self.receipts(receipt.inside).write_unhurried(move |tx| Ok(tx.save_receipt(&receipt)?)).await
    }

    pub async fn forget_receipt(&self, receipt: &Receipt) -> Result<(), Refusal> {
        let (key, name) = (receipt.key, receipt.idempotency_key.clone());
        self.receipts(receipt.inside)
            .write_in(Scope::Rows, move |tx| Ok(tx.forget_receipt(key, &name)?))
            .await
    }

    pub(super) async fn publish_receipts(
        &self,
        membership: &Membership,
        id: SandboxId,
    ) -> Result<(), Refusal> {
        copy_receipts(&membership.local, self.store(), id).await
    }

    pub(crate) async fn fetch_receipts(&self, id: SandboxId) -> Result<(), Refusal> {
        copy_receipts(self.store(), self.receipts(Some(id)), id).await
    }

    pub(crate) async fn expire_local_receipts(&self, batch: u32) -> Result<(), Refusal> {
        let (Some(membership), now) = (self.membership(), self.now()) else { return Ok(()) };
        while membership.local.write(move |tx| Ok(tx.expire_receipts(now, batch)?)).await? {}
        Ok(())
    }
}
