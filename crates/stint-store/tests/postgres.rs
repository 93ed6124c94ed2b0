//! The store's SQL gives the same results on SQLite and on PostgreSQL.

mod postgres_support;

use std::fs;

use serde_json::json;
use stint_core::budget::{Budget, BudgetSource};
use stint_core::cluster::{Charter, Copies, HostId, HostState, Profile};
use stint_core::credit::CreditState;
use stint_core::event::{Actor, AuditEntry, Event};
use stint_core::exposure::Terms;
use stint_core::image::{self, Image, LogLine, Login};
use stint_core::key::{Account, Key};
use stint_core::lifecycle::Blueprint;
use stint_core::load::{FINE, Load, bucket};
use stint_core::meter::Reading;
use stint_core::person::{Person, Session};
use stint_core::policy::Policy;
use stint_core::preview::{Address, Preview};
use stint_core::price::RateCard;
use stint_core::sandbox::{Sandbox, State};
use stint_core::secret::Secret;
use stint_core::settings::{Settings, SizeRequest};
use stint_core::snapshot::{Mode, Snapshot};
use stint_core::stored::{Bytes, Content, Kind, NewStored, Stored};
use stint_core::time::{DAY, MINUTE};
use stint_core::volume::{Mount, MountMode};
use stint_core::webhook::{DeliveryState, Endpoint, Health, Webhook};
use stint_core::{Code, Micros, Refusal, Timestamp};
use stint_store::{
    BudgetScope, Command, CommandEnding, Dialect, Filter, Grouping, ImageFilter, LogFilter, Outcome, Parcel,
    Receipt, Search, Show, Store, StoredFilter, Turn, Tx, UsageScope, migrate,
};
use stint_wire::parcel::Subject;
use uuid::Uuid;

use self::postgres_support::Cluster;

const T0: Timestamp = Timestamp(1_800_000_000_000);
const LATER: Timestamp = Timestamp(T0.0 + 60_000);
const MUCH_LATER: Timestamp = Timestamp(T0.0 + 100 * 86_400_000);

/// Each is a transaction, and builds on those before it.
const SCENARIO: &[fn(&Tx<'_>, &mut Seen)] = &[
    accounts,
    sandboxes_and_budgets,
    lists,
    money,
    loads,
    receipts,
    events,
    outbox,
    previews,
    network,
    stored,
    images,
    people,
    console,
    hosts,
    parcels,
];

type Seen = Vec<String>;

/// Runs queries, and notes their results.
macro_rules! note {
    ($seen:ident: $($query:expr),+ $(,)?) => {
        $($seen.push(format!("{} = {:?}", stringify!($query), $query.unwrap()));)+
    };
}

#[test]
fn both_databases_give_the_same_results() {
    let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (postgres, sqlite) =
        (Store::on(cluster.engine()), Store::open(&directory.path().join("db")).unwrap());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        for _ in 0..2 {
            postgres.write(|tx| Ok(migrate(tx, Dialect::Postgres))).await.unwrap().unwrap();
        }
        for store in [&sqlite, &postgres] {
            let undone = |tx: &Tx<'_>| {
                tx.insert_account(&account())?;
                Err::<(), _>(Refusal::new(Code::Conflict, "Undone."))
            };
            assert_eq!(store.write(undone).await.unwrap_err().code, Code::Conflict);
            assert_eq!(store.read(|tx| Ok(tx.accounts()?)).await, Ok(Vec::new()));
        }
        for step in SCENARIO {
            let run = |tx: &Tx<'_>| {
                let mut seen = Seen::new();
                step(tx, &mut seen);
                Ok(seen)
            };
            let (ours, theirs) = (sqlite.write(run).await.unwrap(), postgres.write(run).await.unwrap());
            assert_eq!(ours.len(), theirs.len());
            ours.iter().zip(&theirs).for_each(|(sqlite, postgres)| assert_eq!(sqlite, postgres));
        }
    });
}

