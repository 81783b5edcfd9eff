//! From a spec's components to steps, with no server.

use std::collections::BTreeMap;

use super::*;
use crate::manifests::complete::{self, REVISION};
use crate::manifests::{diff, parts};
use crate::model::components::ledger::{MADE_BY, Made, PartRecord};
use crate::model::components::part::{Bundle, Object, Part};
use crate::model::components::set::{ComponentSet, Karmada, SetSpec, SetStatus, Site};
use crate::model::components::work::{Addons, ComponentWork, OldDnsPort, Setting};
use crate::model::ids::SetId;
use crate::model::plan::step::Step;
use crate::planner::components::arrange::arrange;
use crate::planner::components::set::{draft, refusal};
use crate::planner::components::{LiveObjects, leave_out, survey};
use crate::spec;

pub fn on_real_hosts() -> Setting {
    let addons = Addons {
        dns_address: [10, 96, 0, 10].into(),
        dns_replicas: 2,
        has_pod_network: true,
        dns_image: "coredns:1".into(),
        has_third_node: true,
        old_dns_port: None,
        has_other_dns_budget: false,
    };
    Setting { addons: Some(addons), ..Setting::default() }
}

fn bundle(components: &Value, setting: &Setting) -> Result<Bundle, String> {
    let spec =
        spec::parse(&json!({"spec": {"roles": {"controlPlane": {"active": 1}}, "components": components}}));
    let spec = spec.map_err(|mistakes| mistakes[0].to_string())?;
    let bundle = parts::bundle(&spec.components, &BTreeMap::new(), &BTreeMap::new(), setting.addons.as_ref());
    arrange(bundle.map_err(|mistake| mistake.to_string())?, setting)
}

/// Adds the components to a plan. What `live_objects` does not have is absent.
pub fn with(mut plan: Plan, components: &Value, setting: Setting, mut live_objects: LiveObjects) -> Plan {
    let bundle = bundle(components, &setting).unwrap();
    for object in bundle.parts.iter().flat_map(|part| &part.objects) {
        live_objects.live.entry(object.id()).or_default();
    }
    let work =
        ComponentWork { is_seen: true, setting, ..ComponentWork::empty(Site::Management {}, "us".into()) };
    survey(&bundle, work, "quorate destroy", &live_objects).join(&mut plan);
    plan
}

fn planned(intent: Intent, components: &Value, live_objects: LiveObjects) -> Plan {
    with(plan(&three_voters(), intent, &three_racks()), components, Setting::default(), live_objects)
}

fn applying(components: &Value, live_objects: LiveObjects) -> Vec<String> {
    tree(&planned(Intent::Apply, components, live_objects))
}

fn needs_confirming(components: &Value, live_objects: LiveObjects) -> bool {
    planned(Intent::Apply, components, live_objects).content.inputs.confirmation().is_some()
}

/// As if these had been applied and seen working.
fn installed(components: &Value) -> LiveObjects {
    let bundle = bundle(components, &Setting::default()).unwrap();
    let mut live_objects = LiveObjects::default();
    for part in &bundle.parts {
        let record = PartRecord { after: part.after.clone(), ready: true, has_worked: true };
        live_objects.ledger.parts.insert(part.name.clone(), record);
        for object in complete::objects(part, &bundle, &BTreeMap::new(), "") {
            let mut live = object.value.clone();
            live["metadata"]["annotations"][MADE_BY] = "us".into();
            let made = Made { part: part.name.clone(), applied: Some(diff::applied(&object.value, &live)) };
            live_objects.ledger.objects.insert(object.id(), made);
            live_objects.live.insert(object.id(), Some(live));
        }
    }
    live_objects
}

/// `step < the components' steps that it waits for`.
fn tree(plan: &Plan) -> Vec<String> {
    let is_own = |step: &&Step| step.action.info().host.is_none() && step.id.0.contains('/');
    let own = Vec::from_iter(plan.content.steps.iter().filter(is_own));
    let line = |step: &&Step| {
        let after = step.after.iter().filter(|id| own.iter().any(|other| other.id == **id));
        let after = Vec::from_iter(after.map(|id| id.0.as_str())).join(" ");
        if after.is_empty() { step.id.to_string() } else { format!("{} < {after}", step.id) }
    };
    own.iter().map(line).collect()
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

fn simple(name: &str, needs: &[&str]) -> Value {
    json!({"name": name, "dependsOn": needs, "objects": [object("v1", "ConfigMap", name)]})
}

fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let mut workload = object("apps/v1", kind, name);
    workload["spec"] = json!({"template": {"spec": pod}});
    workload
}

fn web(container: Value) -> Value {
    workload("Deployment", "web", json!({"containers": [container]}))
}

