//! A host that runs nothing, freezes as late as it is allowed to, and knows what was really consumed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use stint_control::{Environment, GuestStream, Host, HostError};
use stint_core::SandboxId;
use stint_core::funding::FREEZE_MARGIN;
use stint_core::meter::Reading;
use stint_core::time::millis;
use stint_wire::host::{Condition, ErrorCode, Failure, FreezeCause, Grant, Reply, Report, Request, Spec};

use crate::fake_storage::Shelf;
use crate::faults::Fate;

pub struct Machine {
    pub report: Report,
    /// Over all boots, whether or not anybody read it.
    pub consumed: Reading,
    /// Each size that it has booted at, with what it had consumed by then.
    pub sizes: Vec<(Spec, Reading)>,
    pub sent_bytes: u64,
    /// Some of it was lost to a reboot before it was read.
    pub lost_counters: bool,
    grant: Grant,
    vcpu: u64,
    busy_per_mille: u64,
    bytes_per_ms: u64,
}

pub struct FakeHost {
    pub machines: Mutex<BTreeMap<String, Machine>>,
    pub shelf: Mutex<Shelf>,
    fate: Arc<Fate>,
}

fn refused(code: ErrorCode) -> HostError {
    HostError::Refused(Failure { code, message: format!("{code:?}") })
}

impl Machine {
    /// The running time left, and the bound that ends it.
    fn allowance(&self, now: i64) -> (u64, FreezeCause) {
        let funded = self.grant.until_running_ms.expect("every grant is bounded");
        let window = funded.saturating_sub(self.report.running_ms);
        match self.grant.ends_at.map(|end| u64::try_from(end - now).unwrap_or(0)) {
            Some(lease) if lease <= window => (lease, FreezeCause::TimeLimit),
            _ => (window, FreezeCause::WindowLapsed),
        }
    }

    /// Sends for this long, and says whether the grant held anything back.
    fn send(&mut self, ms: u64) -> bool {
        let bound = self.grant.traffic.until_sent_bytes.min(self.grant.traffic.until_total_bytes);
        let (wanted, allowed) =
            (ms * self.bytes_per_ms, bound.saturating_sub(self.report.traffic.sent_bytes));
        self.report.traffic.sent_bytes += wanted.min(allowed);
        self.sent_bytes += wanted.min(allowed);
        wanted > allowed
    }

    fn thaw(&mut self, now: i64) {
        let (left, cause) = self.allowance(now);
        self.report.condition = if left > 0 { Condition::Running } else { Condition::Frozen(cause) };
    }

    fn is_alive(&self) -> bool {
        self.has_processes() || self.report.condition == Condition::Saved
    }

    fn has_processes(&self) -> bool {
        matches!(self.report.condition, Condition::Running | Condition::Frozen(_))
    }

    fn writes_to(&self, volume: &str) -> bool {
        let writes = |(spec, _): &(Spec, _)| spec.volumes.iter().any(|it| it.volume == volume && !it.copy);
        self.is_alive() && self.sizes.last().is_some_and(writes)
    }
}

impl FakeHost {
    pub fn new(fate: Arc<Fate>) -> Arc<Self> {
        Arc::new(Self { machines: Mutex::default(), shelf: Mutex::default(), fate })
    }

    /// Lets time pass, and returns the reports that a watcher would get.
    pub fn run_for(&self, elapsed_ms: u64) -> Vec<Report> {
        let now = self.fate.now();
        self.fate.set_time(now + std::time::Duration::from_millis(elapsed_ms));
        let mut announced = Vec::new();
        for machine in self.machines.lock().values_mut() {
            if machine.report.condition != Condition::Running {
                // What a frozen sandbox left in its sockets can still go out.
                if machine.has_processes() {
                    machine.send(1);
                }
                continue;
            }
            let (left, cause) = machine.allowance(now.0);
            let ran = elapsed_ms.min(left + self.fate.pick(&[0, 20, millis(FREEZE_MARGIN)]));
            let cpu_us = ran * machine.busy_per_mille * machine.vcpu;
            machine.report.running_ms += ran;
            machine.report.cpu_us += cpu_us;
            machine.consumed.running_ms += ran;
            machine.consumed.cpu_us += cpu_us;
            if ran >= left {
                machine.report.condition = Condition::Frozen(cause);
            }
            if machine.send(ran) || ran >= left {
                announced.push(machine.report.clone());
            }
        }
        announced
    }

    pub fn reboot(&self) {
        for machine in self.machines.lock().values_mut().filter(|machine| machine.has_processes()) {
            machine.report.condition = Condition::Ended;
            machine.report.traffic = Default::default();
            (machine.report.running_ms, machine.report.cpu_us, machine.lost_counters) = (0, 0, true);
        }
    }

