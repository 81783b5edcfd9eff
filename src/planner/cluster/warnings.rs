//! What an approver should know about a plan that can run all the same.

use std::collections::{BTreeMap, BTreeSet};

use super::inventory::{self, Comparison};
use crate::model::cluster::ClusterPhase;
use crate::model::finding::SharedFault;
use crate::model::host::Host;
use crate::model::host::mismatch::MismatchKind;
use crate::model::lifecycle;
use crate::model::plan::restore::Restore;
use crate::model::plan::{ClusterSubject, ClusterWork, Intent, Loss, Warning};
use crate::model::program::{Product, Program, Version, version_in};
use crate::model::spec::Role;
use crate::model::spec::setup::{Endpoint, Layout};
use crate::model::text::{count, list};
use crate::planner::Observed;
use crate::planner::placement::domain_name;

pub fn about(planned: &ClusterWork, losses: &[Loss], observed: &Observed) -> Vec<String> {
    let mut warnings = Vec::new();
    if planned.deletes {
        let is_founded =
            observed.stored.as_ref().is_some_and(|stored| stored.status.phase >= ClusterPhase::Founding);
        if is_founded && observed.cluster_secrets.keys_owner != planned.subject.uid {
            warnings.push("the management API has lost the keys, and a reset deletes the hosts' copies. To be able to read the Secrets in the data that stays, first save /etc/kubernetes/encryption.yaml of a member".to_owned());
        }
        return warnings;
    }
    let spec = &planned.subject.spec;
    match spec.roles.control_plane.count(false) {
        1 => warnings.push("one control plane survives no failure; use 3 for high availability".to_owned()),
        voters @ 2.. if voters.is_multiple_of(2) => {
            warnings.push(format!(
                "{voters} control planes survive no more failures than {}; use an odd number",
                voters - 1
            ));
        }
        _ => {}
    }
    if planned.options.relax_spread {
        let wanted = &spec.roles.control_plane;
        for loss in losses.iter().filter(|loss| loss.voters_lost > wanted.cap(Role::ControlPlane)) {
            let domain = domain_name(wanted, &loss.domain);
            warnings.push(format!(
                "the spread is relaxed: {domain} will hold {}",
                count(loss.voters_lost, "voter")
            ));
        }
    }
    if let Some(stored) =
        observed.stored.as_ref().filter(|_| planned.subject.from_file && planned.records_spec)
        && stored.spec.as_ref().is_ok_and(|edited| edited != spec && Some(edited) != stored.standing_spec())
    {
        warnings.push(
            "the stored spec has edits that were never applied, and this plan overwrites them".to_owned(),
        );
    }
    for loss in losses.iter().filter(|loss| loss.voters_lost > 1 && !loss.quorum_survives) {
        let (domain, voters) =
            (domain_name(&spec.roles.control_plane, &loss.domain), spec.roles.control_plane.count(false));
        warnings.push(format!(
            "losing {domain} would cost quorum: it holds {} of {voters} voters",
            loss.voters_lost
        ));
    }

    let unverified = planned.placements.iter().filter(|place| !place.unverified.is_empty()).count();
    if unverified > 0 {
        warnings.push(format!(
            "the Secrets of {} are unverified; they are checked before any claim",
            count(unverified, "host")
        ));
    }
    let claimed = || {
        planned
            .placements
            .iter()
            .filter(|place| !place.held)
            .filter_map(|place| Some((place, observed.hosts.get(&place.host)?.as_ref())))
    };
    let mut name_them = |text: String, which: &dyn Fn(&Host) -> bool, role| {
        let hosts = claimed()
            .filter(|(place, host)| Option::is_none_or(role, |role| place.role == role) && which(host));
        let names: Vec<&str> = hosts.map(|(place, _)| place.host.name.as_str()).collect();
        warnings.extend((!names.is_empty()).then(|| format!("{text}: {}", list(names))));
    };
    for (role, wanted) in spec.wanted_roles().filter(|(_, wanted)| wanted.selector.is_empty()) {
        let text = format!("the {role} role has no selector, and takes hosts that Metal3 manages");
        let pins: BTreeSet<&String> = wanted.hosts.iter().collect();
        name_them(text, &|host| !host.externally_provisioned && !pins.contains(&host.id.name), Some(role));
    }
    if planned.subject.sip.is_some() {
        name_them(
            "these hosts have no status, so Metal3 has not checked them".into(),
            &|host| host.state.is_empty(),
            None,
        );
        warnings.extend(about_sip(planned, observed));
    }

    warnings.extend(about_versions(planned, observed));
    if let Some(build) = planned.build() {
        warnings.extend(version_in(&build.programs, Program::Etcd).and_then(Version::old_etcd_warning));
        match &build.layout {
            None if build.founded => {}
            None => warnings
                .push("the lab has no kubelets: there will be no nodes, and pods stay Pending".to_owned()),
            Some(Layout { endpoint: Some(Endpoint { balancer: Some(name), .. }), .. }) if !build.founded => {
                warnings.push(format!(
                    "nodes join through {name}, so set that up first; `quorate balancer` prints its HAProxy config"
                ));
            }
            Some(Layout { endpoint: Some(Endpoint { balancer: Some(name), .. }), .. })
                if build.membership.is_some() =>
            {
                warnings.push(format!(
                    "{name} must be told of the new members; `quorate balancer` prints its config"
                ));
            }
            Some(_) => {}
        }
    }
    let pinned = planned.releases.iter().filter(|release| {
        planned.options.dismisses(&release.host)
            && spec.role(release.role).is_some_and(|wanted| wanted.hosts.contains(&release.host.name))
    });
    warnings.extend(pinned.map(|release| {
        format!("take {} out of {}.hosts before the next apply", release.host.name, release.role.field())
    }));
    let restored = planned.restore().filter(|restore| restore.in_place).and_then(Restore::backup);
    if let Some(backup) = restored.filter(|backup| backup.spec.components != spec.components) {
        warnings.push(format!(
            "the components go back to those of the backup, until `quorate apply {}` brings them to the spec again. To keep them, apply what `quorate etcd backups --spec {}` prints",
            planned.subject.cluster.name, backup.name
        ));
    }
    let is_retuned = planned.replaces.as_ref().is_some_and(|old| old.retunes(spec));
    if is_retuned && observed.cluster_secrets.founding.is_some() && planned.intent != Intent::Apply {
        warnings
            .push("running programs keep their versions, flags and names until `quorate apply`".to_owned());
    }
    warnings
}

