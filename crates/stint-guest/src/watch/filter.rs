//! Which paths a watch is about. All are relative to its root, which is always one of them.

use std::path::Path;

use stint_wire::guest::ErrorCode;

use crate::failure::{Outcome, failure};
use crate::files::is_temporary;

pub struct Filter {
    include: Vec<String>,
    exclude: Vec<String>,
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String]) -> Outcome<Self> {
        Ok(Self { include: checked(include)?, exclude: checked(exclude)? })
    }

    /// Such a path counts as being outside the tree, and is not entered.
    pub fn hides(&self, path: &Path) -> bool {
        path.file_name().is_some_and(is_temporary) || matches(&self.exclude, path)
    }

    pub fn selects(&self, path: &Path) -> bool {
        self.include.is_empty() || path.as_os_str().is_empty() || matches(&self.include, path)
    }
}

fn checked(globs: &[String]) -> Outcome<Vec<String>> {
    let check = |glob: &String| match fast_glob::validate(glob) {
        Ok(()) => Ok(glob.trim_start_matches("./").trim_end_matches('/').to_owned()),
        Err(error) => Err(failure(ErrorCode::InvalidRequest, format!("{glob:.200} is not a glob: {error}."))),
    };
    globs.iter().map(check).collect()
}

fn matches(globs: &[String], path: &Path) -> bool {
    let mut lineage =
        path.ancestors().map(|it| it.as_os_str().as_encoded_bytes()).filter(|it| !it.is_empty());
    lineage.any(|path| globs.iter().any(|glob| fast_glob::glob_match(glob, path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_starts_at_the_root_and_covers_what_is_below_its_match() {
        let filter = Filter::new(&["*.py".into(), "./src/".into()], &["**/cache".into()]).unwrap();
        let selects = ["", "a.py", "src/b/c.txt", "lib/a.py", "a.txt"].map(|it| filter.selects(it.as_ref()));
        assert_eq!(selects, [true, true, true, false, false]);
        let hides =
            ["cache", "a/cache/b", "a/.stint-1-2.tmp", "", "caches"].map(|it| filter.hides(it.as_ref()));
        assert_eq!(hides, [true, true, true, false, false]);
        assert!(Filter::new(&["{a".into()], &[]).is_err());
    }
}