#[test]
fn the_scenario_calls_every_query() {
    let sources = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap().flatten();
    let mut queries = Vec::new();
    for source in sources.filter(|source| source.path().is_file() && source.file_name() != "sql.rs") {
        for block in fs::read_to_string(source.path()).unwrap().split("impl Tx<'_> {").skip(1) {
            let methods = block.split("\n}").next().unwrap().split("pub fn ").skip(1);
            queries.extend(methods.map(|method| method.split(['(', '<']).next().unwrap().to_owned()));
        }
    }
    assert!(queries.iter().any(|name| name == "append_event"));
    queries.retain(|name| !include_str!("postgres.rs").contains(&format!("tx.{name}(")));
    assert!(queries.is_empty(), "add these to SCENARIO: {queries:?}");
}

fn id<Id: From<Uuid>>(number: u128) -> Id {
    Uuid::from_u128(number).into()
}

fn account() -> Account {
    Account { id: id(1), name: "lab".to_owned(), created_at: T0, max_running: None, max_kept: None }
}

fn key() -> Key {
    Key {
        id: id(2),
        account: account().id,
        name: "agent".to_owned(),
        read_only: false,
        account_wide: false,
        policy: None,
        created_at: T0,
        revoked: None,
        blocked: None,
        is_console: false,
    }
}

fn accounts(tx: &Tx<'_>, seen: &mut Seen) {
    let (account, key) = (account(), key());
    note!(seen:
        tx.insert_account(&account),
        tx.save_account(&Account { max_kept: Some(3), ..account.clone() }),
        tx.insert_key(&key, "digest"),
        tx.save_key(&Key { name: "naïve 'agent'".to_owned(), ..key.clone() }),
        tx.account(account.id),
        tx.account_named("lab"),
        tx.account_named("LAB"),
        tx.accounts(),
        tx.key(key.id),
        tx.key_with_digest("digest"),
        tx.keys(),
        tx.keys_of(account.id),
        tx.set_limit(key.id, None),
        tx.set_limit(account.id, Some(Micros(5_000_000_000))),
    );
}

/// Creates a sandbox, runs it for a minute, and gives it the label `task`.
fn run_sandbox(tx: &Tx<'_>, seen: &mut Seen, number: u128, task: Option<&str>) {
    let blueprint = Blueprint {
        isolation: Default::default(),
        image: "base".to_owned(),
        size: SizeRequest::default().resolve(&Policy::OPEN).unwrap(),
        settings: Settings::defaults(&Policy::OPEN),
        rates: RateCard::active(),
    };
    let created = Sandbox::create(id(number), &key(), blueprint, T0).unwrap();
    note!(seen: tx.save_sandbox(None, &created));
    let (mut sandbox, mut books) = (created.clone(), tx.books(&created, T0).unwrap());
    books.open(&mut sandbox, MINUTE * 5, T0).unwrap();
    sandbox.finish_run(T0);
    books.settle(&mut sandbox, Reading { running_ms: 60_000, cpu_us: 50_000_000 }, LATER);
    sandbox.settings.name = task.map(|_| format!("box-{number}"));
    sandbox.settings.labels.extend(task.map(|task| ("task".to_owned(), task.to_owned())));
    note!(seen:
        tx.save_books(&sandbox, &books, LATER),
        tx.save_sandbox(Some(&created), &sandbox),
        tx.join_budgets(&sandbox),
        tx.join_budgets(&sandbox),
        tx.books(&sandbox, LATER),
    );
}

