use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::testing::{T0, books, key};

fn ready(content: Content, policy: &Policy) -> Stored {
    let new =
        NewStored { content, name: None, labels: Labels::new(), retention_days: None, expected_bytes: 0 };
    let mut stored = Stored::create(Uuid::nil().into(), &key(policy), new, RateCard::active(), T0).unwrap();
    stored.finish_making(String::new(), Bytes::default(), T0);
    stored
}

#[test]
fn extensions_never_outlast_the_ceiling() {
    let policy = Policy { max_retention_days: Some(7), ..Policy::default() };
    let mut image = ready(Content::Image, &policy);
    assert_eq!(image.expires_at(), Some(T0 + DAY * 7));
    assert_eq!(image.clone().extend(7, &policy, T0 + DAY).unwrap_err().code, Code::Forbidden);
    image.extend(6, &policy, T0 + DAY + HOUR).unwrap();
    assert_eq!(image.expires_at(), Some(T0 + DAY * 7));
    image.extend(7, &Policy::OPEN, T0 + DAY).unwrap();
    assert_eq!(image.expires_at(), Some(T0 + DAY * 8));
}

#[test]
fn a_volume_stops_expiring_when_the_ceiling_is_lifted() {
    let policy = Policy { max_retention_days: Some(7), ..Policy::default() };
    let mut volume = ready(Content::Volume { size_mib: 64 }, &policy);
    assert_eq!(volume.expires_at(), Some(T0 + DAY * 7));
    volume.tighten(&Policy::OPEN);
    assert_eq!(volume.expires_at(), None);
}

#[test]
fn a_deleted_image_is_billed_while_it_is_pinned() {
    let (mut image, mut books) = (ready(Content::Image, &Policy::OPEN), books(None));
    image.bytes.metered = 1 << 30;
    image.begin_removal(None);
    image.pinned = true;
    assert_eq!((image.footprint_bytes(), image.due_at(T0)), (1 << 30, Some(T0 + HOUR)));
    books.settle_stored(&mut image, false, T0 + DAY);
    let one_day = image.tally.charged;
    assert!(one_day > Micros::ZERO);
    image.finish_removal(T0 + DAY);
    books.settle_stored(&mut image, false, T0 + DAY * 2);
    assert_eq!((image.footprint_bytes(), image.tally.charged), (0, one_day));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn settling_often_costs_the_same_and_never_passes_a_limit(
        size_mib in DISK_MIB,
        gaps in proptest::collection::vec(0..10_000_u32, 1..20),
        limit in proptest::option::of(0..20_000_u64),
    ) {
        let (mut volume, mut books) = (ready(Content::Volume { size_mib }, &Policy::OPEN), books(limit));
        let mut now = T0;
        for gap in gaps {
            now = now + seconds(gap);
            books.settle_stored(&mut volume, false, now);
        }
        let cost = volume.rates.kept((u128::from(size_mib) << 20) * u128::from(millis(now.since(T0)))).rounded_down();
        prop_assert_eq!(volume.tally.accounted(), cost);
        prop_assert_eq!(books.purses[0].spent.0, cost.0.min(limit.unwrap_or(u64::MAX)));
        prop_assert!(volume.tally.written_off == Micros::ZERO || books.check_can_keep(&volume).is_err());
    }
}
