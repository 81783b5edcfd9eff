//! Compares the inventory with what a built cluster runs on.

use std::collections::BTreeMap;

use crate::model::etcd::founding::Founding;
use crate::model::health::NodeState;
use crate::model::host::mismatch::{Mismatch, MismatchKind};
use crate::model::host::{Hold, Host, Hosts, SecretsByHost};
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::remedy::{Next, Remedy};
use crate::model::spec::{ClusterSpec, Role};
use crate::planner::placement::address;

pub struct Comparison<'a> {
    pub cluster: &'a ClusterId,
    pub spec: &'a ClusterSpec,
    pub founding: &'a Founding,
    /// At least the members and the claimed hosts.
    pub hosts: &'a Hosts,
    /// An address that rests on a Secret which is not among these is not compared.
    pub secrets: &'a SecretsByHost,
    /// `None` if they are not known.
    pub nodes: Option<&'a [NodeState]>,
}

impl Comparison<'_> {
    pub fn mismatches(&self) -> Vec<Mismatch> {
        let mut found = Vec::new();
        let mut note = |host: &str, kind| found.push(Mismatch { host: host.to_owned(), kind });
        for member in &self.founding.members {
            let kind = match self.hosts.get(&member.host) {
                None => MismatchKind::Gone,
                Some(host) if self.holds(host) && host.uid == member.host_uid => {
                    if host.role() == Some(Role::ControlPlane) && !host.is_standby() {
                        continue;
                    }
                    MismatchKind::Mislabelled
                }
                Some(host) => match host.consumer.as_ref().filter(|_| !self.holds(host)) {
                    Some(other) => MismatchKind::ClaimedByAnother { consumer: other.to_string() },
                    None => MismatchKind::Unclaimed,
                },
            };
            note(&member.host.name, kind);
        }

        let mut nodes: BTreeMap<&str, &NodeState> =
            self.nodes.into_iter().flatten().map(|node| (node.name.as_str(), node)).collect();
        for host in self.hosts.values().filter(|host| self.holds(host)) {
            let (name, member) = (&host.id.name, self.founding.member(&host.id));
            if host.hold == Some(Hold::Deleting) {
                note(name, MismatchKind::Deleting);
            }
            if host.has_lost_power_control() {
                note(name, MismatchKind::PowerUnknown);
            }
            let running = member.map(|member| member.address).or_else(|| Some(host.pin().ok()??.address));
            let given = address::resolve(host, self.secrets.get(&host.id), self.spec.host_network.as_deref());
            if let (Some(running), Ok(inventory)) = (running, given)
                && running != inventory
            {
                note(name, MismatchKind::Address { inventory, running });
            }
            if self.nodes.is_none() || (host.is_standby() && member.is_none()) {
                continue;
            }
            match nodes.remove(name.as_str()) {
                Some(node) if let Some(kind) = self.other_domain(host, node) => note(name, kind),
                Some(_) => {}
                None => note(name, MismatchKind::NoNode),
            }
        }
        for name in nodes.into_keys() {
            if self.founding.members.iter().all(|member| member.host.name != name) {
                note(name, MismatchKind::NoHost);
            }
        }
        found
    }

    fn holds(&self, host: &Host) -> bool {
        host.is_held_by(self.cluster, Some(&self.founding.cluster_uid))
    }

    fn other_domain(&self, host: &Host, node: &NodeState) -> Option<MismatchKind> {
        let label = self.spec.spread_by(&host.group()?)?.to_owned();
        let (inventory, node) =
            (host.labels.get(&label)?.clone(), node.marks.present.labels.get(&label)?.clone());
        (inventory != node).then_some(MismatchKind::Domain { label, inventory, node })
    }
}

pub fn remedy(cluster: &ClusterId, Mismatch { host, kind }: &Mismatch) -> Remedy {
    let ClusterId { name, namespace } = cluster;
    let replace = PlanOptions::replacing([host.clone()]);
    let command = replace.command(name);
    match kind {
        MismatchKind::Gone => Remedy::by_hand(format!(
            "Import it again with `quorate hosts import FILE --running`, and run `quorate apply {name}`. If it is dead, run `{command}`"
        )),
        MismatchKind::Unclaimed | MismatchKind::Mislabelled => Remedy::run(Next::Apply),
        MismatchKind::ClaimedByAnother { .. } | MismatchKind::Deleting => Remedy::run(Next::Replace(replace)),
        MismatchKind::Address { running, .. } => Remedy::by_hand(format!(
            "If the inventory is wrong, run `kubectl -n {namespace} annotate bmh {host} --overwrite quorate.dev/address={running}` in the management API. If the host has the new address, run `quorate apply {name}`, which moves it"
        )),
        MismatchKind::Domain { label, inventory, .. } => Remedy::by_hand(format!(
            "If the host was moved, run `kubectl label node {host} --overwrite {label}={inventory} topology.kubernetes.io/zone={inventory}` in the cluster. Otherwise correct the inventory"
        )),
        MismatchKind::NoNode => Remedy::run(Next::Apply)
            .or_else(format!("`systemctl restart quorate-kubelet` on {host} registers its Node again")),
        MismatchKind::NoHost => Remedy::run(Next::Apply).and(format!(
            "It claims {host} if that is in the inventory, and Quorate joined it to this cluster"
        )),
        MismatchKind::PowerUnknown => Remedy::by_hand(format!(
            "Check its BMC. `quorate power status {host} -n {namespace}` says what Metal3 reports. Until then it cannot be switched or fenced"
        )),
    }
}
