//! Every rule that keeps a cluster from being founded twice or on top of someone's data.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::{ClusterSecrets, Founding, FoundingMember, Marker};
use crate::model::host::machine::{CONFIG_DIR, ETCD_DATA_DIR, Facts, Volume, ports};
use crate::model::ids::{HostId, Uid};
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject, Placement};
use crate::model::program::Program;
use crate::model::spec::setup::Layout;
use crate::model::text::list;
use crate::planner::rollout::{fixed_flags, skew};
use crate::planner::{Goal, Observed};

/// Where the spec, the claims or the Secrets are at odds with what was decided before.
pub fn conflicts(goal: Goal, observed: &Observed, placements: &[Placement]) -> Vec<Blocker> {
    let subject = goal.subject;
    let ClusterSecrets { keys_owner, founding, identity, .. } = &observed.cluster_secrets;
    let name = &subject.cluster.name;
    let mut owners = keys_owner.iter().chain(founding.as_ref().map(|founding| &founding.cluster_uid));
    if owners.any(|owner| Some(owner) != subject.uid.as_ref()) {
        return vec![BlockerKind::EarlierCluster.blocks(
            format!("the Secrets of an earlier cluster named {name} still exist"),
            format!("Choose another name, or delete the Secrets labelled quorate.dev/cluster={name} if that cluster is gone for good"),
        )];
    }
    let phase = phase(observed);
    let has_etcd_id = observed.status().is_some_and(|status| status.etcd_cluster_id.is_some());
    let amendments = observed.status().and_then(|status| status.amendments);
    let is_restoring = founding.as_ref().is_some_and(Founding::may_lack_identity);
    let lost = [
        ("keys", keys_owner.is_none() && (founding.is_some() || phase >= ClusterPhase::Founding)),
        ("founding", founding.is_none() && (identity.is_some() || phase >= ClusterPhase::Founding)),
        ("members", founding.as_ref().is_some_and(|founding| Some(founding.amendments) < amendments)),
        ("identity", identity.is_none() && !is_restoring && (phase == ClusterPhase::Built || has_etcd_id)),
    ];
    let lost = lost.into_iter().filter(|(_, lost)| *lost).map(|(secret, _)| {
        BlockerKind::SecretsLost.blocks(
            format!("{name} was founded, but its Secret {name}.{secret} is gone or out of date"),
            "Restore it from a backup of the management API; a new one would not match the running cluster",
        )
    });
    let mut blockers = Vec::from_iter(lost);
    if let Some(founding) = founding {
        blockers.extend(member_departures(goal, observed, founding, placements));
        blockers.extend(skew::blockers(goal, observed, founding));
        blockers.extend(layout_change(subject, founding));
    }
    blockers.extend(fixed_flags::blockers(goal, observed));
    blockers
}

/// Whether etcd may have been started for this cluster.
pub fn has_begun(subject: &ClusterSubject, observed: &Observed) -> bool {
    let is_ours = |founding: &Founding| Some(&founding.cluster_uid) == subject.uid.as_ref();
    observed.founding().is_some_and(is_ours) || phase(observed) >= ClusterPhase::Founding
}

pub fn phase(observed: &Observed) -> ClusterPhase {
    observed.status().map(|status| status.phase).unwrap_or_default()
}

/// Where the voters are not the members, and this plan cannot see to that.
fn member_departures(
    goal: Goal,
    observed: &Observed,
    founding: &Founding,
    placements: &[Placement],
) -> Vec<Blocker> {
    let Goal { subject, intent, .. } = goal;
    let (name, mut blockers) = (&subject.cluster.name, Vec::new());
    for FoundingMember { host, host_uid, .. } in &founding.members {
        let is_held =
            observed.hosts.get(host).is_some_and(|found| found.uid == *host_uid && subject.holds(found));
        if !is_held && !goal.options.dismisses(host) {
            let host = &host.name;
            blockers.push(BlockerKind::MembershipChange.blocks(
            format!("{host} is an etcd member, but its host is gone or unclaimed"),
            format!("Bring it back, import it again with `quorate hosts import FILE --running` if it is gone, and run `quorate apply {name}`. If it is dead, run `quorate replace {name} {host}`"),
            ));
        }
    }
    let voters: BTreeSet<&HostId> =
        placements.iter().filter(|place| place.is_voter()).map(|place| &place.host).collect();
    let is_same = voters == founding.members.iter().map(|member| &member.host).collect()
        && subject.spec.roles.control_plane.count(false) == voters.len();
    if is_same || intent.restores() || !blockers.is_empty() {
        return blockers;
    }
    let members = list(founding.members.iter().map(|member| &member.host.name));
    if !observed.is_established() {
        let founded = founding.members.len();
        blockers.push(BlockerKind::MembershipChange.blocks(
            format!("etcd is being founded with {members}, and its members cannot change before it runs"),
            format!("Set roles.controlPlane.active back to {founded}, and exclude none of them"),
        ));
    } else if !intent.builds() {
        let detail = format!("etcd has the members {members}, and `{intent}` never changes them");
        blockers.push(BlockerKind::WouldRemove.blocks(detail, subject.use_apply()));
    }
    blockers
}

