//! The objects that a valid Karmada resource becomes.

use super::*;
use crate::manifests::complete::{self, REVISION, Stores};
use crate::model::components::part::{Absence, Bundle, ISSUED, Part};
use crate::parse::object::{items, text, texts};
use crate::parse::yaml;

/// The bundle of a valid spec, checked for what the engine relies on.
#[track_caller]
fn built(spec: Value) -> Bundle {
    assert_eq!(mistakes(&spec), [""; 0]);
    let crds = ["resourcebindings.work.karmada.io", "works.work.karmada.io"].map(crd);
    let bundle = bundle("demo", "test", &spec, &crds).unwrap();
    let issue = part(&bundle, "certificates").issue.as_ref().unwrap();
    let pairs = issue.authorities.iter().map(|ca| &ca.name).chain(issue.leaves.iter().map(|leaf| &leaf.name));
    let mut entries: Vec<_> = pairs.flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]).collect();
    entries.extend(["sa.key", "sa.pub", "karmada.config"].map(String::from));
    for each in &bundle.parts {
        assert!(each.after.iter().all(|name| part(&bundle, name).absent.is_none()), "{}", each.name);
        for object in &each.objects {
            assert!(!object.inner || comes_after(&bundle, each, "apiserver"), "{}", object.id());
            assert!(object.inner || object.id().namespace == "test", "{}", object.id());
            for rest in object.value.to_string().split(&format!("{ISSUED}demo-karmada-cert/")).skip(1) {
                assert!(entries.iter().any(|entry| rest.starts_with(entry)), "{rest}");
            }
        }
    }
    bundle
}

fn comes_after(bundle: &Bundle, later: &Part, earlier: &str) -> bool {
    later.after.iter().any(|name| name == earlier || comes_after(bundle, part(bundle, name), earlier))
}

fn with(components: Value) -> Bundle {
    built(json!({"components": components}))
}

fn with_everything() -> Bundle {
    with(json!({"karmadaSearch": {}, "karmadaDescheduler": {}}))
}

#[track_caller]
fn part<'a>(bundle: &'a Bundle, name: &str) -> &'a Part {
    bundle.parts.iter().find(|part| part.name == name).unwrap()
}

#[track_caller]
fn object<'a>(bundle: &'a Bundle, name: &str, kind: &str) -> &'a Value {
    &part(bundle, name).objects.iter().find(|object| object.value["kind"] == kind).unwrap().value
}

#[track_caller]
fn pod<'a>(bundle: &'a Bundle, name: &str) -> &'a Value {
    &object(bundle, name, if name == "etcd" { "StatefulSet" } else { "Deployment" })["spec"]["template"]["spec"]
}

fn flag(bundle: &Bundle, name: &str, flag: &str) -> Vec<String> {
    let command = texts(&pod(bundle, name)["containers"][0]["command"]);
    command.filter_map(|word| Some(word.strip_prefix(&format!("--{flag}="))?.to_owned())).collect()
}

fn warns(bundle: &Bundle, text: &str) -> bool {
    bundle.warnings.iter().any(|warning| warning.contains(text))
}

#[test]
fn the_operators_samples_are_taken_as_they_are() {
    for text in ["karmada/karmada.yaml", "karmada/karmada-sample.yaml"].into_iter().filter_map(sample_text) {
        let text = text
            .replace("{{karmada_instance_name}}", "karmada-demo")
            .replace("{{karmada_instance_namespace}}", "test")
            .replace("{{crd_tarball}}", "{httpSource: {url: 'http://crds.example/crds.tar.gz'}}")
            .replace("{{image_tag}}", "latest");
        let resource = yaml::documents(text.as_bytes()).unwrap().remove(0).value;
        assert_eq!([&resource["apiVersion"], &resource["kind"]], [API_VERSION, KIND]);
        let bundle = built(resource["spec"].clone());
        assert_eq!(bundle.warnings, [""; 0]);
        assert_eq!(object(&bundle, "apiserver", "Service")["spec"]["type"], "NodePort");
        let image = &pod(&bundle, "webhook")["containers"][0]["image"];
        assert_eq!(image, "docker.io/karmada/karmada-webhook:latest");
        let claim = &object(&bundle, "etcd", "StatefulSet")["spec"]["volumeClaimTemplates"][0];
        assert_eq!(claim["metadata"], json!({"name": "etcd-data"}));
        assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "3Gi");
    }
}

