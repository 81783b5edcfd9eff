//! Planning for hosts that are reached over SSH. The rack tests run such plans.

use std::net::IpAddr;

use super::{components, *};
use crate::model::host::system::{Package, Runtime, System};
use crate::model::host::user_data_name;
use crate::model::plan::build::Provisioning;
use crate::model::program::Architecture;
use crate::model::spec::setup::OsImage;
use crate::planner::cluster::build;

const KEY: &str = "ssh-ed25519 SHA256:abc";

/// Healthy hosts `a` to `e`.
pub fn rack() -> Observed {
    let names = ["a", "b", "c", "d", "e"];
    let mut observed = observed(names.map(|name| host(name, "r1")));
    for (name, number) in names.into_iter().zip(1..) {
        let address = IpAddr::from([192, 0, 2, number]);
        edit(&mut observed, name, |host| host.address_annotation = Some(address.to_string()));
        let system = System {
            host_key: KEY.parse().ok(),
            machine: Architecture::NATIVE.to_string(),
            hostname: name.into(),
            has_systemd: true,
            packages: Package::ALL.into(),
            runtime: Runtime { version: "2.3.0".parse().ok(), ..Runtime::default() },
            free_bytes: 1 << 40,
            addresses: vec![("eno1".into(), format!("{address}/24").parse().unwrap())],
            ..System::default()
        };
        let facts = Facts { system: Some(system.into()), ..Facts::default() };
        observed.contacts.insert(id(name), Contact::Seen(facts.into()));
    }
    observed
}

fn system<'a>(observed: &'a mut Observed, name: &str) -> &'a mut System {
    super::founding::facts(observed, name).system.as_mut().unwrap()
}

pub fn cluster(workers: usize) -> ClusterSubject {
    let mut subject = subject(json!({"controlPlane": {"active": 3}, "worker": {"active": workers}}));
    subject.spec.setup =
        serde_json::from_value(json!({"endpoint": {"virtualAddress": "192.0.2.100"}})).unwrap();
    subject
}

pub fn pin(observed: &mut Observed, name: &str, role: &str) {
    hold(observed, name, role);
    edit(observed, name, |host| {
        host.ssh_pin =
            Some(json!({"login": "", "address": host.address_annotation, "hostKey": KEY}).to_string());
    });
}

/// The subject's control planes, built on the first hosts.
pub fn founded_on_the_rack(subject: &ClusterSubject) -> Observed {
    let (mut observed, voters) = (built(), subject.spec.roles.control_plane.count(false));
    let mut real = rack();
    let founding = observed.cluster_secrets.founding.as_mut().unwrap();
    let identity = observed.cluster_secrets.identity.as_mut().unwrap();
    founding.members.truncate(voters);
    identity.members.retain(|host, _| founding.member(host).is_some());
    observed.etcd.as_mut().unwrap().report.members.truncate(voters);
    for (member, number) in founding.members.iter_mut().zip(1..) {
        member.address = IpAddr::from([192, 0, 2, number]);
        pin(&mut real, &member.host.name, "control-plane");
        let Contact::Seen(facts) = observed.contacts[&member.host].clone() else { panic!("it was not seen") };
        let system = Some(system(&mut real, &member.host.name).clone().into());
        let facts = Facts { system, owner: subject.uid.clone(), ..*facts };
        real.contacts.insert(member.host.clone(), Contact::Seen(facts.into()));
    }
    founding.layout = Some(subject.spec.setup.layout(founding.members[0].address));
    status(&mut observed).applied.as_mut().unwrap().spec = subject.spec.clone();
    Observed { hosts: real.hosts, contacts: real.contacts, ..observed }
}

fn ids(plan: &Plan) -> Vec<&str> {
    plan.content.steps.iter().map(|step| step.id.0.as_str()).collect()
}

