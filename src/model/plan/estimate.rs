//! Roughly how long a plan takes. `docs/reference/plans.md` gives the method.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::journal::{DONE_EARLIER, Progress, Task, TaskState};
use super::step::{
    Action, BuildStep, ComponentStep, EtcdStep, HostStep, MaintenanceStep, MemberStep, PARALLEL_STEPS,
    RestoreStep, RolloutStep, Step, StepId, TeardownStep,
};
use super::{Content, Inputs, Work};
use crate::model::components::work::Stage;
use crate::model::host::power::Route;
use crate::model::host::system::HostPrep;
use crate::model::program::Program;
use crate::model::text::count;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub seconds: u64,
    pub leaves_out: BTreeSet<Uncounted>,
}

/// Work whose time depends on something that a plan does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Uncounted {
    Provisioning,
    Uploads,
    Packages,
    Drains,
    Database,
    Pods,
    Power,
    Patches,
    Reboots,
}

impl Content {
    /// `None` for a plan with no steps.
    pub fn estimate(&self) -> Option<Estimate> {
        let in_lab = is_in_lab(&self.inputs);
        let pause = self.inputs.maintenance().and_then(|work| work.patch()?.pause).unwrap_or_default();
        let time = |step: &Step| match step.action {
            Action::Maintenance(MaintenanceStep::Pause { .. }) => (pause.as_secs().min(86_400) * 1000, None),
            _ => usual(&step.action, in_lab),
        };
        let (millis, uncounted): (Vec<u64>, Vec<_>) = self.steps.iter().map(time).unzip();
        let mut leaves_out = BTreeSet::from_iter(uncounted.into_iter().flatten());
        // In a rollout, a drain is part of its node's step.
        if self.inputs.rollout().is_some_and(|rollout| rollout.hosts.values().any(|work| work.drains)) {
            leaves_out.insert(Uncounted::Drains);
        }
        let seconds = elapsed(&self.steps, &millis).div_ceil(1000);
        (!self.steps.is_empty()).then_some(Estimate { seconds, leaves_out })
    }
}

/// `about 3m left`. Each step that is left counts for as long as those of its kind have taken in this attempt, or else
/// for its usual time.
pub fn time_left(steps: &[Step], progress: &Progress, now: Timestamp) -> String {
    let millis = |task: &Task| u64::try_from(task.elapsed(now).as_millis()).unwrap_or_default();
    let kind = |step: &'_ Step| step.id.0.split('/').next().unwrap_or_default().to_owned();
    let mut measured = BTreeMap::<_, (u64, u64)>::new();
    for step in steps {
        // A step that had nothing to do counts too, as the next host may have nothing to do either.
        let was_tried =
            |task: &&Task| task.is_settled() && task.state != TaskState::Skipped(DONE_EARLIER.into());
        if let Some(task) = progress.tasks.get(&step.id).filter(was_tried) {
            let (sum, count) = measured.entry(kind(step)).or_default();
            (*sum, *count) = (*sum + millis(task), *count + 1);
        }
    }
    let left = |step: &Step| {
        let whole = measured
            .get(&kind(step))
            .map_or_else(|| usual(&step.action, false).0, |(sum, count)| sum / count);
        progress
            .tasks
            .get(&step.id)
            .map_or(whole, |task| if task.is_settled() { 0 } else { whole.saturating_sub(millis(task)) })
    };
    let seconds = elapsed(steps, &Vec::from_iter(steps.iter().map(left))).div_ceil(1000);
    match seconds {
        ..55 => format!("about {}s left", seconds.div_ceil(10).max(1) * 10),
        55..7_200 => format!("about {}m left", (seconds + 30) / 60),
        _ => format!("about {}h left", (seconds + 1_800) / 3_600),
    }
}

fn is_in_lab(inputs: &Inputs) -> bool {
    let placed = inputs.cluster_work().into_iter().flat_map(|work| {
        let leaving = work.teardown().values().map(|teardown| teardown.address);
        work.placements.iter().map(|place| place.address).chain(leaving).flatten()
    });
    let rolled = inputs.rollout().into_iter().flat_map(|rollout| rollout.hosts.values());
    let maintained = inputs.maintenance().into_iter().flat_map(|work| work.hosts.values());
    let targets = rolled.map(|work| &work.target).chain(maintained.map(|host| &host.target));
    placed.chain(targets.map(|target| target.address)).any(|address| address.is_loopback())
        || matches!(&inputs.work, Work::Power { work, .. } if work.route == Some(Route::Lab))
}

