//! etcd's members, discovered clusters and log sets as plain lines.

use super::table::headed;
use crate::model::etcd::EtcdReport;
use crate::model::etcd::disagreement::Disagreement;
use crate::model::etcd::discovery::{Discovery, FoundMember};
use crate::model::text::{list, or_dash, size};

pub fn members(report: &EtcdReport) -> Vec<String> {
    let mut lines = vec![format!("etcd cluster {}: {}", or_dash(report.cluster_id), report.quorum())];
    let rows = report.members.iter().map(|member| {
        [
            member.name.clone(),
            or_dash(member.id),
            member.state().to_string(),
            or_dash(member.volume),
            or_dash(member.lag),
            or_dash(member.db_size.map(size)),
            or_dash(member.version.as_ref()),
            member.trouble(),
        ]
    });
    lines.extend(headed(["MEMBER", "ID", "STATE", "VOLUME", "LAG", "DB", "VERSION", "NOTE"], rows));
    for Disagreement { detail, remedy, .. } in &report.disagreements {
        lines.extend([String::new(), format!("! {detail}"), format!("  {remedy}")]);
    }
    lines
}

pub fn discovered(discovery: &Discovery) -> Vec<String> {
    let mut rows = Vec::new();
    for cluster in &discovery.etcd_clusters {
        let found = cluster.etcd_members.iter().map(|FoundMember { name, location }| {
            let attached = or_dash(Some(list(&location.attached_to)).filter(|names| !names.is_empty()));
            let (zone, state) = (or_dash(location.zone.as_ref()), or_dash(location.state.as_ref()));
            [cluster.name.clone(), name.clone(), location.volume_id.clone(), zone, state, attached]
        });
        rows.extend(found);
        for (names, volume) in [(&cluster.missing, "none found"), (&cluster.unknown, "unknown")] {
            rows.extend(
                names.iter().map(|name| [&cluster.name, name, volume, "-", "-", "-"].map(str::to_owned)),
            );
        }
    }
    rows.sort();
    let header = ["ETCD", "MEMBER", "VOLUME", "ZONE", "STATE", "ATTACHED TO"];
    if rows.is_empty() { Vec::new() } else { headed(header, rows) }
}

/// What MatrixOne's operator last said of a log set's member.
pub fn store_state(is_up: Option<bool>) -> &'static str {
    is_up.map_or("not reported", |up| if up { "up" } else { "down" })
}
