//! Finds etcd clusters from what their volumes say. One bad volume never hides the others.

use std::collections::{BTreeMap, BTreeSet};

use super::doctor::disagreements::MembershipSources;
use crate::model::etcd::disagreement::{VolumeState, Volumes};
use crate::model::etcd::discovery::{Discovery, Disks, FoundCluster, FoundMember, Location, MemberSpec};
use crate::model::host::machine::{ETCD_DATA_DIR, Volume};
use crate::model::ids::Uid;
use crate::model::text::{count, list};

/// A cluster that Quorate founds has one etcd, which kOps would call this.
const MAIN: &str = "main";

#[derive(Default)]
struct Findings {
    clusters: BTreeMap<String, BTreeMap<FoundMember, MemberSpec>>,
    /// Members that are known of from elsewhere than the volumes.
    expected: BTreeSet<String>,
    /// Members that are known to have no data, and have a warning of their own.
    explained: BTreeSet<String>,
    warnings: BTreeSet<String>,
    gaps: BTreeSet<String>,
}

/// By kOps' rules: a volume counts when it has the cluster's marker, a role marker and a member marker.
pub fn among_disks(cluster: &str, listed: &Disks) -> Discovery {
    let mut findings = Findings { gaps: listed.gaps.iter().cloned().collect(), ..Findings::default() };
    let mut others = BTreeSet::new();
    for disk in listed.disks.iter().filter(|disk| !disk.specs.is_empty()) {
        let at = &disk.location;
        match disk.owner.as_ref().filter(|owner| !owner.name.is_empty()) {
            Some(owner) if owner.is(cluster) => {}
            Some(owner) => {
                others.insert(owner.name.as_str());
                continue;
            }
            None => {
                findings.warn(format!("{at} has an etcd label but names no cluster, so it is left out"));
                continue;
            }
        }
        if !disk.has_role {
            findings
                .warn(format!("{at} has an etcd label but no control-plane role label, so it is left out"));
        } else if disk.specs.len() > 1 {
            findings.warn(format!("{at} is labelled for {}", list(disk.specs.iter().map(|(etcd, _)| etcd))));
        }
        for (etcd, spec) in &disk.specs {
            match spec {
                Ok(spec) if disk.has_role => findings.add(etcd, spec, at),
                Ok(_) => {}
                Err(why) => findings.warn(format!("{at}: {why}")),
            }
        }
    }
    if findings.clusters.is_empty() {
        let mut warning =
            format!("no etcd volume of {cluster} is among the {}", count(listed.disks.len(), "volume"));
        if !others.is_empty() {
            warning += &format!("; some belong to {}", list(others));
        }
        findings.warn(warning);
    }
    findings.conclude()
}

/// From the markers in the data directories of a cluster's hosts.
pub fn on_hosts(cluster: &Uid, sources: Option<MembershipSources>, volumes: &Volumes) -> Discovery {
    let first_members = sources.iter().flat_map(|sources| &sources.founding.members);
    let expected = first_members.map(|member| member.host.name.clone()).collect();
    let mut findings = Findings { expected, ..Findings::default() };
    let mut blank = Vec::new();
    for (host, volume) in volumes {
        let (name, judged) = (&host.name, sources.as_ref().map(|sources| sources.volume(host)));
        let (marker, has_data) = match volume {
            Ok(Volume::Marked { marker, has_data }) if marker.cluster_uid == *cluster => (marker, *has_data),
            Ok(Volume::Empty) => {
                blank.push(name);
                continue;
            }
            Ok(_) => {
                findings.warn(format!("{name} holds etcd data that is not marked as this cluster's"));
                continue;
            }
            Err(why) => {
                findings.gaps.insert(format!("the volume of {name} cannot be read: {why}"));
                continue;
            }
        };
        let volume_id = format!("{name}:/{ETCD_DATA_DIR}");
        let at = Location { volume_id, attached_to: vec![name.clone()], ..Location::default() };
        match marker.member.parse::<MemberSpec>() {
            Ok(spec) if !has_data && (marker.member_id.is_some() || judged == Some(VolumeState::Wiped)) => {
                findings.expected.extend(spec.members);
                blank.push(name);
            }
            Ok(spec) => {
                if spec.name != *name {
                    findings.warn(format!("{name} holds the volume of {}", spec.name));
                } else if judged == Some(VolumeState::Foreign) {
                    findings.warn(format!("the marker on {name} is not the one that it was founded with"));
                }
                findings.expected.extend(spec.members.clone());
                findings.add(MAIN, &spec, &at);
            }
            Err(why) => findings.warn(format!("{at}: the marker is malformed: {why}")),
        }
    }
    blank.retain(|name| findings.expected.contains(*name));
    for name in blank {
        findings.warn(format!(
            "{name} is a founding member, but has no etcd data: it was wiped, or never started"
        ));
        findings.explained.insert(name.clone());
    }
    if findings.expected.is_empty() {
        findings.warn("no host has an etcd volume of this cluster".to_owned());
    } else {
        findings.clusters.entry(MAIN.to_owned()).or_default();
    }
    findings.conclude()
}

impl Findings {
    fn warn(&mut self, warning: String) {
        self.warnings.insert(warning);
    }

    fn add(&mut self, etcd: &str, spec: &MemberSpec, at: &Location) {
        let member = FoundMember { name: spec.name.clone(), location: at.clone() };
        self.clusters.entry(etcd.to_owned()).or_default().insert(member, spec.clone());
    }

    fn conclude(mut self) -> Discovery {
        let clusters = std::mem::take(&mut self.clusters).into_iter();
        let etcd_clusters = clusters.map(|(name, members)| self.compare(name, members)).collect();
        let incomplete = !self.gaps.is_empty();
        let warnings = self.gaps.into_iter().chain(self.warnings).collect();
        Discovery { etcd_clusters, incomplete, warnings }
    }

    /// Compares one cluster's volumes with the lists that they carry.
    fn compare(&mut self, etcd: String, found: BTreeMap<FoundMember, MemberSpec>) -> FoundCluster {
        let lists: BTreeSet<_> =
            found.values().filter(|spec| spec.names_others()).map(|spec| &spec.members).collect();
        if lists.len() > 1 {
            let each = lists.iter().map(|members| format!("({})", list(*members)));
            self.warn(format!("{etcd}: the volumes disagree about the members: {}", list(each)));
        }
        let mut absent: BTreeSet<&String> = lists.iter().copied().flatten().collect();
        let members: Vec<FoundMember> = found.keys().cloned().collect();
        for twins in members.chunk_by(|a, b| a.name == b.name) {
            let name = &twins[0].name;
            if twins.len() > 1 {
                let volumes = list(twins.iter().map(|twin| &twin.location));
                self.warn(format!("{etcd}: member {name} has more than one volume: {volumes}"));
            }
            if !absent.is_empty() && !absent.contains(name) {
                self.warn(format!("{etcd}: {name} has a volume, but the others do not list it as a member"));
            }
        }
        absent.extend(&self.expected);
        absent.retain(|name| members.binary_search_by(|member| member.name.cmp(name)).is_err());
        // A volume may well be in the part that could not be listed.
        let is_missing = |name: &String| self.gaps.is_empty() || self.explained.contains(name);
        let (missing, unknown): (Vec<String>, _) = absent.into_iter().cloned().partition(is_missing);
        let unexplained = missing.iter().filter(|name| !self.explained.contains(*name));
        self.warnings.extend(unexplained.map(|name| format!("{etcd}: member {name} has no volume")));
        FoundCluster { name: etcd, etcd_members: members, missing, unknown }
    }
}
