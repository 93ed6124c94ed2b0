//! Snapshots, forks, volumes and resizing at random, and what must be true of them.

use stint_control::{Environment, Fork, NewSandbox, NewSnapshot};
use stint_core::settings::{Patch, SizeRequest};
use stint_core::snapshot::Mode;
use stint_core::stored::{Kind, Phase, Stored};
use stint_core::volume::{Mount, MountMode};
use stint_core::{Refusal, SandboxId};
use stint_store::values;

use crate::world::World;

impl World {
    pub async fn act_on_state(&mut self) -> Result<(), Refusal> {
        if self.sandboxes.is_empty() {
            return Ok(());
        }
        let (id, who) = self.fate.pick(&self.sandboxes);
        match self.fate.number(0..12) {
            0..2 => {
                let mode = self.fate.pick(&[Mode::Memory, Mode::Disk]);
                let labels = self.fate.maybe(2, &[[self.label()].into()]);
                let new = NewSnapshot { mode, labels, retention_days: self.fate.maybe(2, &[1]), name: None };
                let made = self.control.snapshot(&self.callers[who], id, new).await?;
                self.stored.push((made, who));
            }
            2 => {
                let (size_mib, labels) = (self.fate.pick(&[64, 4_096]), [self.label()].into());
                let made = self.control.create_volume(&self.callers[who], size_mib, None, labels).await?;
                self.stored.push((made, who));
            }
            3..5 => self.fork(id, who).await?,
            5..7 => {
                // The disk grows each time, so that the host can tell every size from the one before.
                let disk_mib = Some(self.control.get(&self.callers[who], id).await?.size.disk_mib + 1);
                let (vcpu, memory_mib) = (self.fate.maybe(2, &[1, 2, 8]), self.fate.maybe(2, &[128, 4_096]));
                let size = SizeRequest { vcpu, memory_mib, disk_mib, ..SizeRequest::default() };
                self.control.resize(&self.callers[who], id, size, true).await?;
                self.note("resized");
            }
            _ if self.stored.is_empty() => {}
            7..10 => self.create_with_stored().await?,
            _ => {
                let index = self.fate.pick(&(0..self.stored.len()).collect::<Vec<_>>());
                let (stored, who) = self.stored.remove(index);
                self.control.delete_stored(&self.callers[who], stored.kind(), stored.id).await?;
            }
        }
        Ok(())
    }

    async fn fork(&mut self, id: SandboxId, who: usize) -> Result<(), Refusal> {
        let labels = self.fate.maybe(2, &[[self.label()].into()]);
        let (count, keep_snapshot) = (self.fate.pick(&[1, 2, 3]), self.fate.one_in(4));
        self.memory.forking = Some(id);
        let fork = Fork { count, labels, keep_snapshot, ..Fork::default() };
        let forked = self.control.fork(&self.callers[who], id, fork).await?;
        assert_eq!(forked.failure.is_none(), forked.sandboxes.len() == count as usize);
        self.sandboxes.extend(forked.sandboxes.iter().map(|copy| (*copy, who)));
        self.note("forked");
        Ok(())
    }

    async fn create_with_stored(&mut self) -> Result<(), Refusal> {
        let (stored, who) = self.fate.pick(&self.stored);
        let settings = Patch { labels: Some([self.label()].into()), ..Patch::default() };
        let mut request = NewSandbox { settings, ..NewSandbox::default() };
        if stored.kind() == Kind::Snapshot {
            request.snapshot = Some(stored.id);
        } else {
            let mode = self.fate.pick(&[MountMode::Rw, MountMode::Rw, MountMode::Snapshot]);
            request.volumes.push(Mount { volume: stored.id, path: "/data".to_owned(), mode, copy_bytes: 0 });
        }
        let created = self.control.create(&self.callers[who], request).await?;
        self.sandboxes.push((created.sandbox.id, who));
        self.note(format!("created with a {}", stored.kind().name()));
        Ok(())
    }

    /// What was acknowledged stays, on the host too, until it is deleted or expires.
    pub async fn check_stored(&mut self) {
        let query = "SELECT id FROM stored WHERE state = $1";
        let ready: Vec<String> =
            self.look(|tx| tx.all(query, values![Phase::Ready.name()], |row| row.get(0))).await;
        assert!(ready.iter().all(|id| self.host.shelf.lock().0.contains_key(id)), "the host lost something");
        let is_ready = |stored: &Stored| ready.contains(&stored.id.to_string());
        for (lost, _) in self.stored.iter().filter(|(stored, _)| !is_ready(stored)) {
            assert!(lost.expires_at().is_some_and(|end| end <= self.fate.now()), "lost {lost:?}");
        }
        if self.stored.extract_if(.., |(stored, _)| !is_ready(stored)).count() > 0 {
            self.note("expired");
        }
    }
}
