//! From a spec's components to steps, with no server.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::manifests::complete::{self, REVISION};
use crate::manifests::{diff, parts};
use crate::model::components::ledger::{MADE_BY, Made, PartRecord};
use crate::model::components::part::{Bundle, Object, Part};
use crate::model::components::set::{ComponentSet, Karmada, SetSpec, SetStatus, Site};
use crate::model::components::work::{Addons, ComponentWork, OldDnsPort, Setting};
use crate::model::ids::SetId;
use crate::model::plan::{BlockerKind, Intent, Plan};
use crate::planner::components::arrange::arrange;
use crate::planner::components::set::{draft, refusal};
use crate::planner::components::{LiveObjects, leave_out, survey};
use crate::planner::fixtures::{plan, three_racks, three_voters};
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
    arrange(
        parts::bundle(&spec.components, &BTreeMap::new(), setting.addons.as_ref())
            .map_err(|mistake| mistake.to_string())?,
        setting,
    )
}

/// Adds the components to a plan. What `live_objects` does not have is absent.
pub fn with(mut plan: Plan, components: &Value, setting: Setting, mut live_objects: LiveObjects) -> Plan {
    let bundle = bundle(components, &setting).unwrap();
    for object in bundle.parts.iter().flat_map(|part| &part.objects) {
        live_objects.live.entry(object.id()).or_default();
    }
    let work = ComponentWork {
        site: Site::Management {},
        identity: None,
        is_seen: true,
        owner: "us".into(),
        setting,
        parts: Vec::new(),
    };
    survey(&bundle, work, "quorate destroy", &live_objects).join(&mut plan);
    plan
}

fn planned(intent: Intent, components: &Value, live_objects: LiveObjects) -> Plan {
    with(plan(&three_voters(), intent, &three_racks()), components, Setting::default(), live_objects)
}

/// As if these had been applied and seen working.
fn installed(components: &Value) -> LiveObjects {
    let (bundle, mut live_objects) =
        (bundle(components, &Setting::default()).unwrap(), LiveObjects::default());
    for part in &bundle.parts {
        live_objects.ledger.parts.insert(
            part.name.clone(),
            PartRecord { after: part.after.clone(), ready: true, has_worked: true },
        );
        for object in complete::objects(part, &bundle, &BTreeMap::new(), "") {
            let mut live = object.value.clone();
            live["metadata"]["annotations"][MADE_BY] = "us".into();
            live_objects.ledger.objects.insert(
                object.id(),
                Made { part: part.name.clone(), applied: Some(diff::applied(&object.value, &live)) },
            );
            live_objects.live.insert(object.id(), Some(live));
        }
    }
    live_objects
}

/// `step < the components' steps that it waits for`.
fn tree(plan: &Plan) -> Vec<String> {
    let own = || {
        plan.content.steps.iter().filter(|step| step.action.info().host.is_none() && step.id.0.contains('/'))
    };
    own()
        .map(|step| {
            let after: Vec<_> = step
                .after
                .iter()
                .filter(|id| own().any(|other| other.id == **id))
                .map(|id| id.0.as_str())
                .collect();
            format!("{} < {}", step.id, after.join(" ")).trim_end_matches([' ', '<']).to_owned()
        })
        .collect()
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
    assert_eq!(
        tree(&planned(Intent::Apply, &components, LiveObjects::default())),
        [
            "skip/off",
            "deploy/group/a",
            "deploy/group/b < deploy/group/a",
            "deploy/last < deploy/group/a deploy/group/b",
            "deploy/free"
        ]
    );
}

#[test]
fn c9_pods_come_before_their_registration_and_none_means_no_registration() {
    let mut api = object("apiregistration.k8s.io/v1", "APIService", "v1.example.org");
    api["spec"] = json!({"service": {"namespace": "default", "name": "web"}});
    let mut component = json!({"name": "a", "objects": [api, web(json!({"name": "main"}))], "certificates": [{"service": "web", "secret": "tls"}]});
    assert_eq!(
        tree(&planned(Intent::Apply, &json!([component]), LiveObjects::default())),
        [
            "certify/a",
            "deploy/a < certify/a",
            "await/a < deploy/a",
            "register/a < await/a",
            "await-apis/a < register/a"
        ]
    );
    component["replicas"] = 0.into();
    let plan = planned(Intent::Apply, &json!([component]), LiveObjects::default());
    assert_eq!(tree(&plan), ["certify/a", "deploy/a < certify/a"]);
    assert!(
        plan.warning_texts()
            .iter()
            .any(|warning| warning.contains("a has no replicas, so it is not registered"))
    );
}

