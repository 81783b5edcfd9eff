//! What makes a built cluster safe by default, as its real programs show it.

use std::fs;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::bed::{IMAGE, Rack, boot_nodes, cluster, host, on};
use crate::oidc::{Provider, assert_only_health_is_open, who_is};
use crate::support::keys::Keys;
use crate::support::{eventually, items};

const PLANES: [&str; 3] = ["node-1", "node-2", "node-3"];

/// For the cluster `edge`, with three control planes and at least one worker.
pub fn are_in_force(rack: &Rack) {
    the_audit_log_has_deeds_and_no_secrets(rack);
    for name in PLANES {
        let log =
            on(name, "journalctl -q -o cat -u quorate-etcd | grep -F '\"initial-corrupt-check\"' | tail -1");
        let started: Value = serde_json::from_str(&log).unwrap();
        assert_eq!(started["initial-corrupt-check"], true, "{log}");
        assert!(
            started["compact-check-time-enabled"] == true || started["corrupt-check-time-interval"] != "0s",
            "{log}"
        );
        assert!(on(name, "systemctl show -P RequiresMountsFor quorate-etcd").contains("/var/lib/etcd"));
        on(
            name,
            "grep -qa kubelet-certificate-authority /proc/$(systemctl show -P MainPID quorate-kube-apiserver)/cmdline",
        );
    }
    for node in items(&rack.kubectl("get nodes -o json").exits(0).json()["items"]) {
        let name = node["metadata"]["name"].as_str().unwrap();
        let kib = |of: &str| {
            node["status"][of]["memory"].as_str().unwrap().trim_end_matches("Ki").parse::<u64>().unwrap()
        };
        let least = if PLANES.contains(&name) { 1024 } else { 256 };
        assert!(kib("capacity") - kib("allocatable") >= least << 10, "{}", node["status"]);
        assert_eq!(
            rack.kubectl(&format!("get --raw /api/v1/nodes/{name}/proxy/healthz")).exits(0).stdout,
            "ok"
        );
        assert!(
            on(name, "systemd-inhibit --list --mode=delay").contains("kubelet"),
            "{name} would not wait for its pods"
        );
        assert_eq!(on(name, "systemctl show -P LimitNOFILESoft containerd"), "1048576");
        // What a roll reads before it raises a reservation.
        let summary = rack
            .kubectl(&format!("get --raw /api/v1/nodes/{name}/proxy/stats/summary?only_cpu_and_memory=true"))
            .exits(0)
            .json();
        let pods = items(&summary["node"]["systemContainers"]).iter().find(|group| group["name"] == "pods");
        assert!(pods.is_some_and(|pods| pods["memory"]["workingSetBytes"].is_u64()), "{summary}");
        assert_eq!(on(name, "journalctl -q -u 'quorate-*' | grep 'unset environment variable' || true"), "");
    }

    // CoreDNS would not start on a Corefile that it cannot follow.
    let corefile = rack.kubectl("get configmap coredns -n kube-system -o jsonpath={.data.Corefile}").exits(0);
    corefile.says("pods insecure").says("lameduck").says(" loop").says("loadbalance").says("max_concurrent");
    let slices =
        rack.kubectl("get endpointslices -n kube-system -l kubernetes.io/service-name=kube-dns -o json");
    let ports = slices.exits(0).json()["items"][0]["ports"].clone();
    assert_eq!(items(&ports).iter().filter(|port| port["port"] == 53).count(), 2, "{ports}");
    eventually("one of the two DNS pods to be free to go", || {
        let budget = rack.kubectl("get pdb coredns -n kube-system -o jsonpath={.status}").exits(0).json();
        (budget["currentHealthy"] == 2 && budget["disruptionsAllowed"] == 1)
            .then_some(())
            .ok_or(budget.to_string())
    });
}

fn the_audit_log_has_deeds_and_no_secrets(rack: &Rack) {
    const SECRET: &str = "correct-horse-battery";
    for deed in [
        format!("create secret generic audited --from-literal=a={SECRET}"),
        format!("create configmap audited --from-literal=a={SECRET}"),
        "create role audited --verb=get --resource=pods".to_owned(),
        "create serviceaccount audited".to_owned(),
    ] {
        rack.kubectl(&deed).exits(0);
    }
    let token = rack.kubectl("create token audited").exits(0).stdout;
    rack.kubectl("delete secret,configmap,role,serviceaccount audited").exits(0);
    let log = PLANES.map(|name| on(name, "cat /var/log/kubernetes/audit.log")).join("\n");
    assert!(
        [SECRET, &BASE64_STANDARD.encode(SECRET), token.trim()].iter().all(|secret| !log.contains(secret))
    );
    // The last line of a log may be half written.
    let events = Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    let level = |resource: &str| {
        let is_it = |event: &&Value| {
            event["verb"] == "create"
                && event["objectRef"]["name"] == "audited"
                && event["objectRef"]["resource"] == resource
        };
        events.iter().find(is_it).map(|event| event["level"].as_str().unwrap())
    };
    assert_eq!(["secrets", "configmaps", "roles"].map(level), ["Metadata", "Metadata", "Request"].map(Some));
    let is_noise = |event: &&Value| {
        event["requestURI"] == "/readyz"
            || (event["objectRef"]["resource"] == "leases" && event["verb"] == "update")
    };
    assert_eq!(events.iter().find(is_noise), None);
}

/// Files a request as a node, for the address of the API.
fn ask_for_anothers_address(rack: &Rack, node: &str) {
    let mut params = CertificateParams::new([node, "192.0.2.100"].map(str::to_owned)).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let request = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let object = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "wrong"},
        "spec": {"request": BASE64_STANDARD.encode(request), "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"]},
    });
    let create = &format!("create --validate=false --as=system:node:{node} --as-group=system:nodes -f -");
    rack.lab.kubectl("admin", create, &object.to_string()).exits(0);
}

