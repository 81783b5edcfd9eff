//! The steps that install and prune components.

use std::collections::BTreeMap;

use super::{Added, Tree};
use crate::model::components::owner::SetWork;
use crate::model::components::spec::{Builtin, in_order};
use crate::model::components::work::{ComponentWork, PartWork, Stage};
use crate::model::plan::step::{Action, BuildStep, ComponentStep, StepId};

fn action(part: &PartWork, stage: Stage) -> Action {
    ComponentStep::Install { component: part.name.clone(), stage }.into()
}

impl Tree {
    pub(super) fn set(&mut self, work: &SetWork) {
        if work.records_spec || work.deletes || work.components.has_work() {
            let recorded = self.chain(Vec::new(), [(!work.deletes, ComponentStep::RecordSet)]);
            let done = self.components(Some(&work.components), &recorded);
            self.chain(done, [(work.deletes, ComponentStep::DeleteSet)]);
        }
    }

    /// No kubelet can join before this one is there.
    pub(super) fn admit_kubelets(&mut self, work: Option<&ComponentWork>, after: Added) -> Added {
        let part = work.and_then(|work| work.part(Builtin::KubeletBootstrap.name()));
        let Some(part) = part.filter(|part| part.after.is_empty()) else { return after };
        self.chain(after, part.stages.iter().map(|stage| (true, action(part, *stage))))
    }

    /// Gives the steps after which all is done.
    pub(super) fn components(&mut self, work: Option<&ComponentWork>, start: &[StepId]) -> Added {
        let Some(work) = work else { return Vec::new() };
        // A webhook can refuse the objects of any component.
        let relaxing = work.parts.iter().filter(|part| !part.relaxes.is_empty());
        let relaxed: Added =
            relaxing.flat_map(|part| self.add(action(part, Stage::Relax), &[start])).collect();
        let start = if relaxed.is_empty() { start } else { &relaxed };
        let mut ready = BTreeMap::<&str, Added>::new();
        let joins =
            self.steps.iter().filter(|step| matches!(step.action, Action::Build(BuildStep::JoinNode { .. })));
        let joins: Added = joins.map(|step| step.id.clone()).collect();
        for part in &work.parts {
            let needed = part.after.iter().filter_map(|need| ready.get(need.as_str())).flatten();
            let mut last: Added = needed.chain(start).cloned().collect();
            if part.skipped.is_some() {
                last = self.add(action(part, Stage::Skip), &[start]);
            }
            for &stage in &part.stages {
                if part.on_every_node && stage == Stage::Await {
                    last.extend_from_slice(&joins);
                }
                let action = action(part, stage);
                let is_there = self.ids.contains(&action.id());
                last = if is_there { vec![action.id()] } else { self.add(action, &[&last]) };
            }
            last.sort();
            last.dedup();
            ready.insert(&part.name, last);
        }

        // What is removed goes before what it needed. What a part no longer has goes once the rest of it works.
        let users = |part: &PartWork| {
            let users =
                work.parts.iter().filter(|other| other.stages.is_empty() && other.after.contains(&part.name));
            users.map(|other| other.name.as_str()).collect()
        };
        let needs: Vec<(&str, Vec<&str>)> =
            work.parts.iter().map(|part| (part.name.as_str(), users(part))).collect();
        let order = in_order(&needs).unwrap_or_else(|_| needs.iter().map(|(name, _)| *name).collect());
        let mut pruned = BTreeMap::<&str, Added>::new();
        for part in order.into_iter().filter_map(|name| work.part(name)) {
            let users: Vec<&str> = users(part);
            let mut last =
                Added::from_iter(users.iter().filter_map(|user| pruned.get(user)).flatten().cloned());
            if part.removes() {
                let own = if part.stages.is_empty() { &[][..] } else { &ready[part.name.as_str()] };
                last = self.add(action(part, Stage::Prune), &[start, own, &last]);
            }
            last.sort();
            last.dedup();
            pruned.insert(&part.name, last);
        }
        ready.into_values().chain(pruned.into_values()).flatten().collect()
    }
}