#[test]
fn every_change_to_a_host_follows_its_check_and_no_worker_holds_up_another_host() {
    let plan = plan(&cluster(2), Intent::Apply, &rack());
    let plan = components::with(plan, &json!([]), components::on_real_hosts(), Default::default());
    for step in &plan.content.steps {
        let id = step.id.0.as_str();
        let (earlier, own) = (ancestors(&plan, id), step.action.info().host.map(|host| host.name.as_str()));
        if let Some(name) = own
            && !id.starts_with("check/")
            && !id.starts_with("pin/")
        {
            assert!(earlier.contains(&format!("check/{name}")), "{id}");
            assert!(earlier.contains(&format!("pin/{name}")), "{id}");
        }
        for worker in ["d", "e"].into_iter().filter(|worker| own != Some(worker)) {
            assert!(!earlier.iter().any(|id| id.ends_with(&format!("/{worker}"))), "{id} waits for {worker}");
        }
    }
    for step in ["keepalived/c", "containerd/d", "install/d", "deploy/kubelet-bootstrap"] {
        assert!(ancestors(&plan, "join/d").contains(step), "{step}");
    }
}

#[test]
fn a_bad_worker_is_left_out_but_a_changed_key_or_a_bad_control_plane_blocks() {
    let with = |change: &dyn Fn(&mut Observed)| {
        let mut observed = rack();
        change(&mut observed);
        plan(&cluster(2), Intent::Apply, &observed)
    };
    let partial = with(&|observed| system(observed, "d").clock_offset = i64::MIN);
    assert!(ids(&partial).contains(&"join/e") && !ids(&partial).iter().any(|id| id.ends_with("/d")));
    assert_eq!(work(&partial).left_out, [id("d")].into());
    let damaged = with(&|observed| super::founding::facts(observed, "d").unrecorded = vec![Program::Kubelet]);
    assert_eq!((blocker_kinds(&damaged), &work(&damaged).left_out), (vec![], &[id("d")].into()));

    let changed = Contact::KeyChanged { shown: None, is_pinned: true };
    let rekeyed = with(&|observed| drop(observed.contacts.insert(id("d"), changed.clone())));
    assert_eq!(blocker_kinds(&rekeyed), [BlockerKind::HostKeyChanged]);
    let both =
        with(&|observed| ["a", "d"].into_iter().for_each(|name| system(observed, name).has_systemd = false));
    assert_eq!(blocker_kinds(&both), [BlockerKind::UnsupportedHost; 2]);
}

#[test]
fn the_digest_covers_the_host_key_and_not_what_merely_varies() {
    let digest = |observed: &Observed| plan(&cluster(0), Intent::Apply, observed).content.digest();
    let mut observed = rack();
    (system(&mut observed, "a").clock_offset, system(&mut observed, "b").fsync_micros) = (60, Some(50_000));
    assert_eq!(digest(&observed), digest(&rack()));
    warns(&plan(&cluster(0), Intent::Apply, &observed), "50 ms on b");
    system(&mut observed, "a").host_key = "ssh-ed25519 SHA256:other".parse().ok();
    assert_ne!(digest(&observed), digest(&rack()));
}

#[test]
fn each_architecture_gets_only_the_binaries_of_its_roles() {
    let mut observed = rack();
    for (name, machine) in [("a", "x86_64"), ("b", "x86_64"), ("c", "x86_64"), ("d", "aarch64")] {
        system(&mut observed, name).machine = machine.into();
    }
    let work = plan(&cluster(1), Intent::Apply, &observed).cluster_work().cloned().unwrap();
    let uploads = build::uploads(work.build().unwrap(), &work.placements);
    assert_eq!(uploads[&Architecture::Amd64].len(), 7);
    assert_eq!(uploads[&Architecture::Arm64], Program::NODE.into());
}

#[test]
fn only_an_available_host_with_no_image_is_ever_given_one() {
    let (mut observed, mut subject) = (rack(), subject(json!({"controlPlane": {"active": 1}})));
    subject.spec.setup.image = serde_json::from_value(json!({"url": "oci://images.example/os"})).unwrap();
    assert_eq!(blocker_kinds(&plan(&subject, Intent::Apply, &observed)), [BlockerKind::TooFewHosts]);
    observed.contacts.insert(id("a"), Contact::Blank);
    let mut provisioning = |state: &str, has_image, pinned| {
        if pinned {
            pin(&mut observed, "a", "control-plane");
        }
        edit(&mut observed, "a", |host| {
            (host.state, host.externally_provisioned, host.has_image) = (state.into(), false, has_image);
            host.hardware.architecture = Some("amd64".into());
        });
        let inputs = plan(&subject, Intent::Apply, &observed).content.inputs;
        let found =
            inputs.cluster_work().unwrap().build().and_then(|build| build.hosts[&id("a")].provisioning);
        assert_eq!(inputs.confirmation().is_some(), found == Some(Provisioning::Start));
        found
    };
    assert_eq!(provisioning("available", true, false), None);
    assert_eq!(provisioning("available", false, false), Some(Provisioning::Start));
    assert_eq!(provisioning("provisioning", true, true), Some(Provisioning::Follow));
    assert_eq!(provisioning("deprovisioning", false, true), None);
}

