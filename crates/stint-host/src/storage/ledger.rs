//! Which snapshot of a group pays for each block: the oldest that holds it.

use std::io;

use super::extents::Extents;

/// Keeps only the blocks that each snapshot pays for, so it is no larger than the group's distinct extents.
#[derive(Default)]
pub struct Ledger {
    /// When each was taken, and its id. Oldest first.
    members: Vec<(u64, String)>,
    /// Of the first so many members.
    shares: Vec<Share>,
}

pub struct Share {
    pub stored_bytes: u64,
    pub metered_bytes: u64,
    paid_for: Extents,
}

impl Ledger {
    pub fn insert(&mut self, taken_at: u64, id: &str) {
        let member = (taken_at, id.to_owned());
        if let Err(index) = self.members.binary_search(&member) {
            self.members.insert(index, member);
            self.shares.truncate(index);
        }
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(index) = self.forget_share(id) {
            self.members.remove(index);
        }
    }

    /// Has a snapshot, and all after it, measured again. Returns its place.
    pub fn forget_share(&mut self, id: &str) -> Option<usize> {
        let index = self.ids().position(|member| member == id)?;
        self.shares.truncate(index);
        Some(index)
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|(_, id)| id.as_str())
    }

    /// Measures the snapshots that need it. Nobody pays for the blocks that `free` gives.
    pub fn shares(
        &mut self,
        free: impl FnOnce() -> io::Result<Extents>,
        measure: impl Fn(&str) -> io::Result<Extents>,
    ) -> io::Result<impl Iterator<Item = (&str, &Share)>> {
        if self.shares.len() < self.members.len() {
            let paid_for = self.shares.iter().flat_map(|share| share.paid_for.ranges());
            let mut counted: Extents = free()?.ranges().chain(paid_for).collect();
            for (_, id) in &self.members[self.shares.len()..] {
                let held = measure(id)?;
                let paid_for = held.without(&counted);
                counted = counted.ranges().chain(paid_for.ranges()).collect();
                self.shares.push(Share {
                    stored_bytes: held.bytes(),
                    metered_bytes: paid_for.bytes(),
                    paid_for,
                });
            }
        }
        Ok(self.ids().zip(&self.shares))
    }
}

#[cfg(test)]
mod tests {
    use std::iter::once;

    use super::*;

    fn bill(ledger: &mut Ledger) -> Vec<u64> {
        let measure = |id: &str| {
            let end = match id {
                "old" => 100,
                "middle" => 110,
                _ => 130,
            };
            Ok(once(0..end).collect())
        };
        let shares = ledger.shares(|| Ok(once(0..5).collect()), measure).unwrap();
        shares.map(|(_, share)| share.metered_bytes).collect()
    }

    #[test]
    fn the_oldest_holder_pays_whatever_the_order_of_events() {
        let mut ledger = Ledger::default();
        ledger.insert(1, "old");
        ledger.insert(3, "new");
        assert_eq!(bill(&mut ledger), [95, 30]);
        ledger.insert(2, "middle");
        ledger.insert(2, "middle");
        assert_eq!(bill(&mut ledger), [95, 10, 20]);
        ledger.remove("old");
        assert_eq!(bill(&mut ledger), [105, 20]);
    }
}
