//! What is said of a spec that is wrong.

use serde_json::{Value, json};

use crate::manifests::release::merge;

#[test]
fn mistakes_in_pools_files_and_settings_are_named() {
    let file = |more: Value| {
        let mut file = json!({"path": "/etc/a", "content": ""});
        merge(&mut file, &more);
        json!({"files": [file]})
    };
    let pool = |pool: Value| json!({"roles": {"pools": {"gpu": pool}}});
    let oidc = json!({"issuer": "https://id.example", "clientId": "k"});
    for (fields, said) in [
        (json!({"roles": {"pools": {"worker": {}}}}), "pools.worker: is the name of a role"),
        (json!({"roles": {"pools": {"GPU": {}}}}), "is not a valid name"),
        (
            json!({"roles": {"pools": {"a": {"active": 1, "hosts": ["h"]}, "b": {"active": 1, "hosts": ["h"]}}}}),
            "too",
        ),
        (pool(json!({"schedulable": true})), "unknown field"),
        (pool(json!({"nodeLabels": {"quorate.dev/pool": "x"}})), "cannot be overridden"),
        (pool(json!({"nodeLabels": {"gpu": true}})), "put it in quotes"),
        (pool(json!({"taints": [{"key": "a"}]})), "effect: required"),
        (pool(json!({"taints": [{"key": "a", "effect": "NoShedule"}]})), "is not NoSchedule"),
        (pool(json!({"kubelet": {"maxpods": 5}})), "did you mean \"maxPods\""),
        (json!({"kubelet": {"maxPods": "5"}}), "expected a number"),
        (json!({"kubelet": {"systemReserved": {"cpu": 1}}}), "put it in quotes"),
        (json!({"kubelet": {"authentication": {}}}), "cannot be overridden"),
        (json!({"kubeProxy": "none"}), "needs network.podNetwork: none"),
        (
            json!({"audit": {"policy": {"rules": [{"level": "Request", "resouces": []}]}}}),
            "did you mean \"resources\"",
        ),
        (json!({"audit": {"policy": {}}}), "rules: required"),
        (json!({"oidc": {"issuer": "http://id.example", "clientId": "k"}}), "an https URL"),
        (json!({"oidc": oidc, "extraFlags": {"kube-apiserver": {"oidc_client_id": "x"}}}), "beside oidc"),
        (file(json!({"path": "/etc/kubernetes/pki/ca.key"})), "is Quorate's own"),
        (file(json!({"path": "/etc/kubernetes/pki"})), "is Quorate's own"),
        (file(json!({"path": "/etc/x/../quorate/services/etcd.json"})), "with no '..'"),
        (file(json!({"path": "/etc/systemd/system/quorate-etcd.service.d/a.conf"})), "is Quorate's own"),
        (file(json!({"path": "/host.json"})), "is no place"),
        (file(json!({"content": "-----BEGIN EC PRIVATE KEY-----"})), "has a private key"),
        (file(json!({"secret": {"name": "a", "key": "b"}})), "give one of"),
        (file(json!({"content": null, "source": "/etc/shadow"})), "an engine reads no files"),
        (file(json!({"mode": 644})), "put it in quotes"),
        (file(json!({"mode": "4755"})), "is not a mode"),
        (file(json!({"roles": ["worker"]})), "roles and pools: controlPlane"),
        (file(json!({"restarts": ["apiserver"]})), "kube-apiserver"),
        (file(json!({"restarts": ["quorate-etcd.service"]})), "another unit"),
        (
            json!({"files": [{"path": "/etc/a", "content": ""}, {"path": "/etc/a/b", "content": ""}]}),
            "clashes",
        ),
    ] {
        let mut spec = json!({"roles": {"controlPlane": {"active": 1}}});
        merge(&mut spec, &fields);
        let mistakes = crate::spec::parse(&json!({"spec": spec})).unwrap_err();
        assert!(matches!(&mistakes[..], [only] if only.to_string().contains(said)), "{fields}: {mistakes:?}");
    }
}
