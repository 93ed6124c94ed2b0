//! Makes equal pages of saved memories share their blocks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::manifest::PAGES_PREFIX;
use crate::error::{Context, Result};
use crate::sys;

/// The CRC-32 of every page, file after file in the order of their names. The kernel
/// compares the pages themselves, so a wrong entry does no harm.
const INDEX: &str = "page-index-v1";
const PAGE: usize = 4096;
const PAGE_BYTES: u64 = PAGE as u64;
const MOST_OLDER_MEMORIES: usize = 8;
/// Takes about 50 MiB, and covers 8 GiB.
const MOST_PAGES_INDEXED: usize = 2 << 20;
/// Shorter runs would save little, and make restoring read in small pieces.
const SHORTEST_RUN: usize = 4;
/// The kernel locks both files for one run.
const LONGEST_RUN: usize = 1024;

struct Pages {
    path: PathBuf,
    hashes: Vec<u32>,
}

/// A file among the older ones, and a page of it.
type Place = (usize, usize);

#[derive(Debug, PartialEq)]
struct Run {
    from: Place,
    to: usize,
    pages: usize,
}

/// Shares with the first few of `older` that have been through this, so the likeliest should come first.
/// Any of them may be removed meanwhile.
pub fn share(directory: &Path, older: &[PathBuf]) -> Result<()> {
    let older = older.iter().filter_map(|directory| indexed(directory).ok()).take(MOST_OLDER_MEMORIES);
    let mut room = MOST_PAGES_INDEXED;
    let older: Vec<Pages> = older
        .flatten()
        .map_while(|mut pages| {
            (room > 0).then(|| {
                pages.hashes.truncate(room);
                room -= pages.hashes.len();
                pages
            })
        })
        .collect();
    share_with(directory, &older).to("share a snapshot's pages")
}

fn share_with(directory: &Path, older: &[Pages]) -> io::Result<()> {
    let places = places(older);
    let (mut index, mut buffer) = (Vec::new(), Vec::new());
    for path in page_files(directory)? {
        let file = File::open(&path)?;
        let hashes = hash_pages(&file)?;
        for Run { from, to, pages } in runs(&hashes, older, &places) {
            let bytes = |pages: usize| pages as u64 * PAGE_BYTES;
            match File::open(&older[from.0].path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                source => {
                    // The kernel would fetch what it compares a page at a time.
                    let source = source?;
                    buffer.resize(pages * PAGE, 0);
                    source.read_exact_at(&mut buffer, bytes(from.1))?;
                    sys::dedupe(source.as_fd(), bytes(from.1), file.as_fd(), bytes(to), bytes(pages))?;
                }
            }
        }
        index.extend(hashes.iter().flat_map(|hash| hash.to_le_bytes()));
    }
    let mut file = File::create(directory.join(INDEX))?;
    file.write_all(&index).and_then(|()| file.sync_all())
}

fn places(older: &[Pages]) -> HashMap<u32, (u32, u32)> {
    let mut places = HashMap::new();
    for (file, pages) in (0..).zip(older) {
        for (page, hash) in (0..).zip(&pages.hashes) {
            places.entry(*hash).or_insert((file, page));
        }
    }
    places
}

/// Each run goes on from where the last one ended if it can, so that repeated pages stay in long runs.
fn runs(hashes: &[u32], older: &[Pages], places: &HashMap<u32, (u32, u32)>) -> Vec<Run> {
    let (mut runs, mut to) = (Vec::new(), 0);
    let mut next: Option<Place> = None;
    while to < hashes.len() {
        let found = places.get(&hashes[to]).map(|(file, page)| (*file as usize, *page as usize));
        let run_from = |from: Place| {
            let source = older[from.0].hashes.get(from.1..).unwrap_or_default();
            let pages = hashes[to..].iter().zip(source).take(LONGEST_RUN).take_while(|(a, b)| a == b).count();
            Some(Run { from, to, pages }).filter(|_| pages >= SHORTEST_RUN)
        };
        let run = next.and_then(run_from).or_else(|| found.and_then(run_from));
        let step = run.as_ref().map_or(1, |run| run.pages);
        next = run.as_ref().map(|run| run.from).or(next).map(|(file, page)| (file, page + step));
        to += step;
        runs.extend(run);
    }
    runs
}

pub fn page_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(PAGES_PREFIX.as_bytes()) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn hash_pages(file: &File) -> io::Result<Vec<u32>> {
    let mut reader = BufReader::with_capacity(256 << 10, file);
    let mut page = [0; PAGE];
    let hash_next = |_| reader.read_exact(&mut page).map(|()| crc32fast::hash(&page));
    (0..file.metadata()?.len() / PAGE_BYTES).map(hash_next).collect()
}

fn indexed(directory: &Path) -> io::Result<Vec<Pages>> {
    let index = fs::read(directory.join(INDEX))?;
    let mut hashes = index.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let take_pages = |path: PathBuf| {
        let count = usize::try_from(fs::metadata(&path)?.len() / PAGE_BYTES).map_err(io::Error::other)?;
        Ok(Pages { path, hashes: hashes.by_ref().take(count).collect() })
    };
    page_files(directory)?.into_iter().map(take_pages).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn runs_against(hashes: &[u32], older: &[u32]) -> Vec<Run> {
        let older = [Pages { path: PathBuf::new(), hashes: older.to_vec() }];
        runs(hashes, &older, &places(&older))
    }

    #[test]
    fn moved_and_repeated_pages_are_shared_in_long_runs() {
        let older: Vec<u32> = (1..=100).chain([0; 2000]).collect();
        let newer: Vec<u32> = [777, 778].into_iter().chain(older.clone()).collect();
        let lengths: Vec<_> = runs_against(&newer, &older).iter().map(|run| (run.to, run.pages)).collect();
        assert_eq!(lengths, [(2, 1024), (1026, 1024), (2050, 52)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn runs_are_equal_and_do_not_overlap(
            newer in prop::collection::vec(0..2_u32, 0..200),
            older in prop::collection::vec(0..2_u32, 0..200),
        ) {
            let mut end = 0;
            for Run { from: (_, from), to, pages } in runs_against(&newer, &older) {
                prop_assert!(to >= end && pages >= SHORTEST_RUN);
                prop_assert_eq!(&newer[to..to + pages], &older[from..from + pages]);
                end = to + pages;
            }
        }
    }
}
