//! The next thing to do about a cluster that is in trouble.

use std::collections::BTreeSet;

use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::{EtcdReport, Member, NO_SPACE};
use crate::model::text::list;
use crate::model::wishes::Wishes;
use crate::model::witness::Dispute;

#[derive(Debug, PartialEq, Eq)]
pub struct Advice {
    pub trouble: String,
    pub command: String,
    /// The same, as it is asked for in the console.
    pub keys: &'static str,
    /// The hosts to replace, if that is the advice.
    pub hosts: Vec<String>,
}

/// The gravest trouble comes first. `etcd` and the `silent` hosts must be current.
pub fn next(cluster: &Cluster, etcd: &EtcdReport, silent: &[&String]) -> Option<Advice> {
    let name = &cluster.id.name;
    let advise =
        |trouble: String, command: String, keys| Some(Advice { trouble, command, keys, hosts: Vec::new() });
    let replace = |hosts: Vec<String>| {
        let verb = if hosts.len() == 1 { "is" } else { "are" };
        let (trouble, wishes) = (format!("{} {verb} down", list(&hosts)), Wishes::replacing(hosts.clone()));
        Some(Advice { trouble, command: wishes.command(name), keys: "r here replaces", hosts })
    };
    if cluster.status.phase < ClusterPhase::Built || cluster.deleting {
        return None;
    }
    // Expired certificates look like a lost quorum from here, and a recovery would throw data away for nothing.
    let expiry = cluster.status.certificates.as_ref().filter(|expiry| expiry.wants_renewal(etcd.observed_at));
    let renew =
        |trouble: &str| advise(trouble.into(), format!("quorate certs renew {name}"), ":renew mends that");
    if etcd.members.iter().any(Member::has_expired)
        || expiry.is_some_and(|expiry| expiry.has_passed(etcd.observed_at) && etcd.quorum().holds())
    {
        return renew("Certificates have expired");
    }
    if !etcd.quorum().holds() {
        return advise(
            "No quorum is seen. Bring members back if you can".into(),
            format!("quorate etcd recover {name}"),
            "see :recover",
        );
    }
    if etcd.has_alarm(NO_SPACE) {
        return advise(
            "The database is full".into(),
            format!("quorate etcd repair {name}"),
            ":repair ends that",
        );
    }
    let own = || etcd.members.iter().filter(|member| member.host.is_some());
    let is_wiped = etcd.disagreements.iter().any(|found| found.kind == Dispute::WipedHost);
    let down: Vec<String> = own()
        .filter(|member| member.is_down() && !member.learner)
        .map(|member| member.name.clone())
        .collect();
    if !down.is_empty() && !is_wiped {
        return replace(down);
    }
    let wanted = cluster.standing_spec()?.roles.control_plane.count(false);
    if is_wiped || own().count() != wanted || own().any(|member| member.learner) {
        return advise(
            "The members are not as the spec has them".into(),
            format!("quorate apply {name}"),
            "p plans",
        );
    }
    let others: BTreeSet<&String> =
        silent.iter().copied().filter(|host| own().all(|member| member.name != **host)).collect();
    if !others.is_empty() {
        return replace(others.into_iter().cloned().collect());
    }
    if expiry.is_some() {
        return renew("Certificates are due for renewal");
    }
    let behind = "Some hosts do not follow the applied spec yet";
    cluster.status.rolling.then(|| advise(behind.into(), format!("quorate apply {name}"), "p plans"))?
}