#[test]
fn c1_c12_a_skipped_one_holds_up_nothing_and_a_bare_groups_children_run() {
    let group = json!({"name": "group", "children": [simple("b", &["a"]), simple("a", &[])]});
    let components =
        json!([simple("last", &["group"]), {"name": "off", "enabled": false}, group, simple("free", &[])]);
    let expected = "skip/off, deploy/group/a, deploy/group/b < deploy/group/a, \
                        deploy/last < deploy/group/a deploy/group/b, deploy/free";
    assert_eq!(applying(&components, LiveObjects::default()).join(", "), expected);
}

#[test]
fn c9_pods_come_before_their_registration_and_none_means_no_registration() {
    let mut api = object("apiregistration.k8s.io/v1", "APIService", "v1.example.org");
    api["spec"] = json!({"service": {"namespace": "default", "name": "web"}});
    let mut component = json!({"name": "a", "objects": [api, web(json!({"name": "main"}))], "certificates": [{"service": "web", "secret": "tls"}]});
    let expected = "certify/a, deploy/a < certify/a, await/a < deploy/a, register/a < await/a, await-apis/a < register/a";
    assert_eq!(applying(&json!([component]), LiveObjects::default()).join(", "), expected);
    component["replicas"] = 0.into();
    let plan = planned(Intent::Apply, &json!([component]), LiveObjects::default());
    assert_eq!(tree(&plan), ["certify/a", "deploy/a < certify/a"]);
    warns(&plan, "a has no replicas, so it is not registered");
}

#[test]
fn c10_what_is_removed_goes_before_what_it_needed_and_never_by_bootstrap() {
    let before = json!([simple("base", &[]), simple("user", &["base"]), simple("stays", &[])]);
    assert_eq!(applying(&before, installed(&before)), [""; 0]);
    let after = json!([simple("stays", &[])]);
    assert_eq!(applying(&after, installed(&before)), ["prune/user", "prune/base < prune/user"]);
    let bootstrap = planned(Intent::Bootstrap, &after, installed(&before));
    assert_eq!(bootstrap.blockers[0].reason, BlockerKind::WouldRemove);

    let moved = json!([{"name": "renamed", "objects": before[0]["objects"]}]);
    assert_eq!(applying(&moved, installed(&json!([before[0]]))), ["deploy/renamed"]);
}

#[test]
fn losing_data_takes_a_confirmation() {
    let pod = json!({"containers": [{"name": "main", "image": "a"}], "volumes": [{"name": "data", "emptyDir": {}}]});
    let before = json!([{"name": "db", "objects": [workload("StatefulSet", "db", pod)]}]);
    let with = |field: &str, value: Value| {
        let mut after = before.clone();
        after[0][field] = value;
        needs_confirming(&after, installed(&before))
    };
    assert!(!with("replicas", 3.into()));
    assert!(with("images", json!({"main": "b"})) && with("enabled", false.into()));
    let mut after_a_failure = installed(&before);
    after_a_failure.ledger.parts.values_mut().for_each(|record| record.ready = false);
    let mut changed = before.clone();
    changed[0]["images"] = json!({"main": "b"});
    assert!(needs_confirming(&changed, after_a_failure));

    let mut tidy = json!([{"name": "db", "replicas": 3, "objects": [workload("StatefulSet", "db", json!({"containers": []}))]}]);
    tidy[0]["objects"][0]["spec"]["persistentVolumeClaimRetentionPolicy"] =
        json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    let mut fewer = tidy.clone();
    fewer[0]["replicas"] = 2.into();
    for after in [fewer, json!([])] {
        assert!(needs_confirming(&after, installed(&tidy)));
    }
    let claim = json!([{"name": "db", "objects": [object("v1", "PersistentVolumeClaim", "data")]}]);
    assert!(needs_confirming(&json!([]), installed(&claim)));
}

#[test]
fn a_stateful_set_has_data_under_any_name_and_in_each_pod() {
    let pod = json!({"containers": [{"name": "main", "image": "a"}], "volumes": [{"name": "data", "emptyDir": {}}]});
    let before = json!([{"name": "db", "replicas": 3, "objects": [workload("StatefulSet", "db", pod)]}]);
    let asks = |changes: Value, live_objects: LiveObjects| {
        let mut after = before.clone();
        changes.as_object().unwrap().iter().for_each(|(key, value)| after[0][key] = value.clone());
        needs_confirming(&after, live_objects)
    };
    let new_image = || json!({"images": {"main": "b"}});
    assert!(asks(json!({"replicas": 2}), installed(&before)));
    assert!(asks(json!({"name": "renamed", "images": {"main": "b"}}), installed(&before)));
    assert!(!asks(json!({"name": "renamed"}), installed(&before)));
    assert!(!asks(json!({"replicas": null}), installed(&before)));

    let mut never_worked = installed(&before);
    never_worked.ledger.parts.clear();
    assert!(!asks(new_image(), never_worked));
    let mut foreign = LiveObjects { live: installed(&before).live, ..LiveObjects::default() };
    foreign.live.values_mut().flatten().for_each(|live| live["metadata"]["annotations"] = json!({}));
    assert!(asks(new_image(), foreign));
}