fn sandboxes_and_budgets(tx: &Tx<'_>, seen: &mut Seen) {
    let scope = BudgetScope { account: account().id, key: Some(key().id), source: BudgetSource::Key };
    let budget = |number, value: &str| Budget {
        id: id(number),
        account: scope.account,
        source: scope.source,
        key: scope.key,
        label: "task".to_owned(),
        value: value.to_owned(),
        created_at: T0,
    };
    run_sandbox(tx, seen, 10, Some("42"));
    note!(seen: tx.insert_budget(&budget(20, "42"), Micros(1)), tx.insert_budget(&budget(21, "none"), Micros(9)));
    for (number, task) in [(11, Some("42")), (12, Some("43")), (13, None)] {
        run_sandbox(tx, seen, number, task);
    }
    assert!(tx.has_reviews(None).unwrap());
    note!(seen:
        tx.budget(scope, "task", "42"),
        tx.list_budgets(scope.account, None, None, None, 1),
        tx.list_budgets(scope.account, scope.key, Some(("task", "none")), Some(1), 5),
        tx.delete_budget(id(21)),
        tx.budgets_in(scope),
        tx.count_budgets(key().id),
        tx.request_review(key().id),
        tx.take_reviews(None).map(std::collections::BTreeSet::from_iter),
        tx.has_reviews(None),
    );
}

fn lists(tx: &Tx<'_>, seen: &mut Seen) {
    let (account, key) = (account().id, key().id);
    let all = Filter { limit: 2, ..Filter::default() };
    let narrow = Filter {
        states: vec![State::Running, State::Paused],
        labels: vec![("task".to_owned(), "42".to_owned())],
        name: Some("box-11".to_owned()),
        include_stopped: true,
        cursor: Some(1),
        limit: 2,
    };
    assert_eq!(tx.list_sandboxes(account, Some(key), &narrow, T0).unwrap().items[0].id, id(11));
    note!(seen:
        tx.sandbox(id(10)),
        tx.sandbox_named(account, "box-12"),
        tx.sandboxes_at(None).map(|kept| kept.len()),
        tx.fleet(key),
        tx.newest_sandboxes(key, 2),
        tx.list_sandboxes(account, None, &all, T0),
        tx.list_sandboxes(account, None, &Filter { include_stopped: true, ..all }, T0),
    );
}

fn money(tx: &Tx<'_>, seen: &mut Seen) {
    let (account, key) = (account(), key());
    let scope = UsageScope { since: Some(T0), until: Some(MUCH_LATER), ..UsageScope::of(&key) };
    assert!(tx.charged_by(key.id, LATER).unwrap() > Micros::ZERO);
    assert_eq!(tx.imbalances().unwrap(), [""; 0]);
    note!(seen:
        tx.record_credit_grant(account.id, Micros(5_000_000_000), "root", T0),
        tx.record_credit_notice(&tx.latest_grant(account.id).unwrap().unwrap(), CreditState::Low),
        tx.latest_grant(account.id),
        tx.prepaid_accounts(),
        tx.credit(account.id),
        tx.daily(key.id, LATER + DAY),
        tx.spending(account.id, LATER),
        tx.save_terms(&Terms::default()),
        tx.save_terms(&Terms { max_running: 7, ..Terms::default() }),
        tx.terms(&account),
        tx.ledger_lines(scope, Some(1), 2),
        tx.ledger_lines(UsageScope { key: None, ..scope }, None, 9),
    );
    for grouping in [Grouping::Key, Grouping::Product, Grouping::Day, Grouping::Label("task".to_owned())] {
        note!(seen: tx.usage_by(scope, &grouping, 9));
    }
}

fn loads(tx: &Tx<'_>, seen: &mut Seen) {
    for (at, size) in [(T0, 90), (T0, 10), (LATER, 5_000_000_000)] {
        note!(seen: tx.add_load(FINE, at, id(10), Load::sample(Reading { running_ms: 5, cpu_us: size }, size)));
    }
    note!(seen: tx.loads(FINE, id(10), T0, LATER), tx.expire_loads(FINE, MUCH_LATER), tx.loads(FINE, id(10), T0, LATER));
}

fn receipts(tx: &Tx<'_>, seen: &mut Seen) {
    let key = key().id;
    for (name, outcome) in [("a", Outcome::Pending), ("a", Outcome::TooLarge), ("b", Outcome::Pending)] {
        let receipt = Receipt {
            inside: Some(id(10)),
            key,
            idempotency_key: name.to_owned(),
            fingerprint: String::new(),
            created_at: T0,
            outcome,
        };
        note!(seen: tx.save_receipt(&receipt), tx.receipt(key, name, LATER));
    }
    note!(seen: tx.forget_receipt(key, "b"), tx.expire_receipts(MUCH_LATER, 1), tx.expire_receipts(MUCH_LATER, 1));
}

