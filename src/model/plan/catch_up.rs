//! The part of a plan that brings stored state up to date with hosts that have moved on, as they have after an old
//! export was imported. It changes nothing on any host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::etcd::founding::{EtcdIdentity, Founding, FoundingMember, MemberRecord};
use crate::model::host::ssh::Reach;
use crate::model::ids::{HostId, Uid};
use crate::model::program::{PinnedBinaries, Product, versions};
use crate::model::spec::{ClusterSpec, Count, Group, Pool, Role};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatchUp {
    pub stored: Record,
    pub found: Record,
    pub claims: BTreeMap<HostId, Claim>,
    /// Claimed hosts that have been reset since, with their UIDs.
    pub releases: BTreeMap<HostId, Uid>,
    /// How many active workers there are afterwards, outside the pools.
    pub workers: usize,
    /// The same for each pool.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<Pool, usize>,
}

/// All of the founding decision that plans change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub incarnation: u32,
    pub members: Vec<FoundingMember>,
    pub identity: EtcdIdentity,
    pub programs: PinnedBinaries,
}

/// A host that serves in the cluster, although the inventory does not say so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub host_uid: Uid,
    /// The one that the cluster knows it by, if its BareMetalHost was created again.
    pub original_uid: Option<Uid>,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    /// `None` for a host of the lab, or one that does not answer.
    pub reach: Option<Reach>,
}

impl Claim {
    pub fn group(&self) -> Group {
        Group { role: self.role, pool: self.pool.clone() }
    }
}

impl Record {
    pub fn of(founding: &Founding, identity: &EtcdIdentity) -> Self {
        let Founding { incarnation, members, programs, .. } = founding.clone();
        Self { incarnation, members, identity: identity.clone(), programs }
    }

    pub fn write_to(&self, MemberRecord { founding, identity }: &mut MemberRecord) {
        founding.restored |= self.incarnation > founding.incarnation;
        founding.incarnation = self.incarnation;
        founding.members.clone_from(&self.members);
        founding.programs.clone_from(&self.programs);
        *identity = Some(self.identity.clone());
    }
}

impl CatchUp {
    /// So that an old spec does not have the next plan undo a growth or an upgrade.
    pub fn raise(&self, spec: &mut ClusterSpec) {
        let at_least = |count: &mut Count, running: usize| {
            if let Count::Exactly(wanted) = count {
                *wanted = running.max(*wanted);
            }
        };
        if self.found.members.len() > self.stored.members.len() {
            at_least(&mut spec.roles.control_plane.active, self.found.members.len());
        }
        for claim in self.claims.values().filter(|claim| claim.role == Role::Worker) {
            let running = claim.pool.as_ref().and_then(|pool| self.pools.get(pool)).unwrap_or(&self.workers);
            at_least(&mut spec.group_mut(&claim.group()).active, *running);
        }
        let newest = |record: &Record, product: Product| Some(product.span(versions(&record.programs))?.1);
        if let Some(named) = &mut spec.versions {
            for (product, named) in Product::ALL.into_iter().zip([&mut named.kubernetes, &mut named.etcd]) {
                let found = newest(&self.found, product);
                if named.is_some() && found > newest(&self.stored, product) {
                    *named = found.max(*named);
                }
            }
        }
    }
}
