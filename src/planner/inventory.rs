//! Plans to label hosts, and to remove them from the inventory.

use std::collections::{BTreeMap, BTreeSet};

use super::simple_plan;
use super::steps::Tree;
use crate::model::cluster::Cluster;
use crate::model::host::{Hold, Host, Hosts, user_data_name};
use crate::model::plan::inventory::{EditedHost, InventoryEdit, InventoryRequest, InventoryWork};
use crate::model::plan::step::InventoryStep;
use crate::model::plan::{Blocker, BlockerKind, ClusterRef, Plan, Work};
use crate::model::spec::ClusterSpec;

/// Metal3 detaches a host only in these states.
const STEADY: [&str; 4] = ["provisioned", "externally provisioned", "ready", "available"];
/// It has not reached the BMC of a host in these, and deletes one without touching it.
pub const UNREACHED: [&str; 3] = ["", "unmanaged", "registering"];

/// A host that the request names.
pub struct Seen {
    pub host: Host,
    /// Whether Metal3 would act on its deletion.
    pub has_finalizer: bool,
}

/// `cluster` has claimed the hosts, if any has. `all` are the hosts of their namespace.
pub fn plan(request: &InventoryRequest, seen: &[Seen], cluster: Option<&Cluster>, all: &Hosts) -> Plan {
    let (mut hosts, mut blockers, mut warnings) = (BTreeMap::new(), Vec::new(), Vec::new());
    let spec = cluster.and_then(Cluster::standing_spec);
    for Seen { host, has_finalizer } in seen {
        let (name, mut edited) =
            (&host.id.name, EditedHost { host_uid: host.uid.clone(), ..EditedHost::default() });
        match &request.edit {
            InventoryEdit::Label { sets, removes } => {
                let is_changed = |key: &&String| host.labels.get(key) != sets.get(*key);
                let changed = Vec::from_iter(sets.keys().chain(removes).filter(is_changed));
                if changed.is_empty() {
                    continue;
                }
                blockers.extend(
                    changed
                        .iter()
                        .filter_map(|key| label_fault(key))
                        .map(|why| BlockerKind::BadName.blocks(why, "Leave that label out")),
                );
                let spread_by = spec.zip(host.group()).and_then(|(spec, group)| spec.spread_by(&group));
                if let Some(key) = changed.iter().find(|key| Some(key.as_str()) == spread_by) {
                    warnings.push(format!(
                        "{key} is the failure domain of {name}, and its Node keeps the old label"
                    ));
                }
                let present = |key: &String| Some((key.clone(), host.labels.get(key)?.clone()));
                edited.labels = sets.keys().chain(removes).filter_map(present).collect();
            }
            InventoryEdit::Remove => {
                blockers.extend(against_removal(host, *has_finalizer));
                if host.removed_from.is_some() {
                    warnings.push(format!(
                        "{name} left its cluster while it was down, so it still has that cluster's keys and data. \
                         Quorate cannot reset it after this; wipe its disks yourself"
                    ));
                }
                (edited.detaches, edited.secrets) = (*has_finalizer, own_secrets(host, all));
            }
        }
        hosts.insert(host.id.clone(), edited);
    }
    if !blockers.is_empty() {
        hosts.clear();
    }
    let work = Work::Inventory {
        cluster: cluster.map(ClusterRef::of),
        work: InventoryWork { request: request.clone(), hosts },
    };
    simple_plan(work, spec.map_or(1, ClusterSpec::approvals), blockers, warnings)
}

/// Why a label is not for people to set.
pub fn label_fault(key: &str) -> Option<String> {
    (key.starts_with("quorate.dev/") || !Host::is_inventory_label(key))
        .then(|| format!("the label {key} is kept by Quorate, and changes with its plans"))
}

pub fn against_removal(host: &Host, has_finalizer: bool) -> Option<Blocker> {
    let (name, state) = (&host.id.name, host.state.as_str());
    let claimed = |by: String, remedy: String| {
        Some(BlockerKind::HostClaimed.blocks(format!("{name} is claimed by {by}"), remedy))
    };
    match (&host.consumer, host.cluster()) {
        (Some(consumer), Some(cluster)) if host.sip.is_none() => claimed(
            consumer.to_string(),
            format!(
                "Release it first, with `quorate replace {cluster} {name}` or by a lower count in the spec"
            ),
        ),
        (Some(consumer), _) => claimed(consumer.to_string(), "Have that release it first".into()),
        (None, Some(cluster)) => {
            claimed(format!("SIPCluster {cluster}"), "Lower that cluster's count first".into())
        }
        _ if !has_finalizer => None,
        _ if host.hold == Some(Hold::Paused) => Some(BlockerKind::PowerLocked.blocks(
            format!("{name} is paused in Metal3, which then does not detach it"),
            "Remove its annotation baremetalhost.metal3.io/paused",
        )),
        _ if STEADY.contains(&state) || UNREACHED.contains(&state) || host.hold == Some(Hold::Deleting) => {
            None
        }
        _ => Some(BlockerKind::PowerLocked.blocks(
            format!("{name} is {state}, and Metal3 does not detach a host until that has ended"),
            "Wait for Metal3. If the host may be switched off and wiped, delete it with kubectl",
        )),
    }
}

fn own_secrets(host: &Host, all: &Hosts) -> BTreeSet<String> {
    let login = format!("{}-bmc", host.id.name);
    let users = all.values().filter(|any| any.bmc.as_ref().is_some_and(|bmc| bmc.credentials == login));
    let is_own = host.is_imported() && users.map(|user| &user.id).eq([&host.id]);
    let user_data = host.user_data.clone().filter(|name| *name == user_data_name(&host.id));
    is_own.then_some(login.clone()).into_iter().chain(user_data).collect()
}

pub fn steps(tree: &mut Tree, work: &InventoryWork) {
    let removes = work.request.edit == InventoryEdit::Remove;
    for (host, edited) in &work.hosts {
        let steps = [
            (!removes, InventoryStep::LabelHost { host: host.clone() }),
            (edited.detaches, InventoryStep::DetachHost { host: host.clone() }),
            (removes, InventoryStep::DeleteHost { host: host.clone() }),
        ];
        tree.chain(Vec::new(), steps);
    }
}