#[test]
fn a_corrected_image_replaces_the_one_that_quorate_set_unless_the_host_may_hold_data() {
    let image = |url: &str| serde_json::from_value::<OsImage>(json!({"url": url})).unwrap();
    let mut subject = cluster(0);
    subject.spec.roles = self::subject(json!({"controlPlane": {"active": 1}})).spec.roles;
    subject.spec.setup.image = Some(image("oci://images.example/right"));
    let provisioning = |state: &str, given: &str, is_ours: bool| {
        let mut observed = rack();
        pin(&mut observed, "a", "control-plane");
        if state != "provisioned" {
            observed.contacts.insert(id("a"), Contact::Blank);
        }
        edit(&mut observed, "a", |host| {
            (host.state, host.externally_provisioned, host.has_image) = (state.into(), false, true);
            host.user_data = is_ours.then(|| user_data_name(&host.id));
            host.image = is_ours.then(|| image(&format!("oci://images.example/{given}")).into());
            host.hardware.architecture = Some("amd64".into());
        });
        let inputs = plan(&subject, Intent::Apply, &observed).content.inputs;
        let found = inputs.cluster_work().unwrap().build().unwrap().hosts[&id("a")].provisioning;
        assert_eq!(inputs.confirmation().is_some(), found == Some(Provisioning::Start));
        found
    };
    for state in ["available", "provisioning", "deprovisioning"] {
        assert_eq!(provisioning(state, "wrong", true), Some(Provisioning::Start), "{state}");
        assert_eq!(provisioning(state, "right", true), Some(Provisioning::Follow), "{state}");
    }
    assert_eq!(provisioning("provisioned", "wrong", true), Some(Provisioning::Start));
    assert_eq!(provisioning("provisioned", "right", true), None);
    assert_eq!(provisioning("provisioned", "wrong", false), None);

    let replaced = |mut observed: Observed| {
        edit(&mut observed, "a", |host| {
            (host.state, host.externally_provisioned, host.has_image) = ("provisioned".into(), false, true);
            (host.user_data, host.image) =
                (Some(user_data_name(&host.id)), Some(image("oci://images.example/wrong").into()));
            host.hardware.architecture = Some("amd64".into());
        });
        let inputs = plan(&subject, Intent::Apply, &observed).content.inputs;
        let replaced =
            inputs.cluster_work().unwrap().built_hosts().filter(|(_, work)| work.provisioning.is_some());
        Vec::from_iter(replaced.map(|(_, work)| work.cleans_disks))
    };
    let held = || {
        let mut observed = rack();
        pin(&mut observed, "a", "control-plane");
        observed
    };
    assert_eq!(replaced(held()), [true]);
    let (mut used, mut founded) = (held(), founded_on_the_rack(&subject));
    used.contacts.insert(id("a"), founded.contacts[&id("a")].clone());
    assert!(replaced(used).is_empty());
    // That it looks empty, as with a volume that is not mounted, is no reason to overwrite a founded cluster's host.
    founded.contacts.insert(id("a"), rack().contacts[&id("a")].clone());
    assert!(replaced(founded).is_empty());
}

