use proptest::prelude::*;

use super::*;
use crate::policy::Policy;
use crate::settings::Patch;
use crate::testing::{T0, any_size, books, running};
use crate::time::DAY;

fn sandbox() -> Sandbox {
    running(Patch::default(), &Policy::OPEN)
}

fn opened(books: &mut Books) -> Result<Sandbox, Shortfall> {
    let mut sandbox = sandbox();
    books.open(&mut sandbox, DEFAULT_LONGEST_WINDOW, T0).map(|()| sandbox)
}

/// Uses every vCPU to the window's end, and is then frozen as late as the margin allows.
fn exhaust_window(books: &mut Books, sandbox: &mut Sandbox) {
    let running_ms = sandbox.meter.hold.unwrap().until_running_ms + millis(FREEZE_MARGIN);
    books.settle(
        sandbox,
        Reading { running_ms, cpu_us: running_ms * 1_000 * u64::from(sandbox.size.vcpu) },
        T0,
    );
    books.suspend(sandbox, T0);
}

#[test]
fn without_a_limit_the_window_is_the_longest() {
    assert_eq!(opened(&mut books(None)).unwrap().expires_at(), T0 + DEFAULT_LONGEST_WINDOW);
}

#[test]
fn holds_block_but_only_charges_exhaust() {
    let shortest = shortest_hold(&sandbox()).0;
    assert!(matches!(opened(&mut books(Some(shortest - 1))), Err(Shortfall::Exhausted(_))));
    let mut books = books(Some(shortest * 2));
    let mut first = opened(&mut books).unwrap();
    assert_eq!(opened(&mut books).unwrap_err(), Shortfall::Blocked, "the rest is kept for the renewal");
    books.close(&mut first, 0, T0);
    assert!(opened(&mut books).is_ok());
}

#[test]
fn early_holds_leave_room_for_a_hundred_sandboxes() {
    let mut books = books(Some(shortest_hold(&sandbox()).0 * 1_000));
    assert!((0..100).all(|_| opened(&mut books).is_ok()));
}

#[test]
fn what_a_lowered_limit_cannot_cover_is_written_off() {
    let mut books = books(None);
    let mut sandbox = opened(&mut books).unwrap();
    books.purses[0].limit = Some(Micros(10));
    assert!(books.is_overcommitted(&sandbox));
    books.settle(&mut sandbox, Reading { running_ms: 36_000, cpu_us: 0 }, T0);
    assert_eq!(sandbox.meter.compute, Tally { charged: Micros(10), written_off: Micros(303) });
}

#[test]
fn lowering_a_cap_or_a_budget_sheds_nothing() {
    let mut books = books(None);
    books.purses.push(Purse { kind: PurseKind::Budget("task=1".to_owned()), ..books.purses[0].clone() });
    let mut sandbox = opened(&mut books).unwrap();
    (sandbox.settings.max_total_cost, books.purses[1].limit) = (Some(Micros::ZERO), Some(Micros::ZERO));
    books.settle(&mut sandbox, Reading { running_ms: 36_000, cpu_us: 0 }, T0);
    assert_eq!((books.purses[0].spent, sandbox.meter.compute.written_off), (Micros(313), Micros::ZERO));
}

#[test]
fn storage_beyond_a_limit_is_written_off() {
    let mut books = books(Some(5_000));
    let mut sandbox = opened(&mut books).unwrap();
    books.close(&mut sandbox, 2_000_000_000, T0);
    books.settle_storage(&mut sandbox, T0 + DAY);
    assert_eq!(sandbox.meter.storage, Tally { charged: Micros(5_000), written_off: Micros(333) });
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_charge_does_not_depend_on_how_often_it_was_settled(
        size in any_size(),
        steps in prop::collection::vec((0..1_000_u64, 0..=1_000_u64), 1..100),
    ) {
        let mut books = books(None);
        let mut sandbox = Sandbox { size, ..sandbox() };
        books.open(&mut sandbox, DEFAULT_LONGEST_WINDOW, T0).unwrap();
        let mut reading = Reading::default();
        for (ms, busy_per_mille) in steps {
            reading.running_ms += ms;
            reading.cpu_us += ms * busy_per_mille * u64::from(size.vcpu);
            books.settle(&mut sandbox, reading, T0);
            books.settle(&mut sandbox, reading, T0);
        }
        let whole = sandbox.rates.compute(size, reading.running_ms, reading.cpu_us).rounded_up();
        prop_assert_eq!(books.charges.iter().map(|charge| charge.amount.charged).sum::<Micros>(), whole);
        prop_assert_eq!(books.purses[0].spent, whole);
    }

    #[test]
    fn busy_sandboxes_use_nearly_all_of_a_limit_and_never_more(limit in 100..50_000_u64, wanted in 1..30_usize) {
        let mut books = books(Some(limit));
        let mut sandboxes: Vec<_> = (0..wanted).filter_map(|_| opened(&mut books).ok()).collect();
        let mut consumed = Micros::ZERO;
        while !sandboxes.is_empty() {
            let mut sandbox = sandboxes.remove(0);
            if sandbox.meter.held() > Micros::ZERO {
                exhaust_window(&mut books, &mut sandbox);
            }
            if let Err(Shortfall::Exhausted(_)) = books.renew(&mut sandbox, DEFAULT_LONGEST_WINDOW, T0) {
                books.close(&mut sandbox, 0, T0);
                consumed += sandbox.meter.compute.charged + sandbox.meter.compute.written_off;
            } else {
                sandboxes.push(sandbox);
            }
            prop_assert!(books.purses[0].spent + books.purses[0].held <= Micros(limit));
        }
        prop_assert!(consumed <= Micros(limit));
        prop_assert!(Micros(limit) - consumed < shortest_hold(&sandbox()));
        prop_assert_eq!((books.purses[0].held, books.purses[0].holders), (Micros::ZERO, 0));
    }
}