#[test]
fn an_empty_spec_installs_in_order() {
    let bundle = built(Value::Null);
    let order = ["certificates", "etcd", "apiserver", "aggregated-apiserver", "resources/crds"];
    for pair in [&order[..], &["resources/webhook-configurations", "scheduler"]].concat().windows(2) {
        assert!(comes_after(&bundle, part(&bundle, pair[1]), pair[0]), "{pair:?}");
    }
    assert!(!comes_after(&bundle, part(&bundle, "webhook"), "scheduler"));
    assert!(warns(&bundle, "emptyDir"));
    assert_eq!(pod(&bundle, "etcd")["volumes"][1], json!({"name": "etcd-data", "emptyDir": {}}));
    assert_eq!(bundle.inner.as_ref().unwrap().service, "demo-karmada-apiserver");
    let crds = &part(&bundle, "resources/crds").objects;
    let url = &crds[0].value["spec"]["conversion"]["webhook"]["clientConfig"]["url"];
    assert_eq!(url, "https://demo-karmada-webhook.test.svc:443/convert");
    assert_eq!(crds[1].value, crd("works.work.karmada.io"));
    for (kind, hooks) in [("MutatingWebhookConfiguration", 8), ("ValidatingWebhookConfiguration", 13)] {
        let configuration = object(&bundle, "resources/webhook-configurations", kind);
        assert_eq!(configuration["webhooks"].as_array().unwrap().len(), hooks);
    }
}

#[test]
fn every_file_that_a_flag_names_is_mounted_and_no_other_key() {
    let bundle = with_everything();
    let secrets = || bundle.parts.iter().flat_map(|part| &part.objects).map(|object| &object.value);
    for name in workloads::all().map(|workload| workload.part) {
        let (pod, mut files) = (pod(&bundle, name), Vec::new());
        for mount in items(&pod["containers"][0]["volumeMounts"]) {
            let source = &items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap()["secret"];
            let whole = secrets().filter(|secret| secret["metadata"]["name"] == source["secretName"]);
            let keys = whole.flat_map(|secret| secret["data"].as_object().unwrap().keys().cloned());
            for key in keys.chain(items(&source["items"]).map(|item| text(&item["key"]))) {
                files.push(format!("{}/{key}", text(&mount["mountPath"])));
            }
        }
        let command = texts(&pod["containers"][0]["command"]);
        let mut named: Vec<_> =
            command.filter_map(|word| Some(format!("/etc/{}", word.split_once("=/etc/")?.1))).collect();
        files.retain(|file| !file.starts_with("/var/serving-cert/"));
        named.sort();
        named.dedup();
        files.sort();
        assert_eq!(named, files, "{name}");
        assert_eq!(files.iter().any(|file| file.ends_with("/ca.key")), name == "kube-controller-manager");
    }
}

#[test]
fn c1_an_absent_component_is_defaulted_or_skipped_and_the_rest_go_on() {
    let bundle = with(json!({"karmadaWebhook": null, "karmadaDescheduler": null}));
    let skipped: Vec<_> = bundle.parts.iter().filter(|part| part.absent.is_some()).collect();
    assert_eq!(skipped.iter().map(|part| &part.name).collect::<Vec<_>>(), ["descheduler", "search"]);
    assert!(skipped.iter().all(|part| part.objects.is_empty()));
    let reason = Absence::Unwanted("spec.components.karmadaSearch is not given".into());
    assert_eq!(skipped[1].absent, Some(reason));
}

#[test]
fn c2_replicas_have_defaults() {
    let bundle = with(json!({"karmadaMetricsAdapter": {}, "karmadaSearch": {"replicas": null}}));
    assert_eq!(object(&bundle, "metrics-adapter", "Deployment")["spec"]["replicas"], 2);
    assert_eq!(object(&bundle, "search", "Deployment")["spec"]["replicas"], 1);
}

#[test]
fn c4_each_api_service_is_in_the_part_that_serves_it() {
    let bundle = with_everything();
    let late = |name| {
        let objects = part(&bundle, name).objects.iter().filter(|object| object.late && object.inner);
        objects.map(|object| object.id().name).collect::<Vec<_>>()
    };
    assert_eq!(late("search"), ["demo-karmada-search", "v1alpha1.search.karmada.io"]);
    assert_eq!(late("aggregated-apiserver")[1], "v1alpha1.cluster.karmada.io");
    assert_eq!(late("metrics-adapter").len(), 4);
    let ca_bundle = &object(&bundle, "search", "APIService")["spec"]["caBundle"];
    assert_eq!(ca_bundle, "issued:demo-karmada-cert/ca.crt");
}

