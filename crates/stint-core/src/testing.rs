//! Fixtures for this crate's tests.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use crate::funding::{Books, Purse, PurseKind};
use crate::key::Key;
use crate::lifecycle::Blueprint;
use crate::policy::Policy;
use crate::price::RateCard;
use crate::sandbox::Sandbox;
use crate::settings::{self, Patch, Settings, Size, SizeRequest};
use crate::{Micros, Timestamp};

pub const T0: Timestamp = Timestamp(1_800_000_000_000);

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn size(vcpu: u32, memory_mib: u32, disk_mib: u32) -> Size {
    let (vcpu, memory_mib, disk_mib) = (Some(vcpu), Some(memory_mib), Some(disk_mib));
    SizeRequest { vcpu, memory_mib, disk_mib, ..SizeRequest::default() }.resolve(&Policy::OPEN).unwrap()
}

pub fn any_size() -> impl Strategy<Value = Size> {
    (settings::VCPU, settings::MEMORY_MIB, settings::DISK_MIB)
        .prop_map(|(vcpu, memory, disk)| size(vcpu, memory, disk))
}

/// One key's day, with nothing spent.
pub fn books(limit: Option<u64>) -> Books {
    let [spent, aged, held, renewal_reserve] = [Micros::ZERO; 4];
    let (id, kind, limit) = (String::new(), PurseKind::Daily, limit.map(Micros));
    Books {
        purses: vec![Purse { id, kind, limit, spent, aged, held, holders: 0, renewal_reserve }],
        ..Books::default()
    }
}

pub fn key(policy: &Policy) -> Key {
    Key {
        id: Uuid::nil().into(),
        account: Uuid::nil().into(),
        name: "agent".to_owned(),
        read_only: false,
        account_wide: false,
        policy: Some(policy.clone()),
        created_at: T0,
        revoked: None,
        blocked: None,
        is_console: false,
    }
}

/// A sandbox that became ready at [`T0`], with no hold yet.
pub fn running(patch: Patch, policy: &Policy) -> Sandbox {
    let blueprint = Blueprint {
        isolation: Default::default(),
        image: "base".to_owned(),
        size: SizeRequest::default().resolve(policy).unwrap(),
        settings: Settings::defaults(policy).patched(patch, 60).unwrap(),
        rates: RateCard::active(),
    };
    let mut sandbox = Sandbox::create(Uuid::nil().into(), &key(policy), blueprint, T0).unwrap();
    sandbox.finish_run(T0);
    sandbox
}
