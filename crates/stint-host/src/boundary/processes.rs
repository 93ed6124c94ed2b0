//! A live sandbox, as a boundary's slower steps need it.

use crate::cgroup::Cgroup;
use crate::error::Result;

#[derive(Clone)]
pub struct Processes {
    pub id: String,
    pub cgroup: Cgroup,
    /// That of its [`super::Instance`].
    pub pid: i32,
}

impl Processes {
    /// Lets a frozen sandbox run for the length of `work`. Nothing else may freeze or thaw it meanwhile.
    pub fn while_thawed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.cgroup.is_told_to_freeze() {
            return work();
        }
        self.cgroup.set_frozen(false)?;
        let outcome = work();
        self.cgroup.set_frozen(true).and(outcome)
    }
}