#[test]
fn c10_what_is_removed_goes_before_what_it_needed_and_never_by_bootstrap() {
    let before = json!([simple("base", &[]), simple("user", &["base"]), simple("stays", &[])]);
    assert_eq!(tree(&planned(Intent::Apply, &before, installed(&before))), [""; 0]);
    let after = json!([simple("stays", &[])]);
    assert_eq!(
        tree(&planned(Intent::Apply, &after, installed(&before))),
        ["prune/user", "prune/base < prune/user"]
    );
    assert_eq!(
        planned(Intent::Bootstrap, &after, installed(&before)).blockers[0].reason,
        BlockerKind::WouldRemove
    );

    let moved = json!([{"name": "renamed", "objects": before[0]["objects"]}]);
    assert_eq!(tree(&planned(Intent::Apply, &moved, installed(&json!([before[0]])))), ["deploy/renamed"]);
}

#[test]
fn losing_data_takes_a_confirmation() {
    let pod = json!({"containers": [{"name": "main", "image": "a"}], "volumes": [{"name": "data", "emptyDir": {}}]});
    let before = json!([{"name": "db", "objects": [workload("StatefulSet", "db", pod)]}]);
    let with = |field: &str, value: Value| {
        let mut after = before.clone();
        after[0][field] = value;
        planned(Intent::Apply, &after, installed(&before)).content.inputs.confirmation().is_some()
    };
    assert_eq!(
        [with("replicas", 3.into()), with("images", json!({"main": "b"})), with("enabled", false.into())],
        [false, true, true]
    );
    let mut after_a_failure = installed(&before);
    after_a_failure.ledger.parts.values_mut().for_each(|record| record.ready = false);
    let mut changed = before.clone();
    changed[0]["images"] = json!({"main": "b"});
    assert!(planned(Intent::Apply, &changed, after_a_failure).content.inputs.confirmation().is_some());

    let mut tidy = json!([{"name": "db", "replicas": 3, "objects": [workload("StatefulSet", "db", json!({"containers": []}))]}]);
    tidy[0]["objects"][0]["spec"]["persistentVolumeClaimRetentionPolicy"] =
        json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    let mut fewer = tidy.clone();
    fewer[0]["replicas"] = 2.into();
    for after in [fewer, json!([])] {
        assert!(planned(Intent::Apply, &after, installed(&tidy)).content.inputs.confirmation().is_some());
    }
    let claim = json!([{"name": "db", "objects": [object("v1", "PersistentVolumeClaim", "data")]}]);
    assert!(planned(Intent::Apply, &json!([]), installed(&claim)).content.inputs.confirmation().is_some());
}

#[test]
fn a_stateful_set_has_data_under_any_name_and_in_each_pod() {
    let pod = json!({"containers": [{"name": "main", "image": "a"}], "volumes": [{"name": "data", "emptyDir": {}}]});
    let before = json!([{"name": "db", "replicas": 3, "objects": [workload("StatefulSet", "db", pod)]}]);
    let asks = |changes: Value, live_objects: LiveObjects| {
        let mut after = before.clone();
        changes.as_object().unwrap().iter().for_each(|(key, value)| after[0][key] = value.clone());
        planned(Intent::Apply, &after, live_objects).content.inputs.confirmation().is_some()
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
        planned(Intent::Apply, &after, live_objects).content.inputs.confirmation().is_some()
    };
    let reclaimed = |phase| asks("spec", "persistentVolumeReclaimPolicy", "Delete".into(), phase);
    assert!(reclaimed("Released") && !reclaimed("Bound"));
    assert!(asks("metadata", "ownerReferences", json!([{"uid": "from-another-cluster"}]), "Bound"));
}

#[test]
fn a_plan_that_leaves_the_components_out_falls_short_of_its_spec() {
    let mut plan = plan(&three_voters(), Intent::Apply, &three_racks());
    leave_out(&mut plan, "no API server is ready");
    assert!(plan.has_work() && !plan.is_blocked());
    assert_eq!(Vec::from_iter(plan.unmet.iter().map(|short| short.reason)), [BlockerKind::TargetUnknown]);
}

