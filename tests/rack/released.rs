//! Clusters that the released Quorate built, in the hands of this one. `RACK_RELEASED` names that binary.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::bed::{IMAGE, Rack, boot_image, cluster, each, example, host, supplied};
use crate::defaults;
use crate::support::{Output, eventually};
use crate::upkeep::nodes_with_containerd;

/// Three control planes and a worker on Debian 12, with these further hosts of the inventory.
fn built_by_the_release(spares: &[(u8, &str)]) -> Rack {
    let rack = Rack::new();
    let hosts =
        [&[(1, "r1,control"), (2, "r2,control"), (3, "r3,control"), (4, "r1,compute")], spares].concat();
    each(&hosts, |(n, _)| boot_image("debian-12", &format!("node-{n}"), &[&format!("192.0.2.1{n}/24")]));
    let rows = String::from_iter(hosts.iter().map(|(n, labels)| format!("node-{n},192.0.2.1{n},{labels}\n")));
    rack.write("hosts.csv", &format!("name,address,rack,class\n{rows}"));
    rack.write("edge.yaml", &example("racks.yaml").replace("active: 2", "active: 1"));
    release_builds(&rack, "programs");
    rack
}

/// The released binary, in the place of the one that `own` would run.
fn released(own: &Command) -> Command {
    let mut released =
        Command::new(std::env::var_os("RACK_RELEASED").expect("tests/rack/run sets RACK_RELEASED"));
    released.args(own.get_args()).current_dir(own.get_current_dir().unwrap());
    released.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    released
}

/// From `hosts.csv` and `edge.yaml`.
fn release_builds(rack: &Rack, programs: &str) {
    for arguments in ["hosts import hosts.csv --yes", "bootstrap -f edge.yaml --yes"] {
        let mut command = released(&rack.command(arguments));
        command.env("QUORATE_BINARIES", supplied(programs));
        Output::of(command, "").exits(0);
    }
    rack.save_kubeconfig("edge");
}

/// Prints a line whenever cluster DNS has answered it.
fn start_resolving(rack: &Rack) {
    let ask = "busybox nslookup -type=a -timeout=1 -retry=1 shop.default.svc.cluster.local >/dev/null";
    let script = format!("while :; do {ask} && echo answered; busybox sleep 0.3; done");
    let container = json!({"name": "resolver", "image": IMAGE, "args": ["sh", "-c", script]});
    let metadata = json!({"name": "resolver"});
    rack.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}));
    eventually("an answer", || answers(rack)?.pop().ok_or_else(String::new));
}

fn answers(rack: &Rack) -> Result<Vec<Timestamp>, String> {
    let log = rack.kubectl("logs resolver --timestamps").succeeded()?.stdout;
    Ok(log.lines().filter_map(|line| line.strip_suffix(" answered")?.parse().ok()).collect())
}

#[test]
fn one_apply_brings_a_released_cluster_up_to_date_under_load() {
    let rack = &built_by_the_release(&[]);
    rack.deploy("shop", 2, None);
    start_resolving(rack);
    let containers = || {
        rack.kubectl("get pods -o jsonpath={.items[*].status.containerStatuses[*].containerID}")
            .exits(0)
            .stdout
    };
    let (before, writer, done) = (containers(), rack.patient_writer(), AtomicBool::new(false));
    let read_logs = || {
        let mut reads = Vec::new();
        while !done.load(Ordering::Relaxed) {
            reads.push(rack.kubectl("logs resolver --tail=1").succeeded().map(drop));
            std::thread::sleep(Duration::from_secs(2));
        }
        reads
    };
    let (apply, reads) = std::thread::scope(|scope| {
        let reading = scope.spawn(read_logs);
        let apply = rack.run("apply edge --yes");
        done.store(true, Ordering::Relaxed);
        (apply, reading.join().unwrap())
    });
    if std::env::var_os("VERBOSE").is_some() {
        println!("{}{}", apply.stdout, apply.stderr);
    }
    let ended = Timestamp::now();
    apply.exits(0).says("to verify their kubelets");
    let writes = writer.lost_nothing(&rack.lab);
    let answers = eventually("a later answer", || {
        answers(rack).and_then(|all| (all.last() > Some(&ended)).then_some(all).ok_or_else(String::new))
    });
    let silence = answers.windows(2).map(|pair| pair[1].duration_since(pair[0])).max().unwrap();
    let failed = Vec::from_iter(reads.iter().filter_map(|read| read.as_ref().err()));
    println!(
        "{} writes, none lost, {} failed, the longest pause {:.1?}; {} of {} reads of a log failed; DNS was silent for at most {:.1}s",
        writes.acknowledged.len(),
        writes.failures.len(),
        writes.longest_pause,
        failed.len(),
        reads.len(),
        silence.as_secs_f64()
    );
    assert_eq!(containers(), before, "no container was restarted");
    // A read may meet a program that is restarting, and none may meet a certificate that is refused.
    assert!(failed.len() * 5 < reads.len() && failed.iter().all(|why| !why.contains("tls:")), "{failed:#?}");
    assert!(silence.as_secs() < 8);
    assert_eq!(rack.fetch("shop", "shop"), "node-4");

    rack.has_nothing_to_do("apply edge");
    defaults::are_in_force(rack);
    rack.run("certs edge").exits(0);
}

