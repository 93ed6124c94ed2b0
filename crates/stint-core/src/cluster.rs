//! The hosts of a cluster, where things are kept among them, and which of them takes new work.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stint_wire::parcel::Room;

use crate::boundary::Boundary;
use crate::{Code, Refusal, Timestamp, id_type};

id_type!(HostId);

/// Asks for a host by its name or id.
pub const LABEL: &str = "stint.host";

const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const BEATS_PER_SILENCE: u32 = 5;
/// What a host needs free beyond the bytes that are asked for.
const SPARE_BYTES: u64 = 128 << 20;
/// How much likelier a host is to be chosen if it need not fetch anything.
const NEARNESS: u64 = 8;

/// How quickly a cluster reacts to a host that has gone quiet.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub lost_after: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { lost_after: Duration::from_secs(600) }
    }
}

impl Pace {
    /// By the host's own setting.
    pub fn of(member: &Member) -> Self {
        Self { lost_after: Duration::from_secs(member.profile.lost_after_seconds) }
    }

    /// After this a host gets no new work, and others take over what it has in the object store.
    pub fn silent_after(self) -> Duration {
        (self.lost_after / 2).min(LONGEST_SILENCE)
    }

    pub fn beat_gap(self) -> Duration {
        self.silent_after() / BEATS_PER_SILENCE
    }
}

/// Where the bytes of a sandbox, a snapshot, a volume or an image are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Copies {
    #[default]
    Host,
    Both,
    /// Only the object store's copy counts.
    Store,
}

/// On a single machine this is always the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The one host that may change it. Absent while it waits for one.
    pub home: Option<HostId>,
    /// Counts changes of home. A host commits only under the count that it took the thing at.
    pub moves: u32,
    pub copies: Copies,
    /// Counts the times that its bytes may have changed, so that an upload can tell that it is outdated.
    pub version: u64,
    /// Of the host on which it last ran.
    pub processor: Option<String>,
    /// A drain or a loss stopped it. Its user did not, so no deletion after a stop is due.
    pub is_displaced: bool,
}

impl Placement {
    pub fn is_local(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it outlasts its host.
    pub fn is_durable(&self) -> bool {
        self.copies != Copies::Host
    }

    /// From here on, the object store's copy is outdated.
    pub fn outdate(&mut self) {
        if !self.is_local() {
            (self.copies, self.version) = (Copies::Host, self.version + 1);
        }
    }

    /// Whatever the old home still has of it no longer counts.
    pub fn move_to(&mut self, home: Option<HostId>) {
        (self.home, self.moves) = (home, self.moves + 1);
        if self.is_durable() {
            self.copies = Copies::Store;
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Active,
    Draining,
    /// It keeps nothing, and still answers requests.
    Drained,
    Lost,
}

impl HostState {
    pub const ALL: [Self; 4] = [Self::Active, Self::Draining, Self::Drained, Self::Lost];

    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Lost => "lost",
        }
    }
}

/// What a host tells the others of itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub name: String,
    /// `HOST:PORT`, for other hosts.
    pub address: String,
    pub version: String,
    pub lost_after_seconds: u64,
    /// Each boundary that it runs, and whether by emulation.
    pub offers: Vec<(Boundary, bool)>,
    pub default_image: String,
    pub room: Room,
    /// Why its drain does not get on.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: HostId,
    pub state: HostState,
    pub seen_at: Timestamp,
    pub profile: Profile,
}

/// What all hosts of a cluster agree on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub id: uuid::Uuid,
    pub architecture: String,
    /// The gateways' certificate authority, sealed, which also proves that a host has the cluster's key.
    pub sealed_authority: String,
}

/// What something asks of its host.
#[derive(Debug, Clone, Default)]
pub struct Wants {
    pub boundary: Boundary,
    /// Absent if either will do, though a host that need not emulate comes first.
    pub emulated: Option<bool>,
    /// Present if it has saved processes.
    pub processor: Option<String>,
    /// A name or an id.
    pub host: Option<String>,
    pub memory_bytes: u64,
    /// Present if it is storage alone, for which the free disk counts, not the free memory.
    pub disk_bytes: Option<u64>,
    pub image: Option<String>,
    /// A host that has its snapshot.
    pub near: Option<HostId>,
}

impl Member {
    pub fn is_heard(&self, pace: Pace, now: Timestamp) -> bool {
        self.state != HostState::Lost && now.since(self.seen_at) < pace.silent_after()
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.profile.name == name || self.id.to_string() == name
    }

    /// Whether it would emulate the boundary, if it can run what is wanted at all.
    fn would_emulate(&self, wants: &Wants) -> Option<bool> {
        let (_, emulated) = self.profile.offers.iter().find(|(boundary, _)| *boundary == wants.boundary)?;
        let suits = self.state == HostState::Active
            && wants.emulated.is_none_or(|wanted| wanted == *emulated)
            && wants.processor.as_ref().is_none_or(|wanted| *wanted == self.profile.room.processor)
            && wants.host.as_ref().is_none_or(|name| self.answers_to(name));
        suits.then_some(*emulated)
    }

    fn has_room(&self, wants: &Wants) -> bool {
        let room = &self.profile.room;
        room.memory_bytes >= wants.memory_bytes + SPARE_BYTES
            && room.disk_bytes >= wants.disk_bytes.unwrap_or(0) + SPARE_BYTES
    }