/// The milliseconds that a step usually takes, and what comes on top of that.
fn usual(action: &Action, in_lab: bool) -> (u64, Option<Uncounted>) {
    use Uncounted::*;
    const API_WRITE: u64 = 200;
    const HOST_CALL: u64 = 600;
    let real = |uncounted| (!in_lab).then_some(uncounted);
    let lab_or_real = |lab, real| if in_lab { lab } else { real };
    let start = |program: &Program| match program {
        Program::KubeApiserver => 8_000,
        Program::KubeControllerManager | Program::KubeScheduler => 2_000,
        _ => 1_000,
    };
    match action {
        Action::Host(HostStep::Provision { .. } | HostStep::AwaitProvisioning { .. })
        | Action::Teardown(TeardownStep::Deprovision { .. }) => (API_WRITE, Some(Provisioning)),
        Action::Host(HostStep::InstallBinaries { .. }) | Action::Rollout(RolloutStep::Stage { .. }) => {
            (2_000, real(Uploads))
        }
        Action::Host(HostStep::Prepare { prep: HostPrep::Packages, .. }) => (HOST_CALL, Some(Packages)),
        Action::Host(HostStep::Prepare { prep, .. }) if HostPrep::UPLOADS.contains(prep) => {
            (2_000, Some(Uploads))
        }
        Action::Build(BuildStep::Start { program, .. }) => (start(program), None),
        Action::Build(BuildStep::JoinNode { .. }) => (lab_or_real(0, 12_000), None),
        // Behind a balancer, an API server goes on serving for three seconds before it stops.
        Action::Rollout(
            RolloutStep::Restart { program: Program::KubeApiserver, .. } | RolloutStep::VerifyKubelets { .. },
        ) => (lab_or_real(10_000, 13_000), None),
        Action::Member(MemberStep::StopApiServer { .. })
        | Action::Restore(RestoreStep::StopServing { .. }) => (lab_or_real(HOST_CALL, 4_000), None),
        // The leader is restarted by a later step than its own, and is counted here.
        Action::Rollout(RolloutStep::Restart { program: Program::Etcd, .. }) => (14_000, None),
        Action::Rollout(RolloutStep::Restart { .. }) => (2_000, None),
        // A node is watched for five seconds after its restart.
        Action::Rollout(RolloutStep::UpdateNode { .. }) => (10_000, None),
        Action::Rollout(RolloutStep::EndBatch { .. }) => (0, None),
        Action::Teardown(TeardownStep::Drain { .. }) => (HOST_CALL, Some(Drains)),
        Action::Teardown(TeardownStep::ResetHost { .. }) | Action::Host(HostStep::ResetForReuse { .. }) => {
            (lab_or_real(1_500, 5_000), None)
        }
        // SSH to the dead host has to time out.
        Action::Teardown(TeardownStep::FenceHost { .. }) => (lab_or_real(HOST_CALL, 10_000), None),
        Action::Backup(_)
        | Action::Member(MemberStep::Promote { .. })
        | Action::Restore(RestoreStep::VerifyBackup | RestoreStep::StageData { .. })
        | Action::Etcd(EtcdStep::Defragment { .. } | EtcdStep::DefragmentLeader) => {
            (HOST_CALL, Some(Database))
        }
        Action::Component(ComponentStep::Install { stage: Stage::Await | Stage::AwaitApis, .. }) => {
            (2_000, Some(Pods))
        }
        Action::Power(_) => (1_000, real(Power)),
        Action::Maintenance(step) => match step {
            MaintenanceStep::BeginBatch { .. } => (0, None),
            MaintenanceStep::Evict { .. } | MaintenanceStep::StopWorkloads => (4_000, Some(Drains)),
            MaintenanceStep::Update { .. } => (4_000, Some(Patches)),
            MaintenanceStep::RebootHost { .. } => (lab_or_real(3_000, 10_000), real(Reboots)),
            // A kubelet renews its lease every ten seconds.
            MaintenanceStep::AwaitHealthy { .. }
            | MaintenanceStep::AwaitApi
            | MaintenanceStep::UncordonAll => (10_000, None),
            MaintenanceStep::AwaitWorkloads { .. } => (2_000, Some(Pods)),
            MaintenanceStep::StopControlPlane { .. } => (lab_or_real(3_000, 6_000), None),
            MaintenanceStep::SwitchOff { .. } | MaintenanceStep::SwitchOn { .. } => (1_000, real(Power)),
            _ => (HOST_CALL, None),
        },
        _ if action.info().host.is_some() => (HOST_CALL, None),
        _ => (API_WRITE, None),
    }
}

