//! Starting a guest that is beyond a wire.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use stint_gateway::{Link, Namespace};
use stint_wire::guest::{Reply, Request};
use stint_wire::network::Network;

use crate::boundary::wire::{self, Wire};
use crate::boundary::{Boundary, Instance, Plan, machine_id};
use crate::error::{Context, HostError, Result};
use crate::machine::Machine;

impl Machine {
    /// Returns once the guest answers, and `calls` leads to it. Without `rules`, those last set apply.
    pub(crate) fn start_wired(
        &self,
        boundary: &dyn Boundary,
        plan: Plan,
        calls: UnixListener,
        rules: Option<&Network>,
        timeout: Duration,
    ) -> Result<(Instance, Arc<Link>)> {
        let (spec, wire, restored) = (plan.spec, plan.channel.wire()?, plan.memory.is_some());
        if let Some(memory) = plan.memory {
            memory.require_saver(&boundary.saver()?)?;
        }
        // First, so that a restored process never finds the network missing.
        let fd = wire.namespace().try_clone_to_owned().to("keep the sandbox's network")?;
        let link = self.gateway.attach(&spec.id, spec.boot, Namespace { fd, wired: true }, rules)?;
        let instance = boundary.start(plan)?;
        greet(wire, &instance, restored.then(|| machine_id(&spec.id)), timeout)?;
        link.relay_calls(calls)?;
        Ok((instance, link.into()))
    }
}

fn greet(wire: &Wire, instance: &Instance, restored_as: Option<String>, timeout: Duration) -> Result<()> {
    let failed =
        |why: &str| HostError::Failed(format!("the guest did not start ({why}); it may need more memory"));
    let is_alive = || if instance.has_ended() { Err(failed("it ended")) } else { Ok(()) };
    let guest = wire::dial(wire.namespace(), timeout, is_alive)?;
    let request = match restored_as {
        Some(machine_id) => Request::Restored { machine_id, fresh: Some(wire::fresh()?) },
        None => Request::Hello,
    };
    match wire::exchange(&guest, &request, timeout, is_alive) {
        Ok(Reply::Hello { .. }) => Ok(()),
        Ok(Reply::Failed(failure)) => Err(failed(&wire::quote(&failure))),
        Ok(_) => Err(failed("its answer was out of turn")),
        Err(error) => Err(failed(&error.to_string())),
    }
}
