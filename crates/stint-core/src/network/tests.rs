use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn wire(internet: bool, allow: &[&str], deny: &[&str], connect: &[&str]) -> Rules {
    let owned = |list: &[&str]| list.iter().map(ToString::to_string).collect();
    Rules { internet, allow: owned(allow), deny: owned(deny), connect: owned(connect) }
}

fn rules(allow: &[&str], deny: &[&str], connect: &[&str]) -> RuleSet {
    RuleSet::parse(&wire(true, allow, deny, connect)).unwrap()
}

fn verdict(rules: &RuleSet, host: &str, port: u16) -> Result<(), Denial> {
    rules.admits(&Destination { name: Name::parse(host).as_ref(), address: host.parse().ok(), port })
}

fn look_up(rules: &RuleSet, name: &str) -> Result<(), Denial> {
    rules.admits_look_up(&Name::parse(name).unwrap())
}

#[test]
fn rules_decide_in_order() {
    let set =
        rules(&["*.a.test", "192.0.2.0/24"], &["bad.a.test", "192.0.2.9"], &["db.test:5432", "bad.a.test:1"]);
    for (host, port, expected) in [
        ("X.y.A.test.", 443, Ok(())),
        ("a.test", 443, Err(Denial::NotAllowed)),
        ("xa.test", 443, Err(Denial::NotAllowed)),
        ("x.a.test", 25, Err(Denial::ForbiddenPort)),
        ("bad.a.test", 1, Err(Denial::Denied)),
        ("192.0.2.8", 22, Ok(())),
        ("::ffff:192.0.2.9", 22, Err(Denial::Denied)),
        ("db.test", 5432, Ok(())),
        ("db.test", 443, Err(Denial::NotAllowed)),
    ] {
        assert_eq!(verdict(&set, host, port), expected, "{host}:{port}");
    }
    assert_eq!(verdict(&RuleSet::default(), "a.test", 443), Err(Denial::InternetOff));
    assert_eq!(RuleSet::parse(&wire(false, &["a.test"], &[], &[])).unwrap(), rules(&["a.test"], &[], &[]));
}

#[test]
fn an_allowed_name_does_not_open_a_denied_address() {
    let (set, name) = (rules(&["a.test"], &["192.0.2.0/25"], &[]), Name::parse("a.test"));
    let at = |address: &str| {
        set.admits(&Destination { name: name.as_ref(), address: address.parse().ok(), port: 80 })
    };
    assert_eq!((at("192.0.2.1"), at("192.0.2.200")), (Err(Denial::Denied), Ok(())));
}

#[test]
fn ranges_do_not_make_look_ups_a_way_out() {
    assert_eq!(look_up(&rules(&["192.0.2.0/24"], &[], &[]), "a.test"), Err(Denial::NotAllowed));
    assert_eq!(look_up(&rules(&[], &["0.0.0.0/0"], &[]), "a.test"), Err(Denial::Denied));
    assert_eq!(look_up(&rules(&["192.0.2.0/24"], &[], &["a.test:1"]), "a.test"), Ok(()));
}

#[test]
fn bad_entries_are_named() {
    let long = "a".repeat(64);
    for bad in
        ["", "*", "a.*.test", "https://a.test", "a.test:80", "a..test", "127.1", "0x7f", "1.2.3.4/33", &long]
    {
        let refusal = RuleSet::parse(&wire(true, &["a.test", bad], &[], &[])).unwrap_err();
        assert!(refusal.message.starts_with("allow.1 "), "{bad}: {refusal}");
    }
    for bad in ["a.test", "a.test:0", "*.a.test:1", "::1:80", "10.0.0.0/8:1", "a.test:25"] {
        assert!(RuleSet::parse(&wire(true, &[], &[], &[bad])).is_err(), "{bad}");
    }
    assert!(RuleSet::parse(&wire(true, &[], &["a.test"; MAX_ENTRIES], &["[::1]:80"])).is_ok());
    assert!(RuleSet::parse(&wire(true, &[], &["a.test"; MAX_ENTRIES + 1], &[])).is_err());
}

#[test]
fn narrower_rules_are_within_a_ceiling() {
    let ceiling = rules(&["*.a.test", "192.0.2.0/24"], &["bad.a.test"], &[]);
    assert!(rules(&["x.a.test", "*.y.a.test", "192.0.2.7"], &[], &["z.a.test:1"]).is_within(&ceiling));
    assert!(!rules(&["*.a.test"], &[], &[]).is_within(&ceiling));
    assert!(!rules(&[], &["bad.a.test"], &[]).is_within(&ceiling));
}

const HOSTS: [&str; 8] =
    ["a.test", "x.a.test", "y.x.a.test", "z.a.test", "b.test", "192.0.2.1", "192.0.2.200", "2001:db8::1"];

fn any_rules() -> impl Strategy<Value = RuleSet> {
    let wide = ["*.test", "*.a.test", "*.x.a.test", "192.0.2.0/24", "192.0.2.0/25", "0.0.0.0/0", "::/0"];
    let patterns = || vec(select([&HOSTS[..], &wide[..]].concat()), 0..3);
    let endpoints = vec(select(&["a.test:1", "x.a.test:2", "192.0.2.1:1", "[2001:db8::1]:2"][..]), 0..2);
    (prop::bool::weighted(0.9), patterns(), patterns(), endpoints).prop_map(
        |(internet, allow, deny, connect)| RuleSet::parse(&wire(internet, &allow, &deny, &connect)).unwrap(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..crate::testing::seeded() })]

    #[test]
    fn rules_within_a_ceiling_admit_nothing_more(own in any_rules(), ceiling in any_rules()) {
        prop_assert!(own.is_within(&own));
        for host in HOSTS.into_iter().filter(|_| own.is_within(&ceiling)) {
            for port in 1..=3 {
                prop_assert!(verdict(&own, host, port).is_err() || verdict(&ceiling, host, port).is_ok(), "{host}");
            }
        }
    }

    #[test]
    fn a_name_is_looked_up_exactly_when_some_port_of_it_is_open(set in any_rules(), name in select(&HOSTS[..5])) {
        prop_assert_eq!(look_up(&set, name).is_ok(), (1..=3).any(|port| verdict(&set, name, port).is_ok()));
    }

    #[test]
    fn the_stored_form_means_the_same(set in any_rules(), text in "[a-cA0-2x*./: ]{0,9}") {
        prop_assert_eq!(RuleSet::parse(&set.to_rules()), Ok(set));
        if let Some(pattern) = Pattern::parse(&text) {
            prop_assert_eq!(Pattern::parse(&pattern.to_string()), Some(pattern));
        }
    }
}
