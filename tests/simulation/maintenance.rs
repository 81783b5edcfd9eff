//! Patches that fail or meet the end of their window, and hosts and clusters that are down on purpose.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::disk::Condition;
use super::fleet::{NAMESPACE, Number, Site};
use super::patching::FAILS;
use super::session::{Refusal, Session, asking, in_session, named};
use super::store::key;
use super::stories::EDGE;
use crate::drivers::kube::{Kind, Scope};
use crate::engine::Error;
use crate::model::cluster::Cluster;
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::ids::ClusterId;
use crate::model::plan::maintenance::{MaintenanceRequest, Patch, Update, When};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{BlockerKind, Intent, Operation, Request};
use crate::model::program::Program;
use crate::model::remedy::Next;
use crate::planner::doctor::verdict::Verdict;
use crate::planner::membership::liveness;

const WORKER: Number = Number(Site::Rack, 6);
const MEMBERS: [Number; 3] = [Number(Site::Rack, 1), Number(Site::Rack, 2), Number(Site::Rack, 3)];

pub fn maintaining(request: MaintenanceRequest) -> Request {
    asking(Operation::Maintenance(request))
}

pub fn script(text: &str) -> Request {
    maintaining(MaintenanceRequest::Patch(Patch {
        update: Some(Update::Script(text.into())),
        ..Patch::default()
    }))
}

pub fn reboot() -> Request {
    maintaining(MaintenanceRequest::Patch(Patch { reboot: When::Always, ..Patch::default() }))
}

pub fn start(host: Number) -> Request {
    maintaining(MaintenanceRequest::Start { host: host.id(), reason: "a new disk".into() })
}

pub fn end(host: Number) -> Request {
    maintaining(MaintenanceRequest::End { host: host.id() })
}

pub fn shutdown() -> Request {
    maintaining(MaintenanceRequest::Shutdown { power_off: When::Auto, waive_backup: false })
}

impl Session {
    /// How often each member and then the worker has started a patch, and has booted.
    fn turns(&self) -> Vec<(usize, usize)> {
        let world = self.scene.world();
        let each = MEMBERS.into_iter().chain([WORKER]).map(|number| &world.hosts[&number].patching);
        each.map(|own| (own.starts, own.boots)).collect()
    }

    async fn cluster(&self) -> Cluster {
        self.engine().cluster(&ClusterId::new(NAMESPACE, EDGE.name)).await.unwrap()
    }

    async fn judged(&self) -> Verdict {
        let cluster = self.cluster().await;
        let health = self.engine().observer().health(&cluster).await.unwrap().unwrap();
        crate::planner::doctor::verdict::judge(&cluster, Ok(&health), false, Timestamp::now())
    }

    async fn is_blocked(&self, request: &Request) -> BlockerKind {
        match self.run(request).await {
            Err(Refusal::Blocked(reason)) => reason,
            other => panic!("{other:?}"),
        }
    }

    /// Gives the applied spec a daily window of an hour, which opens in so many minutes.
    fn set_window(&self, opens_in: i64) {
        let start =
            (Timestamp::now() + jiff::SignedDuration::from_mins(opens_in)).strftime("%H:%M").to_string();
        let spec = json!({"maintenanceWindow": {"start": start, "duration": "1h"}});
        let metadata = json!({"namespace": NAMESPACE, "name": EDGE.name});
        let patch = json!({"metadata": metadata, "spec": spec, "status": {"applied": {"spec": spec}}});
        self.scene.world().management.put(Kind::CLUSTER, patch);
    }
}

#[test]
fn a_failing_script_stops_at_the_canary_which_stays_cordoned_and_says_why() {
    in_session(Site::Rack, async |session| {
        let record = session.approve(&script(FAILS)).await.unwrap().unwrap();
        let error = session.engine().run(&record, &|_| {}).await.unwrap_err().to_string();
        assert!(error.contains("the script exited with 3:\nthe last words"), "{error}");
        assert_eq!(session.turns(), [(0, 0), (0, 0), (0, 0), (1, 0)]);
        let detail = session.judged().await.problem_on(&WORKER.name()).unwrap().detail();
        assert!(detail.contains("cordoned") && detail.contains("the script exited with 3"), "{detail}");

        session.engine().run(&record, &|_| {}).await.unwrap_err();
        assert_eq!(session.turns()[3], (2, 0), "a person has resumed it, so it is tried again");
        session.converge(&end(WORKER)).await;
        assert_eq!(session.judged().await.problems, []);
    });
}