fn webhook() -> Webhook {
    Webhook {
        id: id(30),
        account: account().id,
        key: key().id,
        url: "https://example.com/".to_owned(),
        description: None,
        events: vec!["*".to_owned()],
        enabled: true,
        sealed_secret: String::new(),
        secret_hint: String::new(),
        previous_sealed_secret: None,
        created_at: T0,
        updated_at: T0,
        health: Health::default(),
    }
}

fn events(tx: &Tx<'_>, seen: &mut Seen) {
    let paused = Event::about(id(40), "sandbox.paused", &tx.sandbox(id(10)).unwrap().unwrap(), None, T0);
    let low =
        Event { id: id(41), owner: None, resource: None, kind: "credit.low".to_owned(), ..paused.clone() };
    note!(seen:
        tx.save_webhook(&Webhook { enabled: false, ..webhook() }),
        tx.save_webhook(&webhook()),
        tx.append_event(&paused),
        tx.append_event(&low),
        tx.new_delivery(Endpoint::Email, &low),
    );
    for (action, key) in [("sandbox.paused", Some(key().id)), ("credit.low", None)] {
        let (action, target, actor) = (action.to_owned(), String::new(), Actor::Stint);
        let entry = AuditEntry {
            id: id(42),
            account: account().id,
            key,
            at: T0,
            action,
            actor,
            target,
            detail: json!({}),
        };
        note!(seen: tx.append_audit(&entry));
    }
    for kind in [None, Some("sandbox.paused"), Some("sandbox."), Some("SANDBOX."), Some("%.")] {
        let kind = kind.map(str::to_owned);
        let filter = LogFilter { audience: (&key()).into(), kind, before: Some(9), limit: 1 };
        note!(seen: tx.events(&filter, None), tx.events(&filter, paused.resource.as_deref()), tx.audit_log(&filter));
    }
    note!(seen: tx.expire_events(LATER, 9), tx.expire_events(MUCH_LATER, 9));
}

fn previews(tx: &Tx<'_>, seen: &mut Seen) {
    let [high, low] = [u16::MAX, 80].map(|port| Preview {
        id: id(50),
        address: Address { sandbox: id(10), port },
        wants_public: false,
        embed_origins: Vec::new(),
        sealed_secret: String::new(),
        created_at: T0,
    });
    for preview in [&high, &Preview { wants_public: true, ..low.clone() }, &low] {
        tx.save_preview(preview).unwrap();
    }
    assert_eq!(tx.previews_of(id(10)).unwrap(), [low.clone(), high.clone()]);
    note!(seen: tx.delete_preview(low.address), tx.preview(low.address), tx.preview(high.address));
}

fn images(tx: &Tx<'_>, seen: &mut Seen) {
    let (key, ready) = (key(), image::State::Ready);
    let mut image: Image = serde_json::from_value(serde_json::json!({
        "id": Uuid::from_u128(70), "account": key.account, "key": key.id, "name": "app", "version": 1,
        "tags": [], "labels": {}, "state": "queued", "source": { "kind": "oci", "steps": 0 }, "limits": {},
        "cached_steps": 0, "defaults": {}, "notes": [], "log": image::LogSize::default(), "created_at": T0,
    }))
    .unwrap();
    note!(seen: tx.next_image_version(key.id, "app"), tx.save_image(&image));
    (image.state, image.ended_at) = (ready, Some(LATER));
    note!(seen: tx.save_image(&image), tx.image(image.id), tx.next_image_version(key.id, "app"));
    note!(seen: tx.images_named(key.id, "app"), tx.images_in(ready), tx.count_images(key.account, ready));
    let filter = ImageFilter { name: image.name.clone(), state: None, cursor: Some(9), limit: 1 };
    note!(seen: tx.list_images(&key, filter), tx.images_ended_since(T0), tx.images_without_files());
    let line = LogLine { seq: 1, at: T0, system: true, text: "step".into() };
    note!(seen: tx.append_image_log(image.id, &line), tx.image_log(image.id, 0), tx.delete_image_log(image.id));
    let [registry, username, sealed_password] = ["example.com", "me", "sealed"].map(str::to_owned);
    let login = Login { id: id(71), registry, username, sealed_password, created_at: T0 };
    note!(seen: tx.insert_login(key.id, &login), tx.logins(key.id), tx.delete_login(key.id, "example.com"));
}

