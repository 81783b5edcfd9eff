//! The parts of a plan that touch machines: building on them, and taking them down.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::Placement;
use super::restore::Restore;
use crate::model::etcd::founding::FoundingMember;
use crate::model::etcd::membership::MembershipWork;
use crate::model::host::ssh::Reach;
use crate::model::host::system::{HostPrep, Package};
use crate::model::ids::{HostId, Uid};
use crate::model::program::{Architecture, Images, PinnedBinaries, Program, version_in};
use crate::model::runtime::{RuntimePart, Runtimes};
use crate::model::spec::setup::Layout;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub programs: PinnedBinaries,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: Images,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runtimes: Runtimes,
    /// As the plan leaves them.
    pub members: Vec<FoundingMember>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<MembershipWork>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// The members that a change which was cut short never told of the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<HostId>,
    /// The members whose etcd runs already, unless the plan changes the members or restores them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<HostId>,
    /// `None` in the lab, which has no nodes and no endpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// Whether the founding decision is stored already.
    pub founded: bool,
    /// The hosts that need work.
    pub hosts: BTreeMap<HostId, HostWork>,
}

impl Build {
    /// The tool that makes the members' data, if this is a restore and etcd's binary is chosen.
    pub fn restorer(&self) -> Option<Program> {
        self.restore.as_ref().and(version_in(&self.programs, Program::Etcd)).map(Program::restorer)
    }

    pub fn uploads(&self, place: &Placement) -> Vec<Program> {
        let mut programs = Program::uploads(place.role, self.layout.is_some());
        programs.extend(self.restorer().filter(|_| place.is_voter()));
        programs
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostWork {
    pub architecture: Architecture,
    /// `None` for a host of the lab.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning: Option<Provisioning>,
    /// Whether Metal3 first takes an installed system back, which clears the partition tables of all its disks.
    #[serde(skip_serializing_if = "Not::not")]
    pub cleans_disks: bool,
    #[serde(flatten)]
    pub preparation: Preparation,
    /// Whether it gets any of the spec's files.
    #[serde(skip_serializing_if = "Not::not")]
    pub files: bool,
    /// The cluster whose services are stopped, and whose data is moved aside, before anything else is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clears: Option<Uid>,
    /// Whether it is a node that is drained before that.
    #[serde(skip_serializing_if = "Not::not")]
    pub drains: bool,
}

/// What is done to a host's operating system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preparation {
    #[serde(rename = "chores", skip_serializing_if = "BTreeSet::is_empty")]
    pub preps: BTreeSet<HostPrep>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub packages: BTreeSet<Package>,
    /// What it gets from upstream's releases.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub runtime: BTreeSet<RuntimePart>,
    /// What each change amounts to on this host, for the review.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<HostPrep, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provisioning {
    /// The plan sets the image, or replaces one that an earlier plan set, and Metal3 overwrites the disks.
    Start,
    /// An earlier plan did that, and this one only waits.
    Follow,
}

/// A host that something was installed on, and that leaves its role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Teardown {
    pub host_uid: Uid,
    /// `None` for a host that is not contacted.
    pub address: Option<IpAddr>,
    /// `None` for a host of the lab.
    pub reach: Option<Reach>,
    /// Whether it is a node of a cluster that goes on.
    pub drains: bool,
    /// Without this it is let go as it is: it is down, was abandoned, or has no operating system.
    pub resets: bool,
    /// Whether it is down. It is then reset if it answers after all, and otherwise fenced.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub down: bool,
    /// The BMC that would fence it, pinned so that an approval cannot be turned on another machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<String>,
    /// Whether it was removed while it was down, and has come back.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub returned: bool,
    /// Whether Metal3 is told to take it back.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub deprovisions: bool,
    /// Whether Metal3 then leaves its disks untouched. Otherwise it clears their partition tables, and no more.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub skips_cleaning: bool,
}
