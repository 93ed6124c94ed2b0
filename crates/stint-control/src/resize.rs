//! Rebooting a sandbox at another size.

use stint_core::lifecycle::Lease;
use stint_core::policy::Fleet;
use stint_core::sandbox::{Halt, Sandbox, State, StopReason};
use stint_core::settings::{Size, SizeRequest};
use stint_core::{Code, Refusal, SandboxId};
use stint_store::Tx;

use crate::change::check_running;
use crate::{Caller, Control};

impl Control {
    /// Ends the sandbox's processes, unless `may_restart` is false, and keeps its files.
    pub async fn resize(
        &self,
        caller: &Caller,
        id: SandboxId,
        request: SizeRequest,
        may_restart: bool,
    ) -> Result<Sandbox, Refusal> {
        self.act(caller, id, move |control, owner, caller| async move {
            let sandbox = control.converged(&owner).await?;
            let (previous, size) = (sandbox.size, new_size(&sandbox, request, may_restart)?);
            let earlier = sandbox.meter.earlier;
            control.prepare_to_run(&owner).await?;
            if sandbox.state != State::Stopped {
                let rehearser = control.clone();
                control.store().read(move |tx| rehearser.rehearse(tx, &sandbox, size)).await?;
                let midway = Caller { receipt: None, ..caller.clone() };
                control.halt(&owner, Halt::Stop, Some(StopReason::Requested), Some(&midway)).await?;
            }
            let resized = control.commit(&owner, move |change| {
                new_size(&change.sandbox, request, may_restart)?;
                change.books.settle_storage(&mut change.sandbox, change.now);
                change.sandbox.resize(size);
                change.begin_run(Lease::Fresh)?;
                change.emit("sandbox.resized", Some(State::Stopped))
            });
            resized.await?;
            let launched = control.launch(&owner, caller.receipt).await;
            if launched.as_ref().is_err_and(|refusal| refusal.code == Code::NoCapacity) {
                // A host admits a boot before it grows the disk, so the old size still fits.
                let restored = control.commit(&owner, move |change| {
                    change.books.settle_storage(&mut change.sandbox, change.now);
                    change.sandbox.undo_resize(previous, earlier);
                    change.emit("sandbox.resized", Some(State::Stopped))
                });
                restored.await?;
            }
            launched
        })
        .await
    }

    /// Refuses, while the sandbox still has its processes, what would be refused once it has stopped.
    fn rehearse(&self, tx: &Tx<'_>, sandbox: &Sandbox, size: Size) -> Result<(), Refusal> {
        let (now, config, key) = (self.now(), self.config(), tx.key(sandbox.key)?);
        let (mut books, mut trial) = (tx.books(sandbox, now)?, sandbox.clone());
        trial.finish_halt(Halt::Stop, now);
        books.close(&mut trial, sandbox.meter.stored_bytes, now);
        trial.resize(size);
        trial.begin_run(Lease::Fresh, key.ceilings(), config.min_seconds, now)?;
        books.open(&mut trial, config.longest_window, now)?;
        let after = |fleet: Fleet| Fleet {
            active: fleet.active + u32::from(!sandbox.state.is_active()),
            footprint_bytes: (fleet.footprint_bytes + trial.footprint_bytes())
                .saturating_sub(sandbox.footprint_bytes()),
            ..fleet
        };
        key.ceilings().check_fleet(after(tx.fleet(key.id)?))?;
        check_running(&tx.account(key.account)?, after(tx.fleet(key.account)?), config)
    }
}

fn new_size(sandbox: &Sandbox, request: SizeRequest, may_restart: bool) -> Result<Size, Refusal> {
    let size = sandbox.size.changed(request)?;
    let (code, message, hint) = if !sandbox.has_disk {
        (Code::ResizeNeedsDisk, "The sandbox has no disk to boot from.", "Create another.")
    } else if size == sandbox.size {
        (Code::SizeUnchanged, "The sandbox has that size already.", "Give a new vcpu, memoryMiB or diskMiB.")
    } else if !may_restart {
        let hint = "Send `restart: true`; its processes end and its files are kept.";
        (Code::ResizeNeedsRestart, "A sandbox changes size only by booting again.", hint)
    } else {
        return Ok(size);
    };
    Err(Refusal::new(code, message).hint(hint))
}