#[test]
fn a_member_is_replaced_first_and_the_roll_stops_before_a_full_node() {
    let rack = &built_by_the_release(&[(5, "r3,control")]);
    host(&["off", "node-3"]).exits(0);
    rack.run("replace edge node-3 --yes").exits(0);
    rack.save_kubeconfig("edge");
    // The new API server meets an old kubelet, and an old server the new one.
    for (server, node) in [("node-5", "node-4"), ("node-1", "node-5")] {
        rack.kubectl(&format!("get --context edge-{server} --raw /api/v1/nodes/{node}/proxy/healthz"))
            .exits(0);
    }

    let free = rack.kubectl("get node node-4 -o jsonpath={.status.allocatable.memory}").exits(0).stdout;
    let nearly_all = format!("{}Ki", free.trim_end_matches("Ki").parse::<u64>().unwrap() - (150 << 10));
    let container = json!({"name": "greedy", "image": IMAGE, "args": ["sh", "-c", "echo runs; exec busybox sleep 9999"], "resources": {"requests": {"memory": nearly_all}}});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    rack.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "greedy"}, "spec": spec}));
    eventually("the pod to run", || rack.kubectl("exec greedy -- busybox true").succeeded());
    let stopped = rack.run("apply edge --yes -o json").exits(1).says("the pods on node-4 request");
    // Half-way through, its kubelet still signs for itself.
    rack.kubectl("exec greedy -- busybox true").exits(0);
    rack.kubectl("delete pod greedy").exits(0);
    rack.run(&format!("resume {}", stopped.json()["name"].as_str().unwrap()))
        .exits(0)
        .says("restart the API server to verify");
    rack.kubectl("get --raw /api/v1/nodes/node-4/proxy/healthz").exits(0);
}

#[test]
fn the_first_apply_may_also_be_an_upgrade_that_replaces_containerd() {
    let rack = &Rack::new();
    boot_image("debian-12", "node-1", &["192.0.2.11/24"]);
    rack.write("hosts.csv", "name,address\nnode-1,192.0.2.11\n");
    let spec = json!({"roles": {"controlPlane": {"active": 1}}, "versions": {"etcd": "3.4.23"}});
    rack.write("edge.yaml", &cluster("edge", spec).to_string());
    release_builds(rack, "older");
    rack.deploy("shop", 1, None);
    assert_eq!(nodes_with_containerd(rack, "1.6."), 1);
    rack.kubectl("create pdb own -n kube-system --selector k8s-app=kube-dns --max-unavailable 1").exits(0);

    rack.run("upgrade edge --kubernetes 1.34.3 --yes").exits(0).says("in place of containerd 1.6.");
    assert_eq!(nodes_with_containerd(rack, "2."), 1);
    assert_eq!(rack.fetch("shop", "shop"), "node-1");
    // With a second budget, no DNS pod could be evicted.
    assert_eq!(
        rack.kubectl("get pdb -n kube-system -o name").exits(0).stdout,
        "poddisruptionbudget.policy/own\n"
    );
}

const TEMPLATES: &str = "
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: a{{ randAlphaNum 20 }} } }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {tag: '{{ .Values.tag }}'} }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: seed, annotations: {helm.sh/hook: post-install} } }
---
{{ if not (lookup `v1` `Secret` .Release.Namespace `once`) }}
{apiVersion: v1, kind: Secret, metadata: {name: once, annotations: {helm.sh/hook: pre-install} } }
{{ end }}
";

#[test]
fn a_chart_that_it_installed_keeps_working_and_becomes_a_release_with_no_object_made_anew() {
    let rack = &Rack::new();
    std::fs::create_dir_all(rack.lab.path("shop/templates")).unwrap();
    rack.write("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    rack.write("shop/templates/all.yaml", TEMPLATES);
    let write_set = |tag: u8| {
        let shop =
            json!({"name": "shop", "namespace": "shop", "helm": {"chart": "./shop", "values": {"tag": tag}}});
        let spec = json!({"target": {"management": {}}, "components": [shop]});
        let set = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateComponents", "metadata": {"name": "apps"}, "spec": spec});
        rack.write("apps.yaml", &set.to_string());
    };
    let with_helm = |mut command: Command| {
        command.env("PATH", format!("{}:{}", supplied("helm").display(), std::env::var("PATH").unwrap()));
        Output::of(command, "").exits(0)
    };
    let run = |arguments: &str| with_helm(rack.command(arguments));
    let get = |what: &str| rack.lab.manage(&format!("-n shop get {what}")).stdout;
    let identities = || {
        get(
            "secret/key secret/once configmap/app configmap/seed -o jsonpath={.items[*].metadata.uid}{.items[0].data}",
        )
    };
    write_set(1);
    with_helm(released(&rack.command("apply -f apps.yaml --yes")));
    let before = identities();

    run("apply components/apps --yes").says("Nothing to do");
    run("apply -f apps.yaml --yes").says("Helm makes these objects the release");
    assert_eq!(get("secrets -l owner=helm,status=deployed -o name"), "secret/sh.helm.release.v1.shop.v1\n");
    run("apply -f apps.yaml --yes").says("Nothing to do");
    write_set(2);
    run("apply -f apps.yaml --yes");
    assert_eq!((identities(), get("configmap/app -o jsonpath={.data.tag}")), (before, "2".into()));
}