#[test]
fn mistakes_have_their_place() {
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "ws.example.org");
    crd["spec"] = json!({"group": "example.org", "names": {"kind": "W"}});
    let definer = json!({"name": "a", "dependsOn": ["b"], "objects": [crd]});
    for (components, expected) in [
        (
            json!([simple("a", &["b"]), simple("b", &["c"]), simple("c", &["b"])]),
            "spec.components[1].dependsOn: these wait for each other: b → c → b",
        ),
        (json!([simple("a", &["a"])]), "spec.components[0].dependsOn: these wait for each other: a → a"),
        (json!([simple("a", &["dsn"])]), "spec.components[0].dependsOn[0]: there is no component \"dsn\""),
        (
            json!([{"name": "a", "builtin": "calico"}]),
            "spec.components[0].builtin: there is no built-in \"calico\"",
        ),
        (json!([{"name": "a"}]), "spec.components[0]: has nothing to install"),
        (
            json!([simple("a", &[]), simple("a", &[])]),
            "spec.components[1].name: there is a component a already",
        ),
        (
            json!([{"name": "a", "objects": [object("v1", "Secret", "s")]}]),
            "spec.components[0].objects[0]: whoever may see the spec",
        ),
        (
            json!([{"name": "a", "objects": [object("v1", "ConfigMap", "../x")]}]),
            "spec.components[0].objects[0].metadata.name: no object",
        ),
        (
            json!([{"name": "a", "objects": [object("../v1", "ConfigMap", "x")]}]),
            "spec.components[0].objects[0].apiVersion: expected",
        ),
        (
            json!([{"name": "a", "objects": [web(json!("main"))]}]),
            "spec.components[0].objects[0].spec: each container is a map",
        ),
        (
            json!([{"name": "a", "objects": [7]}]),
            "spec.components[0].objects[0].kind: expected a Kubernetes object",
        ),
        (
            json!([{"name": "a", "manifests": ["/etc/passwd"]}]),
            "spec.components[0].manifests: an engine reads no files",
        ),
        (
            json!([definer, {"name": "b", "objects": [object("example.org/v1", "W", "w")]}]),
            "these components wait for each other, counting the CRDs",
        ),
    ] {
        let found = bundle(&components, &Setting::default()).unwrap_err();
        assert!(found.starts_with(expected), "{found}");
    }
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
    let held =
        [(true, None), (true, Some(5)), (true, Some(1)), (false, None)].map(|(has_third_node, replicas)| {
            let part = dns(json!([{"name": "dns", "replicas": replicas}]), |addons| {
                addons.has_third_node = has_third_node
            });
            of_kind(&part, "PodDisruptionBudget").value["spec"]["minAvailable"].clone()
        });
    assert_eq!(held, [1, 1, 0, 0]);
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
    assert_eq!(
        parts(json!([])).iter().map(|part| part.name.as_str()).collect::<Vec<_>>(),
        ["kubelet-bootstrap", "dns"]
    );
    let dns =
        parts(json!([{"name": "dns", "replicas": 3, "images": {"coredns": "mirror/coredns:1"}}])).remove(0);
    let all = json!(dns.objects).to_string();
    assert!(
        ["\"replicas\":3", "mirror/coredns:1", "\"clusterIP\":\"10.96.0.10\""]
            .iter()
            .all(|text| all.contains(text)),
        "{all}"
    );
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
    let stored = ComponentSet {
        id: id.clone(),
        uid: Default::default(),
        generation: 1,
        deleting: false,
        spec: Ok(old),
        status,
    };
    let etcd = |etcd: Value| set("a", json!({"components": {"etcd": etcd}}));
    for (new, is_blocked) in [
        (etcd(json!({"local": {"replicas": 1, "imageTag": "new", "volumeData": {"emptyDir": {}}}})), false),
        (etcd(json!({"local": {"replicas": 3}})), true),
        (etcd(json!({"local": {"volumeData": {"hostPath": {"path": "/a"}}}})), true),
        (etcd(json!({"external": {}})), true),
        (set("b", json!({})), true),
        (set("a", json!({"customCertificate": {"apiServerCACert": {"name": "ca"}}})), true),
    ] {
        assert_eq!(
            refusal(&draft(&id, Some(&new), Some(&stored), Intent::Apply, &Default::default()).unwrap())
                .is_some(),
            is_blocked,
            "{new:?}"
        );
    }
}