    pub fn can_take(&self, wants: &Wants) -> bool {
        self.would_emulate(wants).is_some() && self.has_room(wants)
    }

    fn weight(&self, wants: &Wants) -> u64 {
        let room = &self.profile.room;
        let free = if wants.disk_bytes.is_some() { room.disk_bytes } else { room.memory_bytes };
        let is_near = match wants.near {
            Some(host) => host == self.id,
            None => wants.image.as_ref().is_some_and(|image| room.images.contains(image)),
        };
        (free >> 20).max(1) * if is_near { NEARNESS } else { 1 }
    }
}

/// Picks among the hosts that suit, in proportion to what they have free. Always taking the emptiest would
/// send a whole burst to one host, since their figures are seconds old.
pub fn choose<'a>(members: &'a [Member], wants: &Wants, chance: u64) -> Option<&'a Member> {
    // A full host is still chosen if all are, since only it can say for sure.
    let rank = |member: &Member| Some((member.would_emulate(wants)?, !member.has_room(wants)));
    let best = members.iter().filter_map(rank).min()?;
    let mut equals = members.iter().filter(|member| rank(member) == Some(best));
    let mut point = chance % equals.clone().map(|member| member.weight(wants)).sum::<u64>();
    equals.find(|member| point.checked_sub(member.weight(wants)).map(|rest| point = rest).is_none())
}

pub fn lost(what: &str) -> Refusal {
    Refusal::new(Code::HostLost, format!("The {what} was only on a host that is lost."))
        .hint("It is back if that host returns. Otherwise delete it.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn member(number: u128, free_gib: u64) -> Member {
        let room = Room { memory_bytes: free_gib * GIB, disk_bytes: 100 * GIB, ..Room::default() };
        let offers = vec![(Boundary::Container, false)];
        let profile = Profile { name: format!("host-{number}"), offers, room, ..Profile::default() };
        Member {
            id: uuid::Uuid::from_u128(number).into(),
            state: HostState::Active,
            seen_at: Timestamp(0),
            profile,
        }
    }

    /// How many of evenly spread chances fall to each.
    fn shares(members: &[Member], wants: &Wants, chances: u64) -> Vec<usize> {
        let chosen = || (0..chances).filter_map(|chance| choose(members, wants, chance << 10));
        members.iter().map(|member| chosen().filter(|it| it.id == member.id).count()).collect()
    }

    #[test]
    fn work_follows_free_memory_and_cached_images() {
        let mut members = [member(1, 1), member(2, 3), member(3, 0)];
        assert_eq!(shares(&members, &Wants::default(), 4), [1, 3, 0]);
        members[0].profile.room.images.push("image".to_owned());
        let wants = Wants { image: Some("image".to_owned()), ..Wants::default() };
        assert_eq!(shares(&members, &wants, 11), [8, 3, 0]);
        assert_eq!(shares(&members[2..], &wants, 2), [2]);
    }

    #[test]
    fn emulation_is_the_last_resort() {
        let mut members = [member(1, 64), member(2, 1)];
        members[0].profile.offers.push((Boundary::Microvm, true));
        members[1].profile.offers.push((Boundary::Microvm, false));
        let wants = Wants { boundary: Boundary::Microvm, ..Wants::default() };
        assert_eq!(shares(&members, &wants, 65), [0, 65]);
        assert_eq!(shares(&members, &Wants { emulated: Some(true), ..wants }, 65), [65, 0]);
    }

    #[test]
    fn a_change_outdates_the_stored_copy_and_leaves_a_single_machine_alone() {
        let mut placement = Placement::default();
        placement.outdate();
        assert!(placement.is_local());
        placement = Placement { home: Some(member(1, 0).id), copies: Copies::Both, ..placement };
        placement.move_to(None);
        assert_eq!((placement.copies, placement.moves), (Copies::Store, 1));
        placement.outdate();
        assert!(!placement.is_durable());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_choice_suits_and_has_room_if_any_host_does(
            hosts in prop::collection::vec((0..3_u64, any::<[bool; 3]>()), 0..8),
            chance: u64,
        ) {
            let describe = |(number, (free, [is_active, has_gvisor, is_alike])): (u128, (u64, [bool; 3]))| {
                let mut member = member(number, free);
                member.state = if is_active { HostState::Active } else { HostState::Draining };
                member.profile.offers.extend(has_gvisor.then_some((Boundary::Gvisor, false)));
                member.profile.room.processor = is_alike.to_string();
                member
            };
            let members: Vec<_> = (0..).zip(hosts.iter().copied()).map(describe).collect();
            let processor = Some(true.to_string());
            let wants = Wants { boundary: Boundary::Gvisor, processor, memory_bytes: GIB, ..Wants::default() };
            let chosen = choose(&members, &wants, chance).map(|it| hosts[usize::try_from(it.id.0.as_u128()).unwrap()]);
            let most_free = hosts.iter().filter(|(_, traits)| *traits == [true; 3]).map(|(free, _)| *free).max();
            prop_assert_eq!(chosen.map(|(free, traits)| (free == 2, traits)), most_free.map(|free| (free == 2, [true; 3])));
        }
    }
}