#[test]
fn c5_each_part_has_its_own_name_and_objects() {
    let bundle = with_everything();
    let mut ids: Vec<_> =
        bundle.parts.iter().flat_map(|part| &part.objects).map(|object| object.id()).collect();
    ids.sort();
    assert!(ids.windows(2).all(|pair| pair[0] != pair[1]));
    assert!(bundle.parts.iter().all(|each| std::ptr::eq(each, part(&bundle, &each.name))));
    assert!(part(&bundle, "search").objects.iter().all(|object| object.id().name.contains("search")));
    assert_eq!(pod(&bundle, "search")["containers"][0]["command"][0], "/bin/karmada-search");
}

#[test]
fn c9_zero_replicas_are_kept_and_warned_of() {
    let bundle = with(json!({"karmadaSearch": {"replicas": 0}, "karmadaWebhook": {"replicas": 0}}));
    assert_eq!(object(&bundle, "search", "Deployment")["spec"]["replicas"], 0);
    assert!(part(&bundle, "search").objects.iter().all(|object| object.inner == object.late));
    assert!(warns(&bundle, "karmadaSearch.replicas is 0") && warns(&bundle, "karmadaWebhook.replicas is 0"));

    let stopped = with(json!({"karmadaAPIServer": {"replicas": 0}, "karmadaScheduler": {"replicas": 0}}));
    assert_eq!(part(&stopped, "scheduler").absent, None);
    for name in ["resources/crds", "webhook"] {
        assert!(matches!(part(&stopped, name).absent, Some(Absence::Missing(_))), "{name}");
    }
}

#[test]
fn c11_every_workload_is_awaited_and_has_a_readiness_probe() {
    let bundle = with_everything();
    for name in workloads::all().map(|workload| workload.part) {
        assert!(!part(&bundle, name).optional && !part(&bundle, name).unawaited);
        assert!(pod(&bundle, name)["containers"][0]["readinessProbe"]["httpGet"]["port"].is_number());
    }
}

#[test]
fn the_manuals_example_installs_every_part() {
    let page = include_str!("../../../../docs/how-to/karmada.md");
    let example = page.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let bundle = built(yaml::documents(example.as_bytes()).unwrap().remove(0).value["spec"].take());
    assert!(bundle.parts.iter().all(|part| part.absent.is_none()));
    assert_eq!(bundle.warnings, [""; 0]);
}

#[test]
fn no_probe_of_search_waits_for_the_api_service_that_waits_for_search() {
    let bundle = with_everything();
    for (probe, path) in [("readinessProbe", "/readyz"), ("livenessProbe", "/livez")] {
        let asks = |name| text(&pod(&bundle, name)["containers"][0][probe]["httpGet"]["path"]);
        let hooks =
            ["informers", "search-controller"].map(|it| format!("exclude=poststarthook/start-karmada-{it}"));
        assert_eq!(asks("search"), format!("{path}?{}", hooks.join("&")));
        assert_eq!(asks("aggregated-apiserver"), path);
    }
}

#[test]
fn pods_have_the_operators_admission_plugins_tolerations_requests_and_ports() {
    let bundle = with_everything();
    assert_eq!(flag(&bundle, "apiserver", "enable-admission-plugins"), ["NodeRestriction"]);
    let (master, cpu) = (
        json!([{"key": "node-role.kubernetes.io/master", "operator": "Exists"}]),
        json!({"requests": {"cpu": "100m"}}),
    );
    let those = |has: &dyn Fn(&Value) -> bool| {
        Vec::from_iter(workloads::all().map(|workload| workload.part).filter(|name| has(pod(&bundle, name))))
    };
    let controllers = ["controller-manager", "scheduler", "webhook", "descheduler"];
    assert_eq!(those(&|pod| pod["tolerations"] == master), [&controllers[..], &["metrics-adapter"]].concat());
    assert_eq!(those(&|pod| pod["containers"][0]["resources"] == cpu), ["metrics-adapter", "search"]);
    let is_metrics = |port: &Value| port["name"] == "metrics" && port["containerPort"] == 8080;
    assert_eq!(those(&|pod| items(&pod["containers"][0]["ports"]).any(is_metrics)), controllers);

    // What the spec gives replaces a default, unless it is empty.
    let given = json!({"tolerations": [{"key": "gpu"}], "resources": {"limits": {"memory": "1Gi"}}});
    for (settings, expected) in [
        (given.clone(), [&given["tolerations"], &given["resources"]]),
        (json!({"tolerations": [], "resources": {}}), [&master, &cpu]),
    ] {
        let bundle = with(json!({"karmadaMetricsAdapter": settings}));
        let pod = pod(&bundle, "metrics-adapter");
        assert_eq!([&pod["tolerations"], &pod["containers"][0]["resources"]], expected);
    }
}

