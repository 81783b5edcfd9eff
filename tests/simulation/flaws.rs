//! Rollouts that meet a host with a permanent fault.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::disk::{Condition, Flaw, Host};
use super::drivers::{NEW, OLDER};
use super::fleet::{Number, Site};
use super::operator::RENEW;
use super::process::{Process, Scene};
use super::stories::{home, simulate};
use super::weather::{Fault, Side, Weather};
use super::world::World;
use crate::drivers::kube::Kind;
use crate::hostconf::services::KUBELET_CA;
use crate::model::ids::Epoch;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{PlanPhase, RecordStatus};
use crate::model::plan::{Intent, Operation, Request};
use crate::model::program::Program;

/// A built cluster with one worker, behind a balancer and on a pod network of its owner's.
struct Built {
    scene: Arc<Scene>,
    home: tempfile::TempDir,
    members: usize,
}

fn spec(members: usize, [kubernetes, etcd]: [&str; 2]) -> Value {
    let role = |active, class| json!({"active": active, "selector": {"matchLabels": {"class": class}}});
    json!({
        "roles": {"controlPlane": role(members, "control"), "worker": role(1, "compute")},
        "versions": {"kubernetes": kubernetes, "etcd": etcd},
        "endpoint": {"balancer": "api.example.org"},
        "network": {"podNetwork": "none"},
        "components": [{"name": "dns", "enabled": false}],
    })
}

fn with_cluster(members: usize, test: impl AsyncFnOnce(Built) + Send) {
    with_spec(members, &spec(members, OLDER), test);
}

fn with_spec(members: usize, spec: &Value, test: impl AsyncFnOnce(Built) + Send) {
    let world = World::new(Site::Rack, [vec!["control"; members], vec!["compute"]].concat());
    simulate(world, Weather::calm(), async |scene| {
        let built = Built { scene, home: home(), members };
        assert_eq!(built.carry_out(Request::file(Intent::Apply, "edge", spec)).await, Ok(()));
        built.scene.world().trace.clear();
        test(built).await;
    });
}

impl Built {
    /// Plans afresh, and runs that.
    async fn carry_out(&self, request: Request) -> Result<(), String> {
        let engine = Process::new(&self.scene, "a".into()).engine(self.home.path());
        let plan = engine.observer().plan(&request, &|_, _| {}).await.unwrap();
        if let Some(blocker) = plan.blockers.first() {
            return Err(format!("blocked: {blocker}"));
        }
        let record = engine.plans().submit(&plan).await.unwrap();
        engine.run(&record, &|_| {}).await.map(drop).map_err(|error| error.to_string())
    }

    fn applying(&self, versions: [&str; 2]) -> Request {
        Request::file(Intent::Apply, "edge", &spec(self.members, versions))
    }

    async fn apply(&self, versions: [&str; 2]) -> Result<(), String> {
        self.carry_out(self.applying(versions)).await
    }

    fn give(&self, number: Number, flaw: Flaw) {
        self.scene.world().hosts.get_mut(&number).unwrap().flaw = Some(flaw);
    }

    /// How many side effects mention `what`.
    fn did(&self, what: &str) -> usize {
        self.scene.world().trace.iter().filter(|line| line.contains(what)).count()
    }

    fn version(&self, number: Number, program: Program) -> String {
        self.scene.world().hosts[&number].services[&program].definition.version.unwrap().to_string()
    }
}

const FIRST: Number = Number(Site::Rack, 1);

#[track_caller]
fn fails(result: Result<(), String>, with: &str) {
    assert!(result.as_ref().is_err_and(|why| why.contains(with)), "{result:?}");
}

#[test]
fn no_build_is_sent_anywhere_while_a_member_has_no_room_for_it() {
    with_cluster(3, async |built| {
        let engine = Process::new(&built.scene, "b".into()).engine(built.home.path());
        let plan = engine.observer().plan(&built.applying(NEW), &|_, _| {}).await.unwrap();
        (1..=4).for_each(|number| built.give(Number(Site::Rack, number), Flaw::FullDisk));
        fails(built.apply(NEW).await, "too little for the new binaries");
        // A plan that is resumed is not planned again.
        let record = engine.plans().submit(&plan).await.unwrap();
        let status = RecordStatus { phase: PlanPhase::Interrupted, epoch: Epoch(2), ..record.status.clone() };
        let record = engine.api.set_plan_status(&record, &status).await.unwrap();
        fails(
            engine.run(&record, &|_| {}).await.map(drop).map_err(|error| error.to_string()),
            "too little for the new binaries",
        );
        assert_eq!(built.did("install "), 0);

        built.scene.world().hosts.values_mut().for_each(|host| host.flaw = None);
        assert_eq!(built.apply(NEW).await, Ok(()));
        assert!(built.did("install ") > 0);
    });
}

#[test]
fn the_last_member_to_run_a_new_minor_is_not_put_back_by_this_plan_or_the_next() {
    with_cluster(3, async |built| {
        // It leads, so it comes last.
        let last = built.scene.world().rafts.values().find_map(|raft| raft.leader).unwrap();
        built.give(last, Flaw::NewEtcdIsMute);
        for _ in 0..2 {
            fails(built.apply(NEW).await, "It was not rolled back");
            assert_eq!(built.version(last, Program::Etcd), NEW[1]);
        }
    });
}

#[test]
fn a_member_that_is_healthy_and_shuts_its_api_server_out_is_put_back() {
    with_cluster(3, async |built| {
        let mut spec = spec(3, OLDER);
        spec["extraFlags"] = json!({"etcd": {"client-crl-file": "/etc/revoked.crl"}});
        let rolled = built.carry_out(Request::file(Intent::Apply, "edge", &spec)).await;
        fails(rolled, "was rolled back");
        assert_eq!(built.did("swap etcd"), 1);
        let world = built.scene.world();
        let services = world.hosts.values().flat_map(|host| host.services.values());
        assert!(!services.flat_map(|service| &service.definition.arguments).any(|flag| flag.contains("crl")));
    });
}