#[test]
fn with_a_member_down_no_other_is_rebooted_even_by_a_plan_that_has_begun() {
    in_session(Site::Rack, async |session| {
        let stopped = session.interrupt(&reboot(), "await-workloads").await;
        // The first in line may be rebooted although it is down, which would bring it back.
        let content = session.engine().plans().content(&stopped).await.unwrap();
        let last = Number::named(Site::Rack, &content.inputs.maintenance().unwrap().members()[2].name);
        session.scene.world().set_condition(last, Condition::CutOff);
        sleep(Duration::from_secs(10)).await;
        session.engine().run(&stopped, &|_| {}).await.unwrap_err();
        assert_eq!(session.is_blocked(&reboot()).await, BlockerKind::QuorumAtRisk);
        assert_eq!(session.turns(), [(0, 0), (0, 0), (0, 0), (0, 1)]);
    });
}

#[test]
fn a_patch_goes_on_after_the_host_that_hung_has_been_replaced() {
    in_session(Site::Rack, async |session| {
        let record = session.approve(&script("true")).await.unwrap().unwrap();
        let content = session.engine().plans().content(&record).await.unwrap();
        let hung = Number::named(Site::Rack, &content.inputs.maintenance().unwrap().members()[0].name);
        session.scene.world().hosts.get_mut(&hung).unwrap().patching.hangs = true;
        let error = session.engine().run(&record, &|_| {}).await.unwrap_err().to_string();
        assert!(error.contains("It has no BMC"), "{error}");

        session.converge(&named(Intent::Replace, PlanOptions::replacing([hung.name()]))).await;
        session.engine().run(&record, &|_| {}).await.unwrap();
        let expected = MEMBERS.into_iter().chain([WORKER]).map(|number| (1, usize::from(number != hung)));
        assert_eq!(session.turns(), Vec::from_iter(expected));
    });
}

#[test]
fn approved_work_waits_for_the_window_and_a_repair_does_not() {
    in_session(Site::Rack, async |session| {
        session.set_window(120);
        let record = session.approve(&reboot()).await.unwrap().unwrap();
        assert!(record.spec.expires_at > Timestamp::now() + Duration::from_hours(26));
        assert!(matches!(session.engine().run(&record, &|_| {}).await, Err(Error::OutsideWindow(_))));
        assert_eq!(session.turns(), [(0, 0); 4]);

        session.set_window(-10);
        session.engine().run(&record, &|_| {}).await.unwrap();
        assert_eq!(session.turns(), [(0, 1); 4]);

        session.set_window(120);
        let upgrade = super::stories::Wanted { versions: super::drivers::NEW, ..EDGE };
        let mut upgrade = upgrade.request(Site::Rack, Intent::Apply);
        upgrade.file.as_mut().unwrap().spec.maintenance_window =
            session.cluster().await.spec.unwrap().maintenance_window;
        assert!(matches!(session.run(&upgrade).await, Err(Refusal::Error(Error::OutsideWindow(_)))));
        session.scene.world().set_condition(MEMBERS[0], Condition::Off);
        session.converge(&named(Intent::Replace, PlanOptions::replacing([MEMBERS[0].name()]))).await;
    });
}

#[test]
fn a_roll_finishes_its_host_when_the_window_closes_lets_a_repair_pass_and_goes_on_in_the_next() {
    in_session(Site::Rack, async |session| {
        session.set_window(-10);
        let record = session.interrupt(&script("true"), "update").await;
        session.set_window(120);
        assert!(matches!(session.engine().run(&record, &|_| {}).await, Err(Error::OutsideWindow(_))));
        assert_eq!(session.turns(), [(0, 0), (0, 0), (0, 0), (1, 1)]);
        assert_eq!(session.judged().await.problems, []);
        let paused = session.engine().plans().record(&record.id).await.unwrap();
        assert!(paused.awaits_window() && paused.is_due(Timestamp::now()));

        session.converge(&asking(Operation::Etcd(EtcdTask::MoveLeader))).await;
        session.set_window(-10);
        session.converge(&script("true")).await;
        assert_eq!(session.turns(), [(1, 1); 4]);
    });
}

