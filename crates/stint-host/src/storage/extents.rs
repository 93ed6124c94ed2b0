//! Sets of the pool's physical bytes.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;

use crate::sys;

/// Sorted, and no two touch.
#[derive(Debug, Clone, Default)]
pub struct Extents(Vec<Range<u64>>);

impl Extents {
    /// What the files beneath a directory hold. One that vanishes meanwhile holds nothing.
    pub fn beneath(directory: &Path) -> io::Result<Self> {
        let mut ranges = Vec::new();
        collect(directory, &mut ranges)?;
        Ok(ranges.into_iter().collect())
    }

    pub fn bytes(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for Range { mut start, end } in self.ranges() {
            let first = other.0.partition_point(|cut| cut.end <= start);
            for cut in other.0[first..].iter().take_while(|cut| cut.start < end) {
                left.push(start..cut.start);
                start = cut.end;
            }
            left.push(start..end);
        }
        left.into_iter().collect()
    }
}

impl FromIterator<Range<u64>> for Extents {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        // The stable sort merges runs that are sorted already in linear time.
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        ranges.shrink_to_fit();
        Self(ranges)
    }
}

fn collect(directory: &Path, ranges: &mut Vec<Range<u64>>) -> io::Result<()> {
    fs::read_dir(directory)?.try_for_each(|entry| {
        let entry = entry?;
        crate::error::unless_absent(if entry.file_type()?.is_dir() {
            collect(&entry.path(), ranges)
        } else {
            File::open(entry.path()).and_then(|file| sys::physical_extents(file.as_fd(), ranges))
        })
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ranges() -> impl Strategy<Value = Vec<Range<u64>>> {
        prop::collection::vec(
            (0..100_u64, 0..20_u64).prop_map(|(start, length)| start..start + length),
            0..12,
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn extents_behave_as_sets_of_bytes(ours in ranges(), theirs in ranges()) {
            let set = |ranges: &[Range<u64>]| ranges.iter().cloned().flatten().collect::<BTreeSet<_>>();
            let expected: Vec<_> = set(&ours).difference(&set(&theirs)).copied().collect();
            let left = Extents::from_iter(ours).without(&Extents::from_iter(theirs));
            prop_assert_eq!(left.bytes(), expected.len() as u64);
            prop_assert_eq!(left.ranges().flatten().collect::<Vec<_>>(), expected);
        }
    }
}