#[test]
fn roles_are_labelled_as_karmadas_own() {
    let bundle = built(Value::Null);
    let objects = part(&bundle, "resources/rbac").objects.iter();
    let own = objects.filter(|object| object.value["metadata"]["labels"]["karmada.io/system"] == "true");
    assert_eq!(
        Vec::from_iter(own.map(|role| role.id().name)),
        ["karmada-view", "karmada-edit", "cluster-proxy-admin"]
    );
}

/// A new revision restarts etcd. With an emptyDir that is refused, and the instance could never be applied again.
#[test]
fn etcds_pod_is_the_one_that_was_released() {
    let revision = |local: Value| {
        let bundle = with(json!({"etcd": {"local": local}}));
        let objects = complete::objects(part(&bundle, "etcd"), &bundle, &Stores::new(), "salt");
        let set = objects.iter().find(|object| object.value["kind"] == "StatefulSet").unwrap();
        text(&set.value["spec"]["template"]["metadata"]["annotations"][REVISION])
    };
    let specs = [json!({}), json!({"replicas": 3, "tolerations": [], "resources": {}})];
    assert_eq!(specs.map(revision), ["f3b5022b46bc", "17e5cc9ff9a3"]);
}

#[test]
fn the_descheduler_is_given_no_feature_gates_as_it_has_no_such_flag() {
    let bundle = built(json!({"featureGates": {"Failover": true}, "components": {"karmadaDescheduler": {}}}));
    assert_eq!(flag(&bundle, "scheduler", "feature-gates"), ["Failover=true"]);
    assert_eq!(flag(&bundle, "descheduler", "feature-gates"), [""; 0]);
}

#[test]
fn hostile_values_stay_values() {
    for text in
        ["x\n---\nkind: Secret", "\"}], hostPID: true, a: [{\"", "{{ store }} {% raw %}", "*a #\u{85}"]
    {
        let sidecar = json!({"name": "kms", "image": "kms", "args": [text]});
        let bundle = with(json!({
            "etcd": {"local": {"volumeData": {"hostPath": {"path": text}}}},
            "karmadaAPIServer": {
                "extraArgs": {"v": text}, "annotations": {"a": text}, "serviceAnnotations": {"a": text},
                "tolerations": [{"value": text}], "sidecarContainers": [sidecar],
            },
        }));
        assert_eq!(part(&bundle, "apiserver").objects.len(), 2);
        assert_eq!(flag(&bundle, "apiserver", "v"), [text]);
        assert_eq!(pod(&bundle, "apiserver")["containers"][1], sidecar);
        assert_eq!(pod(&bundle, "apiserver")["tolerations"][0]["value"], text);
        assert_eq!(pod(&bundle, "etcd")["volumes"][1]["hostPath"]["path"], text);
        for kind in ["Service", "Deployment"] {
            assert_eq!(object(&bundle, "apiserver", kind)["metadata"]["annotations"], json!({"a": text}));
        }
    }
}

#[test]
fn external_etcd_is_used_and_not_installed() {
    let etcd = |namespace| {
        let secret = json!({"name": "demo-karmada-etcd-cert", "namespace": namespace});
        json!({"etcd": {"external": {"endpoints": ["https://a.example:2379", "b.example:2379"], "secretRef": secret}}})
    };
    let external = with(etcd("test"));
    assert!(matches!(part(&external, "etcd").absent, Some(Absence::Unwanted(_))));
    assert!(!format!("{:?}", part(&external, "certificates")).contains("etcd"));
    for name in ["apiserver", "aggregated-apiserver"] {
        assert_eq!(flag(&external, name, "etcd-servers"), ["https://a.example:2379,b.example:2379"]);
        assert!(pod(&external, name)["volumes"].to_string().contains("demo-karmada-etcd-cert"));
    }
    let error = bundle("demo", "test", &json!({"components": etcd("other")}), &[]).unwrap_err();
    assert!(error.ends_with("copy demo-karmada-etcd-cert to test"), "{error}");
}