fn outbox(tx: &Tx<'_>, seen: &mut Seen) {
    let (webhook, endpoint) = (webhook().id, Endpoint::Webhook(webhook().id));
    assert_eq!(tx.due_endpoints(T0).unwrap(), [endpoint, Endpoint::Email]);
    let mut first = tx.due_deliveries(endpoint, T0, 1).unwrap().remove(0);
    first.cancel();
    note!(seen:
        tx.webhook(webhook),
        tx.webhooks_of(account().id),
        tx.save_delivery(&first),
        tx.delivery(first.id),
        tx.deliveries(webhook, Some(DeliveryState::Cancelled), Some(9), 1),
    );
    assert!(!tx.expire_deliveries(LATER, 9).unwrap() && tx.expire_deliveries(MUCH_LATER, 9).unwrap());
    assert_eq!(tx.deliveries(webhook, None, None, 9).unwrap().items.len(), 1, "a pending one never expires");
    tx.delete_webhook(webhook).unwrap();
    assert_eq!(tx.due_endpoints(T0).unwrap(), [Endpoint::Email]);
}

fn network(tx: &Tx<'_>, seen: &mut Seen) {
    let (account, key) = (account().id, key().id);
    let before = tx.outbound(account, T0).unwrap();
    let mut after = before;
    (after.sent_bytes, after.free_bytes, after.reserved_bytes) = (5 << 40, 100 << 30, 1 << 33);
    let secret = Secret {
        account,
        key,
        shared: true,
        name: "TOKEN".to_owned(),
        env: "TOKEN".to_owned(),
        placeholder: "rtsec_1".to_owned(),
        sealed_value: "v1:".to_owned(),
        value_bytes: 1,
        usage: Default::default(),
        scope: Default::default(),
        created_at: T0,
        updated_at: T0,
    };
    note!(seen:
        tx.save_outbound(account, before, after, T0),
        tx.save_outbound(account, before, after, T0),
        tx.outbound(account, T0),
        tx.outbound(account, MUCH_LATER),
        tx.active_sandboxes(account).map(|active| active.len()),
        tx.save_secret(&secret),
        tx.save_secret(&Secret { updated_at: LATER, ..secret.clone() }),
        tx.secret(key, "TOKEN"),
        tx.secrets_of(key),
        tx.secrets_offered_to(account, id(99)),
        tx.delete_secret(&secret),
        tx.secret(key, "TOKEN"),
    );
}

/// Makes something, keeps it for a day, and returns it.
fn keep(tx: &Tx<'_>, seen: &mut Seen, number: u128, content: Content) -> Stored {
    let (name, labels) = (Some("kept".to_owned()), [("task".to_owned(), "kept".to_owned())].into());
    let new = NewStored { content, name, labels, retention_days: Some(2), expected_bytes: 1 << 20 };
    let made = Stored::create(id(number), &key(), new, RateCard::active(), T0).unwrap();
    note!(seen: tx.save_stored(None, &made, T0), tx.inherit_budgets(id::<stint_core::SandboxId>(10), &made), tx.join_budgets(&made));
    let (mut stored, mut books) = (made.clone(), tx.books(&made, T0).unwrap());
    stored.finish_making(made.id.to_string(), Bytes { metered: 5 << 30, ..Bytes::default() }, T0);
    books.purses.iter_mut().for_each(|purse| purse.limit = None);
    books.settle_stored(&mut stored, false, T0 + DAY);
    assert!(stored.tally.charged > Micros::ZERO);
    note!(seen: tx.save_stored(Some(&made), &stored, T0 + DAY), tx.save_books(&stored, &books, T0 + DAY));
    stored
}

