//! The spec's files and audit policy on lab hosts, which keep them in their own folders.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::keys::unpacked;
use crate::support::{Lab, Load, eventually, spec};

const TOKENS: &str = "/etc/kubernetes/tokens.csv";

fn with(edit: impl FnOnce(&mut Value)) -> Value {
    let mut file = spec("edge", 1);
    let spec = &mut file["spec"];
    spec["roles"]["controlPlane"]["standby"] = 1.into();
    spec["audit"] = json!({"policy": {"rules": [{"level": "Metadata", "users": ["ann"]}]}});
    spec["extraFlags"] = json!({"kube-apiserver": {"token-auth-file": TOKENS}});
    spec["files"] = json!([
        {"path": TOKENS, "secret": {"name": "tokens", "key": "csv"}},
        {"path": "/opt/tools/hello", "source": "hello.sh", "mode": "0755", "restarts": ["cron.service"]},
    ]);
    edit(spec);
    file
}

fn set_token(lab: &Lab, token: &str) {
    lab.manage("delete secret tokens --ignore-not-found");
    lab.manage(&format!("create secret generic tokens --from-literal=csv={token},ann,1"));
}

#[test]
fn files_stay_in_a_lab_hosts_folder_and_their_secrets_out_of_plans() {
    let lab = Lab::sharing(Load::Heavy);
    let apply = |edit: fn(&mut Value)| lab.run_file("apply --yes", &with(edit));
    apply(|_| {}).exits(2).says("spec.files[1].source: ./hello.sh cannot be read");
    fs::write(lab.path("hello.sh"), "#!/bin/sh\necho 'hello'\n").unwrap();
    apply(|_| {}).exits(3).says("the Secret tokens, which does not exist");
    set_token(&lab, "first-token");
    apply(|spec| spec["files"][0]["path"] = "/etc/elsewhere".into())
        .exits(3)
        .says("would lack /etc/kubernetes/tokens.csv");
    apply(|spec| spec["extraFlags"]["kube-apiserver"]["audit-webhook-config-file"] = TOKENS.into())
        .exits(3)
        .says("could run a command on this machine");
    apply(|_| {}).exits(0);

    let (member, standby) =
        (lab.labelled("quorate.dev/role,!quorate.dev/standby"), lab.labelled("quorate.dev/standby"));
    let on = |host: &str, path: &str| lab.path(&format!("lab/hosts/{host}{path}"));
    assert_eq!(fs::metadata(on(&standby, "/opt/tools/hello")).unwrap().permissions().mode() & 0o777, 0o644);
    fs::write(lab.path("admin"), lab.run("kubeconfig edge").exits(0).stdout).unwrap();
    let logs_in = |token: &str| {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let reply =
            lab.kubectl("admin", "create --validate=false -o json -f -", &review.to_string()).exits(0);
        reply.json()["status"]["authenticated"] == true
    };
    assert!(logs_in("first-token"));
    lab.kubectl("admin", "config unset users", "").exits(0);
    lab.kubectl("admin", "--token first-token get --raw /version", "").exits(0);
    eventually("the audit log", || {
        let log = fs::read_to_string(on(&member, "/var/log/kubernetes/audit.log")).unwrap();
        (!log.is_empty() && log.lines().all(|line| line.contains("\"ann\""))).then_some(()).ok_or(log)
    });
    fs::write(lab.path("admin"), lab.run("kubeconfig edge").exits(0).stdout).unwrap();

    // An approval is for the Secret as it was.
    set_token(&lab, "second-token");
    let proposed = lab.propose("apply edge");
    set_token(&lab, "third-token");
    lab.run(&format!("approve {proposed}")).exits(3).says("a Secret that a file comes from has changed");
    let applied = lab.run("apply edge --yes --verbose").exits(0).says("this restarts kube-apiserver");
    assert_eq!(["first-token", "third-token"].map(logs_in), [false, true]);
    assert_eq!(fs::read_to_string(on(&standby, TOKENS)).unwrap(), "third-token,ann,1");
    let stored = lab.manage("get quorateplans,quoratechunks,quorateclusters -o json");
    assert!(!format!("{applied:?}{stored:?}").contains("-token,"));

    a_secret_that_a_service_quotes_is_masked(&lab, &member);

    apply(|spec| spec["files"][0]["secret"] = json!({"name": "edge.keys", "key": "ca.key"}))
        .exits(3)
        .says("belongs to Quorate");
    fs::create_dir_all(on(&member, "/srv/data")).unwrap();
    apply(|spec| {
        spec["files"][1] = json!({"path": "/srv/data", "content": "", "restarts": ["kube-scheduler"]})
    })
    .exits(1)
    .says("/srv/data is a folder");
    assert!(
        on(&member, "/srv/data").is_dir() && !on(&member, "/etc/kubernetes/previous/kube-scheduler").exists()
    );
    apply(|spec| drop(spec["files"].as_array_mut().unwrap().pop())).exits(0).says("it is removed");
    assert!(!on(&member, "/opt/tools").exists() && !on(&standby, "/opt/tools").exists());
    lab.run("apply edge --yes").exits(0).says("Nothing to do");
    lab.run("destroy edge --yes --confirm edge").exits(0);
    assert!(!on(&member, TOKENS).exists() && !on(&standby, TOKENS).exists());
    // Nothing could mask the old log any more.
    let left = ["/var/lib/quorate/secret-words", "/var/log/kube-apiserver.log"].map(|path| on(&member, path));
    assert!(!left.iter().any(|path| path.exists()));
}

/// The API server quotes a level of auditing that it does not know.
fn a_secret_that_a_service_quotes_is_masked(lab: &Lab, member: &str) {
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "swordfish"}]});
    lab.manage(&format!("create secret generic bad --from-literal=file={policy}"));
    let file = with(|spec| {
        let entry = json!({"path": "/etc/audit.json", "secret": {"name": "bad", "key": "file"}});
        spec["files"].as_array_mut().unwrap().push(entry);
        spec["extraFlags"]["kube-apiserver"]["audit-policy-file"] = "/etc/audit.json".into();
        spec.as_object_mut().unwrap().remove("audit");
    });
    let failed = lab.run_file("apply --yes --verbose", &file).exits(1).says("was rolled back");
    let written = fs::read_to_string(lab.path(&format!("lab/hosts/{member}/var/log/kube-apiserver.log")));
    assert!(written.unwrap().contains("swordfish"));

    // The log is still masked when neither the host nor the API has the content any more.
    lab.manage("delete secret bad");
    eventually("the good spec", || lab.run_file("apply --yes", &with(|_| {})).succeeded());
    let stored = lab.manage("get quorateplans,quoratechunks,quorateclusters,events -o json");
    let log = lab.run(&format!("logs {member} kube-apiserver --tail 5000")).exits(0);
    lab.run("doctor edge --bundle bundle.tar.gz").says("bundle.tar.gz");
    let bundle = unpacked(&lab.path("bundle.tar.gz"));
    assert!(bundle.contains(r#""fingerprint": "(hidden)""#));
    for shown in [format!("{failed:?}"), format!("{stored:?}"), log.stdout, bundle] {
        assert!(shown.contains("Unsupported value") && !shown.contains("swordfish"), "{shown}");
    }
}
