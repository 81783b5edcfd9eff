//! From files to objects, and back to none.

use std::fs;

use serde_json::{Value, json};

use super::data::{custom, definition};
use super::{PASSWORD, config_map, ending, exists, set, write};
use crate::support::{Lab, Output, column};

const BASE: &str = "
apiVersion: example.org/v1
kind: Widget
metadata: {name: first}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.org}
spec:
  group: example.org
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: hunter2-hunter2}
---
apiVersion: v1
kind: LimitRange
metadata: {name: respelt}
spec: {limits: [{type: Container, max: {cpu: 0.5, memory: 1024Mi}}]}
";

fn shop() -> Value {
    let widget = json!({"apiVersion": "example.org/v1", "kind": "Widget", "metadata": {"name": "second"}});
    set(
        "shop",
        json!([
            {"name": "group", "namespace": "shop", "children": [
                {"name": "widget", "objects": [widget]},
                {"name": "settings", "objects": [config_map("settings", json!({"colour": "red", "size": "9"})), config_map("theirs", json!({"ours": "1"}))]},
            ]},
            {"name": "base", "namespace": "shop", "manifests": ["base"]},
            {"name": "extra", "namespace": "shop", "optional": true, "manifests": "extra.yaml"},
            {"name": "off", "enabled": false},
            {"name": "after-off", "dependsOn": ["off"], "objects": [config_map("never", json!({}))]},
        ]),
    )
}

fn apply(lab: &Lab, file: &Value) -> Output {
    write(lab, "specs/set.json", file);
    lab.run("apply -f specs/set.json --yes -o json")
}

pub fn mistakes_are_placed_and_nothing_is_written(lab: &Lab) {
    let before = lab.objects();
    write(
        lab,
        "specs/broken.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: fine}\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata: {a: hunter2!}\n",
    );
    let fine = json!({"name": "fine", "objects": [config_map("fine", json!({}))]});
    let unknown = json!({"apiVersion": "example.org/v1", "kind": "Gadget", "metadata": {"name": "x"}});
    let misspelt = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "dta": {}});
    for (component, code, said) in [
        (
            json!({"name": "a", "namespace": "new", "objects": [misspelt]}),
            3,
            ".dta: field not declared in schema",
        ),
        (
            json!({"name": "a", "objects": [config_map("b", json!({"a b": ""}))]}),
            3,
            "a has ConfigMap default/b, which the target refuses",
        ),
        (
            json!({"name": "a", "manifests": "broken.yaml"}),
            2,
            "specs/broken.yaml:8: data: expected a map of base64",
        ),
        (
            json!({"name": "a", "manifests": "absent.yaml"}),
            2,
            "spec.components[1].manifests: absent.yaml does not exist",
        ),
        (
            json!({"name": "a", "objects": [unknown]}),
            3,
            "a has a Gadget in example.org/v1, which the target does not serve",
        ),
        (
            json!({"name": "a", "objects": [config_map("fine", json!({}))]}),
            2,
            "fine and a both have ConfigMap default/fine",
        ),
        (
            json!({"name": "a", "objects": [config_map("b", json!({}))], "images": {"web": "x"}}),
            2,
            "spec.components[1].images: no container",
        ),
    ] {
        let run = apply(lab, &set("bad", json!([fine, component]))).exits(code).says(said);
        assert!(!run.stderr.contains("hunter2"));
    }
    assert!(lab.objects() == before && !exists(lab, "configmap/fine -n default"));
}

pub fn another_engine_applies_what_was_rendered(lab: &Lab) {
    lab.manage("create namespace shop");
    lab.manage("create configmap theirs -n shop --from-literal=theirs=1");
    write(lab, "specs/base/all.yaml", BASE);
    write(lab, "specs/extra.yaml", config_map("extra", json!({})));
    write(lab, "specs/set.json", shop());
    let proposed = lab.run("apply -f specs/set.json --propose -o json").exits(0);
    let proposed =
        proposed.says("password: (hidden)").says("~ ConfigMap shop/theirs (Quorate did not make it");
    fs::rename(lab.path("specs"), lab.path("away")).unwrap();
    let run =
        lab.run(&format!("approve {} --yes -o json", proposed.json()["name"].as_str().unwrap())).exits(0);
    fs::rename(lab.path("away"), lab.path("specs")).unwrap();

    assert_eq!(ending(&run, "skip/off"), "skipped it is disabled");
    assert_eq!(ending(&run, "skip/after-off"), "skipped it needs off, which is skipped");
    assert_eq!(
        lab.manage("get widgets -n shop -o name").stdout.lines().count(),
        2,
        "C12: a bare group's children run"
    );
    lab.manage("get secret login -n shop -o json").says(PASSWORD[1]);
    let stored = lab.manage("get quoratecomponents,quorateplans,quoratechunks -o json").stdout;
    for text in [proposed.stdout, proposed.stderr, run.stdout, run.stderr, stored] {
        assert!(PASSWORD.iter().all(|password| !text.contains(password)), "{text}");
    }

    let before = lab.objects();
    assert_eq!(apply(lab, &shop()).exits(0).json()["steps"], json!([]));
    lab.run("apply components/shop --yes").exits(0).says("Nothing to do");
    lab.run("apply shop --yes").exits(2).says("know as components/shop");
    assert_eq!(lab.objects(), before);
}

