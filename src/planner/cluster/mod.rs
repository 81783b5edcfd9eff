//! The plan that brings a cluster's hosts to its spec.

pub mod build;
pub mod catch_up;
pub mod files;
pub mod flags;
pub mod founding;
mod goal;
pub mod host_prep;
pub mod inventory;
pub mod limits;
mod marks;
pub mod preflight;
pub mod teardown;
pub mod troubles;
pub mod warnings;

use std::collections::BTreeMap;

pub use self::goal::Goal;
use super::membership::{quorum, replacing};
use super::placement::{self, what_if};
use super::{Observed, backup, restore, rollout, steps};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::HostId;
use crate::model::plan::{
    Blocker, BlockerKind, ClusterWork, Content, HostChanges, Inputs, Intent, Plan, Release, Warning, Work,
};
use crate::model::remedy::TO_KEEP;
use crate::model::spec::ClusterSpec;
use crate::model::text::list;

pub fn plan(goal: Goal, observed: &Observed) -> Plan {
    decide(goal, observed, true)
}

/// The plan as far as it can be made before any host is contacted. Its placement says which hosts to contact.
pub fn draft(goal: Goal, observed: &Observed) -> Plan {
    decide(goal, observed, false)
}

/// The stored cluster, if it runs with the stored keys and the plan depends on its live state.
pub fn cluster_to_probe<'a>(goal: Goal, observed: &'a Observed) -> Option<&'a Cluster> {
    let stored = observed.stored.as_ref()?;
    let runs = observed.is_established() && observed.cluster_secrets.keys_owner.as_ref() == Some(&stored.uid);
    let matters =
        (goal.intent.builds() || goal.intent.destroys()) && (goal.intent.is_repair() || !stored.deleting);
    (runs && matters).then_some(stored)
}

/// The work of a draft, if the plan depends on what is on its hosts.
pub fn to_contact<'a>(goal: Goal, draft: &'a Plan) -> Option<&'a ClusterWork> {
    let matters = goal.intent.destroys() || (goal.intent.builds() && !draft.is_blocked());
    draft.cluster_work().filter(|_| matters && goal.subject.sip.is_none())
}

/// The candidates of a repair that have failed preflight since `observed` last noted any. Others are tried in their
/// place.
pub fn newly_unfit(goal: Goal, observed: &Observed, draft: &ClusterWork) -> BTreeMap<HostId, String> {
    if !goal.intent.is_repair() {
        return BTreeMap::new();
    }
    let mut unfit = build::survey(goal, observed, &draft.placements).unfit;
    unfit.retain(|host, _| !observed.unfit.contains_key(host));
    unfit
}

/// The first kind of thing that rules a placement out. What only follows from it would point at the wrong remedy.
fn placement_blockers(goal: Goal, observed: &Observed, placed: &placement::Placed) -> Vec<Blocker> {
    let mut blockers = Vec::from_iter(refusal(goal, observed, &placed.releases));
    if blockers.is_empty() && !goal.deletes {
        blockers = founding::conflicts(goal, observed, &placed.placements);
    }
    if blockers.is_empty() {
        blockers = placed.blockers.clone();
    }
    if blockers.is_empty() && !goal.deletes {
        blockers = limits::blockers(goal, observed, &placed.placements, &placed.releases);
    }
    blockers
}

/// Lowering the number takes as many approvals as the old number asked for.
fn approvals_needed(goal: Goal, observed: &Observed) -> usize {
    let stored = observed.stored.as_ref().and_then(|cluster| cluster.spec.as_ref().ok());
    let edited = if goal.intent.is_repair() { None } else { stored };
    let earlier = observed.applied_spec().into_iter().chain(edited).map(ClusterSpec::approvals);
    earlier.fold(goal.subject.spec.approvals(), usize::max)
}

