//! A plan: what would be done, what it rests on, and why anything was left out.

pub mod build;
pub mod catch_up;
mod cluster_work;
pub mod estimate;
mod inputs;
pub mod inventory;
pub mod journal;
pub mod loss;
pub mod maintenance;
mod operation;
pub mod options;
mod placement;
mod reasons;
pub mod record;
pub mod restore;
pub mod rollout;
pub mod step;
mod stored;
mod subject;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::cluster_work::{ClusterWork, HostChanges};
pub use self::inputs::{Inputs, Work};
use self::loss::Resumption;
pub use self::operation::{Intent, Operation, PlanKind, Request};
use self::options::Offer;
pub use self::placement::{Placement, Release};
pub use self::reasons::{
    Blocker, BlockerKind, Cover, DomainLoss, Explanation, PassedOver, Reason, Standing, Unfit, Warning,
    telling_reasons,
};
use self::step::Step;
pub use self::subject::{ClusterRef, ClusterSubject, Subject};
use super::ids::{Digest, HostId};
use super::remedy::complete;
use super::spec::window::Window;
use super::text::count;

/// A stored plan has a limit on its size.
const MOST_TROUBLES: usize = 20;
const BEST_FIT: &str = "it is the best fit by spread, then size, then name";

/// What an approval binds to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub inputs: Inputs,
    pub steps: Vec<Step>,
}

impl Content {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a plan has only text keys, so it always serialises")
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.to_json().as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub content: Content,
    pub passed_over: Vec<PassedOver>,
    pub losses: Vec<DomainLoss>,
    pub blockers: Vec<Blocker>,
    /// The alternatives to a blocked replacement.
    pub offers: Vec<Offer>,
    /// Services that are stopped or failing. They block nothing, because the plan may be what fixes them.
    pub troubles: Vec<Blocker>,
    /// Where the cluster falls short of its spec, and no plan can help that now.
    pub unmet: Vec<Blocker>,
    pub warnings: Vec<Warning>,
    /// What could not be read of its components' target. A warning or a blocker says so too.
    pub unread: Option<Unread>,
    /// Whether a plan with no work found its cluster degraded or unknown.
    pub is_unhealthy: bool,
    /// The maintenance window that it waits for. A stored plan has this only among its warnings.
    pub window: Option<Window>,
    /// Set for a stored plan that destroys data and may still run.
    pub resumption: Option<Resumption>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unread {
    /// The plan leaves the components out.
    Target,
    /// An API that runs inside the target, and why.
    InnerApi(String),
}

impl Plan {
    pub fn cluster_work(&self) -> Option<&ClusterWork> {
        self.content.inputs.cluster_work()
    }

    pub fn placements(&self) -> &[Placement] {
        self.cluster_work().map_or(&[], |work| &work.placements)
    }

    pub fn releases(&self) -> &[Release] {
        self.cluster_work().map_or(&[], |work| &work.releases)
    }

    /// Whether it restarts services or changes components.
    pub fn changes_settings(&self) -> bool {
        let inputs = &self.content.inputs;
        self.has_work()
            && (inputs.rollout().is_some() || inputs.components().is_some_and(|work| work.has_work()))
    }

    /// Completes the commands in its remedies, for example with `-n`, so that they can be pasted.
    pub fn complete_advice(&mut self, context_namespace: &str) {
        let subject = &self.content.inputs.subject();
        let blockers = self.blockers.iter_mut().chain(&mut self.troubles).chain(&mut self.unmet);
        let remedies = blockers.map(|blocker| &mut blocker.remedy);
        for text in remedies.chain(self.warnings.iter_mut().map(|warning| &mut warning.detail)) {
            *text = complete(text, subject, context_namespace);
        }
        if subject.namespace() != context_namespace {
            for offer in &mut self.offers {
                offer.command += &format!(" -n {}", subject.namespace());
            }
        }
    }