#[test]
fn gates_controllers_and_extra_arguments_become_flags() {
    let bundle = built(json!({
        "featureGates": {"A": true, "B": true},
        "components": {
            "etcd": {"local": {"replicas": 3}},
            "karmadaAPIServer": {"featureGates": {"K": true}, "extraArgs": {"authorization-mode": "RBAC"}},
            "karmadaScheduler": {"featureGates": {"B": false}},
            "karmadaWebhook": {"extraArgs": {"feature-gates": "C=true"}},
            "kubeControllerManager": {"controllers": ["*", "-job"]},
        },
    }));
    let gates = |name| flag(&bundle, name, "feature-gates").concat();
    let names = ["controller-manager", "scheduler", "apiserver", "webhook", "kube-controller-manager"];
    assert_eq!(names.map(gates), ["A=true,B=true", "A=true,B=false", "K=true", "C=true", ""]);
    assert!(warns(&bundle, "karmadaWebhook.extraArgs.feature-gates replaces"));
    assert_eq!(flag(&bundle, "apiserver", "authorization-mode"), ["RBAC"]);
    assert_eq!(flag(&bundle, "kube-controller-manager", "controllers"), ["*,-job"]);
    assert_eq!(flag(&bundle, "etcd", "initial-cluster")[0].matches("=https://").count(), 3);
}

#[test]
fn images_and_crds_follow_the_registry_and_the_release() {
    let spec = json!({
        "privateRegistry": {"registry": "mirror.example:5000/"},
        "components": {
            "karmadaControllerManager": {"imageTag": "v1.17.2"},
            "karmadaWebhook": {"imageRepository": "other.example/hook"},
        },
    });
    assert!(crd_url(&spec).ends_with("/releases/download/v1.17.2/crds.tar.gz"));
    let bundle = built(spec);
    let image = |name| &pod(&bundle, name)["containers"][0]["image"];
    assert_eq!(image("etcd"), "mirror.example:5000/etcd:3.6.8-0");
    assert_eq!(image("scheduler"), "mirror.example:5000/karmada-scheduler:v1.17.2");
    assert_eq!(image("webhook"), "other.example/hook:v1.17.2");
    assert!(warns(&bundle, "karmadaWebhook.imageRepository"));
    let tagged = |tag| crd_url(&json!({"components": {"karmadaControllerManager": {"imageTag": tag}}}));
    assert!(tagged("latest").ends_with("/releases/latest/download/crds.tar.gz"));
    assert_eq!(tagged("dev"), crd_url(&Value::Null));
}

#[test]
fn the_other_fields_are_honoured_or_warned_of() {
    let spec = json!({
        "suspend": true,
        "crdTarball": {
            "crdDownloadPolicy": "Always",
            "httpSource": {"url": "https://crds.example/c.tgz", "proxy": {"proxyURL": "http://proxy.example"}},
        },
        "hostCluster": {"apiEndpoint": "a.example", "secretRef": {"name": "host"}, "networking": {"dnsDomain": "k.example"}},
        "customCertificate": {"apiServerCACert": {"name": "own"}, "leafCertValidityDays": 30},
        "components": {"karmadaAPIServer": {
            "certSANs": ["192.0.2.9"], "loadBalancerClass": "x", "podDisruptionBudgetConfig": {"minAvailable": "50%"},
            "labels": {"team": "a", "app.kubernetes.io/name": "b"},
            "resources": {"limits": {"cpu": 1}, "claims": [{"name": "gpu"}]},
        }},
    });
    assert!(is_suspended(&spec) && always_downloads(&spec));
    assert_eq!(crd_url(&spec), "https://crds.example/c.tgz");
    assert_eq!(target_secret(&spec), Some((None, "host".into())));
    let bundle = built(spec);
    for field in ["apiEndpoint", "proxy", "loadBalancerClass", "claims", "app.kubernetes.io/name"] {
        assert!(warns(&bundle, &format!(".{field} is not used")), "{field}");
    }
    let issue = part(&bundle, "certificates").issue.as_ref().unwrap();
    assert_eq!((issue.days, &issue.authorities[0].from), (30, &Some(("test".into(), "own".into()))));
    assert!(issue.leaves[1].names.contains(&"192.0.2.9".into()));
    assert_eq!(issue.kubeconfigs[0].server, "https://demo-karmada-apiserver.test.svc.k.example:5443");
    assert_eq!(object(&bundle, "apiserver", "PodDisruptionBudget")["spec"]["minAvailable"], "50%");
    assert_eq!(pod(&bundle, "apiserver")["containers"][0]["resources"], json!({"limits": {"cpu": 1}}));
    let labels = &object(&bundle, "apiserver", "Deployment")["spec"]["template"]["metadata"]["labels"];
    assert_eq!([&labels["team"], &labels["app.kubernetes.io/name"]], ["a", "karmada-apiserver"]);
}
