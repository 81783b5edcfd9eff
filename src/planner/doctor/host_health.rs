//! Sums up how one host of a cluster is. The console's rows and `status` both go by this.

use jiff::Timestamp;

use super::verdict::Verdict;
use crate::model::cluster::Cluster;
use crate::model::finding::Severity;
use crate::model::health::Health;
use crate::model::host::Host;
use crate::model::host::figures::{Figures, HostService, Reading};
use crate::model::host::health::{HostHealth, Level};
use crate::model::program::{Product, Program};
use crate::model::text::age;
use crate::planner::membership::liveness;

/// A cluster with what is known of how it is.
#[derive(Clone, Copy)]
pub struct Judged<'a> {
    pub cluster: &'a Cluster,
    /// `None` unless it is recent enough to go by.
    pub health: Option<&'a Health>,
    /// `None` until it is founded.
    pub verdict: Option<&'a Verdict>,
    pub now: Timestamp,
}

fn not_working(level: Level, words: impl Into<String>) -> HostHealth {
    HostHealth { level, words: words.into(), is_working: false }
}

impl<'a> Judged<'a> {
    pub fn figures(self, host: &Host) -> Option<&'a Figures> {
        self.health?.figures(&host.id.name)
    }

    /// The version of Kubernetes that a host runs.
    pub fn version(self, host: &Host) -> Option<String> {
        let reported = self.health.and_then(|health| health.node(&host.id.name)?.version);
        let installed = || Some(Product::Kubernetes.span(self.cluster.versions_on(host))?.0);
        reported.or_else(installed).map(|version| version.to_string())
    }

    /// Metal3 learns of the power late, so what the host itself says counts for more.
    pub fn is_powered_off(self, host: &Host) -> bool {
        let is_ready = self.health.and_then(|health| health.is_node_ready(&host.id.name));
        host.is_live() == Some(false) && self.figures(host).is_none() && is_ready != Some(true)
    }

    /// Of a host that the cluster has claimed.
    pub fn host(self, host: &Host) -> HostHealth {
        let name = &host.id.name;
        let is_ready = self.health.and_then(|health| health.is_node_ready(name));
        if let Some(noted) = self.cluster.status.maintenance.get(name) {
            return not_working(
                Level::Warning,
                format!("maintenance {} {noted}", age(self.now.duration_since(noted.since))),
            );
        }
        if self.verdict.is_some_and(|verdict| verdict.is_shut_down) {
            return not_working(Level::Idle, "shut down");
        }
        if self.is_powered_off(host) {
            let time =
                liveness::silent_for(self.cluster, name, self.now).map(|time| format!(" {}", age(time)));
            return not_working(Level::Problem, format!("powered off{}", time.unwrap_or_default()));
        }
        let (verdict, health) = match (self.verdict, self.health) {
            (None, _) => return not_working(Level::Idle, "not built yet"),
            (Some(verdict), _) if verdict.is_building => return not_working(Level::Idle, "being built"),
            (_, None) => return not_working(Level::Unknown, "unknown"),
            (Some(verdict), Some(health)) => (verdict, health),
        };
        let usual = self.apart_from_problems(host, health);
        let Some(problem) = verdict.problem_on(name) else { return usual };

        let mut words = problem.label.clone();
        let stops_the_node = [HostService::Containerd, HostService::Own(Program::Kubelet)].map(Some);
        if is_ready == Some(false)
            && stops_the_node.contains(&problem.service)
            && !words.starts_with("NotReady")
        {
            words.insert_str(0, "NotReady: ");
        }
        if let Some(since) = problem.since {
            words += &format!(" {}", age(self.now.duration_since(since)));
        }
        if health.node(name).is_some_and(|node| node.cordoned) && problem.label != "cordoned" {
            words += ", cordoned";
        }
        let is_unreachable = matches!(health.hosts.get(name), Some(Reading::Unreachable { .. }));
        match problem.severity {
            Severity::Problem => not_working(Level::Problem, words),
            Severity::Unknown => not_working(Level::Unknown, words),
            Severity::Warning => {
                HostHealth { level: Level::Warning, words, is_working: usual.is_working && !is_unreachable }
            }
        }
    }

    fn apart_from_problems(self, host: &Host, health: &Health) -> HostHealth {
        let (name, figures) = (&host.id.name, self.figures(host));
        let words = match &health.nodes {
            _ if host.is_standby() && figures.is_some() => "standing by",
            _ if host.is_standby() => return not_working(Level::Idle, "not checked"),
            // The lab has no Nodes.
            None if health.etcd.member(&host.id).is_some() => "ready",
            None if figures.is_some() => "up",
            None => return not_working(Level::Idle, "not checked"),
            Some(_) if host.ssh_pin.is_some() && health.is_node_ready(name) == Some(true) => "ready",
            Some(nodes) if nodes.error.is_some() || nodes.states.len() < nodes.total => {
                return not_working(Level::Unknown, "Node unknown");
            }
            Some(_) => return not_working(Level::Idle, "not a Node yet"),
        };
        // A plan that runs has cordoned it, so that is no problem.
        let cordon = if health.node(name).is_some_and(|node| node.cordoned) { ", cordoned" } else { "" };
        let (level, reboot) = match figures {
            Some(Figures { needs_reboot: true, .. }) => (Level::NeedsReboot, ", reboot required"),
            _ => (Level::Healthy, ""),
        };
        HostHealth { level, words: format!("{words}{cordon}{reboot}"), is_working: true }
    }
}