#[test]
fn an_edit_that_has_kubernetes_delete_a_volume_takes_a_confirmation() {
    let volume = object("v1", "PersistentVolume", "disk");
    let asks = |field: &str, key: &str, value: Value, phase: &str| {
        let (mut live_objects, mut edited) =
            (installed(&json!([{"name": "db", "objects": [volume]}])), volume.clone());
        live_objects.live.values_mut().flatten().for_each(|live| live["status"]["phase"] = phase.into());
        edited[field][key] = value;
        let after = json!([{"name": "db", "objects": [edited]}]);
        needs_confirming(&after, live_objects)
    };
    let reclaimed = |phase| asks("spec", "persistentVolumeReclaimPolicy", "Delete".into(), phase);
    assert!(reclaimed("Released") && !reclaimed("Bound"));
    assert!(asks("metadata", "ownerReferences", json!([{"uid": "from-another-cluster"}]), "Bound"));
}

#[test]
fn a_plan_that_leaves_the_components_out_falls_short_of_its_spec() {
    let mut plan = apply(&three_racks());
    leave_out(&mut plan, "no API server is ready");
    assert!(plan.has_work() && !plan.is_blocked());
    assert_eq!(Vec::from_iter(plan.unmet.iter().map(|short| short.reason)), [BlockerKind::TargetUnknown]);
}

#[test]
fn mistakes_have_their_place() {
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "ws.example.org");
    crd["spec"] = json!({"group": "example.org", "names": {"kind": "W"}});
    let definer = json!({"name": "a", "dependsOn": ["b"], "objects": [crd]});
    let one = |object: Value| json!([{"name": "a", "objects": [object]}]);
    let cycle = json!([simple("a", &["b"]), simple("b", &["c"]), simple("c", &["b"])]);
    for (components, expected) in [
        (cycle, "[1].dependsOn: these wait for each other: b → c → b"),
        (json!([simple("a", &["a"])]), "[0].dependsOn: these wait for each other: a → a"),
        (json!([simple("a", &["dsn"])]), "[0].dependsOn[0]: there is no component \"dsn\""),
        (json!([{"name": "a", "builtin": "calico"}]), "[0].builtin: there is no built-in \"calico\""),
        (json!([{"name": "a"}]), "[0]: has nothing to install"),
        (json!([simple("a", &[]), simple("a", &[])]), "[1].name: there is a component a already"),
        (one(object("v1", "Secret", "s")), "[0].objects[0]: whoever may see the spec"),
        (one(object("v1", "ConfigMap", "../x")), "[0].objects[0].metadata.name: no object"),
        (one(object("../v1", "ConfigMap", "x")), "[0].objects[0].apiVersion: expected"),
        (one(web(json!("main"))), "[0].objects[0].spec: each container is a map"),
        (one(json!(7)), "[0].objects[0].kind: expected a Kubernetes object"),
        (json!([{"name": "a", "manifests": ["/etc/passwd"]}]), "[0].manifests: an engine reads no files"),
    ] {
        let found = bundle(&components, &Setting::default()).unwrap_err();
        assert!(found.starts_with(&format!("spec.components{expected}")), "{found}");
    }
    let user = json!({"name": "b", "objects": [object("example.org/v1", "W", "w")]});
    let found = bundle(&json!([definer, user]), &Setting::default()).unwrap_err();
    assert!(found.starts_with("these components wait for each other, counting the CRDs"), "{found}");
}

#[test]
fn settings_reach_the_container_and_stay_values() {
    let container = json!({"name": "main", "image": "example.org:5000/web:1", "command": ["web", "--v", "1", "--feature-gates=A=true,B=true"]});
    let component = json!({
        "name": "a", "objects": [web(container)], "replicas": 4, "images": {"example.org:5000/web": "mirror/web:2"},
        "extraArgs": {"v": "4", "motd": "a\n--b {{ c }}"}, "featureGates": {"B": false, "C": true},
    });
    let spec =
        bundle(&json!([component]), &Setting::default()).unwrap().parts[0].objects[0].value["spec"].clone();
    let expected = json!({
        "name": "main", "image": "mirror/web:2",
        "command": ["web", "--v=4", "--feature-gates=A=true,B=false,C=true"], "args": ["--motd=a\n--b {{ c }}"],
    });
    assert_eq!((&spec["replicas"], &spec["template"]["spec"]["containers"][0]), (&json!(4), &expected));
}

