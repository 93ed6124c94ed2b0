//! A private PostgreSQL server.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use stint_store::Engine;
use stint_store::postgres::Postgres;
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

    /// Each has connections of its own, as another host would.
    pub fn engine(&self) -> Arc<dyn Engine> {
        let url = format!("postgres://stint@/postgres?host={}", self.directory.path().display());
        Arc::new(Postgres::new(url.parse().unwrap()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}
