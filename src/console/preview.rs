//! What a plan made now would say of the shown cluster, or of the one in the form.
//! It is worked out in the background, since it takes longer than a key may on a large fleet.

use std::collections::BTreeMap;

use super::dialog::Dialog;
use super::model::Model;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, ClusterSubject, Explanation, Intent, Loss, Placement, Plan, Release};
use crate::planner::{self, Observed};

#[derive(Default)]
pub struct Preview {
    pub explanations: BTreeMap<HostId, Explanation>,
    pub placements: Vec<Placement>,
    pub releases: Vec<Release>,
    pub losses: Vec<Loss>,
    pub blockers: Vec<Blocker>,
}

pub struct Job {
    subject: ClusterSubject,
    observed: Observed,
}

impl Job {
    pub fn new(model: &Model, mut subject: ClusterSubject) -> Self {
        // What stops a founded cluster depends on its Secrets, which only a real plan reads.
        let stored = model
            .all_clusters
            .get(&subject.cluster)
            .filter(|stored| stored.status.phase < ClusterPhase::Founding);
        let observed = Observed {
            hosts: model.hosts.items.clone(),
            secrets: model.secrets.clone(),
            stored: stored.map(|stored| Cluster::clone(stored)),
            ..Observed::default()
        };
        if model.saved.is_some() {
            subject.infer_uid(&observed.hosts);
        }
        Self { subject, observed }
    }

    pub fn plan(&self) -> Plan {
        planner::plan(&self.subject, Intent::Schedule, &self.observed)
    }

    pub fn run(self) -> (ClusterSubject, Preview) {
        let plan = self.plan();
        let explanations = plan.explanations().map(|(id, explanation)| (id.clone(), explanation)).collect();
        let Plan { content, losses, blockers, .. } = plan;
        (
            self.subject,
            Preview {
                explanations,
                placements: content.inputs.placements,
                releases: content.inputs.releases,
                losses,
                blockers,
            },
        )
    }
}

/// The form's cluster while that is open and sound, and otherwise the shown one.
pub fn subject(model: &Model) -> Option<ClusterSubject> {
    if let Some(Dialog::Form(form)) = model.dialogs.last() {
        return form.subject(model).ok();
    }
    let cluster = model.cluster()?;
    Some(ClusterSubject::stored(cluster, cluster.spec.clone().ok()?))
}

/// An answer for a spec that has changed meanwhile is dropped.
pub fn accept(model: &mut Model, made_for: &ClusterSubject, preview: Preview) {
    let is_wanted =
        |wanted: ClusterSubject| (&wanted.cluster, &wanted.spec) == (&made_for.cluster, &made_for.spec);
    match (subject(model).is_some_and(is_wanted), model.dialogs.last_mut()) {
        (false, _) => model.current.preview = false,
        (_, Some(Dialog::Form(form))) => form.preview = Some(preview),
        _ => model.preview = preview,
    }
}
