//! Extra flags on a built cluster: none hides its objects or voids its tokens unasked.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Built, Etcd, Lab, Load, Output, column, eventually};

const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

fn one_member() -> Built {
    let roles = json!({"controlPlane": {"active": 1, "standby": 0}, "worker": null});
    Built::new(Lab::sharing(Load::Heavy), Etcd::V3_4, json!({"roles": roles}))
}

fn admin(lab: &Built, arguments: &str) -> Output {
    lab.kubectl("admin", arguments, "")
}

fn set(lab: &Built, flags: Value) {
    lab.edit(json!({"extraFlags": {"kube-apiserver": flags}}));
}

/// Records flags as applied and run, as a release that let any flag through has left them.
fn record(lab: &Built, flags: Value) {
    set(lab, flags.clone());
    let status = json!({"provenFlags": null, "applied": {"spec": {"extraFlags": {"kube-apiserver": flags}}}});
    let patch = "patch quoratecluster edge --subresource=status --type=merge --patch-file /dev/stdin";
    lab.kubectl("lab/kubeconfig", patch, &json!({"status": status}).to_string()).exits(0);
}

fn token(lab: &Built) -> String {
    eventually("a token", || admin(lab, "create token default").succeeded()).stdout.trim().to_owned()
}

fn accepts(lab: &Built, token: &str) -> bool {
    let review =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    let answer = lab.kubectl("admin", "create -o json -f -", &review.to_string()).exits(0).json();
    answer["status"]["authenticated"] == true
}

#[track_caller]
fn is_put_back(lab: &Built, why: &str) {
    lab.run("apply edge --yes").exits(1).says(why).says("lab-01 was rolled back, and is healthy again");
}

#[test]
fn another_prefix_is_refused_is_put_back_and_can_be_left() {
    let lab = one_member();
    admin(&lab, "create namespace orders").exits(0);
    set(&lab, json!({"etcd-prefix": "/k8s"}));
    let before = lab.starts(&["lab-01"]);
    lab.run("apply edge --yes").exits(3).says("Remove extraFlags.kube-apiserver.etcd-prefix");
    assert_eq!(lab.restarted(&before), [""; 0]);

    record(&lab, json!({"etcd-prefix": "/k8s"}));
    is_put_back(&lab, "it serves other data than the cluster's");
    admin(&lab, "get namespace orders").exits(0);

    let path = lab.on("lab-01", "etc/quorate/services/kube-apiserver.json");
    let mut service: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    service["arguments"].as_array_mut().unwrap().push("--etcd-prefix=/k8s".into());
    fs::write(path, service.to_string()).unwrap();
    lab.run("lab fail lab-01").exits(0);
    lab.run("lab recover lab-01").exits(0);
    eventually("the objects to be hidden", || {
        let said = admin(&lab, "get namespace orders").stderr;
        said.contains("Forbidden").then_some(()).ok_or(said)
    });
    lab.await_healthy("edge");

    set(&lab, json!({"etcd-prefix": "/third"}));
    lab.run("apply edge --yes --confirm edge").exits(3).says("etcd-prefix back to \"/k8s\"");
    set(&lab, json!({"etcd-prefix": null}));
    lab.run("apply edge --yes").exits(3).says("--etcd-prefix hides the objects").says("--confirm edge");
    lab.run("apply edge --yes --confirm edge").exits(0);
    admin(&lab, "get namespace orders").exits(0);
    // What the other prefix holds is younger, so it is no way back.
    set(&lab, json!({"etcd-prefix": "/k8s"}));
    lab.run("apply edge --yes --confirm edge").exits(3);
}

#[test]
fn tokens_outlive_a_new_issuer_and_objects_keep_their_api() {
    let lab = one_member();
    let old = token(&lab);
    set(&lab, json!({"service-account-issuer": "https://new.example"}));
    let blockers = lab.run("plan edge -o json").exits(3).json()["blockers"].clone();
    let both = json!(["https://new.example", ISSUER]);
    assert_eq!(
        column(&blockers, "remedy"),
        [format!("Set extraFlags.kube-apiserver.service-account-issuer to {both}")]
    );
    record(&lab, json!({"service-account-issuer": "https://new.example"}));
    is_put_back(&lab, "it no longer accepts the service-account tokens that are in use");
    record(&lab, json!({"service-account-issuer": null}));

    let alpha = "internal.apiserver.k8s.io/v1alpha1";
    set(
        &lab,
        json!({
            "service-account-issuer": both,
            "runtime-config": [format!("{alpha}=true"), "api/ga=true"],
            "max-requests-inflight": 500,
            "goaway-chance": 0.001,
            "watch-cache": true,
        }),
    );
    lab.run("apply edge --yes").exits(0).says("--max-requests-inflight=500");
    let new = token(&lab);
    assert!(accepts(&lab, &old) && accepts(&lab, &new));
    lab.run("apply edge --yes").exits(0).says("Nothing to do");

    let object =
        json!({"apiVersion": alpha, "kind": "StorageVersion", "metadata": {"name": "a.b"}, "spec": {}});
    lab.kubectl("admin", "create -f -", &object.to_string()).exits(0);
    set(&lab, json!({"runtime-config": null}));
    is_put_back(&lab, "it no longer serves storageversions.internal.apiserver.k8s.io");
    lab.kubectl("admin", "delete -f -", &object.to_string()).exits(0);

    set(&lab, json!({"service-account-issuer": "https://new.example"}));
    lab.run("apply edge --yes").exits(3).says(&format!("voids the tokens issued by {ISSUER}"));
    lab.run("apply edge --yes --confirm edge").exits(0);
    assert!(!accepts(&lab, &old) && accepts(&lab, &new));
}
