//! Placement and claims.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Lab, Load, Output, column, items, spec};

fn holders(lab: &Lab) -> BTreeMap<String, Vec<String>> {
    let mut holders = BTreeMap::<String, Vec<String>>::new();
    for host in items(&lab.manage("get bmh -l quorate.dev/cluster -o json").json()["items"]) {
        let cluster = host["spec"]["consumerRef"]["name"].as_str().unwrap();
        assert_eq!(host["metadata"]["labels"]["quorate.dev/cluster"], cluster);
        holders
            .entry(cluster.to_owned())
            .or_default()
            .push(format!("fleet/{}", host["metadata"]["name"].as_str().unwrap()));
    }
    holders
}

fn together(lab: &Lab, command: &str, files: &[Value]) -> Vec<Output> {
    let runs: Vec<_> = files
        .iter()
        .map(|file| lab.start(&format!("{command} --yes -o json -f -"), &file.to_string()))
        .collect();
    runs.into_iter().map(|run| run.finish()).collect()
}

fn imported(name: &str, number: usize, pool: &str) -> Value {
    json!({
        "apiVersion": "metal3.io/v1alpha1",
        "kind": "BareMetalHost",
        "metadata": {
            "name": name,
            "labels": {"pool": pool},
            "annotations": {"quorate.dev/address": format!("127.0.{}.{}", 100 + number / 250, 1 + number % 250)},
        },
        "spec": {"online": true, "externallyProvisioned": true},
    })
}

fn from_pool(name: &str, pool: &str, workers: usize) -> Value {
    let (mut file, selector) = (spec(name, 1), json!({"matchLabels": {"pool": pool}}));
    file["spec"]["roles"] = json!({"controlPlane": {"active": 1, "selector": selector}, "worker": {"active": workers, "selector": selector}});
    file
}

#[test]
fn a_plan_explains_every_host_and_a_claim_and_its_release_change_nothing_else() {
    let lab = Lab::sharing(Load::Light);
    lab.install_foreign_crds();
    let before = lab.state();
    let plan = lab.json("plan edge");
    let first = &plan["placements"][0];
    let fields =
        ["host", "role", "standby", "founder", "domain", "address"].map(|field| first[field].clone());
    assert_eq!(
        json!(fields),
        json!(["fleet/lab-01", "control-plane", false, true, "r1", lab.address("lab-01")])
    );
    assert_eq!(
        column(&plan["placements"], "host"),
        ["01", "02", "03", "04", "07", "08"].map(|n| format!("fleet/lab-{n}"))
    );
    let mut reasons = column(&plan["passedOver"], "reason");
    reasons.retain(|reason| reason != "selector-mismatch");
    assert_eq!(
        reasons,
        ["domain-full", "domain-full", "not-needed", "claimed", "bmc-credentials", "host-error"]
    );

    let blocked = lab.run_file("plan -o json", &spec("wide", 5)).exits(3).json();
    assert_eq!(
        (column(&blocked["blockers"], "reason"), &blocked["steps"]),
        (vec!["too-few-hosts".to_owned()], &json!([]))
    );
    lab.run("schedule edge").exits(3).says("--yes");
    assert_eq!(lab.state(), before);

    let free = lab.manage("get bmh lab-04 -o json").json();
    let mut expected = free.clone();
    lab.run("schedule edge --yes").exits(0);
    let claimed = lab.manage("get bmh lab-04 -o json").json();
    for (label, value) in [("cluster", "edge"), ("role", "control-plane"), ("standby", "true")] {
        expected["metadata"]["labels"][format!("quorate.dev/{label}")] = value.into();
    }
    for (part, field) in
        [("spec", "consumerRef"), ("metadata", "resourceVersion"), ("metadata", "generation")]
    {
        expected[part][field] = claimed[part][field].clone();
    }
    assert_eq!(claimed, expected);
    assert!(lab.processes("lab/hosts").is_empty(), "scheduling starts nothing");
    let listed = &lab.json("hosts")["hosts"][6];
    let fields = ["host", "state", "cluster", "role", "address"].map(|field| listed[field].clone());
    assert_eq!(
        json!(fields),
        json!(["fleet/lab-07", "provisioned", "edge", "worker", lab.address("lab-07")])
    );

    for (host, state, reason) in [
        ("lab-04", "scheduled", "held"),
        ("lab-05", "not-selected", "domain-full"),
        ("lab-12", "unable-to-schedule", "host-error"),
    ] {
        let explained = lab.json(&format!("explain {host}"));
        assert_eq!([&explained["state"], &explained["reason"]], [state, reason]);
    }
    lab.run("explain lab-99").exits(2).says("there is no host");

    lab.manage(
        r#"patch quoratecluster edge --type=merge -p {"spec":{"roles":{"controlPlane":{"standby":0}}}}"#,
    );
    lab.run("bootstrap edge --yes").exits(3).says("would release lab-04");
    assert_eq!(column(&lab.json("schedule edge --yes")["releases"], "host"), ["fleet/lab-04"]);
    let mut released = lab.manage("get bmh lab-04 -o json").json();
    for field in ["resourceVersion", "generation"] {
        released["metadata"][field] = free["metadata"][field].clone();
    }
    assert_eq!(released, free);

    lab.manage("delete quoratecluster edge --wait=false");
    lab.run("apply edge").exits(3).says("the cluster is being deleted");
    lab.run("apply edge --yes").exits(0);
    assert_eq!((holders(&lab).len(), lab.manage("get quorateclusters -o name").stdout.as_str()), (0, ""));
}