#[test]
fn a_host_is_reset_before_it_is_released_and_erased_only_if_quorate_installed_it_and_is_asked_to() {
    let mut observed = rack();
    for name in ["a", "b"] {
        pin(&mut observed, name, "control-plane");
        edit(&mut observed, name, |host| (host.externally_provisioned, host.has_image) = (false, true));
    }
    edit(&mut observed, "a", |host| host.user_data = Some(user_data_name(&host.id)));
    let [destroy, deprovision] =
        [Intent::Destroy, Intent::Deprovision].map(|intent| plan(&cluster(0), intent, &observed));
    let before = ["delete-cluster", "reset/a", "reset/b"];
    assert_eq!(ids(&destroy), [before, ["release-hosts", "retire-secrets", "remove-finalizer"]].concat());
    assert_eq!(Vec::from_iter(ancestors(&destroy, "release-hosts")), before);
    assert_eq!(Vec::from_iter(work(&deprovision).wiped_hosts()), [&id("a")]);
    assert_eq!(destroy.content.inputs.confirmation().as_deref(), Some("edge"));
}

#[test]
fn a_host_that_cannot_be_reset_leaves_only_if_it_is_abandoned_by_name() {
    let foreign = |observed: &mut Observed| system(observed, "a").has_other_kubelet = true;
    let silent = |observed: &mut Observed| silence(observed, "a");
    let unpinned = |observed: &mut Observed| drop(observed.contacts.remove(&id("a")));
    for damage in [foreign as fn(&mut Observed), silent, unpinned] {
        let mut observed = rack();
        pin(&mut observed, "a", "control-plane");
        damage(&mut observed);
        assert!(plan(&cluster(0), Intent::Destroy, &observed).blockers[0].remedy.ends_with("--abandon a"));
        let options = PlanOptions { abandoned: ["a".into()].into(), ..PlanOptions::default() };
        let abandoning = plan_with(&cluster(0), Intent::Destroy, &options, &observed);
        assert!(ids(&abandoning).contains(&"release-hosts") && !ids(&abandoning).contains(&"reset/a"));
    }
}

#[test]
fn a_worker_is_not_drained_while_its_replacement_cannot_join() {
    let (mut observed, mut subject) = (rack(), cluster(1));
    let mut decision = founding(&["a", "b", "c"]);
    for (member, number) in decision.members.iter_mut().zip(1..) {
        member.address = IpAddr::from([192, 0, 2, number]);
        pin(&mut observed, &member.host.name, "control-plane");
    }
    decision.layout = Some(subject.spec.setup.layout(decision.members[0].address));
    (observed.cluster_secrets.keys_owner, observed.cluster_secrets.founding) =
        (subject.uid.clone(), Some(decision));
    pin(&mut observed, "d", "worker");
    subject.spec.exclude = vec!["d".into()];
    assert!(ancestors(&plan(&subject, Intent::Apply, &observed), "drain/d").contains("join/e"));
    system(&mut observed, "e").has_systemd = false;
    assert_eq!(blocker_kinds(&plan(&subject, Intent::Apply, &observed)), [BlockerKind::UnsupportedHost]);
}

#[test]
fn a_daemon_set_is_judged_only_when_every_node_has_joined() {
    let spec = json!({"template": {"spec": {"containers": []}}});
    let agent =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec});
    let listed = json!([{"name": "agent", "objects": [agent]}]);
    let plan = plan(&cluster(2), Intent::Apply, &rack());
    let plan = components::with(plan, &listed, components::on_real_hosts(), Default::default());
    assert!(!ancestors(&plan, "deploy/agent").contains("join/e"));
    assert!(ancestors(&plan, "await/agent").contains("join/e"));
}

#[test]
fn a_new_cluster_is_warned_of_old_versions_and_the_date_changes_no_digest() {
    let on =
        |today: &str| plan(&cluster(1), Intent::Bootstrap, &Observed { today: today.parse().ok(), ..rack() });
    let (before, after) = (on("2026-10-27"), on("2026-10-28"));
    let says = |plan: &Plan, text: &str| plan.warning_texts().iter().any(|warning| warning.contains(text));
    assert!(says(&after, "Kubernetes 1.34.3 is past its end of life") && !says(&before, "end of life"));
    assert!(says(&before, "etcd 3.5.32 has a denial of service"));
    assert_eq!((before.content.digest(), blocker_kinds(&after)), (after.content.digest(), vec![]));

    let mut newer = cluster(1);
    newer.spec.versions = serde_json::from_value(json!({"kubernetes": "1.99.0"})).unwrap();
    let planned = plan(&newer, Intent::Schedule, &rack());
    assert!(says(&planned, "Kubernetes 1.99.0 is newer than") && !planned.is_blocked());
}