fn stored(tx: &Tx<'_>, seen: &mut Seen) {
    let (account, key, source) = (account().id, key().id, tx.sandbox(id(10)).unwrap().unwrap());
    let captured = Snapshot::of(&source, Mode::Memory, LATER).unwrap();
    let snapshot = keep(tx, seen, 70, Content::Snapshot(Box::new(captured)));
    let volume = keep(tx, seen, 71, Content::Volume { size_mib: 64 });
    let volumes =
        vec![Mount { volume: volume.id, path: "/data".to_owned(), mode: MountMode::Rw, copy_bytes: 0 }];
    let (label, value) = ("task".to_owned(), "kept".to_owned());
    let late =
        Budget { id: id(72), account, source: BudgetSource::Person, key: None, label, value, created_at: T0 };
    let (state, name) = (Some("ready".to_owned()), snapshot.name.clone());
    let narrow = StoredFilter { state, name, source: Some(source.id), cursor: Some(0), limit: 1 };
    note!(seen:
        tx.save_sandbox(Some(&source), &Sandbox { volumes, ..source.clone() }),
        tx.insert_budget(&late, Micros(1)),
        tx.stored(snapshot.id),
        tx.stored_on_host(Kind::Volume, &volume.id.to_string()),
        tx.list_stored(Kind::Volume, account, None, &StoredFilter { limit: 5, ..StoredFilter::default() }),
        tx.newest_stored(key, 1),
        tx.ledger_lines(UsageScope { since: Some(T0 + DAY), ..UsageScope::default() }, None, 5),
    );
    assert_eq!(
        tx.list_stored(Kind::Snapshot, account, Some(key), &narrow).unwrap().items,
        std::slice::from_ref(&snapshot)
    );
    assert_eq!(tx.volume_holders(volume.id).unwrap().len(), 1);
    assert!(tx.has_snapshot_over("base").unwrap() && !tx.has_snapshot_over("other").unwrap());
    assert!(tx.key_has_snapshot_over(snapshot.key, "base").unwrap());
    assert!(!tx.key_has_snapshot_over(id(999), "base").unwrap());
    tx.review_pinned("base", T0).unwrap();
    tx.rehearse(|tx| tx.execute("UPDATE stored SET due_at = 0", &[])).unwrap().unwrap();
    assert_eq!(tx.stored_due(None, T0 + DAY, 5).unwrap(), []);
    assert_eq!(tx.stored_due(None, MUCH_LATER, 5).unwrap(), [snapshot.id, volume.id]);
    assert_eq!(tx.imbalances().unwrap(), Vec::<String>::new());
}

fn people(tx: &Tx<'_>, seen: &mut Seen) {
    let person = Person { id: id(80), name: "ada".to_owned(), password_hash: None, created_at: T0 };
    let session = |token: &str| Session {
        token_digest: token.to_owned(),
        cookie_digest: "cookie".to_owned(),
        person: person.id,
        expires_at: LATER,
    };
    note!(seen:
        tx.save_person(&person),
        tx.save_person(&Person { password_hash: Some("hash".to_owned()), ..person.clone() }),
        tx.person(person.id).map(|found| found.unwrap().password_hash),
        tx.person_named("ADA"),
        tx.insert_session(&session("a"), T0),
        tx.insert_session(&session("b"), T0),
        tx.people(T0),
        tx.insert_sign_in_link("link", person.id, T0, LATER),
        tx.has_sign_in_link("link"),
    );
    let taken = [LATER, T0, T0].map(|now| tx.take_sign_in_link("link", now).unwrap());
    assert_eq!(taken, [None, Some(person.id), None]);
    tx.sign_out_everywhere(person.id, Some("a")).unwrap();
    let open =
        [("a", T0), ("a", LATER), ("b", T0)].map(|(token, now)| tx.session(token, now).unwrap().is_some());
    assert_eq!(open, [true, false, false]);
    note!(seen: tx.delete_session("a"), tx.people(T0), tx.delete_person(person.id), tx.people(T0));
}