    fn answer(&self, request: Request) -> Result<Reply, HostError> {
        let (mut machines, now) = (self.machines.lock(), self.fate.now().0);
        let mut with = |id: &str, change: &dyn Fn(&mut Machine)| {
            let machine =
                machines.get_mut(id).filter(|machine| machine.report.condition != Condition::Destroyed);
            let machine = machine.ok_or(refused(ErrorCode::NotFound))?;
            change(machine);
            Ok(machine.report.clone())
        };
        let when = |applies: fn(&Machine) -> bool, condition| {
            move |machine: &mut Machine| {
                if applies(machine) {
                    machine.report.condition = condition;
                }
            }
        };
        let report = match request {
            Request::Start { .. } | Request::Thaw { .. } if self.fate.one_in(60) => {
                Err(refused(ErrorCode::NoCapacity))
            }
            Request::Start { spec, grant } => {
                let mut needed = spec.from.iter().chain(spec.volumes.iter().map(|it| &it.volume));
                assert!(needed.all(|id| self.shelf.lock().0.contains_key(id)), "started from nothing");
                let mut written = spec.volumes.iter().filter(|it| !it.copy);
                assert!(
                    !written.any(|it| machines.values().any(|other| other.writes_to(&it.volume))),
                    "two writers"
                );
                let earlier = machines.remove(&spec.id);
                let consumed = earlier.as_ref().map(|earlier| earlier.consumed).unwrap_or_default();
                let mut sizes = earlier.as_ref().map(|earlier| earlier.sizes.clone()).unwrap_or_default();
                let since = sizes.pop_if(|(old, _)| old.disk_mib == spec.disk_mib).map(|(_, since)| since);
                sizes.push((spec.clone(), since.unwrap_or(consumed)));
                assert!(!earlier.as_ref().is_some_and(Machine::is_alive), "started while it was running");
                let report = Report {
                    id: spec.id.clone(),
                    boot: spec.boot,
                    network_version: Some(spec.network.version),
                    memory_short: self.fate.one_in(4),
                    disk_bytes: self.fate.pick(&[1 << 20, 2 << 30]),
                    ..Report::default()
                };
                let mut machine = Machine {
                    report,
                    consumed,
                    sizes,
                    sent_bytes: earlier.as_ref().map_or(0, |earlier| earlier.sent_bytes),
                    bytes_per_ms: self.fate.pick(&[0, 0, 0, 100, 100_000]),
                    lost_counters: earlier.is_some_and(|earlier| earlier.lost_counters),
                    grant,
                    vcpu: spec.vcpu.into(),
                    busy_per_mille: self.fate.pick(&[0, 0, 300, 1_000, 1_000]),
                };
                machine.thaw(now);
                Ok(machines.entry(spec.id).or_insert(machine).report.clone())
            }
            Request::Offer { boundary, acceleration } => {
                let emulated = boundary == "microvm" && !acceleration.kvm;
                return Ok(Reply::Offer(stint_wire::host::Offer { emulated, detail: String::new() }));
            }
            Request::SetNetwork { id, network } => {
                with(&id, &|machine| machine.report.network_version = Some(network.version))
            }
            Request::Freeze { id } => {
                with(&id, &when(Machine::has_processes, Condition::Frozen(FreezeCause::Requested)))
            }
            Request::Stop { id } => with(&id, &when(Machine::is_alive, Condition::Ended)),
            Request::Destroy { id } => with(&id, &|machine| machine.report.condition = Condition::Destroyed),
            Request::Save { .. } if self.fate.one_in(5) => Err(refused(ErrorCode::Failed)),
            Request::Save { id } => with(&id, &|machine| {
                assert_ne!(machine.report.condition, Condition::Running, "saved while it was running");
                if machine.has_processes() {
                    (machine.report.condition, machine.report.network_version) = (Condition::Saved, None);
                    machine.report.disk_bytes += 100 << 20;
                }
            }),
            Request::Thaw { id, .. }
                if self.fate.one_in(8)
                    && with(&id, &|_| ()).is_ok_and(|it| it.condition == Condition::Saved) =>
            {
                with(&id, &when(Machine::is_alive, Condition::Ended)).and(Err(refused(ErrorCode::Corrupt)))
            }
            Request::Storage(request) => {
                return self.shelf.lock().answer(request, &self.fate).map(Reply::Items).map_err(refused);
            }
            Request::Thaw { id, grant } => with(&id, &|machine| {
                machine.grant = grant;
                if machine.is_alive() {
                    machine.thaw(now);
                }
            }),
            Request::Renew(grants) => {
                let renew = |(id, grant): (String, Grant)| {
                    let held_by_grant =
                        [FreezeCause::WindowLapsed, FreezeCause::TimeLimit].map(Condition::Frozen);
                    with(&id, &|machine| {
                        machine.grant = grant;
                        if held_by_grant.contains(&machine.report.condition) {
                            machine.thaw(now);
                        }
                    })
                    .ok()
                };
                return Ok(Reply::Reports(grants.into_iter().filter_map(renew).collect()));
            }
            Request::Inspect(ids) => {
                let reports = machines.values().map(|machine| &machine.report).filter(|report| {
                    report.condition != Condition::Destroyed
                        && ids.as_ref().is_none_or(|ids| ids.contains(&report.id))
                });
                return Ok(Reply::Reports(reports.cloned().collect()));
            }
            other => panic!("the control plane sent {other:?}"),
        };
        report.map(Reply::Report)
    }

    fn crash_point(&self) -> Result<(), HostError> {
        self.fate.survives().then_some(()).ok_or_else(|| HostError::Unreachable("the server died".to_owned()))
    }
}

#[async_trait::async_trait]
impl Host for FakeHost {
    async fn call(&self, request: Request) -> Result<Reply, HostError> {
        self.crash_point()?;
        let answer = self.answer(request);
        self.crash_point().and(answer)
    }

    async fn watch(&self) -> Result<BoxStream<'static, Report>, HostError> {
        Err(HostError::Unreachable("the simulation delivers reports itself".to_owned()))
    }

    async fn connect_guest(&self, _: SandboxId) -> Result<Box<dyn GuestStream>, HostError> {
        Err(HostError::Unreachable("there is no guest".to_owned()))
    }
}
