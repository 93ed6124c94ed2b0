//! Starting a guest that is beyond a wire.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stint_gateway::{Link, Namespace};
use stint_wire::guest::{Reply, Request};
use stint_wire::network::Network;

use crate::boundary::wire::{self, Wire};
use crate::boundary::{Boundary, Instance, Plan, machine_id};
use crate::error::{Context, HostError, Result};
use crate::machine::Machine;

/// A restored guest has nothing to boot, so it gets this share of the time.
const RESTORE_TIMEOUT_ONE_IN: u32 = 3;

/// What a restored sandbox's processes used before its guest answered. Its root could drag that out, so it counts.
#[derive(Default)]
pub struct HeadStart {
    pub ran: Duration,
    pub cpu_us: u64,
}

impl Machine {
    /// Returns once the guest answers, and `calls` leads to it. Without `rules`, those last set apply.
    pub(crate) fn start_wired(
        &self,
        boundary: &dyn Boundary,
        plan: Plan,
        calls: UnixListener,
        rules: Option<&Network>,
        timeout: Duration,
    ) -> Result<(Instance, Arc<Link>, HeadStart)> {
        let (spec, cgroup, restored) = (plan.spec, plan.cgroup, plan.memory.is_some());
        let wire = plan.channel.wire()?;
        if let Some(memory) = plan.memory {
            memory.require_saver(&boundary.saver()?)?;
        }
        // First, so that a restored process never finds the network missing.
        let fd = wire.namespace().try_clone_to_owned().to("keep the sandbox's network")?;
        let link = self.gateway.attach(&spec.id, spec.boot, Namespace { fd, wired: true }, rules)?;
        let instance = boundary.start(plan)?;
        let head_start = if restored {
            cgroup.limit_cpu(spec.vcpu)?;
            let (since, cpu_us) = (Instant::now(), cgroup.cpu_us()?);
            let request = Request::Restored { machine_id: machine_id(&spec.id) };
            greet(wire, &instance, &request, timeout / RESTORE_TIMEOUT_ONE_IN)?;
            HeadStart { ran: since.elapsed(), cpu_us: cgroup.cpu_us()?.saturating_sub(cpu_us) }
        } else {
            greet(wire, &instance, &Request::Hello, timeout)?;
            // Only now, because a quota would throttle the boot.
            cgroup.limit_cpu(spec.vcpu)?;
            HeadStart::default()
        };
        link.relay_calls(calls)?;
        Ok((instance, link.into(), head_start))
    }
}

fn greet(wire: &Wire, instance: &Instance, request: &Request, timeout: Duration) -> Result<()> {
    let failed =
        |why: &str| HostError::Failed(format!("the guest did not start ({why}); it may need more memory"));
    let is_alive = || if instance.has_ended() { Err(failed("it ended")) } else { Ok(()) };
    let deadline = Instant::now() + timeout;
    let guest = wire::dial(wire.namespace(), timeout, is_alive)?;
    match wire::exchange(&guest, request, deadline, is_alive) {
        Ok(Reply::Hello { .. }) => Ok(()),
        Ok(Reply::Failed(failure)) => Err(failed(&wire::quote(&failure))),
        Ok(_) => Err(failed("its answer was out of turn")),
        Err(error) => Err(failed(&error.to_string())),
    }
}