fn decide(goal: Goal, observed: &Observed, contacted: bool) -> Plan {
    let Goal { subject, intent, .. } = goal;
    let mut placed = placement::place(goal, observed);
    // So many free hosts failed preflight that the last one was not contacted. The repair goes on without a new
    // standby.
    if contacted && intent.is_repair() && !observed.unfit.is_empty() {
        let was_contacted = |host: &HostId| observed.contacts.contains_key(host);
        placed.placements.retain(|place| !place.standby || place.held || was_contacted(&place.host));
    }
    let deletes = goal.deletes;
    let mut blockers = placement_blockers(goal, observed, &placed);
    blockers.extend(backup::unprotected(goal, observed));
    let lacks_room =
        |blocker: &Blocker| matches!(blocker.reason, BlockerKind::TooFewHosts | BlockerKind::DomainOverfull);
    let mut offers = Vec::new();
    if intent == Intent::Replace && blockers.iter().any(lacks_room) {
        // No replacement would be of any use without a quorum.
        match observed.etcd.as_ref().map(|etcd| quorum::tally(&subject.cluster.name, etcd)) {
            Some(Err(blocker)) => blockers = vec![blocker],
            _ => offers = replacing::offers(goal, observed),
        }
    }

    if contacted && blockers.is_empty() && intent.builds() && intent.follows_spec() && !deletes {
        blockers = files::blockers(&subject.spec.setup, observed, &placed.placements);
    }
    let mut survey = build::Survey::default();
    let mut leaving = teardown::Leaving::default();
    let mut rolling = rollout::Survey::default();
    if contacted && subject.sip.is_none() && blockers.is_empty() {
        leaving = teardown::plan(goal, observed, &placed.placements, &placed.releases);
        if intent.builds() && !deletes {
            survey = build::survey(goal, observed, &placed.placements);
        }
        blockers = survey.blockers.clone();
        leaving.blockers.retain(|blocker| blockers.iter().all(|said| said.detail != blocker.detail));
        blockers.append(&mut leaving.blockers);
        if !intent.restores() && !deletes {
            let built = survey.build.iter().flat_map(|build| &build.hosts);
            let cleared = built.filter(|(_, work)| work.clears.is_some()).map(|(host, _)| host);
            blockers.extend(catch_up::unrecorded_voters(observed, leaving.hosts.keys().chain(cleared)));
        }
        if intent == Intent::Apply && !deletes && blockers.is_empty() {
            rolling = rollout::survey(subject, observed, &placed.placements, &survey.left_out);
        }
    }
    // A rollout starts from a cluster that is fully built.
    let rollout_waits = rolling.rollout.is_some() && (survey.build.is_some() || !leaving.hosts.is_empty());
    if rollout_waits {
        let later = "running services get their versions, flags and files in a second plan, after this one";
        rolling = rollout::Survey { warnings: vec![later.to_owned()], ..rollout::Survey::default() };
    }
    blockers.append(&mut rolling.blockers);
    blockers.extend(observed.unknown_flags.clone());

    let marks = marks::changes(goal, observed, &placed.placements).unwrap_or_else(|unread| {
        placed.warnings.push(unread.detail.clone());
        placed.unmet.push(unread);
        BTreeMap::new()
    });
    let applied = observed.applied_spec();
    let is_recorded = applied == Some(&subject.spec)
        && observed.stored.as_ref().is_some_and(|stored| subject.is_stored_as(stored));
    let has_work = survey.build.is_some() || rolling.rollout.is_some();
    let install =
        HostChanges::Install { build: survey.build.map(Box::new), teardown: leaving.hosts, rollout_waits };
    let work = ClusterWork {
        subject: subject.clone(),
        intent,
        options: goal.options.clone(),
        replaces: applied.filter(|applied| **applied != subject.spec).cloned(),
        records_spec: !(is_recorded || deletes || observed.cannot_store || !intent.follows_spec()),
        concludes_claims: intent == Intent::Schedule
            && subject.sip.is_none()
            && founding::phase(observed) == ClusterPhase::Unbuilt
            && !placed.placements.is_empty()
            && placed.placements.iter().all(|place| place.held),
        placements: placed.placements,
        releases: placed.releases,
        deletes,
        left_out: survey.left_out.keys().cloned().collect(),
        hosts: rolling.rollout.map_or(install, HostChanges::Rollout),
        file_secrets: if has_work { files::pins(observed) } else { BTreeMap::new() },
        marks,
        components: None,
    };
    let losses = what_if::losses(&subject.spec, &work.placements);
    // No node is drained while one that should take its place cannot join.
    let lacks_a_newcomer = work.left_out.iter().any(|host| !teardown::is_installed(observed, host));
    let waits = lacks_a_newcomer && work.teardown().values().any(|teardown| teardown.drains);
    let about = warnings::about(&work, &losses, observed);
    let mismatches = warnings::about_inventory(&work, observed);
    let troubles = troubles::find(&subject.cluster.name, observed, &work.placements);
    let leaves_hosts_alone = !work.works_on_hosts();
    let keeps_its_hosts = !intent.is_repair()
        && !work.records_spec
        && work.releases.is_empty()
        && work.placements.iter().all(|place| !place.reassigned);
    let inputs =
        Inputs { approvals_needed: approvals_needed(goal, observed), work: Work::Cluster(work.into()) };
    let steps = if blockers.is_empty() && !waits { steps::derive(&inputs) } else { Vec::new() };
    let faults = survey.left_out.into_values().flatten();
    let mut warnings = observed.gaps.clone();
    // With nothing else to do, workers that are left out must not pass for a complete cluster.
    if steps.is_empty() {
        blockers.extend(faults);
    } else {
        warnings.extend(faults.map(|fault| format!("a worker is left out: {fault}")));
    }
    let mut warnings = Vec::from_iter(warnings.into_iter().chain(leaving.warnings).map(Warning::from));
    let of_hosts = survey.warnings.into_iter().chain(rolling.warnings);
    warnings.extend(of_hosts.map(|text| Warning::from(text).standing_if(leaves_hosts_alone)));
    // Otherwise it may be this plan that leaves the cluster short of its spec.
    let was_short = |text: &String| keeps_its_hosts && placed.unmet.iter().any(|short| short.detail == *text);
    warnings
        .extend(placed.warnings.iter().map(|text| Warning::from(text.clone()).standing_if(was_short(text))));
    warnings.extend(about.into_iter().chain(mismatches));
    Plan {
        troubles,
        content: Content { inputs, steps },
        passed_over: placed.passed_over,
        losses,
        blockers,
        offers,
        unmet: placed.unmet,
        warnings,
        unread: None,
        is_unhealthy: false,
        window: None,
        resumption: None,
    }
}