/// When the last step ends, if each starts as the executor would start it: once those that it waits for are done and
/// there is room, in the plan's order. A damaged plan's steps that can never start are not counted.
fn elapsed(steps: &[Step], millis: &[u64]) -> u64 {
    let mut dependents = BTreeMap::<&StepId, Vec<usize>>::new();
    for (index, step) in steps.iter().enumerate() {
        step.after.iter().for_each(|earlier| dependents.entry(earlier).or_default().push(index));
    }
    let mut awaited = Vec::from_iter(steps.iter().map(|step| step.after.len()));
    let mut ready = BTreeSet::from_iter((0..steps.len()).filter(|index| awaited[*index] == 0));
    let (mut running, mut now) = (BinaryHeap::new(), 0);
    loop {
        while running.len() < PARALLEL_STEPS
            && let Some(index) = ready.pop_first()
        {
            running.push(Reverse((now + millis[index], index)));
        }
        let Some(Reverse((end, index))) = running.pop() else { return now };
        now = end;
        for dependent in dependents.remove(&steps[index].id).unwrap_or_default() {
            awaited[dependent] -= 1;
            if awaited[dependent] == 0 {
                ready.insert(dependent);
            }
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nearest = |unit: u64| usize::try_from((self.seconds + unit / 2) / unit).unwrap_or_default();
        match self.seconds {
            ..8 => f.write_str("a few seconds"),
            8..55 => write!(f, "roughly {} seconds", nearest(10) * 10),
            55..600 => write!(f, "roughly {}", count(nearest(60), "minute")),
            600..5_400 => write!(f, "roughly {} minutes", nearest(300) * 5),
            _ => write!(f, "roughly {} hours", nearest(3_600)),
        }?;
        let names = Vec::from_iter(self.leaves_out.iter().map(|uncounted| match uncounted {
            Uncounted::Provisioning => "Metal3's work",
            Uncounted::Uploads => "uploads",
            Uncounted::Packages => "package installs",
            Uncounted::Drains => "drains",
            Uncounted::Database => "copying etcd's data",
            Uncounted::Pods => "starting pods",
            Uncounted::Power => "the host's shutdown or boot",
            Uncounted::Patches => "the patch itself",
            Uncounted::Reboots => "reboots",
        }));
        match names.split_last() {
            None => Ok(()),
            Some((only, [])) => write!(f, ", plus {only}"),
            Some((last, others)) => write!(f, ", plus {} and {last}", others.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::plan::step::ScheduleStep;

    fn step(id: impl ToString, after: &[&str]) -> Step {
        let after = after.iter().map(|id| StepId((*id).to_owned())).collect();
        Step { id: StepId(id.to_string()), after, action: ScheduleStep::RecordSpec.into() }
    }

    #[test]
    fn the_longest_chain_counts_and_only_so_many_steps_run_together() {
        let diamond = [step("a", &[]), step("b", &["a"]), step("c", &["a"]), step("d", &["b", "c"])];
        assert_eq!(elapsed(&diamond, &[1, 20, 300, 4000]), 4301);
        for (steps, rounds) in [(PARALLEL_STEPS, 1), (PARALLEL_STEPS + 1, 2), (PARALLEL_STEPS * 3, 3)] {
            let side_by_side = Vec::from_iter((0..steps).map(|id| step(id, &[])));
            assert_eq!(elapsed(&side_by_side, &vec![7; steps]), 7 * rounds);
        }
    }

    #[test]
    fn a_damaged_plan_still_has_an_end() {
        let steps =
            [step("a", &[]), step("a", &[]), step("b", &["c"]), step("c", &["b", "a"]), step("d", &["x"])];
        assert_eq!(elapsed(&steps, &[1, 2, 30, 30, 30]), 2);
    }

    #[test]
    fn the_figure_is_rounded_and_says_what_it_leaves_out() {
        let said = |seconds, leaves_out: &[Uncounted]| {
            Estimate { seconds, leaves_out: leaves_out.iter().copied().collect() }.to_string()
        };
        assert_eq!(said(2, &[]), "a few seconds");
        assert_eq!(said(17, &[Uncounted::Drains]), "roughly 20 seconds, plus drains");
        assert_eq!(said(55, &[]), "roughly 1 minute");
        assert_eq!(said(1_410, &[]), "roughly 25 minutes");
        let all = [Uncounted::Drains, Uncounted::Uploads, Uncounted::Pods];
        assert_eq!(said(5_400, &all), "roughly 2 hours, plus uploads, drains and starting pods");
    }
}
