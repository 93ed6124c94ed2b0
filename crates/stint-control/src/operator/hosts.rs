//! What a person does to a cluster's hosts.

use stint_core::cluster::{HostId, HostState, Member, Pace};
use stint_core::{Code, Refusal};
use stint_store::Tx;

use super::{Operator, missing};

#[derive(Debug, Clone)]
pub struct HostSummary {
    pub member: Member,
    pub is_heard: bool,
    pub sandboxes: u64,
    /// Snapshots, volumes and images.
    pub stored: u64,
}

/// By id, or by name, where the one that was heard last comes first.
fn find_host(tx: &Tx<'_>, name: &str) -> Result<Member, Refusal> {
    let named = tx.members()?.into_iter().filter(|member| member.answers_to(name));
    named.max_by_key(|member| member.seen_at).ok_or_else(|| missing("host", name, "host ls"))
}

impl Operator {
    fn summarize_host(&self, tx: &Tx<'_>, member: Member) -> Result<HostSummary, Refusal> {
        let (sandboxes, stored) = tx.count_at(member.id)?;
        let is_heard = member.is_heard(Pace::of(&member), self.environment.now());
        Ok(HostSummary { member, is_heard, sandboxes, stored })
    }

    pub async fn hosts(&self) -> Result<Vec<HostSummary>, Refusal> {
        let operator = self.clone();
        self.store
            .read(move |tx| {
                tx.members()?.into_iter().map(|member| operator.summarize_host(tx, member)).collect()
            })
            .await
    }

    pub async fn host(&self, name: &str) -> Result<HostSummary, Refusal> {
        let (operator, name) = (self.clone(), name.to_owned());
        self.store.read(move |tx| operator.summarize_host(tx, find_host(tx, &name)?)).await
    }

    /// The host's server does the work, once it hears of it.
    pub async fn drain_host(&self, name: &str, until_restart: bool) -> Result<HostId, Refusal> {
        self.change_host(name, move |tx, HostSummary { member, .. }| {
            let state = match member.state {
                HostState::Lost => return Err(is_lost()),
                HostState::Drained => HostState::Drained,
                HostState::Active | HostState::Draining => HostState::Draining,
            };
            // A shutdown's drain must not shorten one that a person began.
            if member.state == HostState::Active || !until_restart {
                tx.set_host_state(member.id, state, until_restart)?;
            }
            Ok(())
        })
        .await
    }

    pub async fn resume_host(&self, name: &str) -> Result<HostId, Refusal> {
        self.change_host(name, |tx, HostSummary { member, .. }| match member.state {
            HostState::Lost => Err(is_lost()),
            _ => Ok(tx.set_host_state(member.id, HostState::Active, false)?),
        })
        .await
    }

    /// Gives up a silent host now. Once it has nothing left, this takes it off the list.
    pub async fn remove_host(&self, name: &str) -> Result<HostId, Refusal> {
        self.change_host(name, |tx, HostSummary { member, is_heard, sandboxes, stored }| {
            if is_heard {
                return Err(Refusal::new(Code::Conflict, "That host is running.")
                    .hint("Drain it and end its server first."));
            }
            if sandboxes + stored == 0 {
                return Ok(tx.delete_member(member.id)?);
            }
            Ok(tx.set_host_state(member.id, HostState::Lost, false)?)
        })
        .await
    }

    async fn change_host(
        &self,
        name: &str,
        change: impl FnOnce(&Tx<'_>, HostSummary) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<HostId, Refusal> {
        let name = name.to_owned();
        self.write(move |operator, tx| {
            let summary = operator.summarize_host(tx, find_host(tx, &name)?)?;
            let id = summary.member.id;
            change(tx, summary).map(|()| id)
        })
        .await
    }
}

fn is_lost() -> Refusal {
    Refusal::new(Code::Conflict, "That host is lost.")
        .hint("It is active again as soon as its server starts.")
}
