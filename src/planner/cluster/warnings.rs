//! What an approver should know about a plan that can run all the same.

use std::collections::{BTreeMap, BTreeSet};

use super::founding::phase;
use super::inventory::{self, Comparison};
use crate::model::cluster::ClusterPhase;
use crate::model::finding::SharedFault;
use crate::model::host::Host;
use crate::model::host::mismatch::MismatchKind;
use crate::model::lifecycle;
use crate::model::plan::restore::Restore;
use crate::model::plan::{ClusterSubject, ClusterWork, DomainLoss, Intent, Placement, Warning};
use crate::model::program::{Product, Program, version_in};
use crate::model::spec::Role;
use crate::model::text::{count, list};
use crate::planner::Observed;
use crate::planner::placement::domain_name;

pub fn about(planned: &ClusterWork, losses: &[DomainLoss], observed: &Observed) -> Vec<Warning> {
    if planned.deletes {
        let is_founded = phase(observed) >= ClusterPhase::Founding;
        let has_lost_keys = is_founded && observed.cluster_secrets.keys_owner != planned.subject.uid;
        let warning = "the management API has lost the keys, and a reset deletes the hosts' copies. The Secrets in the data that stays cannot be read without them, so first save /etc/kubernetes/encryption.yaml from a member";
        return Vec::from_iter(has_lost_keys.then(|| warning.to_owned().into()));
    }
    // How little the control plane survives is a risk of the plan that makes it so, and then stands.
    let stands = !decides_voters(planned);
    let fragile =
        about_voters(planned, losses).into_iter().map(|text| Warning::from(text).standing_if(stands));
    let in_lab = planned.build().is_some_and(|build| build.layout.is_none() && !build.founded);
    let lab = "the lab has no kubelets: there will be no nodes, and pods stay Pending";
    let risks = risks(planned, observed).into_iter().map(Warning::from);
    let old_etcd = planned.build().and_then(|build| {
        let text = version_in(&build.programs, Program::Etcd)?.old_etcd_warning()?;
        Some(Warning::from(text).standing_if(build.founded))
    });
    fragile.chain(risks).chain(old_etcd).chain(in_lab.then(|| Warning::standing(lab))).collect()
}

/// Whether the plan settles which hosts vote.
fn decides_voters(planned: &ClusterWork) -> bool {
    planned.placements.iter().any(|place| place.is_voter() && (!place.held || place.reassigned))
        || planned.releases.iter().any(|release| release.role == Role::ControlPlane && !release.standby)
        || planned.build().is_some_and(|build| !build.founded)
        || planned.membership().is_some()
        || planned.restore().is_some()
}

fn about_voters(planned: &ClusterWork, losses: &[DomainLoss]) -> Vec<String> {
    let (wanted, mut warnings) = (&planned.subject.spec.roles.control_plane, Vec::new());
    let voters = wanted.count(false);
    if voters == 1 {
        warnings.push("one control plane survives no failure; use 3 for high availability".to_owned());
    } else if voters > 0 && voters.is_multiple_of(2) {
        let odd = voters - 1;
        warnings
            .push(format!("{voters} control planes survive no more failures than {odd}; use an odd number"));
    }
    for DomainLoss { domain, voters_lost, .. } in losses {
        if planned.options.relax_spread && *voters_lost > wanted.cap(Role::ControlPlane) {
            let (domain, voters) = (domain_name(wanted, domain), count(*voters_lost, "voter"));
            warnings.push(format!("the spread is relaxed: {domain} will hold {voters}"));
        }
    }
    for loss in losses.iter().filter(|loss| loss.voters_lost > 1 && !loss.quorum_survives) {
        let (domain, lost) = (domain_name(wanted, &loss.domain), loss.voters_lost);
        warnings.push(format!("losing {domain} would cost quorum: it holds {lost} of {voters} voters"));
    }
    warnings
}

