//! What the engine counts on, checked in the same way against the fakes and a real lab.

use std::env;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use serde_json::json;

use super::drivers::scratch;
use super::fleet::{NAMESPACE, Site};
use super::process::Process;
use super::stories::{home, simulate};
use super::weather::Weather;
use super::world::World;
use crate::drivers::access::{Access, Fence, Moment};
use crate::drivers::artifacts::{ETCD_RELEASES, KUBERNETES_RELEASES, Sources};
use crate::drivers::etcd::{EtcdError, Prober};
use crate::drivers::home::Home;
use crate::drivers::kube::{Api, ApiChoice, ApiError, Kind, Scope};
use crate::drivers::machine::{Change, DefaultConnector, HostFile, Machine, MachineError, Swap};
use crate::drivers::ssh::Ssh;
use crate::drivers::wait::{self, NotYet};
use crate::engine::Engine;
use crate::hostconf::kubeconfig::https;
use crate::lab::Lab;
use crate::model::etcd::founding::FoundingMember;
use crate::model::etcd::{EtcdReport, MemberState};
use crate::model::host::machine::{ETCD_PEER_PORT, Volume};
use crate::model::ids::{Digest, Epoch, Uid};
use crate::model::plan::{Intent, Request};
use crate::model::program::Program;
use crate::parse::object::{entry, resource_version};
use crate::spec::resources::FINALIZER;

#[test]
fn the_fakes_keep_the_contract() {
    simulate(World::new(Site::Lab, ["control"; 5]), Weather::calm(), async |scene| {
        contract(&Process::new(&scene, "contract".into()).engine(home().path())).await;
    });
}

#[test]
fn a_real_api_server_and_etcd_and_the_labs_hosts_keep_the_contract() {
    let program = env::current_exe().unwrap().parent().unwrap().with_file_name("quorate");
    assert!(program.exists(), "the lab's hosts run {}. Run `cargo build` first", program.display());
    let _alone = super::both_cores();
    super::with_large_stack(on_a_real_lab);
}

fn on_a_real_lab() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let folder = tempfile::tempdir_in(scratch("")).unwrap();
    let home = Home { data: folder.path().into(), cache: scratch("cache"), config: folder.path().into() };
    let url = |name, usual: &str| env::var(name).unwrap_or_else(|_| usual.into());
    let sources = Sources {
        folder: None,
        cache: home.cache.clone(),
        path: env::split_paths(&env::var_os("PATH").unwrap()).collect(),
        kubernetes_releases: url("QUORATE_KUBERNETES_RELEASES", KUBERNETES_RELEASES),
        etcd_releases: url("QUORATE_ETCD_RELEASES", ETCD_RELEASES),
        runtime_releases: "nowhere".into(),
        helm_releases: "nowhere".into(),
    };
    let lab = Lab::new(home.clone(), Access::ReadWrite);
    let on_the_lab = async {
        lab.up(&sources, &|_, _| {}).await.unwrap();
        let engine = Engine {
            api: Api::connect(&ApiChoice::Lab(lab.kubeconfig()), None, Access::ReadWrite).await.unwrap(),
            connector: Arc::new(DefaultConnector { home: home.clone(), ssh: Ssh::new(None) }),
            ssh: Ssh::new(None),
            backup_settings: Default::default(),
            local_sources: Arc::default(),
            timeout: TIMEOUT,
            plan_lifetime: Duration::from_hours(1),
            ignores_window: false,
            stop: Default::default(),
            home,
            sources,
        };
        contract(&engine).await;
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let kept = AssertUnwindSafe(on_the_lab).catch_unwind().await;
        lab.down().await.unwrap();
        kept.unwrap_or_else(|panic| resume_unwind(panic));
    });
}

const TIMEOUT: Duration = Duration::from_secs(180);

async fn contract(engine: &Engine) {
    secrets_are_made_once(&engine.api).await;
    writes_need_the_latest_version(&engine.api).await;

    let planes = json!({"active": 3, "selector": {"matchLabels": {"class": "control"}}});
    let request = Request::file(Intent::Bootstrap, "pact", &json!({"roles": {"controlPlane": planes}}));
    let plan = engine.observer().plan(&request, &|_, _| {}).await.unwrap();
    assert_eq!(plan.blockers, []);
    engine.run(&engine.plans().submit(&plan).await.unwrap(), &|_| {}).await.unwrap();
    let cluster = request.subject.cluster().unwrap();
    let (owner, keys) = engine.api.keys(cluster).await.unwrap().unwrap();
    let members = engine.api.founding(cluster).await.unwrap().unwrap().members;
    let route = |member: &FoundingMember| (member.clone(), machine(engine, member).route());
    let prober = Prober::new(&keys, &Vec::from_iter(members.iter().map(route))).unwrap();
    let built = Built { engine, fence: fence(&owner, 10), owner, members, prober };
    built.a_snapshot_ends_with_its_checksum().await;
    built.only_the_leader_hands_over().await;
    built.one_learner_joins_at_a_time().await;
    built.members_do_not_change_while_a_voter_is_down().await;
    built.a_host_obeys_only_its_owner_in_the_latest_epoch().await;
}

