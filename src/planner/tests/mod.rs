//! The planner's tests, and the helpers and names that most of them use.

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
mod pools;
mod power;
mod real_hosts;
mod remedies;
mod restoring;
mod review;
mod roles;
pub mod rollout;
mod sip;
mod verdict;

use std::sync::Arc;

use serde_json::{Value, json};

use self::files::warns;
use self::founding::{ancestors, built};
use crate::model::cluster::{Applied, ClusterPhase, ClusterStatus};
use crate::model::etcd::{EtcdReport, Member};
use crate::model::host::machine::{Contact, Facts};
use crate::model::host::{CLUSTER_KIND, Consumer, Host, ROLE_LABEL};
use crate::model::ids::{EtcdClusterId, Uid};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{BlockerKind, ClusterSubject, ClusterWork, Intent, Plan};
use crate::model::program::Program;
use crate::planner::Observed;
use crate::planner::fixtures::{
    address, founding, host, id, observed, plan, plan_with, subject, three_racks, three_voters,
};

fn edit(observed: &mut Observed, name: &str, change: impl FnOnce(&mut Host)) {
    change(Arc::make_mut(observed.hosts.get_mut(&id(name)).unwrap()));
}

fn hold(observed: &mut Observed, name: &str, role: &str) {
    edit(observed, name, |host| {
        let (namespace, name, uid) = ("fleet".into(), "edge".into(), Uid("uid-edge".into()));
        host.consumer = Some(Box::new(Consumer { kind: CLUSTER_KIND.into(), namespace, name, uid }));
        host.labels.insert(ROLE_LABEL.into(), role.into());
    });
}

fn silence(observed: &mut Observed, name: &str) {
    observed.contacts.insert(id(name), Contact::Unreachable("silent".into()));
}

fn status(observed: &mut Observed) -> &mut ClusterStatus {
    &mut observed.stored.as_mut().unwrap().status
}

fn report(observed: &mut Observed) -> &mut EtcdReport {
    &mut observed.etcd.as_mut().unwrap().report
}

fn work(plan: &Plan) -> &ClusterWork {
    plan.cluster_work().unwrap()
}

fn apply(observed: &Observed) -> Plan {
    plan(&three_voters(), Intent::Apply, observed)
}

fn schedule(subject: &ClusterSubject, observed: &Observed) -> Plan {
    plan(subject, Intent::Schedule, observed)
}

fn blocker_kinds(plan: &Plan) -> Vec<BlockerKind> {
    assert!(!plan.is_blocked() || !plan.has_work(), "a blocked plan has steps");
    plan.blockers.iter().map(|blocker| blocker.reason).collect()
}
