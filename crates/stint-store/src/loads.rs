//! The history of what sandboxes used.

use stint_core::load::{Load, Tier, bucket};
use stint_core::meter::Reading;
use stint_core::time::millis;
use stint_core::{SandboxId, Timestamp};

use crate::sql::Result;
use crate::{Tx, values};

impl Tx<'_> {
    /// Adds to the tier's bucket that starts `at`.
    pub fn add_load(&self, tier: Tier, at: Timestamp, sandbox: SandboxId, load: Load) -> Result<()> {
        self.execute(
            "INSERT INTO loads AS l VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (step_ms, at, sandbox_id) DO UPDATE SET
                 samples = l.samples + $4, running_ms = l.running_ms + $5, cpu_us = l.cpu_us + $6,
                 peak_millicores = CASE WHEN l.peak_millicores > $7 THEN l.peak_millicores ELSE $7 END,
                 memory_sum_bytes = l.memory_sum_bytes + $8,
                 peak_memory_bytes = CASE WHEN l.peak_memory_bytes > $9 THEN l.peak_memory_bytes ELSE $9 END",
            values![
                millis(tier.step),
                at,
                sandbox,
                load.samples,
                load.used.running_ms,
                load.used.cpu_us,
                load.peak_millicores,
                load.memory_sum_bytes,
                load.peak_memory_bytes,
            ],
        )
    }

    /// One sandbox's buckets, each looked up by its time.
    pub fn loads(
        &self,
        tier: Tier,
        sandbox: SandboxId,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Vec<(Timestamp, Load)>> {
        self.all(
            "WITH RECURSIVE times (at) AS
                 (SELECT CAST($1 AS BIGINT) UNION ALL SELECT at + $3 FROM times WHERE at + $3 <= $2)
             SELECT l.at, samples, running_ms, cpu_us, peak_millicores, memory_sum_bytes, peak_memory_bytes
             FROM times CROSS JOIN loads l WHERE step_ms = $3 AND l.at = times.at AND sandbox_id = $4",
            values![bucket(since, tier.step), until, millis(tier.step), sandbox],
            |row| {
                let load = Load {
                    samples: row.get(1)?,
                    used: Reading { running_ms: row.get(2)?, cpu_us: row.get(3)? },
                    peak_millicores: row.get(4)?,
                    memory_sum_bytes: row.get(5)?,
                    peak_memory_bytes: row.get(6)?,
                };
                Ok((row.get(0)?, load))
            },
        )
    }

    /// Removes a tier's oldest bucket if it is past its time, and says whether it was.
    pub fn expire_loads(&self, tier: Tier, now: Timestamp) -> Result<bool> {
        let step = millis(tier.step);
        let oldest: Option<Timestamp> =
            self.one("SELECT MIN(at) FROM loads WHERE step_ms = $1", values![step], |row| row.get(0))?;
        let Some(at) = oldest.filter(|at| *at + tier.step + tier.kept < now) else { return Ok(false) };
        self.execute("DELETE FROM loads WHERE step_ms = $1 AND at = $2", values![step, at]).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use stint_core::load::FINE;
    use stint_core::time::MINUTE;

    use super::*;
    use crate::sqlite::Database;

    #[test]
    fn buckets_add_up_per_sandbox_and_expire() {
        let database = Database::in_memory().unwrap();
        let tx = Tx(&database);
        let [ours, other] = ["1", "2"].map(|digit| digit.repeat(32).parse::<SandboxId>().unwrap());
        let (first, later) = (Timestamp(0), Timestamp(0) + MINUTE);
        let sample = |size| Load::sample(Reading { running_ms: 5, cpu_us: size }, size);
        for (at, sandbox, size) in [(first, ours, 90), (first, ours, 10), (first, other, 7), (later, ours, 5)]
        {
            tx.add_load(FINE, at, sandbox, sample(size)).unwrap();
        }
        let mut both = sample(90);
        both.add(sample(10));
        assert_eq!(tx.loads(FINE, ours, first, later).unwrap(), [(first, both), (later, sample(5))]);

        assert!(tx.expire_loads(FINE, later + FINE.kept).unwrap());
        assert!(!tx.expire_loads(FINE, later + FINE.kept).unwrap());
        assert_eq!(tx.loads(FINE, ours, first, later).unwrap(), [(later, sample(5))]);
    }
}