/// Where the inventory and the running cluster differ in a way that no plan has a step or a blocker for.
pub fn about_inventory(planned: &ClusterWork, observed: &Observed) -> Vec<Warning> {
    let founding = observed.cluster_secrets.founding.as_ref();
    let Some(founding) = founding.filter(|_| observed.is_established() && !planned.deletes) else {
        return Vec::new();
    };
    let ClusterSubject { cluster, spec, .. } = &planned.subject;
    let Observed { hosts, secrets, nodes, .. } = observed;
    let mut warnings = Vec::new();
    for mismatch in
        (Comparison { cluster, spec, founding, hosts, secrets, nodes: nodes.as_deref() }).mismatches()
    {
        if matches!(mismatch.kind, MismatchKind::Address { .. } | MismatchKind::Domain { .. }) {
            let detail = format!("{mismatch}. {}", inventory::remedy(cluster, &mismatch).text(&cluster.name));
            warnings.push(Warning { detail, fault: Some(SharedFault::Inventory(mismatch)) });
        }
    }
    warnings
}

/// Of the versions that the cluster does not run yet. `status` and `doctor` speak of those that it does.
fn about_versions(planned: &ClusterWork, observed: &Observed) -> Vec<String> {
    let founding = observed.cluster_secrets.founding.as_ref();
    let layout = planned.build().map(|build| &build.layout).or(founding.map(|founding| &founding.layout));
    let today = observed.today.filter(|_| layout.is_some_and(Option::is_some));
    let warning = |(product, program)| {
        let named = planned.subject.spec.versions.and_then(|versions| versions.of(product));
        let version = named.or_else(|| version_in(&planned.build()?.programs, program))?;
        if founding.and_then(|founding| version_in(&founding.programs, program)) == Some(version) {
            return None;
        }
        // The age of a version matters only on real hosts.
        let notice = match today {
            Some(today) => lifecycle::notice(product, version, today),
            None => lifecycle::newer_than_known(product, version),
        };
        Some(notice?.detail)
    };
    let leading = [(Product::Kubernetes, Program::KubeApiserver), (Product::Etcd, Program::Etcd)];
    leading.into_iter().filter_map(warning).collect()
}

fn about_sip(planned: &ClusterWork, observed: &Observed) -> Vec<String> {
    let mut sharers = BTreeMap::<_, Vec<&str>>::new();
    for place in &planned.placements {
        if let Some(address) = place.address {
            sharers.entry(address).or_default().push(&place.host.name);
        }
    }
    let shared = sharers.into_iter().filter(|(_, names)| names.len() > 1);
    let mut warnings: Vec<String> =
        shared.map(|(address, names)| format!("{} share the address {address}", list(names))).collect();
    warnings.extend(
        observed
            .cannot_store
            .then(|| "the API has no SIPCluster CRD, so only the hosts are labelled".to_owned()),
    );
    warnings
}
