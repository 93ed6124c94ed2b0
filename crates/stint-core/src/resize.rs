//! Changing a sandbox's size.

use crate::meter::Earlier;
use crate::policy::Policy;
use crate::sandbox::Sandbox;
use crate::settings::{CpuMode, Size, SizeRequest};
use crate::{Code, Refusal};

impl Size {
    /// Omitted fields stay as they are. A disk never shrinks.
    pub fn changed(self, request: SizeRequest) -> Result<Self, Refusal> {
        let vcpu = request.vcpu.unwrap_or(self.vcpu);
        let floor =
            (self.cpu == CpuMode::Shared).then(|| self.cpu_floor_millis.min(vcpu.saturating_mul(1_000)));
        let whole = SizeRequest {
            vcpu: Some(vcpu),
            memory_mib: request.memory_mib.or(Some(self.memory_mib)),
            disk_mib: request.disk_mib.or(Some(self.disk_mib)),
            cpu: request.cpu.or(Some(self.cpu)),
            cpu_floor_millis: request.cpu_floor_millis.or(floor),
        };
        let size = whole.resolve(&Policy::OPEN)?;
        if size.disk_mib < self.disk_mib {
            return Err(Refusal::new(
                Code::DiskShrink,
                format!("The disk has {} MiB, and can only grow.", self.disk_mib),
            )
            .hint("Copy the files into a new sandbox with a smaller disk."));
        }
        Ok(size)
    }
}

impl Sandbox {
    /// For a stopped sandbox whose storage is settled. What it has used keeps the price of the old size, to
    /// the fraction, and it has no hold whose reserve would go stale.
    pub fn resize(&mut self, size: Size) {
        self.meter.earlier = Earlier {
            compute: self.compute_cost(),
            storage: self.storage_cost(&self.meter),
            used: self.meter.total,
            memory_mib_ms: self.memory_mib_ms(),
        };
        (self.meter.kept_ms, self.meter.byte_ms) = (0, 0);
        self.size = size;
    }

    /// Takes back a resize that never ran. The CPU floor is reckoned over all running at one size, so that
    /// stretch goes on where it was: a fresh one would cost more.
    pub fn undo_resize(&mut self, size: Size, before: Earlier) {
        self.resize(size);
        self.meter.earlier = Earlier { storage: self.meter.earlier.storage, ..before };
    }

    /// Memory reserved over its running time, at each size that it has had.
    pub fn memory_mib_ms(&self) -> u64 {
        let at_this_size = self.meter.total.running_ms - self.meter.earlier.used.running_ms;
        self.meter.earlier.memory_mib_ms + at_this_size * u64::from(self.size.memory_mib)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::meter::{Product, Reading};
    use crate::price::{Exact, RateCard};
    use crate::settings::Patch;
    use crate::testing::{T0, any_size, running};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_stretch_is_priced_at_its_own_size_and_rounded_once(
            stretches in proptest::collection::vec((any_size(), 0..10_000_000_u64, 0..1_000_000_000_u64), 1..6),
        ) {
            for rates in [RateCard::active(), RateCard::allocated()] {
                let mut sandbox = Sandbox { rates: rates.clone(), ..running(Patch::default(), &Policy::OPEN) };
                let (mut compute, mut storage) = (Exact::default(), Exact::default());
                for (size, time_ms, cpu_us) in &stretches {
                    sandbox.resize(*size);
                    sandbox.meter.reboot();
                    sandbox.meter.read(Reading { running_ms: *time_ms, cpu_us: *cpu_us }, T0);
                    sandbox.meter.kept_ms += time_ms;
                    compute = compute.plus(rates.compute(*size, *time_ms, *cpu_us));
                    storage = storage.plus(rates.storage(size.disk_mib, *time_ms, 0));
                }
                prop_assert_eq!(sandbox.due(Product::Compute), compute.rounded_up());
                prop_assert_eq!(sandbox.due(Product::Storage), storage.rounded_down());
            }
        }

        #[test]
        fn a_resize_that_is_undone_changes_no_price(
            size in any_size(), refused in any_size(), time_ms in 1..10_000_000_u64,
        ) {
            let mut kept = Sandbox { size, ..running(Patch::default(), &Policy::OPEN) };
            let cpu_us = time_ms * 1_000;
            kept.meter.read(Reading { running_ms: time_ms, cpu_us }, T0);
            let mut undone = kept.clone();
            undone.resize(refused);
            undone.undo_resize(size, kept.meter.earlier);
            for sandbox in [&mut kept, &mut undone] {
                sandbox.meter.read(Reading { running_ms: 2 * time_ms, cpu_us }, T0);
            }
            prop_assert_eq!(undone.compute_cost(), kept.compute_cost());
        }
    }
}