/// Why the intent does not suit the cluster as it stands, if it does not.
fn refusal(goal: Goal, observed: &Observed, releases: &[Release]) -> Option<Blocker> {
    let Goal { subject, intent, .. } = goal;
    let name = &subject.cluster.name;
    if intent.destroys() {
        let detail = format!("{name} is not a stored QuorateCluster");
        let remedy = "Delete a SIPCluster with kubectl, and then run `quorate apply`";
        (subject.sip.is_some() || subject.from_file).then(|| BlockerKind::NotBuildable.blocks(detail, remedy))
    } else if goal.deletes && founding::has_begun(subject, observed) {
        Some(BlockerKind::ClusterDeleting.blocks(
            format!("cluster {name} is being deleted, but its etcd was founded, so its hosts stay claimed"),
            format!("Take it down with `quorate destroy {name}`. {TO_KEEP}"),
        ))
    } else if goal.deletes && (subject.from_file || intent == Intent::Bootstrap) {
        let remedy = format!("Finish that with `quorate apply {name}`");
        Some(BlockerKind::ClusterDeleting.blocks(format!("cluster {name} is being deleted"), remedy))
    } else if let Some(blocker) =
        observed.stored.as_ref().filter(|_| intent.builds()).and_then(super::maintenance::shut_down)
    {
        Some(blocker)
    } else if let Some(blocker) = restore::refusal(goal, observed) {
        Some(blocker)
    } else if intent.is_repair() {
        replacing::refusal(goal, observed)
    } else if intent == Intent::Bootstrap && subject.sip.is_some() {
        let schedule = subject.command("schedule");
        Some(BlockerKind::NotBuildable.blocks(
        format!("{name} is a SIPCluster, which only labels hosts for Cluster API"),
        format!("Use `{schedule}`. To make it a cluster that Quorate builds, give its file to `quorate convert FILE`"),
        ))
    } else if intent == Intent::Bootstrap && !releases.is_empty() {
        let hosts = list(releases.iter().map(|release| &release.host.name));
        let detail = format!("this would release {hosts}, and bootstrap never removes anything");
        Some(BlockerKind::WouldRemove.blocks(detail, subject.use_apply()))
    } else {
        None
    }
}
