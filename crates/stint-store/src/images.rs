//! Custom images, their build logs, and the logins that pulls use.

use stint_core::image::{Image, ImageId, LogLine, Login, State};
use stint_core::key::Key;
use stint_core::{AccountId, KeyId, Timestamp};

use crate::sql::{Query, Result, record};
use crate::{Page, Tx, values};

#[derive(Debug, Clone)]
pub struct ImageFilter {
    pub name: Option<String>,
    /// Without one, all but the deleted.
    pub state: Option<State>,
    pub cursor: Option<i64>,
    pub limit: u32,
}

impl Tx<'_> {
    pub fn image(&self, id: ImageId) -> Result<Option<Image>> {
        self.first("SELECT record FROM images WHERE id = $1", values![id], |row| row.record(0))
    }

    pub fn save_image(&self, image: &Image) -> Result<()> {
        let Image { id, account, key, name, version, state, .. } = image;
        self.execute(
            "INSERT INTO images (id, account_id, key_id, name, version, state, record, ended_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             ON CONFLICT (id) DO UPDATE SET state = $6, record = $7, ended_at = $8",
            values![
                *id,
                *account,
                *key,
                name.clone(),
                *version,
                state.name(),
                record(image)?,
                image.ended_at
            ],
        )
    }

    /// Those that are not deleted.
    pub fn images_named(&self, key: KeyId, name: &str) -> Result<Vec<Image>> {
        let query = "SELECT record FROM images WHERE key_id = $1 AND name = $2 AND state <> 'deleted'";
        self.all(query, values![key, name], |row| row.record(0))
    }

    /// A deleted version's number is not given again.
    pub fn next_image_version(&self, key: KeyId, name: &str) -> Result<u32> {
        let query = "SELECT COALESCE(MAX(version), 0) + 1 FROM images WHERE key_id = $1 AND name = $2";
        self.one(query, values![key, name], |row| row.get(0))
    }

    pub fn images_in(&self, state: State) -> Result<Vec<Image>> {
        self.all("SELECT record FROM images WHERE state = $1", values![state.name()], |row| row.record(0))
    }

    pub fn images_ended_since(&self, since: Timestamp) -> Result<Vec<Image>> {
        self.all("SELECT record FROM images WHERE ended_at > $1", values![since], |row| row.record(0))
    }

    /// Ready ones whose stored resource has expired, or went with its key.
    pub fn images_without_files(&self) -> Result<Vec<Image>> {
        let query = "SELECT i.record FROM images i JOIN stored s ON s.id = i.id WHERE i.state = 'ready'
                     AND (s.gone = 1 OR s.state = 'deleting')";
        self.all(query, &[], |row| row.record(0))
    }

    pub fn count_images(&self, account: AccountId, state: State) -> Result<u32> {
        let query = "SELECT COUNT(*) FROM images WHERE account_id = $1 AND state = $2";
        self.one(query, values![account, state.name()], |row| row.get(0))
    }

    /// Newest first.
    pub fn list_images(&self, viewer: &Key, filter: ImageFilter) -> Result<Page<Image>> {
        let mut query =
            Query::new("SELECT seq, record FROM images WHERE account_id = ?", values![viewer.account]);
        query.push_some(" AND key_id = ?", viewer.only_own());
        query.push_some(" AND name = ?", filter.name);
        match filter.state {
            Some(state) => query.push(" AND state = ?", values![state.name()]),
            None => query.push(" AND state <> 'deleted'", &[]),
        }
        query.push_some(" AND seq < ?", filter.cursor);
        query.push(" ORDER BY seq DESC", &[]);
        self.page(query, filter.limit, |row| row.record(1))
    }

    pub fn append_image_log(&self, id: ImageId, line: &LogLine) -> Result<()> {
        let query = "INSERT INTO image_logs (image_id, seq, record) VALUES ($1, $2, $3)";
        self.execute(query, values![id, line.seq, record(line)?])
    }

    pub fn image_log(&self, id: ImageId, after: u32) -> Result<Vec<LogLine>> {
        let query = "SELECT record FROM image_logs WHERE image_id = $1 AND seq > $2 ORDER BY seq";
        self.all(query, values![id, after], |row| row.record(0))
    }

    pub fn delete_image_log(&self, id: ImageId) -> Result<()> {
        self.execute("DELETE FROM image_logs WHERE image_id = $1", values![id])
    }

    pub fn logins(&self, key: KeyId) -> Result<Vec<Login>> {
        let query = "SELECT record FROM registry_logins WHERE key_id = $1 ORDER BY registry";
        self.all(query, values![key], |row| row.record(0))
    }

    pub fn insert_login(&self, key: KeyId, login: &Login) -> Result<()> {
        let query = "INSERT INTO registry_logins (key_id, registry, record) VALUES ($1, $2, $3)";
        self.execute(query, values![key, login.registry.as_str(), record(login)?])
    }

    pub fn delete_login(&self, key: KeyId, registry: &str) -> Result<bool> {
        let query = "DELETE FROM registry_logins WHERE key_id = $1 AND registry = $2 RETURNING registry";
        Ok(self.first(query, values![key, registry], |_| Ok(()))?.is_some())
    }
}
