use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use uuid::Uuid;

use super::*;
use crate::lifecycle::{Blueprint, Lease};
use crate::policy::Policy;
use crate::price::RateCard;
use crate::sandbox::{Halt, Sandbox};
use crate::settings::{Patch, Settings};
use crate::snapshot::{Mode, Snapshot};
use crate::testing::{T0, key, size};

const EMULATED: Isolation = Isolation { boundary: Boundary::Microvm, emulated: true };

fn any_boundary() -> impl Strategy<Value = Boundary> {
    select(Boundary::ALL.to_vec())
}

fn any_isolation() -> impl Strategy<Value = Isolation> {
    prop_oneof![3 => any_boundary().prop_map(Isolation::from), 1 => Just(EMULATED)]
}

fn labels(boundary: Option<Boundary>) -> Labels {
    boundary.map(|it| (LABEL.to_owned(), it.to_string())).into_iter().collect()
}

fn demanding(min_boundary: Option<Boundary>) -> Policy {
    Policy { min_boundary, ..Policy::OPEN }
}

/// The order that the manual states, written out apart from the code.
fn suffices(isolation: Isolation, minimum: Option<Boundary>) -> bool {
    let order = ["microvm (emulated)", "container", "gvisor", "microvm"];
    let rank = |name: String| order.iter().position(|it| *it == name).unwrap();
    minimum.is_none_or(|minimum| rank(isolation.to_string()) >= rank(minimum.to_string()))
}

fn create(isolation: Isolation, labels: Labels, policy: &Policy) -> Result<Sandbox, Refusal> {
    let settings = Settings { labels, ..Settings::defaults(policy) };
    let (image, size, rates) = ("base".to_owned(), size(1, 128, 64), RateCard::active());
    let blueprint = Blueprint { isolation, image, size, settings, rates };
    let mut sandbox = Sandbox::create(Uuid::nil().into(), &key(policy), blueprint, T0)?;
    sandbox.finish_run(T0);
    Ok(sandbox)
}

#[test]
fn a_name_is_read_in_any_case_and_a_wrong_one_lists_the_right_ones() {
    assert_eq!(["container", "gVisor", "microVM"].map(|name| name.parse().ok()), Boundary::ALL.map(Some));
    assert_eq!(serde_json::to_string(&Boundary::ALL).unwrap(), r#"["container","gvisor","microvm"]"#);
    for name in ["", "vm", "gvisor "] {
        let refusal = Boundary::asked(None, Some(&[(LABEL.to_owned(), name.to_owned())].into())).unwrap_err();
        assert!(refusal.message.contains("container, gvisor or microvm"), "{refusal}");
    }
}

#[test]
fn a_microvm_needs_what_it_was_made_on() {
    let allowed = |isolation: Isolation| {
        [(false, false), (true, false), (false, true)]
            .map(|(kvm, emulation)| isolation.check_allowed(Acceleration { kvm, emulation }).is_ok())
    };
    assert_eq!(allowed(Boundary::Gvisor.into()), [true, true, true]);
    assert_eq!(allowed(Boundary::Microvm.into()), [false, true, false]);
    assert_eq!(allowed(EMULATED), [false, false, true]);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn neither_the_field_nor_the_label_is_ever_overruled(field in of(any_boundary()), label in of(any_boundary())) {
        match Boundary::asked(field, Some(&labels(label))) {
            Ok(None) => prop_assert_eq!((field, label), (None, None)),
            Ok(asked) => prop_assert!([field, label].iter().all(|given| given.is_none() || *given == asked)),
            Err(_) => prop_assert!(field.is_some() && label.is_some() && field != label),
        }
    }

    #[test]
    fn a_default_is_raised_no_further_than_the_minimum(default in any_boundary(), minimum in of(any_boundary())) {
        let raised = demanding(minimum).raise(default);
        prop_assert!(suffices(raised.into(), minimum));
        prop_assert_eq!(Some(raised), if suffices(default.into(), minimum) { Some(default) } else { minimum });
    }

    #[test]
    fn a_sandbox_starts_or_runs_again_only_at_the_minimum_or_above(
        isolation in any_isolation(), minimum in of(any_boundary()), halt in select(vec![Halt::Pause, Halt::Stop]),
    ) {
        let (policy, allowed) = (demanding(minimum), suffices(isolation, minimum));
        prop_assert_eq!(create(isolation, Labels::new(), &policy).is_ok(), allowed);
        let mut older = create(isolation, Labels::new(), &Policy::OPEN).unwrap();
        older.finish_halt(halt, T0);
        let again = older.begin_run(Lease::Fresh, &policy, 60, T0).map_err(|it| it.details["ceiling"].clone());
        prop_assert_eq!(again, if allowed { Ok(()) } else { Err("min_boundary".into()) });
    }

    #[test]
    fn the_label_is_absent_or_true(isolation in any_isolation(), label in of(any_boundary())) {
        let truthful = label.is_none_or(|label| label == isolation.boundary);
        prop_assert_eq!(create(isolation, labels(label), &Policy::OPEN).is_ok(), truthful);
        let mut sandbox = create(isolation, labels(Some(isolation.boundary)), &Policy::OPEN).unwrap();
        let patch = Patch { labels: Some(labels(label)), ..Patch::default() };
        prop_assert_eq!(sandbox.update(patch, &Policy::OPEN, 60, T0).is_ok(), truthful);
        prop_assert_eq!(sandbox.isolation(), isolation);
    }

    #[test]
    fn a_copy_escapes_no_minimum_and_memory_stays_on_its_boundary(
        source in any_isolation(), minimum in of(any_boundary()), asked in of(any_boundary()), memory: bool,
    ) {
        let original = create(source, labels(Some(source.boundary)), &Policy::OPEN).unwrap();
        let snapshot = Snapshot::of(&original, if memory { Mode::Memory } else { Mode::Disk }, T0).unwrap();
        let policy = demanding(minimum);
        let copy = snapshot.boundary_of_copy(asked, &policy).and_then(|boundary| {
            let isolation = if memory { source } else { boundary.into() };
            let made_of = (isolation, original.size, original.settings.clone(), RateCard::active());
            snapshot.copy((Uuid::nil().into(), Uuid::nil().into()), &key(&policy), made_of, T0)
        });
        match copy {
            Ok(copy) => {
                prop_assert!(suffices(copy.isolation(), minimum));
                prop_assert!(asked.map_or(copy.boundary >= source.boundary, |asked| asked == copy.boundary));
                prop_assert_eq!(copy.settings.labels, labels(Some(copy.boundary)));
            }
            Err(_) => prop_assert!(asked.is_some() || (memory && !suffices(source, minimum))),
        }
    }
}
