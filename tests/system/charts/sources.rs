//! Where a chart comes from, and what it can reach.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{Chart, tagged};
use crate::components::{config_map, write};
use crate::support::runbook::quoted;
use crate::support::{Background, Lab, Load, eventually, fetched, wire};

/// Packs versions 1.0.0 and 2.0.0 into the folder `shelf`.
fn shelved(lab: &Lab) -> Chart<'_> {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shelved}, data: {version: v{{ .Chart.Version }} } }";
    let chart = Chart::new(lab, "shelved", &[template]);
    for version in ["1.0.0", "2.0.0"] {
        chart.helm(&format!("package shelved --version {version} --destination shelf"));
    }
    chart
}

pub fn a_chart_comes_from_a_repository_in_the_version_asked_for(lab: &Lab) {
    let (chart, shelf) = (shelved(lab), lab.path("shelf"));
    chart.helm("repo index shelf");
    let server = wire::listen(move |mut stream| {
        let head = wire::head(&stream);
        let file = head.split(' ').nth(1).and_then(|path| fs::read(shelf.join(&path[1..])).ok());
        let status = if file.is_some() { "200 OK" } else { "404 Not Found" };
        let _ = write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n");
        let _ = stream.write_all(&file.unwrap_or_default());
    });
    let version =
        |version: &str| json!({"chart": "shelved", "repo": format!("http://{server}"), "version": version});
    let apply = |source, optional: bool| {
        chart.run(
            "apply --yes",
            json!([{"name": "shelved", "namespace": "shelved", "helm": source, "optional": optional}]),
        )
    };
    apply(version("1.0.0"), false).exits(0);
    apply(version("2.0.0"), false).exits(0).says("data.version: v1.0.0 → v2.0.0");
    let (dead_repository, dead_url) = (
        json!({"chart": "shelved", "repo": "http://127.0.0.1:9"}),
        json!({"chart": "http://127.0.0.1:9/shelved-3.0.0.tgz"}),
    );
    for (missing, cause) in [(version("3.0.0"), "3.0.0"), (dead_repository, "refused"), (dead_url, "refused")]
    {
        apply(missing.clone(), false).exits(2).says("spec.components[0].helm").says(cause);
        apply(missing, true).exits(0).says("skipped").says(cause);
    }
    assert_eq!(chart.get("configmap/shelved")["data"]["version"], "v2.0.0");
    assert!(chart.is_listed());
}

