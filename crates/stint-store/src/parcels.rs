//! What is in the object store. An object is recorded before it is written, and forgotten after it is deleted.

use stint_core::Timestamp;
use stint_core::cluster::HostId;
use stint_core::stored::Stored;
use stint_wire::parcel::Subject;

use crate::sql::Result;
use crate::{Tx, values};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parcel {
    pub subject: Subject,
    /// Its name in the object store.
    pub object: String,
    pub sha256: String,
}

impl Tx<'_> {
    /// The object is deleted at `deadline`, unless [`Tx::keep_parcel`] comes first.
    pub fn begin_parcel(&self, subject: &Subject, object: &str, deadline: Timestamp) -> Result<()> {
        self.execute(
            "INSERT INTO parcels (object, kind, subject, doomed_at) VALUES ($1, $2, $3, $4)",
            values![object, subject.kind(), subject.id(), deadline],
        )
    }

    /// Makes it the subject's current one, unless it has one or this is too late. Says whether it has one now.
    pub fn keep_parcel(&self, Parcel { subject, object, sha256 }: &Parcel, now: Timestamp) -> Result<bool> {
        if self.parcel(subject)?.is_some() {
            return self.doom_object(object).map(|()| true);
        }
        let keep = "UPDATE parcels SET sha256 = $2, doomed_at = NULL WHERE object = $1 AND doomed_at > $3 RETURNING kind";
        Ok(self.first(keep, values![object.as_str(), sha256.as_str(), now], |_| Ok(()))?.is_some())
    }

    pub fn parcel(&self, subject: &Subject) -> Result<Option<Parcel>> {
        self.first(
            "SELECT object, sha256 FROM parcels WHERE kind = $1 AND subject = $2 AND doomed_at IS NULL",
            values![subject.kind(), subject.id()],
            |row| Ok(Parcel { subject: subject.clone(), object: row.get(0)?, sha256: row.get(1)? }),
        )
    }

    pub(crate) fn doom_parcel(&self, subject: &Subject) -> Result<()> {
        self.execute(
            "UPDATE parcels SET doomed_at = 0 WHERE kind = $1 AND subject = $2 AND doomed_at IS NULL",
            values![subject.kind(), subject.id()],
        )
    }

    /// Gives up an upload. One that was kept after all stays.
    pub fn doom_object(&self, object: &str) -> Result<()> {
        self.execute(
            "UPDATE parcels SET doomed_at = 0 WHERE object = $1 AND doomed_at IS NOT NULL",
            values![object],
        )
    }

    /// The stored images that no record, snapshot or sandbox needs.
    pub fn unneeded_images(&self) -> Result<Vec<String>> {
        self.all(
            "SELECT subject FROM parcels WHERE kind = 'image' AND doomed_at IS NULL
                 AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE gone = 0 AND image_id = subject)
                 AND NOT EXISTS (SELECT 1 FROM stored WHERE gone = 0 AND image_id = subject)
                 AND NOT EXISTS (SELECT 1 FROM stored WHERE gone = 0 AND host_id = subject) ORDER BY subject",
            &[],
            |row| row.get(0),
        )
    }

    pub fn doom_image(&self, image: String) -> Result<()> {
        self.doom_parcel(&Subject::Image(image))
    }

    pub fn doomed_objects(&self, now: Timestamp, limit: u32) -> Result<Vec<String>> {
        let query = "SELECT object FROM parcels WHERE doomed_at <= $1 ORDER BY doomed_at, object LIMIT $2";
        self.all(query, values![now, limit], |row| row.get(0))
    }

    pub fn forget_object(&self, object: &str) -> Result<()> {
        self.execute("DELETE FROM parcels WHERE object = $1", values![object])
    }

    /// A host's snapshots and images that are not yet in the object store, oldest first.
    pub fn awaiting_upload(&self, host: HostId, limit: u32) -> Result<Vec<Stored>> {
        let query = "SELECT record FROM stored WHERE gone = 0 AND home = $1 AND awaits_upload = 1 ORDER BY seq LIMIT $2";
        self.all(query, values![host, limit], |row| row.record(0))
    }
}
