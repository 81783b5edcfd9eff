//! How the stored state differs from the hosts, as an approver reads it.

use crate::model::ids::HostId;
use crate::model::plan::catch_up::{CatchUp, Record};
use crate::model::program::{brief, versions};

pub fn lines(CatchUp { stored, found, claims, releases, .. }: &CatchUp) -> Vec<String> {
    let mut lines = Vec::new();
    if found.incarnation != stored.incarnation {
        let (was, is) = (stored.identity.cluster_id, found.identity.cluster_id);
        lines.push(format!("~ etcd has been restored since: its cluster id is {is}, not {was}"));
    }
    let has = |record: &Record, host: &HostId| record.members.iter().any(|member| member.host == *host);
    for (host, id) in &found.identity.members {
        if stored.identity.members.get(host) != Some(id) {
            let mark = if has(stored, host) { '~' } else { '+' };
            lines.push(format!("{mark} {} is the etcd member {id}", host.name));
        }
    }
    for member in stored.members.iter().filter(|member| !has(found, &member.host)) {
        lines.push(format!("- {} is no longer an etcd member", member.host.name));
    }
    if found.programs != stored.programs {
        let [was, is] = [stored, found].map(|record| brief(&versions(&record.programs)));
        lines.push(format!("~ the members run {is}, not {was}"));
    }
    for (host, claim) in claims {
        let key = claim.reach.as_ref().and_then(|reach| reach.host_key.as_ref());
        let key = key.map(|key| format!(", with the host key {key}")).unwrap_or_default();
        lines.push(format!(
            "+ {} serves as {}, and is claimed in that role{key}",
            host.name,
            claim.group().rank()
        ));
    }
    lines.extend(
        releases.keys().map(|host| format!("- {} is no longer the cluster's, and is released", host.name)),
    );
    lines
}