fn console(tx: &Tx<'_>, seen: &mut Seen) {
    let (account, key, day) = (account().id, key().id, bucket(T0, DAY));
    let task = ("task".to_owned(), "42".to_owned());
    while let Some(sums) = tx.unsummed_spend(2).unwrap() {
        note!(seen: tx.unsummed_spend(2), tx.add_to_daily_spend(&sums), tx.add_to_daily_spend(&sums));
    }
    let summed: Micros = tx.daily_spend(account, day).unwrap().iter().map(|spend| spend.charged).sum();
    assert_eq!(summed, tx.credit(account).unwrap().spent, "each line counts once");
    note!(seen:
        tx.dearest_labels(account, day, 1),
        tx.label_spend(account, &task, day),
        tx.expire_label_spend(day, 9),
        tx.expire_label_spend(MUCH_LATER, 9),
        tx.label_spend(account, &task, day),
        tx.add_idle_savings(account, day, Micros(2)),
        tx.add_idle_savings(account, day, Micros(3)),
        tx.idle_savings(account, day),
        tx.find_account(account),
        tx.find_key(id(99)),
        tx.credit_grants(account, 5),
        tx.latest_event_at("none", "key.burst"),
        tx.owner_of(account, Uuid::from_u128(71)),
        tx.owner_of(id(99), Uuid::from_u128(10)),
    );

    tx.execute("UPDATE sandboxes SET gone = 1 WHERE name = 'box-11'", &[]).unwrap();
    for (text, labels, expected) in [
        (None, vec![], vec![13, 12, 11]),
        (Some("BOX-1".to_owned()), vec![], vec![12, 11, 10]),
        (Some("box_1".to_owned()), vec![], vec![]),
        (Some(Uuid::from_u128(11).to_string()), vec![], vec![11]),
        (None, vec![task], vec![11, 10]),
    ] {
        for key in [None, Some(key)] {
            let search = Search {
                show: Show::All,
                key,
                text: text.clone(),
                labels: labels.clone(),
                before: None,
                limit: 3,
            };
            let found = tx.search_sandboxes(account, &search).unwrap().items;
            assert_eq!(Vec::from_iter(found.iter().map(|sandbox| sandbox.id.0.as_u128())), expected);
        }
    }

    let [process, kind, line] = ["1", "exec", "true"].map(str::to_owned);
    let command = Command { id: process, boot: 1, kind, line, started_at: T0 };
    let ending = CommandEnding { state: "exited".to_owned(), exit_code: Some(0), duration_ms: 5 };
    note!(seen:
        tx.insert_command(id(10), &command),
        tx.insert_command(id(10), &command),
        tx.commands(id(10)),
        tx.end_command(id(10), "1", &ending),
        tx.trim_commands(id(10)),
        tx.commands(id(10)),
    );
    assert!(!tx.expire_commands(LATER, 9).unwrap() && tx.expire_commands(MUCH_LATER, 9).unwrap());
}

