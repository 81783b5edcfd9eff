//! The stages of a cluster's life in which it is upgraded, edited by hand, and left to expire.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::bed::{ENDPOINT, Rack, each, etcd_version, example, invocations, on, supplied};
use crate::lifetime::{ALL, PLANES};
use crate::support::keys::{Keys, assert_holds_none, secrets_in, unpacked};
use crate::support::writer::admin_client;
use crate::support::{Output, column, eventually, items};

const BETA: &str = "admissionregistration.k8s.io/v1beta1";
const NODE_PORT: u16 = 30080;

pub fn is_built_on_older_versions(rack: &Rack) {
    let older = format!("  extraFlags: {{kube-apiserver: {{runtime-config: {BETA}=true}}}}\n");
    rack.write(
        "edge.yaml",
        &(example("racks.yaml") + &older + "  versions: {kubernetes: 1.33.4, etcd: 3.4.23}\n"),
    );
    let mut bootstrap = rack.command("bootstrap -f edge.yaml --yes");
    bootstrap.env("QUORATE_BINARIES", supplied("older"));
    Output::of(bootstrap, "").exits(0).says("Host keys, pinned on approval");
    rack.save_kubeconfig("edge");
    assert_eq!(nodes_with_containerd(rack, "1.7."), 5, "Debian's own suits this Kubernetes");
}

pub fn nodes_with_containerd(rack: &Rack, version: &str) -> usize {
    let runtimes = rack.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.containerRuntimeVersion}");
    runtimes.exits(0).stdout.matches(&format!("containerd://{version}")).count()
}

/// What was seen of the workload.
#[derive(Debug)]
struct Watched {
    fewest_ready: usize,
    counts: usize,
    requests: usize,
    failed: usize,
}

/// Counts its ready pods, and asks it for a page through a NodePort, five times a second.
fn watch(client: reqwest::ClientBuilder, done: &AtomicBool) -> Watched {
    let mut seen = Watched { fewest_ready: usize::MAX, counts: 0, requests: 0, failed: 0 };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = client.timeout(Duration::from_secs(3)).pool_max_idle_per_host(1).build().unwrap();
        let text = async |url: String| client.get(url).send().await?.error_for_status()?.text().await;
        let mut pace = tokio::time::interval(Duration::from_millis(200));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !done.load(Ordering::Relaxed) {
            pace.tick().await;
            if let Ok(pods) =
                text(format!("{ENDPOINT}/api/v1/namespaces/default/pods?labelSelector=app%3Dshop")).await
            {
                let is_ready = |pod: &&Value| {
                    pod["metadata"]["deletionTimestamp"].is_null()
                        && pod["status"]["containerStatuses"][0]["ready"] == true
                };
                let ready = items(&serde_json::from_str::<Value>(&pods).unwrap()["items"])
                    .iter()
                    .filter(is_ready)
                    .count();
                (seen.fewest_ready, seen.counts) = (seen.fewest_ready.min(ready), seen.counts + 1);
            }
            seen.requests += 1;
            seen.failed += usize::from(text(format!("http://192.0.2.11:{NODE_PORT}")).await.is_err());
        }
    });
    seen
}

pub fn is_upgraded_under_load(rack: &Rack) {
    rack.deploy("shop", 3, None);
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "shop"}}});
    rack.create(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "shop"}, "spec": budget}));
    let exposed = json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": NODE_PORT}]}});
    rack.kubectl(&format!("patch service shop -p {exposed}")).exits(0);
    rack.kubectl(&format!("get --raw /apis/{BETA}/validatingadmissionpolicies")).exits(0);
    rack.kubectl("cordon node-2").exits(0);
    let pods = || rack.kubectl("get pods -l app=shop -o name").exits(0).stdout;
    let first_pods = pods();

    let etcd = etcd_version();
    rack.write(
        "edge.yaml",
        &format!("{}  versions: {{kubernetes: 1.34.3, etcd: {etcd}}}\n", example("racks.yaml")),
    );
    let (writer, client, done) = (rack.patient_writer(), admin_client(&rack.lab), AtomicBool::new(false));
    let (upgrade, workload) = std::thread::scope(|scope| {
        let watching = scope.spawn(|| watch(client, &done));
        let upgrade = rack.run("apply -f edge.yaml --yes");
        done.store(true, Ordering::Relaxed);
        (upgrade, watching.join().unwrap())
    });
    let upgrade =
        upgrade.exits(0).says("still uses validatingadmissionpolicies.v1beta1.admissionregistration.k8s.io");
    let writes = writer.lost_nothing(&rack.lab);
    println!(
        "{} writes, none lost; {} failed and {} were deferred; the longest pause was {:.2?}; the workload: {workload:?}",
        writes.acknowledged.len(),
        writes.failures.len(),
        writes.deferrals,
        writes.longest_pause
    );
    writes.failures.iter().for_each(|failure| println!("  {failure}"));
    for name in PLANES.iter().filter(|_| !writes.failures.is_empty()) {
        let log = "journalctl -q -u quorate-haproxy -u quorate-keepalived | grep -E 'Server |Entering' | cut -c-200";
        println!("{}", on(name, log));
    }
    if std::env::var_os("VERBOSE").is_some() {
        println!("{}", upgrade.stderr);
    }
    assert!(workload.fewest_ready >= 2 && workload.counts > 100, "{workload:?}");
    // etcd drops a write that meets the hand-over of its leadership. Any more would be the balancer's.
    assert!(writes.failures.len() <= 1);
    assert!(pods().lines().all(|pod| !first_pods.contains(pod)), "both workers were drained");

    let each_node =
        |field: &str| rack.kubectl(&format!("get nodes -o jsonpath={{.items[*].{field}}}")).exits(0).stdout;
    assert_eq!(each_node("status.nodeInfo.kubeletVersion"), ["v1.34.3"; 5].join(" "));
    assert_eq!(nodes_with_containerd(rack, "2."), 5, "Debian's own is too old for this Kubernetes");
    rack.kubectl("get nodes --field-selector spec.unschedulable=true -o name").says("node/node-2\n");
    assert_eq!(each_node("spec.unschedulable"), "true", "only the cordon that a person set is left");
    assert_eq!(
        column(&rack.run("etcd members edge -o json").exits(0).json()["members"], "version"),
        [etcd.as_str(); 3]
    );
    for name in PLANES {
        rack.kubectl(&format!("version --context edge-{name}")).exits(0).says("Server Version: v1.34.3");
    }
    rack.kubectl("uncordon node-2").exits(0);
    rack.kubectl("delete deployment,service,poddisruptionbudget shop --wait=false").exits(0);
}