#[test]
fn s22_pods_start_again_when_what_they_mount_changes_and_only_then() {
    let revision = |mounted: &str, other: &str| {
        let mut settings = object("v1", "ConfigMap", "settings");
        settings["data"] = json!({"mounted": mounted, "other": other});
        let volume = json!({"name": "v", "configMap": {"name": "settings", "items": [{"key": "mounted", "path": "m"}]}});
        let web = workload("Deployment", "web", json!({"containers": [], "volumes": [volume]}));
        let live_objects = installed(
            &json!([{"name": "a", "objects": [settings]}, {"name": "b", "dependsOn": ["a"], "objects": [web]}]),
        );
        let (_, live) = live_objects.live.into_iter().find(|(id, _)| id.name == "web").unwrap();
        live.unwrap()["spec"]["template"]["metadata"]["annotations"][REVISION].clone()
    };
    assert!(revision("1", "1") == revision("1", "2") && revision("1", "1") != revision("2", "1"));
}

fn dns(components: Value, edit: impl Fn(&mut Addons)) -> Part {
    let mut setting = on_real_hosts();
    setting.addons.iter_mut().for_each(edit);
    bundle(&components, &setting).unwrap().parts.into_iter().find(|part| part.name == "dns").unwrap()
}

fn of_kind<'a>(part: &'a Part, kind: &str) -> &'a Object {
    part.objects.iter().find(|object| object.value["kind"] == kind).unwrap()
}

#[test]
fn the_last_dns_pod_is_held_only_where_another_can_take_its_place() {
    for (has_third, replicas, kept) in
        [(true, None, 1), (true, Some(5), 1), (true, Some(1), 0), (false, None, 0)]
    {
        let part =
            dns(json!([{"name": "dns", "replicas": replicas}]), |addons| addons.has_third_node = has_third);
        assert_eq!(of_kind(&part, "PodDisruptionBudget").value["spec"]["minAvailable"], kept);
    }
}

#[test]
fn the_dns_service_leaves_its_old_port_only_after_the_pods_listen_on_both() {
    for (old_dns_port, listens, waits) in
        [(None, false, false), (Some(OldDnsPort::InUse), true, true), (Some(OldDnsPort::Kept), true, false)]
    {
        let part =
            dns(json!([]), |addons| (addons.old_dns_port, addons.has_pod_network) = (old_dns_port, false));
        let corefile = of_kind(&part, "ConfigMap").value["data"]["Corefile"].as_str().unwrap();
        assert_eq!((corefile.starts_with(".:53 {"), corefile.contains("\n.:1053 {")), (true, listens));
        assert_eq!((of_kind(&part, "Service").late, !part.unawaited), (waits, waits));
    }
}

#[test]
fn the_default_addons_are_components_like_any_other() {
    let parts = |components: Value| bundle(&components, &on_real_hosts()).unwrap().parts;
    let names = Vec::from_iter(parts(json!([])).into_iter().map(|part| part.name));
    assert_eq!(names, ["kubelet-bootstrap", "dns"]);
    let dns =
        parts(json!([{"name": "dns", "replicas": 3, "images": {"coredns": "mirror/coredns:1"}}])).remove(0);
    let all = json!(dns.objects).to_string();
    for text in ["\"replicas\":3", "mirror/coredns:1", "\"clusterIP\":\"10.96.0.10\""] {
        assert!(all.contains(text), "{all}");
    }
    assert!(parts(json!([{"name": "dns", "enabled": false}]))[0].objects.is_empty());
}

#[test]
fn what_karmadas_data_and_keys_rest_on_cannot_be_changed() {
    let set = |namespace: &str, spec: Value| SetSpec {
        karmada: Some(Karmada { namespace: namespace.into(), spec, crds: None }),
        ..SetSpec::default()
    };
    let (id, old) = (SetId::new("fleet", "demo"), set("a", json!({})));
    let status = SetStatus { applied: Some(old.clone()), ..SetStatus::default() };
    let uid = Default::default();
    let stored = ComponentSet { id: id.clone(), uid, generation: 1, deleting: false, spec: Ok(old), status };
    let etcd = |etcd: Value| set("a", json!({"components": {"etcd": etcd}}));
    for (new, is_blocked) in [
        (etcd(json!({"local": {"replicas": 1, "imageTag": "new", "volumeData": {"emptyDir": {}}}})), false),
        (etcd(json!({"local": {"replicas": 3}})), true),
        (etcd(json!({"local": {"volumeData": {"hostPath": {"path": "/a"}}}})), true),
        (etcd(json!({"external": {}})), true),
        (set("b", json!({})), true),
        (set("a", json!({"customCertificate": {"apiServerCACert": {"name": "ca"}}})), true),
    ] {
        let work = draft(&id, Some(&new), Some(&stored), Intent::Apply, &Default::default()).unwrap();
        assert_eq!(refusal(&work).is_some(), is_blocked, "{new:?}");
    }
}
