//! Where an account's prepaid credit stands, and the warnings that it is running out.

use serde_json::json;
use stint_core::credit::{CreditState, Runway};
use stint_core::event::Event;
use stint_core::key::Account;
use stint_core::{Micros, Refusal, Timestamp};
use stint_store::{Grant, Tx};

use crate::{Control, Environment};

#[derive(Debug, Clone)]
pub struct Credit {
    /// What settled charges leave.
    pub balance: Micros,
    /// What charges and holds leave.
    pub available: Micros,
    pub runway: Runway,
    pub grant: Grant,
}

/// `None` if the account is not prepaid.
pub(crate) fn standing(tx: &Tx<'_>, account: &Account, now: Timestamp) -> Result<Option<Credit>, Refusal> {
    let purse = tx.credit(account.id)?;
    let (Some(_), Some(grant)) = (purse.limit, tx.latest_grant(account.id)?) else { return Ok(None) };
    let mut runway = Runway::of(purse.remaining(), tx.spending(account.id, now)?, &tx.terms(account)?.rates);
    if grant.announced == CreditState::Empty {
        runway = Runway { daily_pace: runway.daily_pace, ..Runway::EMPTY };
    }
    Ok(Some(Credit { balance: purse.remaining(), available: purse.free(), runway, grant }))
}

/// Gives each warning that is due and has not been given since the last top-up. A balance under `needed`
/// counts as empty, because a large sandbox halts a little above what is empty for a default one.
pub(crate) fn announce(
    tx: &Tx<'_>,
    environment: &dyn Environment,
    account: &Account,
    needed: Micros,
) -> Result<(), Refusal> {
    let at = environment.now();
    let Some(Credit { balance, available, runway, grant }) = standing(tx, account, at)? else {
        return Ok(());
    };
    let Runway { state: reached, days, .. } = if balance < needed { Runway::EMPTY } else { runway };
    let due = [CreditState::Low, CreditState::Empty].into_iter();
    for state in due.filter(|state| grant.announced < *state && *state <= reached) {
        tx.record_credit_notice(&grant, state)?;
        tx.append_event(&Event {
            id: environment.new_id().into(),
            account: account.id,
            owner: None,
            caused_by: None,
            kind: format!("credit.{}", state.name()),
            resource: None,
            at,
            data: json!({ "credit": {
                "account": account.name,
                "availableMicros": available.0.to_string(),
                "dailyPaceMicros": runway.daily_pace.0.to_string(),
                "runwayDays": days,
            }}),
        })?;
    }
    Ok(())
}

impl Control {
    /// Warns the accounts whose credit has become low or empty. It writes only if one has.
    pub async fn watch_credit(&self) -> Result<(), Refusal> {
        let now = self.now();
        let due = self.store().read(move |tx| {
            let mut due = Vec::new();
            for account in tx.prepaid_accounts()? {
                if standing(tx, &account, now)?.is_some_and(|it| it.runway.state > it.grant.announced) {
                    due.push(account);
                }
            }
            Ok(due)
        });
        for account in due.await? {
            let environment = self.0.environment.clone();
            self.store().write(move |tx| announce(tx, &*environment, &account, Micros::ZERO)).await?;
        }
        Ok(())
    }
}
