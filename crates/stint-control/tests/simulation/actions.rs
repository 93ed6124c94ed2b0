//! What keys, people and the clock do, at random.

use stint_control::NewSandbox;
use stint_core::boundary::Boundary;
use stint_core::lifecycle::Lease;
use stint_core::settings::{IdleMode, Labels, OnIdle, OnLeaseEnd, Patch, SizeRequest};
use stint_core::time::{DAY, HOUR, millis};
use stint_core::{Code, Micros, Refusal};

use stint_wire::network::Rules;

use crate::world::{ACCOUNT, World};

impl World {
    pub async fn step(&mut self) {
        let outcome = match self.fate.number(0..100) {
            0..35 => self.let_time_pass().await,
            35..50 => self.create().await,
            50..62 => self.act_on_state().await,
            62..96 => self.act_on_a_sandbox().await,
            96..98 => self.set_own_budget().await,
            _ => self.act_as_a_person().await,
        };
        if let Err(refusal) = outcome {
            let died = matches!(refusal.code, Code::InternalError | Code::HostUnavailable);
            assert!(!died || !self.fate.survives(), "failed without a crash: {refusal}");
            self.note(format!("refused: {}", refusal.code.name()));
        }
    }

    async fn let_time_pass(&mut self) -> Result<(), Refusal> {
        let leap = self.fate.maybe(25, &[millis(HOUR), millis(DAY) / 2, millis(DAY)]);
        let longest = self.fate.pick(&[300, 2_000, 10_000, 60_000]);
        for report in self.host.run_for(leap.unwrap_or(self.fate.number(1..longest))) {
            // A report can be lost with a host process.
            if !self.fate.one_in(10) {
                self.control.hear(&report);
            }
        }
        self.control.sample().await?;
        self.control.tend_due().await;
        self.control.save_due().await?;
        self.control.tend_stored().await?;
        self.control.apply_reviews().await
    }

    pub fn label(&self) -> (String, String) {
        ("task".to_owned(), self.fate.number(0..6).to_string())
    }

    fn patch(&self) -> Patch {
        let fate = &self.fate;
        Patch {
            name: fate.maybe(10, &[None, Some("home".to_owned())]),
            labels: fate.maybe(3, &[Labels::new(), [self.label()].into(), [self.label()].into()]),
            auto_wake: fate.maybe(8, &[true, false]),
            idle_seconds: fate.maybe(5, &[0, 60, 100, 3_600]),
            idle_mode: fate.maybe(8, &[IdleMode::Activity, IdleMode::Requests, IdleMode::Unused]),
            on_idle: fate.maybe(5, &[OnIdle::Pause, OnIdle::Stop]),
            delete_after_stop_seconds: fate.maybe(5, &[0, 100]),
            persistent: fate.maybe(12, &[true, false]),
            timeout_seconds: fate.maybe(4, &[0, 60, 150, 3_600]),
            on_lease_end: fate.maybe(4, &[OnLeaseEnd::Pause, OnLeaseEnd::Stop, OnLeaseEnd::Delete]),
            max_total_cost: fate
                .maybe(5, &[None, Some(100), Some(1_000), Some(9_000)])
                .map(|cap| cap.map(Micros)),
            retention_days: fate.maybe(8, &[None, Some(1), Some(30)]),
            network: fate.maybe(6, &[true, false]).map(|internet| Rules { internet, ..Rules::default() }),
            ..Patch::default()
        }
    }

    async fn create(&mut self) -> Result<(), Refusal> {
        let who = self.fate.pick(&[0, 1, 2]);
        let mut settings = self.patch();
        settings.labels.get_or_insert([self.label()].into());
        let size = SizeRequest {
            vcpu: self.fate.maybe(4, &[1, 2, 8]),
            memory_mib: self.fate.maybe(4, &[128, 1_024, 16_384]),
            ..SizeRequest::default()
        };
        let get_or_create = matches!(settings.name, Some(Some(_))) && self.fate.one_in(2);
        let boundary = self.fate.maybe(6, &Boundary::ALL);
        let request = NewSandbox { size, settings, boundary, get_or_create, ..NewSandbox::default() };
        let created = self.control.create(&self.callers[who], request).await?;
        self.sandboxes.push((created.sandbox.id, who));
        self.note("created");
        Ok(())
    }

    async fn act_on_a_sandbox(&mut self) -> Result<(), Refusal> {
        if self.sandboxes.is_empty() {
            return self.create().await;
        }
        let (id, owner) = self.fate.pick(&self.sandboxes);
        let (control, caller) = (&self.control, &self.callers[owner]);
        let outcome = match self.fate.number(0..20) {
            0..4 => control.update(caller, id, self.patch()).await.map(drop),
            4..6 => control.extend(caller, id, self.fate.pick(&[1, 60, 86_400])).await.map(drop),
            6..8 => control.pause(caller, id).await.map(drop),
            8..11 => control
                .wake(caller, id, self.fate.pick(&[Lease::Fresh, Lease::Of(60), Lease::Of(0)]))
                .await
                .map(drop),
            11 => control.stop(caller, id).await.map(drop),
            12..14 => control.restart(caller, id).await.map(drop),
            14..17 => control.access(caller, id).await.map(drop),
            17 => {
                let stranger = &self.callers[(owner + 1) % self.callers.len()];
                assert_eq!(control.delete(stranger, id).await.unwrap_err().code, Code::NotFound);
                Ok(())
            }
            _ => control.delete(caller, id).await.map(drop),
        };
        if outcome.as_ref().is_err_and(|refusal| refusal.code == Code::NotFound) {
            self.sandboxes.retain(|(other, _)| *other != id);
        }
        outcome
    }

    async fn set_own_budget(&mut self) -> Result<(), Refusal> {
        let (caller, (name, value)) = (self.fate.pick(&self.callers), self.label());
        let limit = Micros(self.fate.pick(&[300, 4_000, 40_000]));
        self.control.set_budget(&caller, name, value, limit).await.map(drop)
    }

    async fn act_as_a_person(&mut self) -> Result<(), Refusal> {
        let amount = Micros(self.fate.pick(&[500, 5_000, 50_000]));
        match self.fate.number(0..3) {
            0 => self.person.add_credit(ACCOUNT, amount).await.map(drop),
            1 => self.person.set_daily_limit("limited", Some(amount)).await.map(drop),
            _ => self.person.set_budget(ACCOUNT, None, self.label(), amount).await.map(drop),
        }
    }
}
