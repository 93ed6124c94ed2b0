//! The fake host's snapshots and volumes.

use std::collections::BTreeMap;

use stint_wire::host::ErrorCode;
use stint_wire::storage::{Item, Kind, Request};

use crate::faults::Fate;

#[derive(Default)]
pub struct Shelf(pub BTreeMap<String, Item>);

impl Shelf {
    pub fn answer(&mut self, request: Request, fate: &Fate) -> Result<Vec<Item>, ErrorCode> {
        let (kind, id, bytes) = match request {
            Request::Snapshot { .. } | Request::CreateVolume { .. } if fate.one_in(12) => {
                return Err(ErrorCode::NoCapacity);
            }
            Request::Snapshot { snapshot, .. } => (Kind::Snapshot, snapshot, fate.pick(&[1 << 20, 1 << 30])),
            Request::CreateVolume { volume, size_mib } => (Kind::Volume, volume, u64::from(size_mib) << 20),
            Request::Remove { id, .. } => {
                self.0.remove(&id);
                return Ok(Vec::new());
            }
            Request::Inventory { .. } => {
                for item in self.0.values_mut().filter(|item| item.sharing_pending) {
                    (item.metered_bytes, item.sharing_pending) = (item.stored_bytes / 2, false);
                }
                return Ok(self.0.values().cloned().collect());
            }
            other => panic!("the control plane sent {other:?}"),
        };
        let sharing_pending = kind == Kind::Snapshot;
        let item = Item { kind, id: id.clone(), stored_bytes: bytes, metered_bytes: bytes, sharing_pending };
        self.0.insert(id, item.clone());
        Ok(vec![item])
    }
}