fn hosts(tx: &Tx<'_>, seen: &mut Seen) {
    let [one, two]: [HostId; 2] = [id(901), id(902)];
    let (key, account) = (tx.keys().unwrap()[0].id, account().id);
    let charter = Charter { id: Uuid::nil(), architecture: "any".into(), sealed_authority: "v1:".into() };
    note!(seen: tx.charter(), tx.save_charter(&charter), tx.charter());
    note!(seen: tx.beat(one, &Profile::default(), T0), tx.beat(two, &Profile::default(), LATER), tx.member(one));
    let ring =
        |point| Vec::from_iter(tx.members_after(point, Timestamp(0), 5).unwrap().iter().map(|it| it.id));
    assert_eq!([ring(id(902)), ring(id(903))], [[two, one], [one, two]]);
    assert_eq!([tx.steward(Timestamp(0)).unwrap(), tx.steward(T0).unwrap()], [Some(one), Some(two)]);

    let turn = |host, token: &str| Turn { key, idempotency_key: "once".into(), host, token: token.into() };
    assert!(tx.claim_turn(&turn(one, "a")).unwrap() && tx.claim_turn(&turn(one, "b")).unwrap());
    tx.release_turn(&turn(one, "a")).unwrap();
    assert!(!tx.claim_turn(&turn(two, "c")).unwrap());

    let before = tx.sandbox(id(12)).unwrap().unwrap();
    let mut moved = before.clone();
    moved.placement.move_to(Some(one));
    tx.save_sandbox(Some(&before), &moved).unwrap();
    tx.request_review_at(one, moved.id).unwrap();
    assert!(tx.has_reviews(Some(one)).unwrap() && !tx.has_reviews(Some(two)).unwrap());
    assert_eq!((tx.mark_lost(LATER).unwrap().len(), tx.unsettled_losses().unwrap()), (1, vec![one]));
    tx.drop_unclaimed().unwrap();
    assert!(tx.claim_turn(&turn(two, "c")).unwrap() && !tx.has_reviews(Some(one)).unwrap());
    assert_eq!(tx.beat(one, &Profile::default(), LATER).unwrap(), HostState::Active);
    assert_eq!(tx.count_at(one).unwrap(), (1, 0));
    note!(seen:
        tx.set_host_state(one, HostState::Draining, true),
        tx.note_drain(one, true),
        tx.note_drain(two, true),
        tx.members(),
        tx.note_restart(one),
        tx.delete_member(two),
        tx.members(),
        tx.kept_sandboxes_of(account),
        tx.key_has_sandbox_over(moved.key, &moved.image),
        tx.stored_at(None),
        tx.lost_stored(),
        tx.homeless_volumes(),
        tx.newest_volume_home(key),
        tx.awaiting_upload(one, 5),
        tx.receipts_inside(id(10), 5),
        tx.last_ledger_line(),
        tx.unsummed_spend_through(1, 5),
    );
}

fn parcels(tx: &Tx<'_>, _: &mut Seen) {
    let before = tx.sandbox(id(12)).unwrap().unwrap();
    let begin = |subject: &Subject, object: &str| {
        tx.begin_parcel(subject, object, LATER).unwrap();
        Parcel { subject: subject.clone(), object: object.into(), sha256: "sum".into() }
    };
    let subject = Subject::Sandbox(before.id.to_string());
    let [late, first, second] = ["late", "first", "second"].map(|object| begin(&subject, object));
    assert!(!tx.keep_parcel(&late, LATER).unwrap());
    assert!(tx.keep_parcel(&first, T0).unwrap() && tx.keep_parcel(&second, T0).unwrap());
    tx.doom_object("first").unwrap();
    assert_eq!(tx.parcel(&subject).unwrap(), Some(first));
    assert_eq!(tx.doomed_objects(T0, 5).unwrap(), ["second"]);
    tx.forget_object("second").unwrap();

    let mut durable = before.clone();
    durable.placement.copies = Copies::Both;
    tx.save_sandbox(Some(&before), &durable).and_then(|()| tx.save_sandbox(Some(&durable), &before)).unwrap();
    assert_eq!(tx.doomed_objects(MUCH_LATER, 5).unwrap(), ["first", "late"]);

    for image in [&before.image, "spare"] {
        assert!(tx.keep_parcel(&begin(&Subject::Image(image.into()), &format!("of-{image}")), T0).unwrap());
    }
    assert_eq!(tx.unneeded_images().unwrap(), ["spare"]);
    tx.doom_image("spare".into()).unwrap();
    assert!(tx.unneeded_images().unwrap().is_empty());
}