#[test]
fn a_file_is_planned_with_only_the_right_to_list_hosts() {
    let lab = Lab::sharing(Load::Light);
    lab.install_foreign_crds();
    let hardware = json!({"cpu": {"count": 128}});
    lab.create([json!({"apiVersion": "metal3.io/v1alpha1", "kind": "HardwareData", "metadata": {"name": "lab-05"}, "spec": {"hardware": hardware}})]);
    let mut large = spec("large", 1);
    large["spec"]["roles"]["controlPlane"]["hardware"] = json!({"cpus": 100});
    assert_eq!(
        column(&lab.run_file("schedule --yes -o json", &large).exits(0).json()["placements"], "host"),
        ["fleet/lab-05"]
    );

    lab.manage("create clusterrole lister --verb=list --resource=baremetalhosts.metal3.io");
    let lister = lab.as_user("lister", Some("lister"));
    lab.manage("delete crd quorateplans.quorate.dev");
    let mut file = spec("new", 3);
    file["spec"]["roles"]["worker"] = json!({"active": 4, "selector": {"matchLabels": {"class": "compute"}}});
    let plan = lab.run_file(&format!("plan -o json {lister}"), &file).exits(0).json();
    let last = items(&plan["placements"]).last().unwrap();
    assert_eq!(
        json!([last["host"], last["address"], last["unverified"]]),
        json!(["fleet/lab-11", null, ["network data", "BMC login"]])
    );
    // Whoever can read its Secrets finds that the last host is broken after all.
    lab.run_file("plan", &file).exits(3).says("fix lab-11");
}

/// Scenario 8, and a claim that the API refuses half-way.
#[test]
fn a_claim_that_loses_or_fails_leaves_no_trace() {
    let lab = Lab::sharing(Load::Light);
    lab.create([imported("only", 0, "one")]);
    let plans = ["east", "west"].map(|name| {
        lab.run_file("schedule --propose -o json", &from_pool(name, "one", 0)).exits(0).json()["name"].clone()
    });
    let runs = plans.map(|plan| lab.start(&format!("approve {}", plan.as_str().unwrap()), ""));
    let mut codes = runs.map(|run| run.finish().code);
    codes.sort_unstable();
    assert_eq!(codes, [Some(0), Some(3)]);
    assert_eq!(
        lab.manage("get bmh only -o jsonpath={.metadata.generation}").stdout,
        "2",
        "only the winner wrote"
    );

    lab.refuse_changes_to("lab-03");
    let failed = lab.run("schedule edge --yes -o json").exits(1).says("frozen").json();
    assert_eq!(lab.labelled("quorate.dev/cluster=edge"), "");
    lab.allow_changes_to("lab-03");
    lab.run(&format!("resume {}", failed["name"].as_str().unwrap())).exits(0);
    assert_eq!(holders(&lab)["edge"].len(), 6);
}

#[test]
fn two_applies_that_want_the_same_hosts_never_share_one() {
    let lab = Lab::up();
    let files = [spec("east", 3), spec("west", 3)];
    let [east, west] =
        files.each_ref().map(|file| column(&lab.run_file("plan -o json", file).json()["placements"], "host"));
    assert_eq!(east, west, "both want the same hosts");

    let results: Vec<Value> =
        together(&lab, "apply", &files).into_iter().map(|output| output.exits(0).json()).collect();
    let holders = holders(&lab);
    for (name, result) in ["east", "west"].into_iter().zip(&results) {
        assert_eq!(holders[name], column(&result["placements"], "host"));
        lab.await_healthy(name);
        assert_eq!(holders[name], column(&lab.json(&format!("etcd members {name}"))["members"], "host"));
    }
}

#[test]
fn of_many_rivals_for_one_set_of_hosts_one_gets_all_and_the_others_none() {
    let lab = Lab::sharing(Load::Light);
    for round in 0..3 {
        let pool = format!("pool{round}");
        lab.create((0..8).map(|number| imported(&format!("{pool}-{number}"), round * 8 + number, &pool)));
        let files: Vec<Value> =
            (0..4).map(|rival| from_pool(&format!("{pool}-rival{rival}"), &pool, 7)).collect();
        let outputs = together(&lab, "schedule", &files);
        let mut codes: Vec<_> = outputs.iter().map(|output| output.code).collect();
        codes.sort_unstable();
        assert_eq!(codes, [0, 3, 3, 3].map(Some));
        assert_eq!(holders(&lab).values().map(Vec::len).collect::<Vec<_>>(), vec![8; round + 1]);
    }
}

#[test]
fn a_large_plan_is_stored_in_pieces_and_a_lost_claim_undoes_the_rest() {
    let lab = Lab::sharing(Load::Light);
    let name = |number: usize| format!("{}-{number:04}", "h".repeat(58));
    lab.create((0..1200).map(|number| imported(&name(number), number, "large")));
    let file = from_pool("large", "large", 1199);
    lab.run_file("apply --yes", &file).exits(3).says("reached only in this machine's lab");

    let plan = lab.run_file("schedule --propose -o json", &file).exits(0).json()["name"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(lab.manage("get quoratechunks -o name").stdout.lines().count() > 1);
    let mut engine = lab.start(&format!("approve {plan}"), "");
    engine.signal_after("claim the hosts (49 of 1200)", rustix::process::Signal::STOP);
    lab.manage(&format!(
        r#"patch bmh {} --type=merge -p {{"spec":{{"consumerRef":{{"kind":"Rival","name":"r"}}}}}}"#,
        name(1199)
    ));
    assert!(holders(&lab)["large"].len() >= 49);
    engine.signal(rustix::process::Signal::CONT);
    engine.finish().exits(3).says("claimed by Rival r");
    assert_eq!(holders(&lab), BTreeMap::new());
    assert!(!lab.manage("get bmh -o json").stdout.contains("QuorateCluster"));
}