fn layout_change(subject: &ClusterSubject, founding: &Founding) -> Option<Blocker> {
    let was = founding.layout.as_ref()?;
    let wanted = subject.spec.setup.layout(founding.members.first()?.address);
    let fields = |layout: &Layout| {
        [
            ("endpoint", json!(layout.endpoint)),
            ("network.podRange", json!(layout.pods)),
            ("network.serviceRange", json!(layout.services)),
            ("network.podNetwork", json!(layout.pod_network)),
        ]
    };
    let changed = fields(was).into_iter().zip(fields(&wanted)).filter(|(was, wanted)| was != wanted);
    let edits = Vec::from_iter(changed.map(|((field, was), _)| match was {
        Value::Null => format!("Remove {field}"),
        _ => format!("Set {field} back to {was}"),
    }));
    let detail = "the endpoint and the network are fixed when a cluster is founded";
    (!edits.is_empty()).then(|| BlockerKind::LayoutChange.blocks(detail, edits.join(". ")))
}

/// What forbids work on a host. The planner checks this, and so does each step before it starts etcd.
pub fn host_blockers(
    place: &Placement,
    facts: &Facts,
    owner: Option<&Uid>,
    cluster_secrets: &ClusterSecrets,
    restores: bool,
) -> Vec<Blocker> {
    let (host, name) = (&place.host, &place.host.name);
    let ours = cluster_secrets.founding.as_ref().filter(|founding| founding.member(host).is_some());
    let is_ours = |marker: &Marker| {
        ours.is_some_and(|founding| founding.owns(host, marker, cluster_secrets.identity.as_ref()))
    };
    let has_voted = ours.and_then(|founding| founding.member(host)).is_some_and(|member| !member.joining);
    let foreign = |dir: &str| {
        BlockerKind::ForeignData.blocks(
            format!("{name} has files in /{dir} that are not this cluster's"),
            "Find out whose they are and move them away; Quorate never overwrites them. If a newer Quorate wrote them, use that version",
        )
    };

    let mut blockers = Vec::new();
    match &facts.volume {
        // A restore sets aside whatever the cluster had there, and needs nothing of it.
        Volume::Marked { marker, .. } if restores && Some(&marker.cluster_uid) == owner => {}
        Volume::Empty if restores => {}
        Volume::Unmarked => blockers.push(foreign(ETCD_DATA_DIR)),
        Volume::Marked { marker, .. } if !is_ours(marker) => blockers.push(foreign(ETCD_DATA_DIR)),
        _ if facts.lacks_data() && has_voted && cluster_secrets.identity.is_some() => {
            blockers.push(BlockerKind::MemberWiped.blocks(
                format!("{name} is an etcd member, but its data is gone"),
                "It must not start under its old id. Restore its data, or run `quorate apply` to add it as a new member",
            ));
        }
        Volume::Empty | Volume::Marked { .. } => {}
    }
    // A host of the lab has no owner's mark, and is known by the decision alone.
    let is_marked = facts.owner.is_some() && facts.owner.as_ref() == owner;
    let is_in_lab = place.address.is_some_and(|address| address.is_loopback());
    let is_ours = is_marked || (is_in_lab && ours.is_some());
    if !is_ours && facts.has_config() {
        blockers.push(foreign(CONFIG_DIR));
    } else if !is_marked && facts.owner.is_some() {
        blockers.push(BlockerKind::ForeignData.blocks(
            format!("{name} is marked as a host of another Quorate cluster"),
            "Destroy that cluster, or see \"Resetting a host by hand\" in docs/how-to/members.md",
        ));
    }
    if facts.system.as_ref().is_some_and(|system| system.has_other_kubelet) {
        blockers.push(BlockerKind::ForeignData.blocks(
            format!("{name} has a kubelet, or its files, that Quorate did not install"),
            "Take it out of its cluster, and remove the kubelet and /var/lib/kubelet; Quorate never overwrites them",
        ));
    }
    blockers.extend(facts.unrecorded.iter().map(|program| {
        BlockerKind::RecordDamaged.blocks(
            format!("{program} runs on {name}, but its record in /etc/quorate/services is damaged"),
            format!("When the cluster can spare it, run `systemctl stop quorate-{program}` there. `quorate apply` then starts it with a new record"),
        )
    }));
    let needed: Vec<u16> = Program::uploads(place.role, true).into_iter().flat_map(ports).copied().collect();
    let taken = list(facts.taken_ports.iter().filter(|port| needed.contains(port)));
    if !taken.is_empty() {
        blockers.push(BlockerKind::PortTaken.blocks(
            format!("another program listens on port {taken} of {name}"),
            "Stop it, or bind it to one address; `ss -ltnp` shows which it is",
        ));
    }
    blockers
}
