//! Faults at moments so short that a storm seldom meets them.

use std::time::Duration;

use super::disk::Condition;
use super::fleet::Site;
use super::process::Process;
use super::stories::{EDGE, Story, Wanted, home, simulate};
use super::weather::{Fault, Side, Weather};
use super::world::World;
use crate::model::cluster::{ClusterPhase, ClusterStatus};
use crate::model::ids::Epoch;
use crate::model::plan::Intent;
use crate::model::plan::record::{PlanPhase, RecordStatus};

/// Gives the trace of a story that meets one fault, `later` side effects after the first that mentions `what`.
fn survives(story: Story, seed: u64, fault: Fault, what: &str, later: usize) -> String {
    let calm = story.tell(Site::Lab, Weather::calm(), false).world().trace.clone();
    let at = calm.iter().filter(|line| line.contains(" a0: ")).position(|line| line.contains(what));
    let scene = story.tell(Site::Lab, Weather::with(seed, [(at.unwrap() + later, fault)]), false);
    let world = scene.world();
    let trace = world.trace.join("\n");
    assert_eq!((&world.promises.broken, &scene.weather().struck[..]), (&None, &[fault][..]), "{trace}");
    trace
}

#[test]
fn a_member_is_not_restarted_while_another_is_down() {
    // The seed decides which host dies.
    for seed in 0..6 {
        survives(
            Story::Upgrade,
            seed,
            Fault::Outage(Condition::Off, Duration::from_secs(40)),
            "StopService",
            0,
        );
    }
}

#[test]
fn a_founding_that_is_cut_off_between_its_members_goes_on_as_it_began() {
    for (later, side) in (0..3).flat_map(|later| [(later, Side::Before), (later, Side::After)]) {
        survives(Story::Found, 0, Fault::Crash(side), "ensure etcd", later);
    }
}

#[test]
fn a_stale_read_never_frees_a_dead_member_as_if_it_were_blank() {
    survives(Story::Recover, 0, Fault::StaleReads(Duration::from_secs(12)), "Reset", 1);
}

#[test]
fn a_recovery_that_failed_once_etcd_had_started_can_be_planned_again() {
    // The seed decides whether the operator resumes the plan or makes another.
    let mut traces =
        (0..8).map(|seed| survives(Story::Recover, seed, Fault::Loss(Side::After), "ensure etcd", 0));
    assert!(traces.any(|trace| trace.contains("a1: POST quorateplans edge-recover")));
}

#[test]
fn a_plan_that_starts_late_and_one_that_has_started_since_do_not_wait_for_each_other() {
    let (world, home) = (World::new(Site::Lab, vec!["control", "compute"]), home());
    let wanted = Wanted { members: 1, ..EDGE };
    let scene = simulate(world, Weather::calm(), async |scene| {
        let (request, engine) =
            (wanted.request(Site::Lab, Intent::Apply), Process::new(&scene, "x".into()).engine(home.path()));
        for (intent, epoch) in [(Intent::Schedule, 1), (Intent::Apply, 2)] {
            let plan = engine.observer().plan(&request.with(intent), &|_, _| {}).await.unwrap();
            let record = engine.plans().submit(&plan).await.unwrap();
            let status =
                RecordStatus { phase: PlanPhase::Running, epoch: Epoch(epoch), ..record.status.clone() };
            engine.api.set_plan_status(&record, &status).await.unwrap();
        }
        request.converge(scene, home.path().into(), "a".into()).await;
    });
    let mut world = scene.world();
    assert_eq!((world.promises.broken.clone(), wanted.check(&mut world, true)), (None, Ok(())));
}

#[test]
fn hosts_that_were_claimed_by_a_plan_that_then_failed_are_recorded_by_the_next() {
    let (world, home) = (World::new(Site::Lab, vec!["control", "compute"]), home());
    let wanted = Wanted { members: 1, ..EDGE };
    let scene = simulate(world, Weather::calm(), async |scene| {
        let (request, engine) = (
            wanted.request(Site::Lab, Intent::Schedule),
            Process::new(&scene, "x".into()).engine(home.path()),
        );
        request.clone().converge(scene.clone(), home.path().into(), "a".into()).await;
        let seen =
            engine.api.cluster_of_kind(request.subject.cluster().unwrap(), false).await.unwrap().unwrap();
        let status = ClusterStatus { phase: ClusterPhase::Unbuilt, ..seen.cluster.status.clone() };
        engine.api.set_cluster_status(&seen, &status).await.unwrap();
        request.converge(scene, home.path().into(), "b".into()).await;
    });
    let mut world = scene.world();
    assert_eq!((world.promises.broken.clone(), wanted.check(&mut world, false)), (None, Ok(())));
}
