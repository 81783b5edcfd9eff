//! Scenario 16, in which certificates lapse, and the search for secrets in all that Quorate shows.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::keys::{Keys, assert_holds_none, secrets_in, unpacked};
use crate::support::runbook::Runbook;
use crate::support::{Built, ESC, Etcd, Lab, Load, Terminal, column, eventually, get, items};

const VOTERS: [&str; 3] = ["lab-01", "lab-02", "lab-03"];

/// The certificates that are in this state, as `HOST FILE`.
fn that_are(lab: &Built, state: &str) -> Vec<String> {
    let listed = lab.run("certs edge -o json").json();
    let found = items(&listed["certificates"]).iter().filter(|seen| seen["state"] == state);
    found
        .map(|seen| format!("{} {}", seen["host"].as_str().unwrap_or("-"), seen["file"].as_str().unwrap()))
        .collect()
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn certificates_that_lapse_are_warned_of_and_renewed_and_no_secret_is_ever_shown() {
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, json!({}));
    lab.kubectl("admin", "create secret generic kept --from-literal=word=a-workloads-own-secret", "")
        .exits(0);
    assert_eq!(that_are(&lab, "valid").len(), 3 + 3 * 13);
    a_file_that_is_replaced_without_a_restart_shows(&lab);
    let proposal = the_engine_warns_early(&lab);
    lab.run(&format!("reject {proposal}")).exits(0);
    renewal_works_with_the_api_down(&lab);
    people_get_credentials_that_end(&lab);
    nothing_shows_a_secret(&lab);
}

fn a_file_that_is_replaced_without_a_restart_shows(lab: &Built) {
    // With no key to match, the controllers go on serving the old one.
    for file in ["pki/controllers.crt", "scheduler.conf"] {
        let path = |host| lab.on(host, &format!("etc/kubernetes/{file}"));
        fs::copy(path("lab-02"), path("lab-01")).unwrap();
    }
    lab.run("certs edge")
        .exits(1)
        .says("the service presents a different one")
        .says("Next: quorate certs renew edge");
    assert_eq!(that_are(lab, "differs"), ["fleet/lab-01 etc/kubernetes/pki/controllers.crt"; 2]);
    assert_eq!(that_are(lab, "edited"), ["fleet/lab-01 etc/kubernetes/scheduler.conf"]);
    let before = lab.starts(&VOTERS);
    lab.run("apply edge --yes").exits(0).says("scheduler.conf has changed since it was issued");
    assert_eq!(lab.restarted(&before), ["lab-01/kube-controller-manager", "lab-01/kube-scheduler"]);
    lab.run("certs edge").exits(0);
}

fn shorten(lab: &Built, seconds: i64) {
    let keys = Keys::of(lab, "edge.keys");
    VOTERS.iter().for_each(|host| assert_eq!(keys.shorten(&lab.on(host, "etc/kubernetes"), seconds), 12));
}