fn risks(planned: &ClusterWork, observed: &Observed) -> Vec<String> {
    let (spec, mut warnings) = (&planned.subject.spec, Vec::new());
    if planned.subject.from_file
        && planned.records_spec
        && let Some(stored) = &observed.stored
        && stored.spec.as_ref().is_ok_and(|edited| edited != spec && Some(edited) != stored.standing_spec())
    {
        warnings
            .push("the stored spec has edits that were never applied, and this plan overwrites them".into());
    }
    let unverified = planned.placements.iter().filter(|place| !place.unverified.is_empty()).count();
    if unverified > 0 {
        let hosts = count(unverified, "host");
        warnings.push(format!("the Secrets of {hosts} are unverified; they are checked before any claim"));
    }
    let mut about_new_claims = |text: &str, which: &dyn Fn(&Placement, &Host) -> bool| {
        let claims = planned.placements.iter().filter(|place| !place.held);
        let hosts =
            claims.filter_map(|place| observed.hosts.get(&place.host).filter(|host| which(place, host)));
        let names = list(hosts.map(|host| &host.id.name));
        if !names.is_empty() {
            warnings.push(format!("{text}: {names}"));
        }
    };
    for (group, wanted) in spec.wanted_groups().filter(|(_, wanted)| wanted.selector.is_empty()) {
        let whose = if group.pool.is_some() { group.to_string() } else { format!("{group} role") };
        let text = format!("the {whose} has no selector, and takes hosts that Metal3 manages");
        let pins: BTreeSet<&String> = wanted.hosts.iter().collect();
        about_new_claims(&text, &|given, host| {
            given.is_in(&group) && !host.externally_provisioned && !pins.contains(&host.id.name)
        });
    }
    if planned.subject.sip.is_some() {
        let text = "these hosts have no status, so Metal3 has not checked them";
        about_new_claims(text, &|_, host| host.state.is_empty());
        warnings.extend(about_sip(planned, observed));
    }

    warnings.extend(about_versions(planned, observed));
    if let Some(build) = planned.build() {
        let balancer = build.layout.as_ref().and_then(|layout| layout.endpoint.as_ref()?.balancer.as_ref());
        if !build.founded
            && let Some(name) = balancer
        {
            warnings.push(format!("nodes join through {name}, so set that up first; `quorate balancer` prints its HAProxy config"));
        } else if build.membership.is_some()
            && let Some(name) = balancer
        {
            warnings.push(format!(
                "{name} must be told of the new members; `quorate balancer` prints its config"
            ));
        }
    }
    let pinned = planned.releases.iter().filter(|release| {
        planned.options.dismisses(&release.host)
            && spec.group(&release.group()).is_some_and(|wanted| wanted.hosts.contains(&release.host.name))
    });
    warnings.extend(pinned.map(|release| {
        format!("take {} out of {}.hosts before the next apply", release.host.name, release.group().field())
    }));
    let restored = planned.restore().filter(|restore| restore.in_place).and_then(Restore::backup);
    if let Some(backup) = restored.filter(|backup| backup.spec.components != spec.components) {
        warnings.push(format!(
            "the components are rolled back to those of the backup, until `quorate apply {}` brings them to the spec again. To keep them, apply what `quorate etcd backups --spec {}` prints",
            planned.subject.cluster.name, backup.name
        ));
    }
    let is_retuned = planned.replaces.as_ref().is_some_and(|old| old.retunes(spec));
    if is_retuned && observed.cluster_secrets.founding.is_some() && planned.intent != Intent::Apply {
        warnings.push("running services keep their versions, flags and names until `quorate apply`".into());
    }
    warnings
}

/// Where the inventory and the running cluster differ in a way that no plan has a step or a blocker for.
pub fn about_inventory(planned: &ClusterWork, observed: &Observed) -> Vec<Warning> {
    let founding = observed.founding();
    let Some(founding) = founding.filter(|_| observed.is_established() && !planned.deletes) else {
        return Vec::new();
    };
    let ClusterSubject { cluster, spec, .. } = &planned.subject;
    let Observed { hosts, secrets, nodes, .. } = observed;
    let mut warnings = Vec::new();
    let comparison = Comparison { cluster, spec, founding, hosts, secrets, nodes: nodes.as_deref() };
    for mismatch in comparison.mismatches() {
        if matches!(mismatch.kind, MismatchKind::Address { .. } | MismatchKind::Domain { .. }) {
            let detail = format!("{mismatch}. {}", inventory::remedy(cluster, &mismatch).text(&cluster.name));
            let fault = Some(SharedFault::Inventory(mismatch.into()));
            // A wrong address or rack misleads a plan that picks voters.
            warnings.push(Warning { detail, fault, is_standing: !decides_voters(planned) });
        }
    }
    warnings
}

/// Of the versions that the cluster does not run yet. `status` and `doctor` speak of those that it does.
fn about_versions(planned: &ClusterWork, observed: &Observed) -> Vec<String> {
    let founding = observed.founding();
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
    if observed.cannot_store {
        warnings.push("the API has no SIPCluster CRD, so only the hosts are labelled".to_owned());
    }
    warnings
}
