//! The plan that brings a cluster's hosts to its spec.

pub mod build;
pub mod catch_up;
pub mod flags;
pub mod founding;
pub mod host_prep;
pub mod inventory;
pub mod limits;
pub mod preflight;
pub mod teardown;
pub mod troubles;
pub mod warnings;

use super::membership::{quorum, replacing};
use super::placement::{self, what_if};
use super::{Observed, backup, restore, rollout, steps};
use crate::model::cluster::ClusterPhase;
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject, Content, Inputs, Intent, Plan, Release};
use crate::model::remedy::TO_KEEP;
use crate::model::spec::ClusterSpec;
use crate::model::text::list;

pub fn plan(subject: &ClusterSubject, intent: Intent, observed: &Observed) -> Plan {
    decide(subject, intent, observed, true)
}

/// As far as can be told before any host has been contacted.
pub fn draft(subject: &ClusterSubject, intent: Intent, observed: &Observed) -> Plan {
    decide(subject, intent, observed, false)
}

fn decide(subject: &ClusterSubject, intent: Intent, observed: &Observed, contacted: bool) -> Plan {
    let mut placed = placement::place(subject, intent, observed);
    // So many spares were unfit that the last was not looked at. The repair goes on without a new standby.
    if contacted && intent.is_repair() && !observed.unfit.is_empty() {
        placed
            .placements
            .retain(|place| !place.standby || place.held || observed.contacts.contains_key(&place.host));
    }
    let deletes = observed.is_deleting();
    let mut blockers = Vec::from_iter(refusal(subject, intent, observed, &placed.releases));
    if blockers.is_empty() && !deletes {
        blockers = founding::conflicts(subject, intent, observed, &placed.placements);
    }
    // A shortfall that only follows from one of the above would point at the wrong remedy.
    if blockers.is_empty() {
        blockers = placed.blockers;
    }
    if blockers.is_empty() && !deletes {
        blockers = limits::blockers(subject, intent, observed, &placed.placements, &placed.releases);
    }
    blockers.extend(backup::unprotected(subject, observed));
    let lacks_room =
        |blocker: &Blocker| matches!(blocker.reason, BlockerKind::TooFewHosts | BlockerKind::DomainOverfull);
    let mut offers = Vec::new();
    if intent == Intent::Replace && blockers.iter().any(lacks_room) {
        // No spare would be of any use without a quorum.
        match observed.etcd.as_ref().map(|etcd| quorum::tally(&subject.cluster.name, etcd)) {
            Some(Err(blocker)) => blockers = vec![blocker],
            _ => offers = replacing::offers(subject, observed),
        }
    }

    let (mut survey, mut leaving) = (build::Survey::default(), teardown::Leaving::default());
    let mut rolling = rollout::Survey::default();
    if contacted && subject.sip.is_none() && blockers.is_empty() {
        leaving = teardown::plan(subject, intent, observed, &placed.placements, &placed.releases);
        if intent.builds() && !deletes {
            survey = build::survey(subject, intent, observed, &placed.placements);
        }
        blockers = survey.blockers.clone();
        leaving.blockers.retain(|blocker| blockers.iter().all(|said| said.detail != blocker.detail));
        blockers.append(&mut leaving.blockers);
        if !intent.restores() && !deletes {
            let cleared =
                survey.build.iter().flat_map(|build| &build.hosts).filter(|(_, work)| work.clears.is_some());
            blockers.extend(catch_up::unrecorded_voters(
                observed,
                leaving.hosts.keys().chain(cleared.map(|(host, _)| host)),
            ));
        }
        if intent == Intent::Apply && !deletes && blockers.is_empty() {
            rolling = rollout::survey(subject, observed, &placed.placements, &survey.left_out);
        }
    }
    // A roll starts from a cluster that is whole.
    let rollout_waits = rolling.rollout.is_some() && (survey.build.is_some() || !leaving.hosts.is_empty());
    if rollout_waits {
        let later = "running programs get their versions, flags and files in a second plan, after this one";
        rolling = rollout::Survey { warnings: vec![later.to_owned()], ..rollout::Survey::default() };
    }
    blockers.append(&mut rolling.blockers);
    blockers.extend(observed.unknown_flags.clone());

    let applied = observed
        .stored
        .as_ref()
        .and_then(|cluster| cluster.status.applied.as_ref())
        .map(|applied| &applied.spec);
    let stored_spec = observed.stored.as_ref().and_then(|cluster| cluster.spec.as_ref().ok());
    let is_recorded = applied == Some(&subject.spec)
        && observed.stored.as_ref().is_some_and(|stored| subject.is_stored_as(stored));
    let inputs = Inputs {
        intent,
        subject: subject.clone(),
        options: observed.options.clone(),
        // Lowering the number takes as many approvals as the old number asked for.
        approvals_needed: applied
            .into_iter()
            .chain(stored_spec.filter(|_| !intent.is_repair()))
            .map(ClusterSpec::approvals)
            .fold(subject.spec.approvals(), usize::max),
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
        build: survey.build,
        left_out: survey.left_out.keys().cloned().collect(),
        teardown: leaving.hosts,
        backup: None,
        log_set: None,
        power: None,
        etcd_maintenance: None,
        components: None,
        rollout: rolling.rollout,
        rollout_waits,
        catch_up: None,
    };
    let losses = what_if::losses(&subject.spec, &inputs.placements);
    // No node is drained while one that should take its place cannot join.
    let lacks_a_newcomer = inputs.left_out.iter().any(|host| !teardown::is_installed(observed, host));
    let waits = lacks_a_newcomer && inputs.teardown.values().any(|teardown| teardown.drains);
    let steps = if blockers.is_empty() && !waits { steps::derive(&inputs) } else { Vec::new() };
    let faults = survey.left_out.into_values().flatten();
    let mut left_out = Vec::new();
    // With nothing else to do, workers that are left out must not pass for a whole cluster.
    if steps.is_empty() {
        blockers.extend(faults);
    } else {
        left_out.extend(faults.map(|fault| format!("a worker is left out: {fault}")));
    }
    let about = warnings::about(&inputs, &losses, observed);
    let warnings = [
        observed.gaps.clone(),
        left_out,
        leaving.warnings,
        survey.warnings,
        rolling.warnings,
        placed.warnings,
        about,
    ]
    .concat();
    Plan {
        troubles: troubles::find(&subject.cluster.name, observed, &inputs.placements),
        content: Content { inputs, steps },
        passed_over: placed.passed_over,
        losses,
        blockers,
        offers,
        unmet: placed.unmet,
        warnings,
        resumption: None,
    }
}

