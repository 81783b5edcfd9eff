//! What is wrong with the Nodes, as the cluster's API has them.

use super::{Judge, start_it};
use crate::model::finding::Severity;
use crate::model::health::{Health, NodeState, Nodes, Readiness, lacks_pod_network};
use crate::model::host::figures::HostService;
use crate::model::plan::options::PlanOptions;
use crate::model::program::Program;
use crate::model::remedy::{Next, Remedy};
use crate::model::spec::setup::PodNetwork;
use crate::model::text::count;
use crate::planner::membership::liveness::are_too_many;

const KUBELET: Option<HostService> = Some(HostService::Own(Program::Kubelet));

/// A kubelet's reason for being NotReady, in a few words.
fn gist(reason: &str) -> &str {
    if lacks_pod_network(reason) {
        "no pod network"
    } else if reason.contains("container runtime") || reason.contains("PLEG") {
        "runtime down"
    } else {
        let first = reason.split([',', ':', ';']).next().unwrap_or(reason).trim_start_matches('[');
        &first[..first.floor_char_boundary(30)]
    }
}

impl Judge<'_> {
    pub(super) fn nodes(&mut self, health: &Health) {
        let Some(Nodes { total, ready, states, error }) = &health.nodes else {
            if self.cluster.status.endpoint.is_some() {
                let remedy =
                    Remedy::by_hand("Ask an operator to upgrade the engine that publishes its health");
                self.note(Severity::Unknown, "the Nodes were not read", remedy);
            }
            return;
        };
        if error.is_some() {
            let remedy = Remedy::by_hand("Deal with the API servers first");
            self.note(Severity::Unknown, "the Nodes cannot be read", remedy).because(error.as_ref());
            return;
        }
        // They are replaced together. But kubelets report through the endpoint, and many at once point at the network.
        let silent =
            states.iter().filter(|node| node.readiness == Readiness::Silent).map(|node| node.name.clone());
        let is_cut_off = health.endpoint.as_ref().is_some_and(|endpoint| endpoint.error.is_some());
        let silent = Some(PlanOptions::replacing(silent))
            .filter(|silent| !is_cut_off && !are_too_many(silent.replaced.len(), *total));
        let spec = self.cluster.standing_spec();
        let has_own_network = spec.is_some_and(|spec| spec.setup.network.pod_network != PodNetwork::Bridge);
        for node in states.iter() {
            let (host, name) = (&node.name, &self.cluster.id.name);
            match &node.readiness {
                Readiness::Ready => {}
                Readiness::NotReady(why) => {
                    let remedy = if has_own_network && lacks_pod_network(why) {
                        Remedy::by_hand(
                            "The spec leaves the pod network to you. Install a CNI plugin, or look at its pods",
                        )
                    } else {
                        start_it(KUBELET, host)
                    };
                    let problem = self.problem(format!("{host} is NotReady"), remedy);
                    problem.on(host).labelled(format!("NotReady: {}", gist(why))).because(Some(why));
                    problem.since = node.since;
                    problem.service = KUBELET;
                }
                Readiness::Silent => {
                    let remedy = Remedy::run(silent.clone().map_or(Next::Doctor, Next::Replace))
                        .and(format!("If the host is up, `quorate apply {name}` starts its kubelet"));
                    let problem = self.problem(format!("{host} has stopped reporting"), remedy);
                    problem.since = node.since;
                    problem.service = KUBELET;
                    problem.on(host).labelled("NotReady: not reporting").or_unreachable(health);
                }
            }
            self.unschedulable(node);
        }
        let named = states.iter().filter(|node| !node.is_ready()).count();
        if let unnamed @ 1.. = total.saturating_sub(ready + named) {
            self.problem(format!("{} not ready", count(unnamed, "more Node")), Remedy::run(Next::Doctor));
        }
    }

    /// What leaves a Node Ready, but keeps new pods off it.
    fn unschedulable(&mut self, node: &NodeState) {
        let (host, name) = (&node.name, &self.cluster.id.name);
        for pressure in &node.pressures {
            let advice =
                format!("Its kubelet evicts pods. `quorate hosts describe {host}` shows what it is short of");
            let problem =
                self.note(Severity::Warning, format!("{host} has {pressure}"), Remedy::by_hand(advice));
            problem.on(host).labelled(pressure);
        }
        let uncordon = format!("`kubectl uncordon {host}` in the cluster");
        let (summary, advice) = match (node.left_cordoned, self.is_running) {
            (true, false) => (
                format!("a plan has left {host} cordoned"),
                format!(
                    "Resume that plan if `quorate status {name}` lists it, or run `quorate maintenance end {host}`"
                ),
            ),
            (false, _) if node.cordoned => {
                (format!("{host} is cordoned"), format!("It takes no new pods. To end that, run {uncordon}"))
            }
            _ => return,
        };
        self.note(Severity::Warning, summary, Remedy::by_hand(advice))
            .on(host)
            .labelled("cordoned")
            .because(node.cordon_reason.as_ref());
    }
}
