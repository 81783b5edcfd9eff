//! Charts, rendered by a real Helm.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::{PASSWORD, config_map, set, write};
use crate::support::fetched::helm;
use crate::support::{Lab, Output, wire};

pub fn a_chart_too_large_for_one_object_works(lab: &Lab) {
    write(lab, "specs/chart/Chart.yaml", "{apiVersion: v2, name: big, version: 1.0.0}");
    write(lab, "specs/chart/values.yaml", "{greeting: hello, password: none}");
    write(lab, "specs/values.yaml", "{greeting: from a file}");
    let small = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {greeting: {{ .Values.greeting }}, knows: '{{ .Capabilities.APIVersions.Has \"example.org/v1/Widget\" }}' } }\n---\n\
        {apiVersion: v1, kind: Secret, metadata: {name: chart}, stringData: {password: {{ .Values.password }}, made-up: a{{ randAlphaNum 9 }} } }\n---\n\
        {apiVersion: v1, kind: ConfigMap, metadata: {name: farewell, annotations: {helm.sh/hook: pre-delete} } }";
    write(lab, "specs/chart/templates/small.yaml", small);
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..4 {
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(450_000).collect();
        write(
            lab,
            &format!("specs/chart/templates/{index}.yaml"),
            config_map(&format!("big-{index}"), json!({"noise": noise})),
        );
    }
    let chart =
        json!({"chart": "./chart", "valuesFiles": ["values.yaml"], "values": {"password": PASSWORD[0]}});
    write(lab, "specs/set.json", set("big", json!([{"name": "web", "namespace": "web", "helm": chart}])));
    let run = |path: PathBuf| {
        let mut command = lab.command("apply -f specs/set.json --yes");
        command.env("PATH", path);
        Output::of(command, "")
    };
    run(lab.path("specs")).exits(2).says("helm is not on the PATH");
    let shown = run(helm()).exits(0).says("greeting: from a file").stdout;
    assert!(shown.len() < 10_000 && !shown.contains(PASSWORD[0]));
    assert_eq!(
        lab.manage("get configmaps -n web -o name").stdout.lines().count(),
        5,
        "the hook for deletion is left out"
    );
    lab.manage("get secret chart -n web -o json").says(PASSWORD[1]);
    assert!(!lab.manage("get quoratecomponents -o json").stdout.contains(PASSWORD[0]));
    lab.manage("get configmap web -n web -o json").says(r#""knows": "true""#);
    run(helm()).exits(0).says("Nothing to do").says("generates data.made-up of Secret chart");

    let made_up = || lab.manage("get secret chart -n web -o jsonpath={.data.made-up}").stdout;
    let (before, child) = (made_up(), json!({"name": "web", "helm": chart}));
    write(
        lab,
        "specs/set.json",
        set("big", json!([{"name": "group", "namespace": "web", "children": [child]}])),
    );
    run(helm()).exits(0).says("group/web");
    assert_eq!(made_up(), before, "a component that is regrouped keeps its password");

    write(lab, "specs/other.yaml", config_map("rejected", json!({})));
    write(lab, "specs/other.json", set("big", json!([{"name": "other", "manifests": "other.yaml"}])));
    lab.run(&format!("reject {}", lab.propose("apply -f specs/other.json"))).exits(0);
    lab.run("destroy components/big --yes --confirm big").exits(0);
    assert!(!lab.manage("get secrets -o name").stdout.contains("big"));
}

pub fn a_chart_comes_from_a_repository_in_the_version_asked_for(lab: &Lab) {
    let run_helm = |arguments: &str| {
        let mut command = Command::new(helm().join("helm"));
        command.args(arguments.split(' ')).current_dir(lab.path("")).env("HOME", lab.path(""));
        Output::of(command, "").exits(0)
    };
    write(lab, "shelved/Chart.yaml", "{apiVersion: v2, name: shelved, version: 0.0.0}");
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shelved}, data: {version: v{{ .Chart.Version }} } }";
    write(lab, "shelved/templates/all.yaml", template);
    for version in ["1.0.0", "2.0.0"] {
        run_helm(&format!("package shelved --version {version} --destination shelf"));
    }
    run_helm("repo index shelf");
    let shelf = lab.path("shelf");
    let server = wire::listen(move |mut stream| {
        let head = wire::head(&stream);
        let file = head.split(' ').nth(1).and_then(|path| fs::read(shelf.join(&path[1..])).ok());
        let status = if file.is_some() { "200 OK" } else { "404 Not Found" };
        let _ = write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n");
        let _ = stream.write_all(&file.unwrap_or_default());
    });
    write(lab, "specs/shelved/values.yaml", "{}");
    let apply = |version: &str, optional: bool| {
        let chart = json!({"chart": "shelved", "repo": format!("http://{server}"), "version": version, "valuesFiles": ["shelved/values.yaml"]});
        write(
            lab,
            "specs/set.json",
            set("shelved", json!([{"name": "a", "helm": chart, "optional": optional}])),
        );
        let mut command = lab.command("apply -f specs/set.json --yes");
        command.env("PATH", helm());
        Output::of(command, "")
    };
    apply("3.0.0", false).exits(2).says("spec.components[0].helm").says("3.0.0");
    apply("1.0.0", false).exits(0);
    lab.manage("get configmap shelved -n default -o json").says("v1.0.0");
    apply("2.0.0", false).exits(0).says("data.version: v1.0.0 → v2.0.0");
    apply("3.0.0", true).exits(0).says("not found");
    lab.manage("get configmap shelved -n default -o json").says("v2.0.0");
}
