//! What a control plane does as one host of a cluster. `docs/cluster.md` has the design.
//!
//! Each host tends the sandboxes whose home it is, as a single machine tends all. Hosts share only the
//! database and the object store, and every commit checks that the sandbox has not moved.

mod copies;
mod drain;
mod homes;
mod keys;
mod membership;
mod peers;
mod placing;
mod receipts;
mod shipping;
mod steward;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
pub use peers::{Answer, Peers, Question, Sighting};
pub use receipts::ClusterTurn;
use stint_core::cluster::{HostId, HostState, Member, Pace, Placement, Profile};
use stint_core::{Code, Refusal, Timestamp};
use stint_store::Store;
pub use transfer::{Depot, Download, Upload};

use crate::Control;

/// Names the host to go to, in a [`Code::Misdirected`].
const HOST_DETAIL: &str = "hostId";

/// This host's part in a cluster.
pub struct Cluster {
    pub id: HostId,
    pub name: String,
    /// Where other hosts reach it.
    pub address: String,
    pub pace: Pace,
    /// On this host's own disk, for what must not wait for the shared database.
    pub local: Store,
    pub peers: Arc<dyn Peers>,
    pub depot: Arc<dyn Depot>,
}

pub(crate) struct Membership {
    id: HostId,
    local: Store,
    /// Absent while the host is only being shut down, which the others need not hear of.
    links: Option<Links>,
    pace: Pace,
    /// As last published.
    own: Mutex<Member>,
    /// Since when no beat has been missed.
    connected_since: Mutex<Option<Timestamp>>,
    is_steward: AtomicBool,
    /// Others may have changed what this host tends, and told it in vain.
    needs_resync: AtomicBool,
    /// Hosts that refused a connection, and until when to avoid them.
    shunned: Mutex<HashMap<HostId, Timestamp>>,
    keys: keys::KnownKeys,
    transfers: transfer::Transfers,
}

struct Links {
    peers: Arc<dyn Peers>,
    depot: Arc<dyn Depot>,
}

/// How a control plane stands to other hosts.
pub enum Company {
    Alone,
    Member(Cluster),
    /// Tends its own sandboxes, and neither beats nor moves anything.
    Leaving {
        id: HostId,
        local: Store,
    },
}

impl Company {
    pub(crate) fn membership(self) -> Option<Membership> {
        let (id, local, pace, profile, links) = match self {
            Self::Alone => return None,
            Self::Member(Cluster { id, name, address, pace, local, peers, depot }) => {
                let version = env!("CARGO_PKG_VERSION").to_owned();
                let profile = Profile {
                    name,
                    address,
                    version,
                    lost_after_seconds: pace.lost_after.as_secs(),
                    ..Profile::default()
                };
                (id, local, pace, profile, Some(Links { peers, depot }))
            }
            Self::Leaving { id, local } => (id, local, Pace::default(), Profile::default(), None),
        };
        Some(Membership {
            id,
            local,
            links,
            pace,
            own: Mutex::new(Member { id, state: HostState::Active, seen_at: Timestamp::default(), profile }),
            connected_since: Mutex::default(),
            is_steward: AtomicBool::new(false),
            needs_resync: AtomicBool::new(false),
            shunned: Mutex::default(),
            keys: Default::default(),
            transfers: Default::default(),
        })
    }
}

impl Membership {
    fn links(&self) -> Result<&Links, Refusal> {
        self.links.as_ref().ok_or_else(|| Refusal::new(Code::HostUnavailable, "The host is shutting down."))
    }

    fn is_live(&self, member: &Member, now: Timestamp) -> bool {
        member.is_heard(self.pace, now)
            && self.shunned.lock().get(&member.id).is_none_or(|until| *until <= now)
    }
}

/// Nothing has been done, so the request may go to `host`, or to wherever its sandbox now is.
pub(crate) fn misdirected(host: Option<HostId>) -> Refusal {
    let refusal = Refusal::new(Code::Misdirected, "The sandbox is moving between hosts.").hint("Try again.");
    host.into_iter().fold(refusal, |refusal, host| refusal.detail(HOST_DETAIL, host.to_string()))
}

impl Control {
    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.0.membership.as_ref()
    }

    /// Absent on a single machine.
    pub fn host_id(&self) -> Option<HostId> {
        self.membership().map(|membership| membership.id)
    }

    /// Whether this host does what only one should. For a moment, two may think so.
    pub fn is_steward(&self) -> bool {
        self.membership().is_none_or(|membership| membership.is_steward.load(Ordering::Relaxed))
    }

    /// Whether it falls to this host to tend something that names this one as its own, or none.
    pub fn tends(&self, host: Option<HostId>) -> bool {
        host == self.host_id() || (host.is_none() && self.is_steward())
    }

    pub fn has_database(&self) -> bool {
        self.membership().is_none_or(|membership| membership.connected_since.lock().is_some())
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.membership().is_some_and(|membership| membership.own.lock().state != HostState::Active)
    }

    /// Of something that is made on this host.
    pub(crate) fn placement_here(&self) -> Placement {
        let processor =
            self.membership().map(|membership| membership.own.lock().profile.room.processor.clone());
        Placement { home: self.host_id(), processor, ..Placement::default() }
    }

    /// The other host that a [`Code::Misdirected`] names.
    pub async fn host_named_by(&self, refusal: &Refusal) -> Result<Option<Member>, Refusal> {
        let named = refusal.details.get(HOST_DETAIL).and_then(|id| id.as_str()?.parse().ok());
        let Some(id) = named.filter(|id| Some(*id) != self.host_id()) else { return Ok(None) };
        self.store().look_up(move |tx| Ok(tx.member(id)?)).await
    }

    /// Treats a host as silent for a moment, before its missing beats would show that.
    pub fn shun(&self, host: HostId) {
        let Some(membership) = self.membership() else { return };
        let (mut shunned, now) = (membership.shunned.lock(), self.now());
        shunned.retain(|_, until| *until > now);
        shunned.insert(host, now + membership.pace.beat_gap() * 2);
    }
}
