//! Whether an approved plan is still the one that would be made now.

use super::components::UNKNOWN;
use crate::model::plan::{ClusterWork, Content, Plan, Unread, Work};

#[derive(Debug, PartialEq)]
pub enum Freshness {
    Fresh,
    /// Something that it rests on has changed, so its approvals no longer count.
    Stale(String),
    /// That cannot be told now. It keeps its approvals, and does not start.
    Unknown(String),
}

pub fn compare(approved: &Content, fresh: &Plan) -> Freshness {
    if let Some(blocker) = fresh.blockers.first() {
        // A host that is briefly away is no reason to throw approvals out.
        if fresh.blockers.iter().all(|blocker| blocker.reason.is_transient()) {
            return Freshness::Unknown(blocker.to_string());
        }
        return Freshness::Stale(blocker.detail.clone());
    }
    if fresh.content.digest() == approved.digest() {
        return Freshness::Fresh;
    }
    let (then, now) = (&approved.inputs, &fresh.content.inputs);
    let stale = |why: &str| Freshness::Stale(why.to_owned());
    if let Some(why) = subject_change(&then.work, &now.work) {
        return stale(why);
    }
    // What could not be read now is not known to have changed.
    match &fresh.unread {
        Some(Unread::Target) if then.components().is_some() => Freshness::Unknown(UNKNOWN.to_owned()),
        Some(Unread::InnerApi(why)) if now.components() != then.components() => {
            Freshness::Unknown(why.clone())
        }
        _ if now.rollout() != then.rollout() => {
            stale("a host's files, or which members are up, have changed")
        }
        _ if now.components() != then.components() => {
            stale("the components, or their live objects, have changed")
        }
        _ => stale("the state of the cluster has changed"),
    }
}

const SPEC_CHANGED: &str = "the cluster's spec has changed";

/// Only the wording depends on this: any difference makes a plan stale.
fn subject_change(then: &Work, now: &Work) -> Option<&'static str> {
    match (then, now) {
        (Work::Power { .. }, _) => Some("the host's power, BMC or claim has changed"),
        (Work::Maintenance { .. }, _) => Some("its hosts, or whether they need it, have changed"),
        (Work::Inventory { .. }, _) => Some("its hosts' labels or claims have changed"),
        (Work::LogSet { .. }, _) => Some("the log set was edited, or has been founded"),
        (Work::Cluster(then), Work::Cluster(now)) => cluster_change(then, now),
        (Work::Components(then), Work::Components(now)) => {
            ((&then.uid, then.generation) != (&now.uid, now.generation)).then_some(SPEC_CHANGED)
        }
        (Work::Renewal { subject: then, .. }, Work::Renewal { subject: now, .. })
        | (Work::CatchUp { subject: then, .. }, Work::CatchUp { subject: now, .. }) => {
            (then != now).then_some(SPEC_CHANGED)
        }
        _ => Some("the state of the cluster has changed"),
    }
}

fn cluster_change(then: &ClusterWork, now: &ClusterWork) -> Option<&'static str> {
    if now.given_up().ne(then.given_up()) {
        Some("a member has come back, or gone down")
    } else if now.subject != then.subject {
        Some(SPEC_CHANGED)
    } else if (&now.placements, &now.releases) != (&then.placements, &then.releases) {
        Some("the hosts or their claims have changed")
    } else if now.file_secrets != then.file_secrets {
        Some("a Secret that a file comes from has changed")
    } else {
        None
    }
}
