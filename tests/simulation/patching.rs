//! What `assets/host/patch.sh` does to a host, and the promise that no plan does it twice.

use std::time::Duration;

use super::disk::{Condition, Host};
use super::world::World;
use crate::model::host::patching::{PatchRun, PatchState};
use crate::model::host::system::Family;

const TO_PATCH: Duration = Duration::from_secs(5);
const TO_BOOT: Duration = Duration::from_secs(30);
/// A script with this text fails.
pub const FAILS: &str = "exit 3";

#[derive(Clone, Default)]
pub struct Patching {
    pub boots: usize,
    pub needs_reboot: bool,
    /// It does not come back from a reboot.
    pub hangs: bool,
    /// The plan of each patch that has ended well, and of each reboot.
    pub patched_by: Vec<String>,
    pub rebooted_by: Vec<String>,
    pub starts: usize,
    reboot: Option<(String, String)>,
    run: Option<PatchRun>,
    /// When the running patch ends, and how.
    running: Option<(Duration, i32)>,
    boots_at: Option<Duration>,
}

impl Patching {
    pub fn boot_id(&self) -> String {
        format!("boot-{}", self.boots)
    }

    pub fn state(&self) -> PatchState {
        PatchState {
            boot_id: self.boot_id(),
            needs_reboot: self.needs_reboot,
            family: Some(Family::Debian),
            reboot: self.reboot.clone(),
            is_patching: self.running.is_some(),
            patch: self.run.clone(),
        }
    }

    pub fn start(&mut self, plan: String, failures: usize, script: &str, now: Duration) {
        if self.running.is_none()
            && self.run.as_ref().is_none_or(|run| (&run.plan, run.failures) != (&plan, failures))
        {
            self.starts += 1;
            self.run = Some(PatchRun { plan, failures, status: None, output: "the last words".into() });
            self.running = Some((now + TO_PATCH, if script == FAILS { 3 } else { 0 }));
        }
    }

    pub fn lose_power(&mut self) {
        self.running = None;
    }

    pub fn boot(&mut self) {
        (self.boots, self.needs_reboot, self.boots_at) = (self.boots + 1, false, None);
    }
}

impl Host {
    pub fn reboot(&mut self, plan: String, now: Duration) {
        let own = &mut self.patching;
        if !own.state().has_rebooted_for(&plan) {
            own.rebooted_by.push(plan.clone());
            own.reboot = Some((plan, own.boot_id()));
            own.boots_at = (!own.hangs).then_some(now + TO_BOOT);
            self.set_condition(Condition::Off, now);
        }
    }
}

impl World {
    /// Ends the patches and the boots whose time has come, which is put off until someone looks.
    pub fn let_time_pass(&mut self) {
        let now = self.now();
        for number in std::mem::take(&mut self.patching) {
            let own = &mut self.hosts.get_mut(&number).unwrap().patching;
            if let Some(((_, status), run)) =
                own.running.take_if(|(end, _)| *end <= now).zip(own.run.as_mut())
            {
                run.status = Some(status);
                own.needs_reboot |= status == 0;
                own.patched_by.extend((status == 0).then(|| run.plan.clone()));
            }
            let is_repeated = |plans: &[String]| plans.windows(2).any(|pair| pair[0] == pair[1]);
            let (is_twice, boots_at) =
                (is_repeated(&own.patched_by) || is_repeated(&own.rebooted_by), own.boots_at);
            if own.running.is_some() || boots_at.is_some() {
                self.patching.insert(number);
            }
            if is_twice {
                self.breaks(format_args!("one plan did {} twice", number.name()));
            }
            if boots_at.is_some_and(|at| at <= now) {
                self.set_condition(number, Condition::Sound);
            }
        }
    }
}
