//! Hosts that share PostgreSQL, and a database that an earlier release left.

mod postgres_support;

use stint_core::key::Account;
use stint_core::{AccountId, Code, Refusal, Timestamp};
use stint_store::{Scope, Store, StoreError, Tx, values};
use tokio::sync::oneshot;
use uuid::Uuid;

use self::postgres_support::Cluster;

fn count(tx: &Tx<'_>) -> Result<i64, Refusal> {
    Ok(tx.one("SELECT through_seq FROM summed_ledger", &[], |row| row.get(0))?)
}

fn increment(tx: &Tx<'_>) -> Result<(), Refusal> {
    Ok(tx.execute("UPDATE summed_ledger SET through_seq = $1", values![count(tx)? + 1])?)
}

#[tokio::test]
async fn writes_of_one_account_take_turns_across_hosts_and_with_those_of_all() {
    let server = Cluster::start();
    let (hosts, account) = ([(); 3].map(|()| Store::on(server.engine())), AccountId(Uuid::from_u128(1)));
    let writes = (0..150).map(|index| {
        let store = hosts[index % 3].clone();
        tokio::spawn(async move {
            if index % 5 == 0 {
                store.write(increment).await
            } else {
                store.write_in(Scope::Account(account), increment).await
            }
        })
    });
    for write in Vec::from_iter(writes) {
        write.await.unwrap().unwrap();
    }
    assert_eq!(hosts[0].read(count).await, Ok(150));
}

#[tokio::test]
async fn a_host_that_hangs_in_one_account_holds_up_no_other() {
    let server = Cluster::start();
    let [stuck, other] = [(); 2].map(|()| Store::on(server.engine()));
    let account = |number| Scope::Account(AccountId(Uuid::from_u128(number)));
    other.check().await.unwrap();
    let ((began, has_begun), (go_on, may_go_on)) = (oneshot::channel(), oneshot::channel::<()>());
    let hang = move |tx: &Tx<'_>| {
        count(tx)?;
        began.send(()).unwrap();
        Ok(may_go_on.blocking_recv().is_ok())
    };
    let hanging = tokio::spawn(async move { stuck.write_in(account(1), hang).await });
    has_begun.await.unwrap();

    assert_eq!(other.write_in(Scope::Lull, count).await.unwrap_err().code, Code::DatabaseUnavailable);
    other.write_in(account(2), increment).await.unwrap();
    go_on.send(()).unwrap();
    assert_eq!(hanging.await.unwrap(), Ok(true));
    assert_eq!(other.write_in(Scope::Lull, count).await, Ok(1));
}

#[tokio::test]
async fn a_newer_database_is_refused() {
    let (server, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let path = directory.path().join("stint.db");
    for store in [Store::on(server.engine()), Store::open(&path).unwrap()] {
        let upgrade = "INSERT INTO migrations (version) SELECT MAX(version) + 1 FROM migrations";
        store.write(move |tx| Ok(tx.execute(upgrade, &[])?)).await.unwrap();
    }
    assert!(matches!(Store::on(server.engine()).check().await, Err(StoreError::TooNew { .. })));
    assert!(matches!(Store::open(&path), Err(StoreError::TooNew { .. })));
}

#[tokio::test]
async fn a_statement_that_fails_unawaited_fails_its_commit() {
    let server = Cluster::start();
    let store = Store::on(server.engine());
    let twice = |tx: &Tx<'_>| {
        increment(tx)?;
        for _ in 0..2 {
            tx.execute("INSERT INTO charter (id, record) VALUES (1, '')", &[])?;
        }
        Ok(())
    };
    assert!(store.write(twice).await.is_err());
    assert_eq!(store.read(count).await, Ok(0));
    store.write(increment).await.unwrap();
    assert_eq!(store.read(count).await, Ok(1));
}

#[tokio::test]
async fn a_database_of_format_7_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    let (path, id) = (directory.path().join("stint.db"), Uuid::from_u128(1));
    let old = rusqlite::Connection::open(&path).unwrap();
    old.execute_batch("CREATE TABLE migrations (version BIGINT PRIMARY KEY)").unwrap();
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
    let files = std::collections::BTreeSet::from_iter(files.map(|file| file.unwrap().path()));
    for (version, file) in (1..=7).zip(files) {
        let sql =
            std::fs::read_to_string(file).unwrap().replace("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT");
        old.execute_batch(&format!("{sql}; INSERT INTO migrations VALUES ({version})")).unwrap();
    }
    let record = format!(r#"{{"id":"{id}","name":"team","max_running":3,"max_kept":null,"created_at":5}}"#);
    let rows = format!(
        "INSERT INTO accounts (id, name, record) VALUES ('{id}', 'team', '{record}');
         INSERT INTO reviews (sandbox_id) VALUES ('{id}')"
    );
    old.execute_batch(&rows).unwrap();

    let found = Store::open(&path).unwrap().write(|tx| Ok((tx.accounts()?, tx.take_reviews(None)?))).await;
    let account = Account {
        id: id.into(),
        name: "team".into(),
        max_running: Some(3),
        max_kept: None,
        created_at: Timestamp(5),
    };
    assert_eq!(found, Ok((vec![account], vec![id.into()])));
}