/// The serving certificate of the last node has expired, for want of an engine.
pub fn kubelets_rotate_with_an_engine(rack: &Rack) {
    let node = &rack.ready_nodes().pop().unwrap();
    let (pki, aside) = (rack.dir().join(node).join("kubelet/pki"), rack.lab.path("serving"));
    fs::create_dir(&aside).unwrap();
    fs::copy(pki.join("kubelet-server.crt"), aside.join("kubelet-server.crt")).unwrap();
    assert_eq!(Keys::of(&rack.lab, "edge.keys").shorten(&aside, -1), 1);
    for file in ["kubelet-server.crt", "kubelet-server.key"] {
        fs::copy(aside.join(file), pki.join(file)).unwrap();
    }
    on(node, "systemctl restart quorate-kubelet");
    let serving = "get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving --no-headers";
    eventually("the kubelet to ask", || {
        let requests = rack.kubectl(serving).exits(0).stdout;
        requests.contains("Pending").then_some(()).ok_or(requests)
    });
    let reaches_it = || rack.kubectl(&format!("get --raw /api/v1/nodes/{node}/proxy/healthz"));
    reaches_it().exits(1);
    rack.run("doctor edge").exits(1).says(&format!("{node}'s kubelet/pki/kubelet-server.crt"));

    ask_for_anothers_address(rack, node);
    let engine = rack.start("run");
    eventually("the kubelet to serve again", || reaches_it().succeeded());
    drop(engine);
    rack.kubectl("get csr wrong").exits(0).says("Pending");
    rack.run("certs edge").exits(0).says("kubelet-server-current.pem");

    rack.run("apply edge --yes").exits(0).says("kubelet-server.crt has changed since it was issued");
    reaches_it().exits(0);
    rack.kubectl("delete csr wrong").exits(0);
}

#[test]
fn one_host_with_extra_flags_stays_closed_and_lets_its_pods_end_as_it_shuts_down() {
    let (rack, provider) = (Rack::new(), Provider::start());
    boot_nodes(&[1]);
    rack.import("name,address\nnode-1,192.0.2.11\n");
    let put =
        |file: &str, text: &str| fs::write(rack.dir().join("node-1/root/etc").join(file), text).unwrap();
    let with = |flags: Value| {
        let (roles, endpoint) =
            (json!({"controlPlane": {"active": 1}}), json!({"virtualAddress": "192.0.2.100"}));
        cluster(
            "edge",
            json!({"roles": roles, "endpoint": endpoint, "extraFlags": {"kube-apiserver": flags}}),
        )
    };
    put("oidc.crt", &provider.authority);
    let flags = json!({
        "oidc-issuer-url": provider.url, "oidc-client-id": "k", "oidc-ca-file": "/etc/oidc.crt",
        "oidc-groups-claim": "teams", "oidc-groups-prefix": "id:", "oidc-required-claim": "team=ops",
        "enable-admission-plugins": "DenyServiceExternalIPs",
    });
    rack.run_file("bootstrap --yes", &with(flags)).exits(0);
    rack.save_kubeconfig("edge");
    assert_only_health_is_open();
    let user = eventually("a login", || who_is(&provider.token("ops")));
    assert_eq!(
        (&user["username"], &user["groups"][0]),
        (&json!(format!("{}#ann", provider.url)), &json!("id:ops"))
    );
    assert!(who_is(&provider.token("sales")).unwrap_err().contains("Unauthorized"));
    // The Node authorizer allows this, and only NodeRestriction does not.
    rack.kubectl("label node node-1 node-restriction.kubernetes.io/a=b --as=system:node:node-1 --as-group=system:nodes")
        .exits(1)
        .says("is not allowed to modify labels");
    rack.has_nothing_to_do("apply edge");

    let own = with(json!({"authentication-config": "/etc/own.yaml"}));
    rack.run_file("apply --yes", &own).exits(3).says("node-1 would lack /etc/own.yaml");
    let issuer = json!({"url": provider.url, "audiences": ["k"], "certificateAuthority": provider.authority});
    let jwt = json!([{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": "own:"}}}]);
    put(
        "own.yaml",
        &format!(
            "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthenticationConfiguration\njwt: {jwt}\n"
        ),
    );
    rack.run_file("apply --yes", &own).exits(3).says("--oidc-issuer-url can void the logins");
    rack.run_file("apply --yes --confirm edge", &own).exits(0);
    assert_eq!(eventually("a login", || who_is(&provider.token("sales")))["username"], "own:ann");
    assert_only_health_is_open();

    kubelets_rotate_with_an_engine(&rack);

    // It takes longer than the five seconds that logind allows by default.
    let script = "trap 'busybox sleep 8; echo ended >/out/pod; exit' TERM; echo runs >/out/pod; while :; do busybox sleep 1; done";
    let container = json!({"name": "slow", "image": IMAGE, "args": ["sh", "-c", script], "volumeMounts": [{"name": "out", "mountPath": "/out"}]});
    let spec = json!({"containers": [container], "volumes": [{"name": "out", "hostPath": {"path": "/srv"}}]});
    rack.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "slow"}, "spec": spec}));
    let said =
        || fs::read_to_string(rack.dir().join("node-1/root/srv/pod")).map_err(|error| error.to_string());
    eventually("the pod to run", said);
    on("node-1", "systemctl poweroff");
    eventually("the host to be off", || {
        host(&["run", "node-1", "true"]).succeeded().err().ok_or_else(String::new)
    });
    assert_eq!(said().unwrap(), "ended\n");
}