    /// A plan as it is stored. The reasons why hosts were not picked are not stored, so it has none.
    pub fn stored(content: Content, warnings: Vec<String>) -> Self {
        Self {
            content,
            warnings: warnings.into_iter().map(Warning::from_stored).collect(),
            passed_over: Vec::new(),
            losses: Vec::new(),
            blockers: Vec::new(),
            offers: Vec::new(),
            troubles: Vec::new(),
            unmet: Vec::new(),
            unread: None,
            is_unhealthy: false,
            window: None,
            resumption: None,
        }
    }

    pub fn warn(&mut self, details: impl IntoIterator<Item = String>) {
        self.warnings.extend(details.into_iter().map(Warning::from));
    }

    pub fn warning_texts(&self) -> Vec<String> {
        self.warnings.iter().map(|warning| warning.detail.clone()).collect()
    }

    /// The warnings that a second approver gets. They include the failing services, which bear on any approval.
    pub fn stored_warnings(&self) -> Vec<String> {
        let mut stored = Vec::from_iter(self.troubles.iter().take(MOST_TROUBLES).map(ToString::to_string));
        if let more @ 1.. = self.troubles.len().saturating_sub(MOST_TROUBLES) {
            stored.push(format!("{} stopped or failing too", count(more, "more service")));
        }
        stored.extend(self.warnings.iter().map(Warning::to_stored));
        stored
    }

    pub fn block(&mut self, blocker: Blocker) {
        self.content.steps.clear();
        self.blockers.push(blocker);
    }

    /// A plan that is approved by `deadline` must still reach its window. The consent to lose data lasts no longer.
    pub fn expiry(&self, deadline: Timestamp) -> Timestamp {
        let window = self.window.as_ref().filter(|_| self.content.inputs.confirmation().is_none());
        window.and_then(|window| window.opening(deadline)).map_or(deadline, |opening| opening.end)
    }

    pub fn is_blocked(&self) -> bool {
        !self.blockers.is_empty()
    }

    /// Whether it has work that the plan which `ran` before it could not do. Components that `ran` applied do not
    /// count again: one may be optional, or be changed by its own controller.
    pub fn goes_beyond(&self, ran: &Inputs) -> bool {
        self.is_blocked()
            || (self.has_work() && (self.content.inputs.changes_hosts() || ran.components().is_none()))
    }

    pub fn has_work(&self) -> bool {
        !self.content.steps.is_empty()
    }

    /// Every host's standing in this plan, with its reason.
    pub fn explanations(&self) -> impl Iterator<Item = (&HostId, Explanation)> {
        let groups = self.cluster_work().into_iter().flat_map(|work| work.subject.spec.wanted_groups());
        let pins = std::collections::BTreeSet::from_iter(groups.flat_map(|(_, wanted)| &wanted.hosts));
        let placed = self.placements().iter().map(move |place| {
            let pinned = pins.contains(&place.host.name);
            let (state, reason, why) = match (place.held, pinned) {
                (true, _) => (Standing::Scheduled, Reason::Held, "claimed hosts stay where they are"),
                (_, true) => (Standing::Selected, Reason::Pinned, "the spec pins it"),
                _ => (Standing::Selected, Reason::BestFit, BEST_FIT),
            };
            let why = reason.because(format!("{} in {}: {why}", place.rank(), place.domain)).into();
            (&place.host, Explanation { state, group: place.group(), standby: place.standby, why })
        });
        let released = self.releases().iter().map(|release @ Release { host, standby, why, .. }| {
            let why = Reason::Released.because(format!("to be released: {why}")).into();
            (host, Explanation { state: Standing::Scheduled, group: release.group(), standby: *standby, why })
        });
        let passed = telling_reasons(&self.passed_over).map(|PassedOver { host, group, why }| {
            (
                host,
                Explanation {
                    state: why.reason.standing(),
                    group: group.clone(),
                    standby: false,
                    why: why.clone(),
                },
            )
        });
        placed.chain(released).chain(passed)
    }
}