async fn secrets_are_made_once(api: &Api) {
    let secret = json!({"metadata": {"name": "once", "labels": {"kept": "here"}}, "immutable": true, "stringData": {"a": "b"}});
    assert_eq!(api.get(Kind::SECRET, NAMESPACE, "once").await.unwrap(), None);
    let made = api.create(Kind::SECRET, NAMESPACE, secret.clone()).await.unwrap();
    assert_eq!(entry(&made, "a").unwrap(), b"b");
    assert_eq!(api.create_if_absent(Kind::SECRET, NAMESPACE, secret.clone()).await.unwrap(), None);
    let changed = api.patch(Kind::SECRET, &made, json!({"stringData": {"a": "c"}})).await;
    assert!(matches!(changed, Err(ApiError::Rejected { code: 422, .. })), "{changed:?}");
    for (labels, count) in [("kept=here", 1), ("kept", 1), ("kept=there", 0)] {
        assert_eq!(api.list(Kind::SECRET, &Scope::All, labels, |_| ()).await.unwrap().len(), count);
    }
    api.delete(Kind::SECRET, &made).await.unwrap();
    api.create(Kind::SECRET, NAMESPACE, secret).await.unwrap();
    assert!(matches!(api.delete(Kind::SECRET, &made).await, Err(ApiError::Conflict(_))));
}

async fn writes_need_the_latest_version(api: &Api) {
    let (kind, spec) = (Kind::CLUSTER, json!({"roles": {"controlPlane": {"active": 1}}}));
    let object = json!({"metadata": {"name": "brief", "finalizers": [FINALIZER]}, "spec": spec, "status": {"phase": "built"}});
    let first = api.create(kind, NAMESPACE, object).await.unwrap();
    assert!(first["status"].is_null());
    let second = api.patch_status(kind, &first, json!({"phase": "scheduled"})).await.unwrap();
    let edit = json!({"spec": {"approvals": 2}, "status": {"phase": "built"}});
    assert!(matches!(api.patch(kind, &first, edit.clone()).await, Err(ApiError::Conflict(_))));
    let third = api.patch(kind, &second, edit.clone()).await.unwrap();
    assert_eq!([&second, &third].map(|object| &object["metadata"]["generation"]), [1, 2]);
    assert_eq!(third["status"]["phase"], "scheduled");
    assert_eq!(resource_version(&api.patch(kind, &third, edit).await.unwrap()), resource_version(&third));

    api.delete(kind, &third).await.unwrap();
    let going = api.get(kind, NAMESPACE, "brief").await.unwrap().unwrap();
    assert!(going["metadata"]["deletionTimestamp"].is_string());
    api.patch(kind, &going, json!({"metadata": {"finalizers": null}})).await.unwrap();
    assert!(matches!(api.patch(kind, &going, json!({})).await, Err(ApiError::Gone(_))));
}

fn machine(engine: &Engine, member: &FoundingMember) -> Arc<dyn Machine> {
    engine.connector.in_lab(&member.host, &member.host_uid, member.address).unwrap().unwrap()
}

fn fence(owner: &Uid, epoch: u32) -> Fence {
    Fence::new(
        Access::ReadWrite.writable().unwrap(),
        owner.0.clone(),
        Epoch(epoch),
        Moment::now(),
        Duration::MAX,
    )
}

async fn eventually<T, E: Debug, F: Future<Output = Result<T, E>>>(what: &str, check: impl Fn() -> F) -> T {
    let check = || check().map(|result| result.map_err(|why| NotYet::Because(format!("{why:?}"))));
    wait::until(what, TIMEOUT, |_| {}, check).await.unwrap()
}

#[track_caller]
fn is_refused(result: Result<impl Debug, EtcdError>, why: &str) {
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains(why)), "{result:?} is not {why:?}");
}

struct Built<'a> {
    engine: &'a Engine,
    owner: Uid,
    members: Vec<FoundingMember>,
    prober: Prober,
    fence: Fence,
}

