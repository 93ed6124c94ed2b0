//! A private PostgreSQL cluster, and an engine for it.

use std::cell::RefCell;
use std::error::Error;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use postgres::types::{FromSql, ToSql, Type};
use postgres::{Client, NoTls};
use stint_store::sql::{Connection, Result, Row, Value};
use stint_store::{Engine, Job, StoreError, Tx};
use tempfile::TempDir;

/// It listens only on a socket in its own directory, and ends when dropped.
pub struct Cluster {
    programs: PathBuf,
    directory: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs =
            versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
        let programs = programs.max().expect("PostgreSQL is missing: run `scripts/setup postgres`");
        let cluster = Self { programs, directory: tempfile::tempdir_in("/tmp").unwrap() };
        let home = cluster.directory.path();
        // PostgreSQL refuses to run as root.
        if home.metadata().unwrap().uid() == 0 {
            assert!(Command::new("chown").arg("postgres:").arg(home).status().unwrap().success());
        }
        let options = format!("-c listen_addresses= -c fsync=off -k {}", home.display());
        cluster.run("initdb", &["--auth=trust", "--username=stint", "--encoding=UTF8", "--no-sync"]).unwrap();
        cluster.run("pg_ctl", &["start", "--log=log", "-o", &options]).unwrap();
        cluster
    }

    fn run(&self, program: &str, arguments: &[&str]) -> std::result::Result<(), String> {
        let home = self.directory.path();
        let owner = home.metadata().unwrap();
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).args(["-D", "data"]).env_clear().current_dir(home);
        let done = command.uid(owner.uid()).gid(owner.gid()).output().unwrap();
        done.status.success().then_some(()).ok_or_else(|| format!("{program}: {done:?}"))
    }

    pub fn engine(&self) -> Arc<dyn Engine> {
        let mut config = Client::configure();
        let client = config.host_path(self.directory.path()).user("stint").dbname("postgres").connect(NoTls);
        Arc::new(Postgres(Arc::new(Mutex::new(Session(RefCell::new(client.unwrap()))))))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}

/// One connection, so its transactions run one after another.
struct Postgres(Arc<Mutex<Session>>);

impl Postgres {
    async fn transaction(&self, begin: &'static str, job: Job) -> Result<()> {
        let session = self.0.clone();
        let run = tokio::task::spawn_blocking(move || {
            let session = session.lock();
            session.script(begin)?;
            session.script(if job(&Tx(&*session)) { "COMMIT" } else { "ROLLBACK" })
        });
        run.await.unwrap()
    }
}

#[async_trait::async_trait]
impl Engine for Postgres {
    async fn write(&self, job: Job) -> Result<()> {
        self.transaction("BEGIN ISOLATION LEVEL SERIALIZABLE", job).await
    }

    async fn read(&self, job: Job) -> Result<()> {
        self.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", job).await
    }
}

struct Session(RefCell<Client>);

fn failed(sql: &str, error: &postgres::Error) -> StoreError {
    StoreError::Database(format!("{error:?} in `{sql}`"))
}

impl Connection for Session {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let typed = parameters.iter().map(|parameter| -> (&(dyn ToSql + Sync), Type) {
            match parameter {
                Value::Null => (&None::<&str>, Type::UNKNOWN),
                Value::Integer(number) => (number, Type::INT8),
                Value::Text(text) => (text, Type::TEXT),
            }
        });
        let read = |row: &postgres::Row| (0..row.len()).map(|column| row.get::<_, Cell>(column).0).collect();
        let rows = self.0.borrow_mut().query_typed(sql, &typed.collect::<Vec<_>>());
        Ok(rows.map_err(|error| failed(sql, &error))?.iter().map(read).map(Row).collect())
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.0.borrow_mut().batch_execute(sql).map_err(|error| failed(sql, &error))
    }
}

struct Cell(Value);

type Parsed = std::result::Result<Cell, Box<dyn Error + Sync + Send>>;

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Parsed {
        Ok(Self(match *kind {
            Type::INT4 => Value::Integer(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Value::Integer(i64::from_sql(kind, raw)?),
            Type::NUMERIC => Value::Integer(whole_number(raw)),
            _ => Value::Text(String::from_sql(kind, raw)?),
        }))
    }

    fn from_sql_null(_: &Type) -> Parsed {
        Ok(Self(Value::Null))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT4, Type::INT8, Type::NUMERIC, Type::TEXT].contains(kind)
    }
}

/// A sum comes as a NUMERIC: four words of header, then digits in base 10,000 without the trailing zeros.
fn whole_number(raw: &[u8]) -> i64 {
    let words: Vec<i64> = raw.chunks(2).map(|word| i16::from_be_bytes([word[0], word[1]]).into()).collect();
    let [_, weight, sign, 0, digits @ ..] = words.as_slice() else { panic!("a fraction") };
    let digit = |place: usize| digits.get(place).copied().unwrap_or(0);
    let size = (0..=usize::try_from(*weight).unwrap()).fold(0, |size, place| size * 10_000 + digit(place));
    if *sign == 0 { size } else { -size }
}
