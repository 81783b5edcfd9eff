//! Pools, files and the services' settings, on three control planes, a standby, a worker and a pool of one.

use serde_json::{Value, json};

use super::is_healthy;
use crate::bed::{IMAGE, Rack, Stage, boot_image, cluster, each, host, invocations, on};
use crate::oidc::{Provider, assert_only_health_is_open, who_is};
use crate::support::keys::unpacked;
use crate::support::{Output, eventually, items};

const PASSWORD: &str = "correct-horse-battery";
const NODES: [&str; 5] = ["node-1", "node-2", "node-3", "node-4", "node-5"];
const ADMISSION: &str = "/etc/kubernetes/extra/admission.yaml";

/// Pods that are not `level` are refused.
fn admission(level: &str) -> String {
    let configuration = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": level}, "exemptions": {"namespaces": ["kube-system"]},
    });
    let plugins = json!([{"name": "PodSecurity", "configuration": configuration}]);
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins})
        .to_string()
}

/// Applies the stored spec with this edit.
fn edited(rack: &Rack, command: &str, edit: impl FnOnce(&mut Value)) -> Output {
    let mut spec = rack.lab.json("spec edge")["spec"].take();
    edit(&mut spec);
    rack.run_file(command, &cluster("edge", spec))
}

/// The services that an action restarts, as `HOST/SERVICE`.
fn restarted_by(action: impl FnOnce()) -> Vec<String> {
    let before = invocations(&NODES);
    action();
    let changed = invocations(&NODES).into_iter().filter(|(name, id)| before.get(name) != Some(id));
    // It starts again by itself if it finds the API down.
    changed.map(|(name, _)| name).filter(|name| !name.ends_with("pod-routes")).collect()
}

fn node(rack: &Rack, name: &str) -> Value {
    rack.kubectl(&format!("get node {name} -o json")).exits(0).json()
}

fn has(name: &str, path: &str) -> bool {
    host(&["run", name, &format!("test -e {path}")]).code == Some(0)
}

#[test]
fn pools_files_and_settings_reach_every_host_and_follow_the_spec() {
    let (rack, provider) = (Rack::new(), Provider::start());
    each(&[1, 2, 3, 4, 5, 6], |n| {
        boot_image("debian-13-installed", &format!("node-{n}"), &[&format!("192.0.2.1{n}/24")])
    });
    let classes = ["control", "control", "control", "compute", "gpu", "control"];
    let rows = classes.iter().zip(1..).map(|(class, n)| format!("node-{n},192.0.2.1{n},{class}\n"));
    rack.import(&format!("name,address,class\n{}", String::from_iter(rows)));
    rack.lab.manage(&format!("create secret generic licence --from-literal=key={PASSWORD}"));
    rack.write("admission.yaml", &admission("privileged"));
    on("node-5", "echo theirs >/etc/motd");

    let of = |class: &str| json!({"matchLabels": {"class": class}});
    let gpu = json!({
        "active": 1, "selector": of("gpu"), "kubelet": {"maxPods": 60},
        "nodeLabels": {"accelerator": "a100", "node-role.kubernetes.io/gpu": ""},
        "taints": [{"key": "gpu", "effect": "NoSchedule"}],
    });
    let rules =
        json!([{"level": "Request", "resources": [{"resources": ["configmaps"]}], "verbs": ["create"]}]);
    let spec = json!({
        "roles": {
            "controlPlane": {"active": 3, "standby": 1, "selector": of("control")},
            "worker": {"active": 1, "selector": of("compute")},
            "pools": {"gpu": gpu},
        },
        "endpoint": {"virtualAddress": "192.0.2.100"},
        "kubelet": {"maxPods": 90, "containerLogMaxFiles": 3},
        "audit": {"policy": {"rules": rules}},
        "oidc": {"issuer": provider.url, "clientId": "k", "groupsClaim": "teams", "certificateAuthority": provider.authority},
        "extraFlags": {"kube-apiserver": {"admission-control-config-file": ADMISSION}},
        "files": [
            {"path": ADMISSION, "source": "admission.yaml", "roles": ["controlPlane"], "restarts": ["kube-apiserver"]},
            {"path": "/opt/vendor/keys/licence", "secret": {"name": "licence", "key": "key"}},
            {"path": "/etc/motd", "content": "it's $(ours)\n", "roles": ["gpu"], "mode": "0755"},
        ],
    });
    let built =
        rack.run_file("apply --yes --verbose", &cluster("edge", spec)).exits(0).says("+ it's $(ours)");
    assert!(!format!("{built:?}").contains(PASSWORD));
    rack.save_kubeconfig("edge");
    assert_only_health_is_open();
    assert_eq!(eventually("a login", || who_is(&provider.token("ops")))["groups"][0], "ops");
    assert!(who_is(&provider.token("system:masters")).is_err());
    let stages: &[(&str, Stage)] = &[
        ("the pool", only_a_pod_that_tolerates_the_taint_lands_in_the_pool),
        ("labels", labels_and_taints_change_with_no_restart),
        ("files", files_follow_the_spec),
        ("a bad file", a_bad_file_is_rolled_back_on_the_first_host),
        ("a bad Secret", a_secret_that_a_service_quotes_is_masked),
        ("nodes", a_worker_changes_pools_and_the_proxy_its_mode),
        ("addresses", a_worker_and_a_member_move_to_new_addresses),
        ("a replacement", a_standby_steps_in_with_the_policy_and_the_files),
    ];
    rack.go_through(stages);

    rack.run("destroy edge --yes --confirm edge").exits(0);
    assert_eq!((on("node-5", "cat /etc/motd").as_str(), has("node-5", "/opt/vendor")), ("theirs", false));
    the_next_cluster_shows_no_log_from_before_the_reset(&rack);
}

