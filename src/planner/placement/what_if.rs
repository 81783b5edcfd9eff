//! What the loss of each failure domain would do to the control plane.

use std::collections::BTreeMap;

use crate::model::etcd::Quorum;
use crate::model::plan::{Cover, DomainLoss, Placement};
use crate::model::spec::{ClusterSpec, Role};

/// One entry for each domain that holds a voter.
pub fn losses(spec: &ClusterSpec, placements: &[Placement]) -> Vec<DomainLoss> {
    // Voters and standbys, by domain.
    let mut domains = BTreeMap::<&str, (usize, usize)>::new();
    for place in placements.iter().filter(|place| place.role == Role::ControlPlane) {
        let (voters, standbys) = domains.entry(&place.domain).or_default();
        *if place.standby { standbys } else { voters } += 1;
    }
    let all: usize = domains.values().map(|(voters, _)| voters).sum();
    let cap = spec.roles.control_plane.cap(Role::ControlPlane);
    let loss = |(domain, (lost, _)): (&&str, &(usize, usize))| {
        let elsewhere = || domains.iter().filter(|(other, _)| *other != domain).map(|(_, counts)| *counts);
        let within_limit: usize =
            elsewhere().map(|(voters, standbys)| standbys.min(cap.saturating_sub(voters))).sum();
        let quorum_survives = Quorum { voters: all, healthy: all - lost, unknown: 0 }.margin().is_some();
        // Without a quorum, no member can be replaced at all.
        let standby = match elsewhere().map(|(_, standbys)| standbys).sum::<usize>() {
            standbys if !quorum_survives || standbys < *lost => Cover::None,
            _ if within_limit < *lost => Cover::OverLimit,
            _ => Cover::Covers,
        };
        DomainLoss { domain: (*domain).to_owned(), voters_lost: *lost, quorum_survives, standby }
    };
    domains.iter().filter(|(_, (voters, _))| *voters > 0).map(loss).collect()
}
