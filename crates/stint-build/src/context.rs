//! The files that a `COPY` can name: a build's context, less what its `.dockerignore` leaves out.

use stint_wire::image::{LONE, TREE};

use crate::budget::Budget;
use crate::spool::{Files, Member, clean};
use crate::{Result, failed};

const MAX_RULES: usize = 2000;
const MAX_PATH_DEPTH: usize = 128;
const MAX_PATH_BYTES: usize = 4096;
/// What a file takes in a copy's list, besides its name.
const FOUND_BYTES: usize = 256;

/// The path itself, and each directory above it.
fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end]).chain([path])
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '\\'])
}

/// The work of trying a pattern on every prefix of a path.
fn cost(pattern: &str, path: &str) -> usize {
    let per_character = |prefix: &str| if is_glob(pattern) { prefix.len() + 8 } else { 2 };
    path.len() + prefixes(path).map(|prefix| (pattern.len() + 8) * per_character(prefix)).sum::<usize>()
}

/// Braces and a leading `!` are plain characters in Docker's patterns.
fn matches(pattern: &str, path: &str) -> bool {
    if !is_glob(pattern) {
        return pattern == path;
    }
    let pattern = pattern.replace('{', "\\{").replace('}', "\\}");
    fast_glob::glob_match(if pattern.starts_with('!') { format!("\\{pattern}") } else { pattern }, path)
}

/// Patterns, each with whether it is an exception. The last that matches decides.
pub struct Dockerignore(Vec<(bool, String)>);

impl Dockerignore {
    pub fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
        let rules = lines.filter(|line| !line.starts_with('#')).map(|line| {
            line.strip_prefix('!').map_or((false, clean(line)), |rest| (true, clean(rest.trim())))
        });
        Self(rules.filter(|(_, pattern)| !pattern.is_empty()).collect())
    }

    pub fn excludes(&self, path: &str) -> bool {
        let deciding =
            self.0.iter().rfind(|(_, pattern)| prefixes(path).any(|prefix| matches(pattern, prefix)));
        deciding.is_some_and(|(is_exception, _)| !is_exception)
    }

    /// The files that it leaves.
    pub(crate) fn filter(&self, files: Files, budget: &Budget) -> Result<Files> {
        if self.0.len() > MAX_RULES {
            return Err(failed(format!(
                ".dockerignore has more than {MAX_RULES} rules; join some with wildcards"
            )));
        }
        let mut kept = Files::new();
        for (path, member) in files {
            if path.len() > MAX_PATH_BYTES || prefixes(&path).count() > MAX_PATH_DEPTH {
                return Err(failed(format!(
                    "The path that begins {:?} has more than {MAX_PATH_DEPTH} levels or {MAX_PATH_BYTES} bytes; leave it out of the context",
                    format!("{path:.80}")
                )));
            }
            self.0.iter().try_for_each(|(_, pattern)| budget.work(cost(pattern, &path)))?;
            if !self.excludes(&path) {
                kept.insert(path, member);
            }
        }
        Ok(kept)
    }

    pub fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(is_exception, _)| *is_exception)
    }
}

pub enum Found {
    /// By its own name, without its directory.
    File(String, Member),
    /// By its path beneath a directory that was named.
    Beneath(String, Member),
}

pub fn find(files: &Files, source: &str, budget: &Budget) -> Result<Vec<Found>> {
    let pattern = clean(source);
    let select = |(path, member): (&String, &Member)| {
        if pattern.is_empty() {
            return Some(Found::Beneath(path.clone(), member.clone()));
        }
        let matched = prefixes(path).find(|prefix| matches(&pattern, prefix))?;
        Some(match path.get(matched.len() + 1..) {
            Some(rest) => Found::Beneath(rest.to_owned(), member.clone()),
            None => Found::File(path.rsplit('/').next()?.to_owned(), member.clone()),
        })
    };
    let mut found = Vec::new();
    for (path, member) in files {
        budget.work(cost(&pattern, path))?;
        if let Some(file) = select((path, member)) {
            budget.hold(path.len() + FOUND_BYTES)?;
            found.push(file);
        }
    }
    if found.is_empty() && !pattern.is_empty() && !pattern.contains(['*', '?', '[']) {
        return Err(failed(format!(
            "the build's context has no {source:?}; check the path and .dockerignore"
        )));
    }
    Ok(found)
}

/// Names the files as the guest expects them in the tar of a copy.
pub fn arrange(found: Vec<Found>) -> Vec<(String, Member)> {
    let top = if matches!(found[..], [Found::File(..)]) { LONE } else { TREE };
    let name = |(Found::File(name, member) | Found::Beneath(name, member))| (format!("{top}/{name}"), member);
    found.into_iter().map(name).collect()
}

#[test]
fn sources_select_what_the_ignore_file_leaves() {
    let member = crate::spool::Spool::new(&std::env::temp_dir()).unwrap().add(&b""[..], 0o644).unwrap();
    let paths = ["a.py", "a.log", "keep.log", "src/b.py", "src/x/c.pyc", "cache/d"];
    let files: Files = paths.map(|path| (path.to_owned(), member.clone())).into();
    let ignore = Dockerignore::parse("\u{feff}*.log\r\n!keep.log\r\n# a.py\r\n**/*.pyc\r\n/cache/\r\n");
    let files = ignore.filter(files, &Budget::default()).unwrap();
    let names = |source| {
        find(&files, source, &Budget::default())
            .ok()
            .map(|found| arrange(found).into_iter().map(|file| file.0).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(names(".").unwrap(), "tree/a.py tree/keep.log tree/src/b.py");
    assert_eq!(names("./src/").unwrap(), "tree/b.py");
    assert_eq!(names("../src/*.py").unwrap(), "lone/b.py");
    assert_eq!(names("a.log"), None);
}

#[test]
fn paths_rules_and_matching_are_bounded() {
    let member = crate::spool::Spool::new(&std::env::temp_dir()).unwrap().add(&b""[..], 0o644).unwrap();
    let files = |depth| Files::from([(vec!["a"; depth].join("/"), member.clone())]);
    let passes = |rules, depth, work| {
        Dockerignore::parse(&"*.b\n".repeat(rules)).filter(files(depth), &Budget::new(0, work)).is_ok()
    };
    assert!(passes(MAX_RULES, 1, usize::MAX) && !passes(MAX_RULES + 1, 1, usize::MAX));
    assert!(passes(1, MAX_PATH_DEPTH, usize::MAX) && !passes(1, MAX_PATH_DEPTH + 1, usize::MAX));
    assert!(passes(1, 1, 1000) && !passes(100, 1, 1000));
    assert!(find(&files(1), "*", &Budget::new(1000, 1)).is_err());
    let budget = Budget::new(2 * FOUND_BYTES, 1000);
    assert!(find(&files(1), ".", &budget).is_ok() && find(&files(1), ".", &budget).is_err());
}
