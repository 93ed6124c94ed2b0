//! The stand-in addresses of the names that a sandbox has looked up.
//!
//! A guest may keep an address for as long as it likes, so each is appended to a file before it is given out.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stint_core::network::Name;

use crate::store;

/// Beyond this, the name unused for longest is forgotten.
const MOST_NAMES: usize = 4096;
const FIRST: Ipv4Addr = Ipv4Addr::new(198, 19, 128, 1);
const LAST: Ipv4Addr = Ipv4Addr::new(198, 19, 254, 254);
const HEADING: &str = "names 1";

struct Entry {
    stand_in: Ipv4Addr,
    used: u64,
    real: Option<(Vec<Ipv4Addr>, Instant)>,
}

pub struct Names {
    path: PathBuf,
    entries: HashMap<Name, Entry>,
    by_stand_in: HashMap<Ipv4Addr, Name>,
    /// Addresses are given out in turn, so that a forgotten one stays unused for long.
    latest: Ipv4Addr,
    clock: u64,
    /// Lines in the file. Absent until this process has written it whole.
    lines: Option<usize>,
}

impl Names {
    pub fn load(path: PathBuf) -> Self {
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        // A fork remembers its source's addresses. Starting elsewhere keeps those from leading to other names.
        let offset = RandomState::new().hash_one(&path) % u64::from(LAST.to_bits() - FIRST.to_bits());
        let latest = Ipv4Addr::from_bits(FIRST.to_bits() + u32::try_from(offset).unwrap_or(0));
        let mut names = Self {
            path,
            entries: HashMap::new(),
            by_stand_in: HashMap::new(),
            latest,
            clock: 0,
            lines: None,
        };
        for line in text.strip_prefix(HEADING).unwrap_or_default().split_inclusive('\n') {
            if let Some((address, name)) = line.strip_suffix('\n').and_then(|line| line.split_once(' '))
                && let (Ok(address), Some(name)) = (address.parse(), Name::parse(name))
            {
                names.insert(name, address);
            }
        }
        names
    }

    pub fn name_of(&mut self, stand_in: Ipv4Addr) -> Option<Name> {
        let name = self.by_stand_in.get(&stand_in)?.clone();
        self.touch(&name).map(|_| name)
    }

    pub fn stand_in(&mut self, name: &Name) -> io::Result<Ipv4Addr> {
        if let Some(known) = self.touch(name) {
            return Ok(known);
        }
        let mut address = self.latest;
        while address == self.latest || self.by_stand_in.contains_key(&address) {
            address = if address >= LAST { FIRST } else { Ipv4Addr::from_bits(address.to_bits() + 1) };
        }
        self.append(&format!("{address} {name}\n"))?;
        if self.entries.len() >= MOST_NAMES {
            let oldest = self.entries.values().min_by_key(|entry| entry.used).map(|entry| entry.stand_in);
            oldest
                .and_then(|oldest| self.by_stand_in.remove(&oldest))
                .and_then(|name| self.entries.remove(&name));
        }
        self.insert(name.clone(), address);
        Ok(address)
    }

    pub fn cached(&self, name: &Name) -> Option<Vec<Ipv4Addr>> {
        let (addresses, until) = self.entries.get(name)?.real.as_ref()?;
        (Instant::now() < *until).then(|| addresses.clone())
    }

    pub fn cache(&mut self, name: &Name, addresses: Vec<Ipv4Addr>, ttl: Duration) -> io::Result<()> {
        self.stand_in(name)?;
        self.entries
            .entry(name.clone())
            .and_modify(|entry| entry.real = Some((addresses, Instant::now() + ttl)));
        Ok(())
    }

    fn touch(&mut self, name: &Name) -> Option<Ipv4Addr> {
        let entry = self.entries.get_mut(name)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(entry.stand_in)
    }

    fn insert(&mut self, name: Name, stand_in: Ipv4Addr) {
        (self.clock, self.latest) = (self.clock + 1, stand_in);
        // The file may still hold what was forgotten.
        self.by_stand_in.insert(stand_in, name.clone()).and_then(|earlier| self.entries.remove(&earlier));
        let earlier = self.entries.insert(name, Entry { stand_in, used: self.clock, real: None });
        earlier.and_then(|earlier| self.by_stand_in.remove(&earlier.stand_in));
    }

    fn append(&mut self, line: &str) -> io::Result<()> {
        self.lines = Some(match self.lines.take().filter(|lines| *lines < 2 * MOST_NAMES) {
            Some(lines) => store::private()
                .append(true)
                .open(&self.path)?
                .write_all(line.as_bytes())
                .map(|()| lines + 1)?,
            None => self.rewrite(line)?,
        });
        Ok(())
    }

    fn rewrite(&mut self, last_line: &str) -> io::Result<usize> {
        let mut kept: Vec<_> = self.entries.drain().collect();
        kept.sort_by_key(|(_, entry)| entry.used);
        for (_, forgotten) in kept.drain(..kept.len().saturating_sub(MOST_NAMES)) {
            self.by_stand_in.remove(&forgotten.stand_in);
        }
        let lines: Vec<_> = kept.iter().map(|(name, entry)| format!("{} {name}\n", entry.stand_in)).collect();
        self.entries.extend(kept);
        store::replace(&self.path, format!("{HEADING}\n{}{last_line}", lines.concat()).as_bytes())?;
        Ok(lines.len() + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_is_bounded_and_spares_one_in_use() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("names");
        let name = |number: usize| Name::parse(&format!("{number}.test")).unwrap();
        let mut names = Names::load(path.clone());
        let [kept, idle] = [0, 1].map(|number| names.stand_in(&name(number)).unwrap());
        for number in 2..MOST_NAMES + 50 {
            assert_ne!(names.stand_in(&name(number)).unwrap(), idle);
            assert_eq!(names.name_of(kept), Some(name(0)));
        }
        assert_eq!((names.entries.len(), names.name_of(idle)), (MOST_NAMES, None));

        let mut reloaded = Names::load(path);
        assert!(
            names.by_stand_in.iter().all(|(address, name)| reloaded.name_of(*address).as_ref() == Some(name))
        );
        assert!(!names.by_stand_in.contains_key(&reloaded.stand_in(&name(usize::MAX)).unwrap()));
        assert_eq!(reloaded.entries.len(), MOST_NAMES);
    }
}