impl Built<'_> {
    fn machine(&self, ordinal: usize) -> Arc<dyn Machine> {
        machine(self.engine, &self.members[ordinal])
    }

    async fn change(&self, ordinal: usize, change: Change) {
        self.machine(ordinal).change(&self.fence, change).await.unwrap();
    }

    async fn report(&self, what: &str, holds: impl Fn(&EtcdReport) -> bool) -> EtcdReport {
        eventually(what, async || {
            let report = self.prober.probe(None).await;
            if holds(&report) { Ok(report) } else { Err(report) }
        })
        .await
    }

    /// Waits for this many healthy voters, with a leader among them.
    async fn healthy(&self, count: usize) -> EtcdReport {
        let holds = |report: &EtcdReport| {
            report.quorum().healthy == count && report.members.iter().any(|member| member.leader)
        };
        self.report("healthy voters", holds).await
    }

    fn spare_peers(&self) -> Vec<String> {
        let spare = self.engine.connector.lab().unwrap().into_iter();
        let spare = spare.filter(|host| self.members.iter().all(|member| member.host != host.id));
        spare.map(|host| https(host.address, ETCD_PEER_PORT)).collect()
    }

    async fn a_snapshot_ends_with_its_checksum(&self) {
        let donor = self.prober.donor(None, None, &Default::default()).await.unwrap();
        let bytes = donor.snapshot().try_collect::<Vec<_>>().await.unwrap().concat();
        let (database, sum) = bytes.split_last_chunk::<32>().unwrap();
        assert_eq!(Digest::of(database).to_string(), hex::encode(sum));
    }

    async fn only_the_leader_hands_over(&self) {
        let report = self.healthy(3).await;
        let [leader, heir] =
            [true, false].map(|leads| report.members.iter().find(|member| member.leader == leads).unwrap());
        let [leading, following] = [leader, heir]
            .map(|member| self.prober.admin(member.host.as_ref().unwrap(), &self.fence).unwrap());
        is_refused(following.move_leader(heir.id.unwrap()).await, "not leader");
        leading.move_leader(heir.id.unwrap()).await.unwrap();
        self.report("the heir to lead", |now| {
            now.members.iter().any(|member| member.leader && member.id == heir.id)
        })
        .await;
        is_refused(following.promote(leader.id.unwrap()).await, "can only promote a learner");
    }

    async fn one_learner_joins_at_a_time(&self) {
        let (admin, peers) =
            (self.prober.admin(&self.members[0].host, &self.fence).unwrap(), self.spare_peers());
        let id = eventually("a learner", || admin.add_learner(peers[0].clone())).await;
        // Within the same second it is the id that exists, and later the address.
        is_refused(admin.add_learner(peers[0].clone()).await, "already exist");
        is_refused(admin.add_learner(peers[1].clone()).await, "too many learner");
        let report = self.report("four members", |report| report.members.len() == 4).await;
        let learner = report.members.iter().find(|member| member.id == Some(id)).unwrap();
        assert_eq!(
            (learner.learner, learner.state(), report.quorum().voters),
            (true, MemberState::Unstarted, 3)
        );
        admin.remove(id).await.unwrap();
        is_refused(admin.remove(id).await, "member not found");
    }

    async fn members_do_not_change_while_a_voter_is_down(&self) {
        let admin = self.prober.admin(&self.members[0].host, &self.fence).unwrap();
        self.change(2, Change::StopService(Program::Etcd)).await;
        let report = self.healthy(2).await;
        let refused = admin.add_learner(self.spare_peers().remove(0)).await;
        assert!(matches!(refused, Err(EtcdError::Unhealthy)), "{refused:?}");
        let refused = admin.remove(report.member(&self.members[1].host).unwrap().id.unwrap()).await;
        assert!(matches!(refused, Err(EtcdError::Unhealthy)), "{refused:?}");

        self.change(1, Change::StopService(Program::Etcd)).await;
        let alone = self.prober.probe(None).await;
        assert_eq!(alone.member(&self.members[0].host).unwrap().state(), MemberState::Unhealthy);
        for ordinal in [1, 2] {
            self.change(ordinal, Change::StartService(Program::Etcd)).await;
        }
        assert_eq!(self.healthy(3).await.cluster_id, report.cluster_id);
    }

    async fn a_host_obeys_only_its_owner_in_the_latest_epoch(&self) {
        let (host, stranger) = (self.machine(2), Uid("stranger".into()));
        let late = host.change(&fence(&self.owner, 9), Change::StopService(Program::Etcd)).await;
        assert!(matches!(late, Err(MachineError::Fenced(_))), "{late:?}");
        host.change(&fence(&stranger, 1), Change::Reset { owner: stranger, stays: false }).await.unwrap();
        let mut facts = host.facts().await.unwrap();
        assert!(facts.is_sealed() && facts.services[&Program::Etcd].running);

        let (program, path) = (Program::KubeScheduler, "etc/kubernetes/scheduler.conf");
        let sum = async || host.installed().await.unwrap().sums[path];
        let (before, files) = (sum().await, vec![HostFile::new(path, "other")]);
        self.change(
            2,
            Change::Swap(Swap {
                program,
                service: None,
                files,
                edits: Vec::new(),
                removes: Vec::new(),
                reloads: false,
            }),
        )
        .await;
        assert_eq!(sum().await, Digest::of(b"other"));
        self.change(2, Change::PutBack(program)).await;
        assert_eq!(sum().await, before);

        self.change(2, Change::Reset { owner: self.owner.clone(), stays: true }).await;
        let blank = host.facts().await.unwrap();
        assert!(blank.volume == Volume::Empty && blank.services.is_empty());
        // A member that has been sealed never starts without its data.
        self.change(2, Change::EnsureService(facts.services.remove(&Program::Etcd).unwrap().definition))
            .await;
        assert!(!host.facts().await.unwrap().services[&Program::Etcd].running);
    }
}