pub fn drift_is_shown_and_mended(lab: &Lab) {
    lab.manage(r#"patch configmap settings -n shop -p {"data":{"colour":"blue","theirs":"kept"}}"#);
    lab.manage(r#"patch secret login -n shop -p {"stringData":{"password":"swordfish"}}"#);
    lab.manage("delete widget second -n shop");
    let shown = lab.run("components components/shop --read-only").exits(1);
    let shown = shown.says("~ data.colour: blue → red").says("~ data.password: (hidden) → (hidden)");
    shown.says("Widget shop/second (drift: it was deleted)");

    // An edit after the approval is not what the approver saw.
    let plan = lab.propose("apply components/shop");
    lab.manage(r#"patch configmap settings -n shop -p {"data":{"size":"10"}}"#);
    lab.run(&format!("approve {plan} --yes")).exits(3).says("their live objects, have changed");

    let mut smaller = shop();
    smaller["spec"]["components"][0]["children"][1]["objects"][0]["data"] = json!({"colour": "red"});
    let run = apply(lab, &smaller).exits(0);
    assert!(!column(&run.json()["steps"], "id").contains(&"deploy/extra".to_owned()));
    assert_eq!(
        lab.manage("get configmap settings -n shop -o json").json()["data"],
        json!({"colour": "red", "size": "10", "theirs": "kept"})
    );
    lab.run("components components/shop").exits(0);
    apply(lab, &shop()).exits(0);
    apply(lab, &smaller).exits(0).says("- data.size: 9");
}

pub fn nothing_that_matters_is_left_out_of_a_diff(lab: &Lab) {
    let file = |people: &[&str], security: Value| {
        let rbac = "rbac.authorization.k8s.io";
        let subjects: Vec<_> = people.iter().map(|name| json!({"kind": "User", "name": name})).collect();
        let binding = json!({"apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"name": "who"}, "subjects": subjects, "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "none"}});
        let pod = json!({"hostNetwork": false, "containers": [{"name": "c", "image": "a", "securityContext": security}]});
        let template = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "how"}, "template": {"spec": pod}});
        set("fine", json!([{"name": "a", "objects": [binding, template]}]))
    };
    let careful = json!({"allowPrivilegeEscalation": false});
    apply(lab, &file(&["ann", "bob"], careful.clone())).exits(0);
    lab.run("components components/fine").exits(0);
    lab.manage(r#"patch rolebinding who -n default --type json -p [{"op":"add","path":"/subjects/-","value":{"kind":"User","name":"eve"}}]"#);
    lab.manage(r#"patch podtemplate how -n default --type json -p [{"op":"remove","path":"/template/spec/containers/0/securityContext"}]"#);
    lab.run("components components/fine")
        .exits(1)
        .says("- subjects[eve]")
        .says("allowPrivilegeEscalation: false");
    apply(lab, &file(&["ann", "bob"], careful)).exits(0);
    let run = apply(lab, &file(&["ann"], json!({"runAsUser": 0}))).exits(0);
    let run = run
        .says("- subjects[bob]")
        .says("runAsUser: 0")
        .says("- template.spec.containers[c].securityContext.allowPrivilegeEscalation");
    assert!(!run.stderr.contains("hostNetwork") && !run.stderr.contains("subjects[ann]"), "{}", run.stderr);
}

pub fn only_what_quorate_made_is_pruned(lab: &Lab) {
    apply(
        lab,
        &set(
            "rival",
            json!([{"name": "a", "namespace": "shop", "objects": [config_map("settings", json!({}))]}]),
        ),
    )
    .exits(3)
    .says("which Quorate manages for fleet/shop.components");

    fs::remove_file(lab.path("specs/extra.yaml")).unwrap();
    let mut fewer = shop();
    fewer["spec"]["components"][0]["children"][1]["enabled"] = false.into();
    let run = apply(lab, &fewer)
        .exits(0)
        .says("- ConfigMap shop/settings")
        .says("theirs stays, as Quorate did not make it");
    assert_eq!(ending(&run, "skip/extra"), "skipped extra.yaml does not exist");
    let left = ["settings", "theirs", "extra"].map(|name| exists(lab, &format!("configmap/{name} -n shop")));
    assert_eq!(left, [false, true, true], "C10: what is disabled goes, and what is only missing stays");

    lab.create([json!({"apiVersion": "example.org/v1", "kind": "Widget", "metadata": {"name": "theirs", "namespace": "shop"}})]);
    lab.run("destroy components/shop --yes").exits(3).says("--confirm shop");
    lab.run("destroy components/shop --yes --confirm shop")
        .exits(0)
        .says("widgets.example.org stays, as it has objects");
    assert_eq!(
        lab.manage("get widgets,secrets,configmaps,limitranges -n shop -o name").stdout,
        "widget.example.org/theirs\nconfigmap/theirs\n"
    );
    assert!(!lab.manage("get quoratecomponents,secrets -o name").stdout.contains("shop"));
}

pub fn a_definition_that_stays_is_not_listed_as_deleted(lab: &Lab) {
    let apply = |objects: Value| {
        lab.run_file("apply --yes", &set("kinds", json!([{"name": "a", "objects": objects}]))).exits(0)
    };
    apply(json!([definition("Used"), definition("Unused"), custom("Unused", "ours")]));
    let mut theirs = custom("Used", "theirs");
    theirs["metadata"]["namespace"] = "default".into();
    lab.create([theirs]);
    let run = apply(json!([])).says("2 to delete").says("- CustomResourceDefinition unuseds.example.org");
    run.says("= CustomResourceDefinition useds.example.org stays, as it has objects that this plan does not delete");
    assert!(exists(lab, "used/theirs -n default") && !exists(lab, "crd/unuseds.example.org"));
}