#[test]
fn nothing_counts_on_a_member_in_maintenance_and_nothing_is_raised_for_it() {
    in_session(Site::Rack, async |session| {
        session.converge(&start(MEMBERS[0])).await;
        assert_eq!(session.is_blocked(&start(MEMBERS[1])).await, BlockerKind::QuorumAtRisk);
        assert_eq!(session.is_blocked(&reboot()).await, BlockerKind::QuorumAtRisk);

        session.scene.world().set_condition(MEMBERS[0], Condition::Off);
        sleep(Duration::from_secs(10)).await;
        let verdict = session.judged().await;
        let [only] = &verdict.problems[..] else { panic!("{verdict:?}") };
        assert_eq!((verdict.is_healthy(), verdict.next()), (Some(true), None));
        assert!(only.summary.contains("in maintenance, set by") && only.summary.ends_with("a new disk"));
        let engine = session.engine();
        engine.controller().publish_health(&session.cluster().await).await.unwrap();
        let hosts = engine.api.hosts(&Scope::Namespace(NAMESPACE.into())).await.unwrap();
        assert_eq!(liveness::silences(&session.cluster().await, &hosts, Timestamp::now()), [].into());
        assert_eq!(
            session.is_blocked(&named(Intent::Apply, PlanOptions::default())).await,
            BlockerKind::InMaintenance
        );

        session.scene.world().set_condition(MEMBERS[1], Condition::Off);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(session.judged().await.is_healthy(), Some(false), "the lost quorum is not excused");
        MEMBERS.into_iter().for_each(|member| session.scene.world().set_condition(member, Condition::Sound));
        sleep(Duration::from_secs(10)).await;
        session.converge(&end(MEMBERS[0])).await;
        assert_eq!(session.judged().await.problems, []);
    });
}

#[test]
fn an_upgrade_leaves_a_worker_in_maintenance_cordoned() {
    in_session(Site::Rack, async |session| {
        session.converge(&start(WORKER)).await;
        let upgrade = super::stories::Wanted { versions: super::drivers::NEW, ..EDGE };
        session.converge(&upgrade.request(Site::Rack, Intent::Apply)).await;
        let uid = session.cluster().await.uid;
        let node = session.scene.world().workloads[&uid].get(&key(Kind::NODE, "", &WORKER.name())).cloned();
        assert_eq!(node.unwrap()["spec"]["unschedulable"], true);
    });
}

#[test]
fn a_cluster_that_is_shut_down_is_not_green_and_one_that_came_back_by_itself_is_judged_again() {
    in_session(Site::Rack, async |session| {
        session.converge(&shutdown()).await;
        assert!(session.cluster().await.status.last_backup.is_some());
        let runs = |host: &super::disk::Host| Program::SERVICES.into_iter().any(|program| host.runs(program));
        assert!(!session.scene.world().hosts.values().any(runs));
        let verdict = session.judged().await;
        assert_eq!((verdict.word(), verdict.next()), ("shut down", Some(&Next::Startup)));
        assert_eq!(
            session.is_blocked(&named(Intent::Apply, PlanOptions::default())).await,
            BlockerKind::ShutDown
        );
        assert!(!session.run(&shutdown()).await.unwrap());

        for condition in [Condition::Off, Condition::Sound] {
            MEMBERS.into_iter().for_each(|member| session.scene.world().set_condition(member, condition));
        }
        sleep(Duration::from_secs(10)).await;
        let verdict = session.judged().await;
        assert_eq!((verdict.word(), verdict.next()), ("degraded", Some(&Next::Startup)));
        session.converge(&maintaining(MaintenanceRequest::Startup)).await;
        assert_eq!(session.judged().await.problems, []);
    });
}