/// Gives the plan that it proposes.
fn the_engine_warns_early(lab: &Built) -> String {
    shorten(lab, 20 * 86_400 + 3600);
    // An hour passes.
    lab.manage(r#"patch quoratecluster edge --subresource=status --type=merge -p {"status":{"certificates":{"checkedAt":"2020-01-01T00:00:00Z"}}}"#);
    let mut engine = lab.start("run --listen 127.0.0.1:0");
    let address = engine.says("/metrics are on http://");
    assert!(engine.says("waits for approval, as ").ends_with("expires in 20d"));
    assert!(
        get(&address, "/metrics")
            .contains("quorate_cluster_certificates_due{namespace=\"fleet\",cluster=\"edge\"} 1\n")
    );
    engine.signal(Signal::TERM);
    engine.finish().exits(0);
    let mut console = Terminal::run(&lab.command("--read-only"));
    console.shows("! certs 20d").press(":certs\r").line_with(&["HOST", "LEFT", "STATE"]);
    console.line_with(&["lab-01", "kube-scheduler's certificate"]);
    console.line_with(&["lab-01", "pki/etcd/server.crt"]).press(ESC);
    console
        .press(":doctor\r")
        .shows("due for renewal")
        .press(ESC)
        .press(":renew\r")
        .shows("Plan to renew the certificates");
    console.press("\x03").ends(0);
    lab.waiting("renew")
}

fn renewal_works_with_the_api_down(lab: &Built) {
    shorten(lab, 3);
    eventually("every certificate to lapse", || {
        Some(that_are(lab, "expired").len()).filter(|count| *count == 3 * 13).ok_or_else(String::new)
    });
    // Connections that are open outlive their certificates, and a restart ends them.
    for host in VOTERS {
        lab.run(&format!("lab fail {host}")).exits(0);
        lab.run(&format!("lab recover {host}")).exits(0);
    }
    lab.kubectl("admin", "get secret kept", "").exits(1);
    eventually("the cause to show", || {
        let status = lab.run("status edge -o json").exits(1).json();
        (status["next"] == "quorate certs renew edge -n fleet")
            .then_some(())
            .ok_or_else(|| status.to_string())
    });
    lab.run("etcd recover edge --yes --confirm edge").exits(3).says("Run `quorate certs renew edge`");
    let findings = lab.run("doctor edge -o json").exits(1).json()["findings"].clone();
    assert!(findings[0]["detail"].as_str().unwrap().starts_with("EXPIRED"), "{findings:#}");
    assert!(
        column(&findings, "remedy").iter().all(|remedy| !remedy.is_empty() && !remedy.contains("recover"))
    );

    let before = lab.starts(&VOTERS);
    let mut book = Runbook::open("Expired certificates", |command| lab.run(command));
    let renewal = book.run("quorate certs renew NAME", &[], "--valid-for 90d --yes -o json").exits(0).json();
    book.was_followed();
    assert_eq!(lab.restarted(&before).len(), 9, "all but etcd");
    let restarts = items(&renewal["journal"]).iter().filter(|entry| {
        entry["step"].as_str().is_some_and(|step| step.starts_with("roll-")) && entry["event"] != "waiting"
    });
    assert_eq!(column(&restarts.cloned().collect(), "event"), ["started", "done"].repeat(9), "one at a time");
    lab.has_members("edge", &VOTERS);
    lab.kubectl("admin", "get secret kept", "").exits(0);
    lab.run("certs edge").exits(0).says("(89d)");
    lab.run("status edge").exits(0).says("expires in 89d");
    lab.run("apply edge --yes").exits(0).says("Nothing to do");
}

fn people_get_credentials_that_end(lab: &Built) {
    let save = |flags: &str| {
        fs::write(lab.path("ann"), lab.run(&format!("kubeconfig edge {flags}")).exits(0).stdout).unwrap()
    };
    save("--user ann --group oncall --ttl 8h");
    let who = lab.kubectl("ann", "auth whoami -o json", "").exits(0).json()["status"]["userInfo"].clone();
    assert_eq!((&who["username"], &who["groups"][0]), (&json!("ann"), &json!("oncall")));
    lab.kubectl("ann", "get secrets", "").exits(1).says("orbidden");
    save("--user ann --ttl 1s");
    eventually("it to end", || {
        let asked = lab.kubectl("ann", "auth whoami", "");
        asked.stderr.contains("Unauthorized").then_some(()).ok_or(asked.stderr)
    });
    lab.run("kubeconfig edge --user ann --group system:masters").exits(2).says("Kubernetes' own");
    lab.run("kubeconfig edge --group oncall").exits(2).says("--user");
}

fn nothing_shows_a_secret(lab: &Built) {
    let keys = Keys::of(lab, "edge.keys").0;
    let founding: Value =
        serde_json::from_str(Keys::of(lab, "edge.founding").0.values().next().unwrap()).unwrap();
    let mut secrets = vec![keys["encryption.key"].clone(), founding["token"].as_str().unwrap().to_owned()];
    secrets.extend(["a-workloads-own-secret".to_owned(), Keys::of(lab, "lab-01-bmc").0["password"].clone()]);
    secrets.extend(keys.values().flat_map(|entry| secrets_in(entry)));
    let on_hosts = lab.files().into_iter().filter(|path| path.to_string_lossy().contains("/etc/kubernetes/"));
    secrets.extend(on_hosts.flat_map(|path| secrets_in(&fs::read_to_string(path).unwrap())));
    assert!(secrets.len() > 100);
    // A program may print anything.
    let log = lab.on("lab-01", "var/log/kube-scheduler.log");
    let careless = format!("careless: {} {}\n", keys["encryption.key"], keys["ca.key"]);
    std::io::Write::write_all(&mut fs::File::options().append(true).open(log).unwrap(), careless.as_bytes())
        .unwrap();

    lab.run("etcd backup edge --yes").exits(0);
    lab.run("doctor edge --bundle help.tar.gz").exits(0).says("✓ etcd").says("✓ backups");
    lab.run("doctor edge --bundle help.tar.gz").exits(2).says("replaces nothing");
    let bundle = unpacked(&lab.path("help.tar.gz"));
    for part in [
        "hosts/lab-03/logs/etcd.log",
        "initial-cluster-token",
        "careless: (hidden)",
        "\"journal\"",
        "BareMetalHost",
    ] {
        assert!(bundle.contains(part), "the bundle lacks {part}");
    }
    assert_holds_none("the bundle", &bundle, &secrets);
    let stored = lab.manage("get quorateclusters,quorateplans,quoratechunks,bmh,events -o json").stdout;
    assert_holds_none("the API", &stored, &secrets);

    lab.edit(json!({"extraFlags": {"etcd": {"snapshot-count": "5000"}}}));
    let plans = lab.json("plans")["plans"].clone();
    let first =
        items(&plans).iter().find(|plan| plan["intent"] == "bootstrap").unwrap()["name"].as_str().unwrap();
    let commands = [
        "status edge",
        "certs edge",
        "doctor edge",
        "hosts",
        "plan edge",
        "etcd members edge",
        "components edge",
    ];
    let commands =
        commands.map(str::to_owned).into_iter().chain([format!("plans {first} --step etcd/lab-01")]);
    for command in commands.chain(column(&plans, "name").into_iter().map(|plan| format!("plans {plan}"))) {
        for format in ["text", "json"] {
            let said = lab.run(&format!("{command} -o {format}")).exits(0);
            assert_holds_none(&command, &(said.stdout + &said.stderr), &secrets);
        }
    }
}