fn restarted(before: &BTreeMap<String, String>) -> Vec<String> {
    invocations(&ALL).into_iter().filter(|(unit, id)| before[unit] != *id).map(|(unit, _)| unit).collect()
}

pub fn edits_by_hand_are_rolled_back(rack: &Rack) {
    let before = invocations(&ALL);
    on("node-1", "sed -i 's/maxconn 20000/maxconn 5/' /etc/quorate/haproxy.cfg");
    on(
        "node-2",
        "sed -i 's/^RestartSec=2/&\\nEnvironment=API_TOKEN=hunter2/' /etc/systemd/system/quorate-kube-scheduler.service",
    );
    on(
        "node-4",
        "sed -i 's/\"rotateCertificates\": true/\"rotateCertificates\": false/' /etc/kubernetes/kubelet.yaml",
    );
    on(
        "node-5",
        "cd /etc/systemd/system; mkdir quorate-kube-proxy.service.d; printf '[Service]\\nNice=1' >quorate-kube-proxy.service.d/a.conf",
    );
    rack.run("etcd backup edge --yes").exits(0);
    rack.run("doctor edge --bundle before.tar.gz").exits(0).says("kubelet.yaml differs, on node-4");
    let plan =
        rack.run("apply edge --yes").exits(0).says("- maxconn 5").says("+ \"rotateCertificates\": true");
    let plan = plan.says("- Environment=API_TOKEN=(hidden)").says("a.conf overrides its unit");
    assert_eq!(restarted(&before), ["node-2/kube-scheduler", "node-4/kubelet", "node-5/kube-proxy"]);
    on("node-2", "grep -q hunter2 /etc/kubernetes/previous/kube-scheduler/*");
    on("node-5", "test ! -e /etc/systemd/system/quorate-kube-proxy.service.d");

    let mut secrets = vec!["hunter2".to_owned()];
    for name in ALL {
        secrets.extend(secrets_in(&on(
            name,
            "find /etc/kubernetes /var/lib/kubelet/pki -type f -exec cat {} +",
        )));
        secrets.push(on(
            name,
            r#"sed 's/.*"token":"[^.]*\.\([^"]*\).*/\1/' /etc/kubernetes/bootstrap-kubelet.conf"#,
        ));
    }
    let bundle = unpacked(&rack.lab.path("before.tar.gz"));
    assert!(bundle.contains("== edge-doctor/hosts/node-5/logs/kubelet.log") && secrets.len() > 100);
    assert_holds_none("the bundle", &bundle, &secrets);
    assert_holds_none("the plan", &(plan.stdout + &plan.stderr), &secrets);

    // The first node is rolled back, and no other is touched.
    let before = invocations(&ALL);
    rack.write("bad.yaml", &(example("racks.yaml") + "  extraFlags: {kubelet: {max-pods: x}}\n"));
    rack.run("apply -f bad.yaml --yes").exits(1).says("node-1 was rolled back, and is healthy again");
    assert_eq!(restarted(&before), ["node-1/kubelet"]);
    rack.run("apply -f edge.yaml --yes").exits(0).says("2 steps");
}

pub fn comes_back_from_having_expired(rack: &Rack) {
    let keys = Keys::of(&rack.lab, "edge.keys");
    each(&ALL, |name| {
        let disk = rack.dir().join(name);
        assert!(
            keys.shorten(&disk.join("root/etc/kubernetes"), -1) >= 1
                && keys.shorten(&disk.join("kubelet/pki"), -1) >= 1
        );
        on(name, "systemctl kill -s KILL 'quorate-kube*'");
    });
    eventually("the API to be down", || {
        rack.kubectl("get nodes --request-timeout=3s").succeeded().err().ok_or_else(String::new)
    });
    let listed = rack.run("certs edge -o json").exits(1).json();
    let expired = items(&listed["certificates"]).iter().filter(|seen| seen["state"] == "expired");
    assert_eq!(expired.count(), 3 * 13 + 5 * 3, "{listed:#}");

    let renewal = rack.run("certs renew edge --yes").exits(0);
    if std::env::var_os("VERBOSE").is_some() {
        println!("{}{}", renewal.stdout, renewal.stderr);
    }
    let listed = rack.run("certs edge -o json").exits(0).json();
    let served = items(&listed["certificates"]).iter().filter(|seen| !seen["served"].is_null());
    assert_eq!(served.count(), 3 * 5 + 5);
    assert_eq!(rack.ready_nodes(), ALL);
    assert_eq!(rack.fetch("near", "far"), "node-5");
}
