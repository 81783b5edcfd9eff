//! etcd clusters as their volumes describe them. Nothing here says whether etcd is running.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::Serialize;

/// A member's name and those of all first members, written `a/a,b,c`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberSpec {
    pub name: String,
    pub members: BTreeSet<String>,
}

impl MemberSpec {
    /// On GCE, kOps lists only the member itself, to fit a label. That says nothing of the others.
    pub fn names_others(&self) -> bool {
        self.members.len() > 1
    }
}

impl FromStr for MemberSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [name, all] = text.trim().split('/').collect::<Vec<_>>()[..] else {
            return Err(format!("{text:?} is not MEMBER/MEMBER,MEMBER,…"));
        };
        let members: BTreeSet<String> = all.split(',').map(str::to_owned).collect();
        if name.is_empty() || members.contains("") {
            Err(format!("{text:?} has an empty member name"))
        } else if !members.contains(name) {
            Err(format!("{text:?} does not list {name} among the members"))
        } else {
            Ok(Self { name: name.to_owned(), members })
        }
    }
}

/// Where a volume is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    /// On GCE it is unique only within its zone.
    #[serde(rename = "volumeID")]
    pub volume_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attached_to: Vec<String>,
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.volume_id)?;
        self.zone.iter().try_for_each(|zone| write!(f, " in {zone}"))
    }
}

/// The Kubernetes cluster that a volume is marked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    /// A GCE label cannot hold a dot, so each is written as a dash.
    pub dashed: bool,
}

impl Owner {
    pub fn is(&self, cluster: &str) -> bool {
        !cluster.is_empty()
            && (self.name == cluster || (self.dashed && self.name == cluster.replace('.', "-")))
    }
}

/// A volume, with kOps' three markers read from its labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disk {
    pub location: Location,
    pub owner: Option<Owner>,
    pub has_role: bool,
    /// The name of an etcd cluster, and this volume's place in it or what is wrong with that label.
    pub specs: Vec<(String, Result<MemberSpec, String>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disks {
    pub disks: Vec<Disk>,
    /// What could not be listed. While there is any, an absent volume proves nothing.
    pub gaps: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Discovery {
    pub etcd_clusters: Vec<FoundCluster>,
    pub warnings: Vec<String>,
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundCluster {
    pub name: String,
    pub etcd_members: Vec<FoundMember>,
    /// Members that the others name, and for which no volume was found.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// The same, where the volume may be among those that could not be listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct FoundMember {
    pub name: String,
    #[serde(flatten)]
    pub location: Location,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_is_parsed_as_kops_does_but_for_empty_names() {
        for text in ["b/a,b,c", " b/a,b,c\n", "b/c,b,a,a"] {
            let spec: MemberSpec = text.parse().unwrap();
            assert_eq!((spec.name.as_str(), Vec::from_iter(spec.members).join(" ").as_str()), ("b", "a b c"));
        }
        for text in ["a", "a/b/c", "", "d/a,b,c", "b/a, b", "a/", "/", "a/a,"] {
            assert!(text.parse::<MemberSpec>().is_err(), "{text:?}");
        }
    }
}