/// The journal still has what the API server quoted, and the host no longer has what would mask it.
fn the_next_cluster_shows_no_log_from_before_the_reset(rack: &Rack) {
    on("node-1", "journalctl -q -u quorate-kube-apiserver | grep -q swordfish");
    assert!(!has("node-1", "/var/lib/quorate/secret-words"));
    rack.run("hosts label node-1 next=yes --yes").exits(0);
    let roles = json!({"controlPlane": {"active": 1, "selector": {"matchLabels": {"next": "yes"}}}});
    rack.run_file("apply --yes", &cluster("next", json!({"roles": roles}))).exits(0);
    let log = rack.run("logs node-1 kube-apiserver --tail 5000").exits(0).stdout;
    rack.run("doctor next --bundle next.tar.gz").says("next.tar.gz");
    for shown in [log, unpacked(&rack.lab.path("next.tar.gz"))] {
        assert!(shown.contains("Serving securely") && !shown.contains("swordfish"), "{shown}");
    }
}

fn only_a_pod_that_tolerates_the_taint_lands_in_the_pool(rack: &Rack) {
    let most = NODES.map(|name| node(rack, name)["status"]["capacity"]["pods"].take());
    assert_eq!(most, ["90", "90", "90", "90", "60"]);
    let pod = |name: &str, tolerations: Value| {
        let container = json!({"name": "a", "image": IMAGE, "args": ["busybox", "sleep", "9999"]});
        let spec = json!({"containers": [container], "tolerations": tolerations, "nodeSelector": {"accelerator": "a100"}, "terminationGracePeriodSeconds": 1});
        rack.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}));
    };
    pod("other", json!([]));
    pod("tolerant", json!([{"key": "gpu", "operator": "Exists"}]));
    eventually("the pod to run", || {
        rack.kubectl("wait pod/tolerant --for=condition=Ready --timeout=15s").succeeded()
    });
    assert_eq!(rack.kubectl("get pods -o jsonpath={.items[*].spec.nodeName}").stdout.trim(), "node-5");
    rack.kubectl("get pod other -o jsonpath={.status.conditions[0].message}").says("untolerated taint");
    rack.kubectl("delete pod other tolerant --now").exits(0);
    rack.run("status edge").says("pool gpu: 1/1 active");
}