#[test]
fn a_lone_member_that_an_upgrade_left_down_can_be_given_its_old_version() {
    with_cluster(1, async |built| {
        built.give(FIRST, Flaw::NewEtcdIsMute);
        fails(built.apply([OLDER[0], NEW[1]]).await, "It was not rolled back");
        let mut back = built.applying(OLDER);
        back.operation =
            Operation::Change(Intent::Apply, PlanOptions { waive_backup: true, ..PlanOptions::default() });
        assert_eq!(built.carry_out(back).await, Ok(()));
        assert_eq!(built.version(FIRST, Program::Etcd), OLDER[1]);
    });
}

#[test]
fn a_kubelet_that_reports_and_is_not_well_stops_the_roll_at_the_first_node() {
    for flaw in [Flaw::NewKubeletExits, Flaw::NewKubeletIsNotReady] {
        with_cluster(1, async |built| {
            built.give(FIRST, flaw);
            fails(built.apply([NEW[0], OLDER[1]]).await, "was rolled back, and is healthy again");
            assert_eq!(
                (built.did("swap kubelet"), built.version(FIRST, Program::Kubelet)),
                (1, OLDER[0].into())
            );
        });
    }
}

#[test]
fn a_worker_that_is_left_out_is_not_rolled() {
    with_cluster(1, async |built| {
        let worker = Number(Site::Rack, 2);
        built.give(worker, Flaw::FullDisk);
        built
            .scene
            .world()
            .hosts
            .get_mut(&worker)
            .unwrap()
            .services
            .get_mut(&Program::Kubelet)
            .unwrap()
            .running = false;
        assert_eq!(built.apply([NEW[0], OLDER[1]]).await, Ok(()));
        assert_eq!([FIRST, worker].map(|number| built.version(number, Program::Kubelet)), [NEW[0], OLDER[0]]);
    });
}

#[test]
fn no_certificate_is_issued_that_its_host_would_find_not_valid_yet() {
    with_cluster(1, async |built| {
        built.give(FIRST, Flaw::ClockBehind);
        let sums = || built.scene.world().hosts[&FIRST].installed().sums;
        let before = sums();
        fails(built.carry_out(Request::of("edge", RENEW)).await, "is 600s behind");
        assert_eq!(sums(), before);
    });
}

#[test]
fn someone_elses_balancer_gets_time_to_take_each_api_server_back() {
    with_cluster(3, async |built| {
        let mut spec = spec(3, OLDER);
        spec["extraFlags"] = json!({"kube-apiserver": {"v": "2"}});
        let began = built.scene.world().now();
        assert_eq!(built.carry_out(Request::file(Intent::Apply, "edge", &spec)).await, Ok(()));
        assert_eq!(built.did("swap kube-apiserver"), 3);
        assert!((built.scene.world().now() - began).as_secs() >= 30);
    });
}

/// Its kubelets sign their own certificates, and its API servers take any.
fn with_unverified_kubelets(members: usize, test: impl AsyncFnOnce(Built) + Send) {
    let mut spec = spec(members, OLDER);
    spec["extraFlags"] = json!({"kubelet": {"rotate-server-certificates": "false"}});
    with_spec(members, &spec, test);
}

impl Built {
    /// How many kubelets serve a certificate of the cluster's, and how many API servers ask for that.
    fn signed_and_verifying(&self) -> (usize, usize) {
        let world = self.scene.world();
        let verifies = |host: &&Host| {
            let server = host.services.get(&Program::KubeApiserver);
            server.is_some_and(|server| server.definition.arguments.concat().contains(KUBELET_CA))
        };
        let signed = world.hosts.values().filter(|host| host.installed().has_signed_kubelet());
        (signed.count(), world.hosts.values().filter(verifies).count())
    }
}

#[test]
fn kubelets_are_verified_by_one_apply_and_never_too_soon_wherever_it_is_cut_off() {
    let mut effects = usize::MAX;
    for moment in (0..).step_by(3) {
        if moment > effects {
            break;
        }
        with_unverified_kubelets(1, async |built| {
            *built.scene.weather() = Weather::with(1, [(moment, Fault::Crash(Side::After))]);
            let (request, home) = (built.applying(OLDER), built.home.path().to_owned());
            let watch = async {
                loop {
                    assert!(matches!(built.signed_and_verifying(), (2, _) | (_, 0)), "at {moment}");
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            };
            tokio::select! {
                () = request.converge(built.scene.clone(), home, "c".into()) => {}
                () = watch => {}
            }
            assert_eq!(built.signed_and_verifying(), (2, 1));
            let world = built.scene.world();
            assert_eq!(world.management.all(Kind::PLAN).count(), 2, "the build, and the roll");
            effects = effects.min(built.scene.weather().effects);
        });
    }
}

#[test]
fn no_kubelet_is_verified_while_a_worker_is_left_out() {
    with_unverified_kubelets(3, async |built| {
        let set = |condition| {
            let mut world = built.scene.world();
            let now = world.now();
            world.hosts.get_mut(&Number(Site::Rack, 4)).unwrap().set_condition(condition, now);
        };
        set(Condition::Off);
        assert_eq!(built.apply(OLDER).await, Ok(()));
        assert_eq!(built.signed_and_verifying(), (3, 0));
        set(Condition::Sound);
        assert_eq!(built.apply(OLDER).await, Ok(()));
        assert_eq!((built.signed_and_verifying(), built.did("swap kube-apiserver")), ((4, 3), 3));
    });
}