#[test]
#[ignore = "it fetches a registry: add `-- --ignored`"]
fn using_a_registry_a_chart_is_pulled_by_version_or_digest_and_then_not_needed() {
    let lab = &Lab::sharing(Load::Light);
    let (chart, address) = (shelved(lab), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let storage = json!({"filesystem": {"rootdirectory": lab.path("registry")}});
    write(lab, "registry.json", json!({"version": "0.1", "storage": storage, "http": {"addr": address}}));
    let mut serve = Command::new(fetched::registry());
    serve.arg("serve").arg(lab.path("registry.json"));
    let registry = Background::start(serve, "");
    eventually("the registry", || TcpStream::connect(address).map_err(|error| error.to_string()));
    let [digest, _] = ["1.0.0", "2.0.0"].map(|version| {
        let pushed =
            chart.helm(&format!("push shelf/shelved-{version}.tgz oci://{address}/charts --plain-http"));
        let said = pushed.stdout + &pushed.stderr;
        said.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap().to_owned()
    });
    let file = |reference: &str, version: Option<&str>| {
        let source = json!({"chart": format!("oci://{address}/charts/{reference}"), "version": version, "plainHttp": true});
        json!([{"name": "shelved", "namespace": "shelved", "helm": source}])
    };
    chart.run("apply --yes", file("shelved", Some("3.0.0"))).exits(2).says("not found");
    chart.run("apply --yes", file(&format!("shelved@{digest}"), None)).exits(0).says("shelved-1.0.0");
    let plan = chart.run("apply --propose -o json", file("shelved", Some("2.0.0"))).exits(0).json();
    drop(registry);
    lab.run(&format!("approve {} --yes", plan["name"].as_str().unwrap())).exits(0);
    assert_eq!(chart.get("configmap/shelved")["data"]["version"], "v2.0.0");
}

pub fn a_stored_chart_reaches_nothing_from_the_engines_machine(lab: &Lab) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let server = wire::listen(move |mut stream| {
        wire::head(&stream);
        counter.fetch_add(1, Ordering::SeqCst);
        let _ =
            write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", json!({"required": ["tag"]}));
    });
    let probe = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}, data: {seen: '{{ getHostByName "localhost" }}{{ .Files.Get "/etc/hostname" }}'} }"#;
    let chart = Chart::new(lab, "curious", &[&tagged("app", ""), probe]);
    chart.put("values.schema.json", &json!({"$ref": format!("http://{server}/schema.json")}).to_string());
    chart.apply(json!({})).exits(2).says("tag");
    let plan =
        chart.run("apply --propose -o json", json!([chart.component(json!({"tag": 1}))])).exits(0).json();
    assert!(requests.swap(0, Ordering::SeqCst) > 0, "the proposer's Helm did not check the values");
    let mut approve = lab.command(&format!("approve {} --yes", plan["name"].as_str().unwrap()));
    approve.env("HELM_DRIVER", "memory");
    Background::start(approve, "").finish().exits(0);
    assert_eq!(requests.load(Ordering::SeqCst), 0);
    assert_eq!(chart.get("configmap/probe")["data"]["seen"], "");
    assert!(chart.is_listed(), "Helm had the engine's environment");

    chart.put("templates/greedy.yaml", r#"# {{ repeat 3000000000 "x" | len }}"#);
    chart.apply(json!({"tag": 1})).exits(2).says("out of memory");
}

pub fn a_chart_too_large_for_helm_installs_as_manifests(lab: &Lab) {
    let (chart, mut random) = (Chart::new(lab, "big", &[]), fastrand::Rng::with_seed(1));
    for index in 0..3 {
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(450_000).collect();
        let object = config_map(&format!("big-{index}"), json!({"noise": noise}));
        chart.put(&format!("templates/{index}.yaml"), &object.to_string());
    }
    let refused = chart.apply(json!({})).exits(2).says("1 MiB");
    write(lab, "big.yaml", chart.helm(&format!("{} big ./big", quoted(&refused.stderr, "helm"))).stdout);
    let run = chart.run("apply --yes", json!([{"name": "big", "namespace": "big", "manifests": "big.yaml"}]));
    assert!(run.exits(0).stdout.len() < 10_000);
    assert_eq!(chart.kubectl("get configmaps -o name").stdout.lines().count(), 3);
    chart.destroy().exits(0);
    assert!(!lab.manage("get secrets -o name").stdout.contains("big"));
}

/// Their charts are in other people's repositories, so one Deployment stands in for each.
pub fn the_examples_plan_cleanly(lab: &Lab) {
    write(lab, "hosts.csv", "name,address\na,192.0.2.11\nb,192.0.2.12\nc,192.0.2.13\n");
    let served = r#"{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}"#;
    let (set, cluster) = ("--target-context lab --target-kubeconfig lab/kubeconfig", "--hosts hosts.csv");
    for (name, flags) in [("cilium", cluster), ("metallb", set), ("longhorn", set), ("metrics-server", set)] {
        let example =
            fs::read_to_string(format!("{}/assets/examples/{name}.yaml", env!("CARGO_MANIFEST_DIR")));
        let mut file: Value = serde_saphyr::from_str(&example.unwrap()).unwrap();
        let chart = Chart::new(lab, name, &[served]);
        let source = file["spec"]["components"][0]["helm"].as_object_mut().unwrap();
        assert!(source.remove("repo").and(source.remove("version")).is_some(), "{name} is not pinned");
        source["chart"] = format!("./{}", chart.name).into();
        lab.run_file(&format!("plan {flags}"), &file).exits(0);
    }
}