fn labels_and_taints_change_with_no_restart(rack: &Rack) {
    rack.kubectl("label node node-5 theirs=1").exits(0);
    rack.kubectl("taint node node-5 theirs:PreferNoSchedule").exits(0);
    let restarted = restarted_by(|| {
        let applied = edited(rack, "apply --yes", |spec| {
            spec["roles"]["pools"]["gpu"]["nodeLabels"] = json!({"tier": "batch"});
            spec["roles"]["pools"]["gpu"]["taints"] =
                json!([{"key": "gpu", "value": "h100", "effect": "NoSchedule"}]);
        });
        applied.exits(0).says("- label accelerator=a100");
    });
    assert_eq!(restarted, [""; 0]);
    let node = node(rack, "node-5");
    let labels = ["theirs", "tier", "accelerator", "quorate.dev/pool"]
        .map(|key| node["metadata"]["labels"][key].as_str());
    assert_eq!(labels, [Some("1"), Some("batch"), None, Some("gpu")]);
    let taints = json!([{"key": "theirs", "effect": "PreferNoSchedule"}, {"key": "gpu", "value": "h100", "effect": "NoSchedule"}]);
    assert_eq!(node["spec"]["taints"], taints);
    rack.has_nothing_to_do("apply edge --yes");
}

fn files_follow_the_spec(rack: &Rack) {
    let licence = |name| on(name, "stat -c %a /opt/vendor/keys/licence; cat /opt/vendor/keys/licence");
    assert_eq!(["node-1", "node-5", "node-6"].map(licence), [(); 3].map(|()| format!("600\n{PASSWORD}")));
    assert_eq!(on("node-5", "stat -c %a /etc/motd; cat /etc/motd"), "755\nit's $(ours)");
    assert_eq!([has("node-6", ADMISSION), has("node-4", ADMISSION)], [true, false]);

    // A new Secret and an edit by hand are both drift, and neither file restarts anything.
    rack.lab.manage(r#"patch secret licence -p {"stringData":{"key":"another-password"}}"#);
    on("node-5", "echo edited >/etc/motd");
    let restarted = restarted_by(|| {
        let applied =
            rack.run("apply edge --yes").exits(0).says("/etc/motd on node-5: it was edited on the host");
        let stored = rack.lab.manage("get quorateplans,quoratechunks,quorateclusters -o json");
        assert!(!format!("{applied:?}{stored:?}").contains("another-password"));
    });
    assert_eq!((restarted, licence("node-6")), (vec![], "600\nanother-password".to_owned()));

    let restarted = restarted_by(|| {
        drop(
            edited(rack, "apply --yes", |spec| spec["files"][0]["content"] = admission("baseline").into())
                .exits(0),
        );
    });
    assert_eq!(
        Vec::from_iter(
            restarted.iter().filter(|name| !name.contains("controller") && !name.contains("scheduler"))
        ),
        ["node-1/kube-apiserver", "node-2/kube-apiserver", "node-3/kube-apiserver"]
    );
    rack.kubectl(&format!("run root --image={IMAGE} --privileged")).exits(1).says("PodSecurity \"baseline");
    assert_eq!(on("node-6", &format!("cat {ADMISSION}")), admission("baseline"));

    // The standby lacks a file that was copied to the members by hand, and a file that a flag names cannot go.
    for name in &NODES[..3] {
        on(name, "touch /etc/tokens.csv");
    }
    let blocked = edited(rack, "apply --yes", |spec| {
        spec["extraFlags"]["kube-apiserver"]["token-auth-file"] = "/etc/tokens.csv".into()
    });
    blocked.exits(3).says("node-6 would lack /etc/tokens.csv");
    edited(rack, "plan", |spec| drop(spec["files"].as_array_mut().unwrap().remove(0)))
        .exits(3)
        .says("node-1 would lack");

    edited(rack, "apply --yes", |spec| drop(spec["files"].as_array_mut().unwrap().remove(2))).exits(0);
    assert_eq!(on("node-5", "cat /etc/motd"), "theirs");
}

fn a_bad_file_is_rolled_back_on_the_first_host(rack: &Rack) {
    let good = rack.lab.json("spec edge")["spec"].take();
    let failed = edited(rack, "apply --yes", |spec| spec["files"][0]["content"] = "kind: [".into());
    failed.exits(1).says("node-1 was rolled back, and is healthy again");
    for name in &NODES[..3] {
        assert_eq!(on(name, &format!("cat {ADMISSION}")), admission("baseline"), "{name}");
    }

    let drop_in = "/etc/systemd/system/containerd.service.d/broken.conf";
    let failed = edited(rack, "apply --yes", |spec| {
        *spec = good.clone();
        let content = "[Service]\nExecStartPre=/bin/false\n";
        let file = json!({"path": drop_in, "content": content, "roles": ["worker", "gpu"], "restarts": ["containerd"]});
        spec["files"].as_array_mut().unwrap().push(file);
    });
    failed.exits(1).says("containerd did not start with the new files");
    assert_eq!([has("node-4", drop_in), has("node-5", drop_in)], [false; 2]);
    on("node-4", "systemctl is-active containerd");
    // This unit starts, and cuts the host off from the others' etcd.
    let unit = "[Service]\\nType=oneshot\\nRemainAfterExit=yes\\nExecStart=-/bin/sh /etc/wall\\nExecStop=-/sbin/iptables -t raw -F\\n";
    for name in &NODES[..3] {
        on(name, &format!("printf '{unit}' >/etc/systemd/system/wall.service; systemctl start wall"));
    }
    let failed = edited(rack, "apply --yes --step-timeout 25", |spec| {
        *spec = good.clone();
        let content = "iptables -t raw -A PREROUTING -p tcp -m multiport --ports 2380 -j DROP\n";
        let file = json!({"path": "/etc/wall", "content": content, "roles": ["controlPlane"], "restarts": ["wall.service"]});
        spec["files"].as_array_mut().unwrap().push(file);
    });
    failed.exits(1).says("node-1 was rolled back");
    assert_eq!([has("node-1", "/etc/wall"), has("node-2", "/etc/wall")], [false; 2]);
    eventually("the good spec", || rack.run_file("apply --yes", &cluster("edge", good.clone())).succeeded());
    rack.has_nothing_to_do("apply edge --yes");
}

fn a_secret_that_a_service_quotes_is_masked(rack: &Rack) {
    let good = rack.lab.json("spec edge")["spec"].take();
    rack.lab.manage(r#"create secret generic bad --from-literal=file={"pin":"swordfish"}"#);
    let apply = |path: &str, role: &str, restarts: &str| {
        let failed = edited(rack, "apply --yes --verbose", |spec| {
            *spec = good.clone();
            let (files, secret) =
                (spec["files"].as_array_mut().unwrap(), json!({"name": "bad", "key": "file"}));
            files.retain(|file| file["path"] != path);
            files.push(json!({"path": path, "secret": secret, "roles": [role], "restarts": [restarts]}));
        });
        failed.exits(1)
    };
    // The API server quotes the whole of a configuration that has no kind.
    let quoted = r#"'Kind' is missing in '{\"(hidden)\"}'"#;
    let own = apply(ADMISSION, "controlPlane", "kube-apiserver").says(quoted);

    // This unit runs until it finds the file. Then it prints the file and ends.
    let unit =
        "[Service]\\nExecStart=/bin/sh -c \"sed s/^/read/ /etc/bad.json && sleep 1 || sleep infinity\"\\n";
    on("node-4", &format!("printf '{unit}' >/etc/systemd/system/reader.service; systemctl start reader"));
    let other = apply("/etc/bad.json", "worker", "reader.service").says(r#"read{"(hidden)"}"#);

    rack.lab.manage("delete secret bad");
    eventually("the good spec", || rack.run_file("apply --yes", &cluster("edge", good.clone())).succeeded());
    let log = rack.run("logs node-1 kube-apiserver --tail 5000").exits(0).says(quoted);
    let stored = rack.lab.manage("get quorateplans,quoratechunks,quorateclusters,events -o json");
    rack.run("doctor edge --bundle bundle.tar.gz").says("bundle.tar.gz");
    let bundle = unpacked(&rack.lab.path("bundle.tar.gz"));
    assert!(bundle.contains(quoted) && bundle.contains("authentication.yaml\nThis is left out"));
    assert!(!format!("{own:?}{other:?}{log:?}{stored:?}{bundle}").contains("swordfish"));
}

fn a_worker_changes_pools_and_the_proxy_its_mode(rack: &Rack) {
    rack.deploy("web", 1, Some("node-4"));
    let pod = || {
        rack.kubectl("get pods -l app=web -o jsonpath={.items[*].status.containerStatuses[0].containerID}")
            .stdout
    };
    let before = pod();
    let moved = edited(rack, "apply --yes", |spec| {
        spec["roles"]["pools"]["web"] = spec["roles"]["worker"].take();
        spec["roles"]["pools"]["web"]["kubelet"] = json!({"maxPods": 70});
        spec["kubeProxy"] = "nftables".into();
    });
    moved.exits(0).says("moves from worker");
    let moved = node(rack, "node-4");
    assert_eq!(moved["metadata"]["labels"]["quorate.dev/pool"], "web");
    assert_eq!((&moved["status"]["capacity"]["pods"], pod()), (&json!("70"), before));
    eventually("kube-proxy's table", || {
        host(&["run", "node-4", "nft list table ip kube-proxy | grep default/web"]).succeeded()
    });
    assert_eq!(rack.fetch("web", "web"), "node-4");
}

fn a_worker_and_a_member_move_to_new_addresses(rack: &Rack) {
    let readdress = |n: u8| rack.import(&format!("name,address\nnode-{n},192.0.2.2{n}\n"));
    // By itself, another address in the inventory moves nothing.
    readdress(2);
    rack.has_nothing_to_do("apply edge --yes");
    readdress(4);
    let writer = rack.patient_writer();
    for n in [2, 4] {
        let change =
            format!("ip address del 192.0.2.1{n}/24 dev eth0; ip address add 192.0.2.2{n}/24 dev eth0");
        on(
            &format!("node-{n}"),
            &format!("{change}; ip route replace default via 192.0.2.1 dev eth0 onlink"),
        );
    }
    rack.run("apply edge --yes").exits(0).says("moves from 192.0.2.12").says("moves from 192.0.2.14");
    writer.lost_nothing(&rack.lab);
    is_healthy(rack);
    let members = rack.run("status edge -o json").json()["etcd"]["members"].take();
    assert!(items(&members).iter().any(|member| member["address"] == "192.0.2.22"), "{members:#}");
    for n in [2, 4] {
        assert_eq!(
            node(rack, &format!("node-{n}"))["status"]["addresses"][0]["address"],
            format!("192.0.2.2{n}")
        );
    }
    // This goes through the kubelet's new certificate.
    assert_eq!(rack.fetch("web", "web"), "node-4");
}

fn a_standby_steps_in_with_the_policy_and_the_files(rack: &Rack) {
    host(&["off", "node-3"]).exits(0);
    rack.run("replace edge node-3 --yes").exits(0).says("✓ node-6: start kube-apiserver");
    let direct = |command: &str| rack.kubectl(&format!("--server=https://192.0.2.16:6443 {command}"));
    direct("create configmap audited --from-literal=a=in-the-log").exits(0);
    eventually("the audit log", || {
        host(&["run", "node-6", "grep -c in-the-log /var/log/kubernetes/audit.log"]).succeeded()
    });
    direct(&format!("run root --image={IMAGE} --privileged")).exits(1).says("PodSecurity \"baseline");
    on(
        "node-6",
        "grep -q certificateAuthority /etc/kubernetes/authentication.yaml; test -s /opt/vendor/keys/licence",
    );
    host(&["on", "node-3"]).exits(0);
}

#[test]
fn kube_proxy_is_left_out_added_and_removed() {
    let rack = Rack::new();
    boot_image("debian-13-installed", "node-1", &["192.0.2.11/24"]);
    rack.import("name,address\nnode-1,192.0.2.11\n");
    let apply = |mode: &str| {
        let spec = json!({
            "roles": {"controlPlane": {"active": 1}}, "network": {"podNetwork": "none"}, "kubeProxy": mode,
            "components": [{"name": "dns", "enabled": false}],
        });
        rack.run_file("apply --yes", &cluster("edge", spec)).exits(0)
    };
    let proxies = || {
        ["pgrep kube-proxy", "iptables-save | grep KUBE-SERVICES"]
            .map(|look| host(&["run", "node-1", look]).code == Some(0))
    };
    apply("none");
    assert_eq!(proxies(), [false; 2]);
    apply("iptables");
    eventually("its rules", || (proxies() == [true; 2]).then_some(()).ok_or_else(String::new));
    apply("none").says("no Service works unless");
    assert_eq!((proxies(), has("node-1", "/etc/kubernetes/kube-proxy.conf")), ([false; 2], false));
    rack.run("certs edge").exits(0);
}