/// Where the intent does not suit the subject as it stands.
fn refusal(
    subject: &ClusterSubject,
    intent: Intent,
    observed: &Observed,
    releases: &[Release],
) -> Option<Blocker> {
    let name = &subject.cluster.name;
    if intent.destroys() {
        (subject.sip.is_some() || subject.from_file).then(|| {
            BlockerKind::NotBuildable.blocks(
                format!("{name} is not a stored QuorateCluster"),
                "Delete a SIPCluster with kubectl, and then run `quorate apply`",
            )
        })
    } else if observed.is_deleting() && founding::has_begun(subject, observed) {
        Some(BlockerKind::ClusterDeleting.blocks(
            format!("cluster {name} is being deleted, but its etcd was founded, and its hosts stay claimed"),
            format!("Take it down with `quorate destroy {name}`. {TO_KEEP}"),
        ))
    } else if observed.is_deleting() && (subject.from_file || intent == Intent::Bootstrap) {
        Some(BlockerKind::ClusterDeleting.blocks(
            format!("cluster {name} is being deleted"),
            format!("Finish that with `quorate apply {name}`"),
        ))
    } else if let Some(blocker) = restore::refusal(subject, intent, observed) {
        Some(blocker)
    } else if intent.is_repair() {
        replacing::refusal(subject, intent, observed)
    } else if intent == Intent::Bootstrap && subject.sip.is_some() {
        Some(BlockerKind::NotBuildable.blocks(
            format!("{name} is a SIPCluster, which only labels hosts for Cluster API"),
            format!(
                "Use `{}`. To make it a cluster that Quorate builds, give its file to `quorate convert FILE`",
                subject.command("schedule")
            ),
        ))
    } else if intent == Intent::Bootstrap && !releases.is_empty() {
        let hosts = list(releases.iter().map(|release| &release.host.name));
        Some(BlockerKind::WouldRemove.blocks(
            format!("this would release {hosts}, and bootstrap never removes anything"),
            subject.use_apply(),
        ))
    } else {
        None
    }
}
