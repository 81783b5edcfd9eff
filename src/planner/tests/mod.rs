mod components;
mod discovery;
mod exact;
mod files;
mod fixed_flags;
mod founding;
mod kairos;
mod limits;
mod log_set;
mod membership;
mod placement;
mod power;
mod real_hosts;
mod remedies;
mod restoring;
mod roles;
pub mod rollout;
mod sip;
mod verdict;

use std::sync::Arc;

use super::Observed;
use super::fixtures::{id, plan};
use crate::model::host::{CLUSTER_KIND, Consumer, Host, ROLE_LABEL};
use crate::model::ids::Uid;
use crate::model::plan::{BlockerKind, ClusterSubject, Intent, Plan};

fn edit(observed: &mut Observed, name: &str, change: impl FnOnce(&mut Host)) {
    change(Arc::make_mut(observed.hosts.get_mut(&id(name)).unwrap()));
}

fn hold(observed: &mut Observed, name: &str, role: &str) {
    edit(observed, name, |host| {
        let (namespace, name, uid) = ("fleet".into(), "edge".into(), Uid("uid-edge".into()));
        host.consumer = Some(Consumer { kind: CLUSTER_KIND.into(), namespace, name, uid });
        host.labels.insert(ROLE_LABEL.into(), role.into());
    });
}

fn schedule(subject: &ClusterSubject, observed: &Observed) -> Plan {
    plan(subject, Intent::Schedule, observed)
}

fn obstacles(plan: &Plan) -> Vec<BlockerKind> {
    assert!(!plan.is_blocked() || !plan.has_work(), "a blocked plan has steps");
    plan.blockers.iter().map(|blocker| blocker.reason).collect()
}
