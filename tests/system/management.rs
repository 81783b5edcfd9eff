//! The embedded management API: its life, the team that it serves, and moving state into and out of it.

use std::ffi::OsStr;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::keys::Keys;
use crate::support::{Lab, Load, Output, Terminal, Turn, column, eventually, get, items, spec};

const PASSPHRASE: &str = "correct horse battery";
const ONE_COPY: &str = "only full copy";

fn with_passphrase(lab: &Lab, arguments: &str, passphrase: impl AsRef<OsStr>) -> Output {
    let mut command = lab.command(arguments);
    command.env("QUORATE_PASSPHRASE", passphrase);
    Output::of(command, "")
}

fn embedded(lab: &Lab, arguments: &str) -> Output {
    lab.kubectl("embedded/kubeconfig", arguments, "").exits(0)
}

/// As if more than half their life had passed.
fn age_certificates(home: &Lab) {
    let keys = Keys(serde_json::from_slice(&fs::read(home.path("embedded/keys.json")).unwrap()).unwrap());
    assert!(keys.shorten(&home.path("embedded/management/etc/kubernetes"), 86_400) > 0);
}

#[test]
fn the_embedded_api_lasts_and_serves_a_team() {
    let (home, other) = (Lab::home(Some(Turn::take(Load::Light))), Lab::home(None));
    home.run("hosts").exits(2).says("quorate init --embedded");
    Terminal::run(&home.command("")).shows("quorate init --embedded").shows("[y/N]").press("n\r").ends(3);
    home.run("access add ann --role viewer").exits(3).says("there is no embedded API");
    home.run("init --embedded --listen 0.0.0.0").exits(2).says("people will connect to");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    home.run(&format!("init --embedded --listen 127.0.0.1:{port}")).exits(2).says("nothing can listen");
    drop(taken);

    assert_eq!(home.json("init --embedded")["embedded"], "running");
    fs::write(home.path("hosts.csv"), "name,address\nfirst,127.0.9.1\n").unwrap();
    home.run("hosts import hosts.csv --yes").exits(0);

    assert_eq!(home.json("embedded stop")["embedded"], "stopped");
    home.run("hosts --read-only").exits(1).says("read-only mode starts nothing");
    assert_eq!(home.json("embedded status")["embedded"], "stopped");
    assert!(home.processes("embedded/").is_empty());

    // Two commands at once both find it stopped, and with certificates that are due.
    let certificate =
        || fs::read(home.path("embedded/management/etc/kubernetes/pki/etcd/server.crt")).unwrap();
    age_certificates(&home);
    let old = certificate();
    for command in [home.start("hosts", ""), home.start("hosts", "")] {
        command.finish().exits(0).says("first");
    }
    assert_ne!(certificate(), old);
    // An engine that runs on and on renews them too, and its own login with them.
    let mut engine = home.start("run --listen 127.0.0.1:0", "");
    let address = engine.says("/metrics are on http://");
    engine.says("Serving");
    let login = fs::read(home.path("embedded/kubeconfig")).unwrap();
    age_certificates(&home);
    engine.says("starting the management API");
    eventually("it to serve again", || {
        Some(get(&address, "/metrics")).filter(|all| all.contains("quorate_api_up 1")).ok_or_else(String::new)
    });
    assert_ne!(fs::read(home.path("embedded/kubeconfig")).unwrap(), login);
    drop(engine);
    let state: Value =
        serde_json::from_slice(&fs::read(home.path("embedded/embedded.json")).unwrap()).unwrap();
    Terminal::run(&home.command("")).shows("embedded › default").shows("first").press("q").ends(0);

    let (listen, inner) = (format!("127.0.0.1:{port}"), state["address"].as_str().unwrap());
    assert_eq!(
        home.json(&format!("init --embedded --listen {listen}"))["server"],
        format!("https://{listen}")
    );
    assert!(TcpStream::connect((inner, 6443)).is_err() && TcpStream::connect((inner, 2379)).is_ok());
    let etcd = fs::read_to_string(home.path("embedded/management/etc/quorate/services/etcd.json")).unwrap();
    assert!(etcd.contains(&format!("--listen-client-urls=https://{inner}:2379\"")), "{etcd}");

    let add = |file: &str, arguments: &str| {
        fs::write(other.path(file), home.run(&format!("access add {arguments}")).exits(0).stdout).unwrap();
        eventually("the role to take effect", || {
            other.run(&format!("hosts --kubeconfig {file}")).succeeded()
        });
    };
    let import = |file: &str| other.run(&format!("hosts import more.csv --yes --kubeconfig {file}"));
    fs::write(other.path("more.csv"), "name,address\nsecond,127.0.9.2\n").unwrap();
    add("lost", "ann --role viewer");
    import("lost").exits(3).says("you may not create");
    other.run("hosts -A --kubeconfig lost").exits(3).says("\"ann\"");
    add("bob", "bob --role approver -A");
    other.run("hosts -A --kubeconfig bob").exits(0).says("first");
    add("promoted", "ann --role operator");
    eventually("the new role", || import("lost").succeeded());
    assert_eq!(
        home.json("access list")["access"],
        json!([{"user": "ann", "role": "operator", "namespace": "default"}, {"user": "bob", "role": "approver", "namespace": null}])
    );
    for name in ["admin", "system:masters", "../x"] {
        home.run(&format!("access add {name} --role viewer")).exits(2);
    }
    home.run("access add eve --role viewer -n nowhere").exits(2).says("does not exist");
    home.run("access list --context other").exits(2).says("only for this machine's embedded API");

    // The same name, let in again, does not revive a kubeconfig that was lost.
    home.run("access remove ann").exits(0).says("any copy that they took");
    home.run("access remove ann").exits(2).says("has no access");
    add("new", "ann --role viewer");
    other.run("hosts --kubeconfig lost").exits(3);
    manage_from_the_console(&home);
}

fn manage_from_the_console(home: &Lab) {
    let mut console = Terminal::run(&home.command(""));
    console.shows("second").press(":access add cy --role viewer --to hosts.csv\r").shows("replaces nothing");
    assert!(fs::read_to_string(home.path("hosts.csv")).unwrap().starts_with("name,"));
    assert!(!home.run("access list").exits(0).stdout.contains("cy"));
    console.press(":access add cy --role viewer\r").shows("cy has the role viewer in namespace default");
    assert!(!console.screen().contains("client-key"));
    assert_eq!(home.path("cy.kubeconfig").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    eventually("the role to take effect", || home.run("hosts --kubeconfig cy.kubeconfig").succeeded());
    console.press("q:access\r").line_with(&["cy", "viewer", "default"]).line_with(&["bob", "(all)"]);
    console.press("q:access remove cy\r").shows("cy has no access now");
    eventually("the role to lapse", || {
        let tried = home.run("hosts --kubeconfig cy.kubeconfig");
        (tried.code == Some(3)).then_some(()).ok_or(tried.stderr)
    });

    let typed = format!("{PASSPHRASE}\r");
    console.press("q:state export 'my state'\r").shows("Passphrase:").press(PASSPHRASE);
    console.shows(&format!("Passphrase: {}", "*".repeat(PASSPHRASE.len())));
    console.press("\r").shows("Once more:").press(&typed).shows("Exported 2 hosts");
    fs::rename(home.path("my state"), home.path("saved")).unwrap();
    with_passphrase(home, "state import saved", PASSPHRASE).exits(0).says("Nothing to do");
    console.press("qq").ends(0);

    home.put_programs_to_bundle();
    let mut offline = Terminal::run(&home.command("--hosts hosts.csv --binaries programs"));
    offline.shows("saved, not live").press(":bundle site.tar\r").shows("Wrote site.tar").shows("/kubelet");
    let mut archive = tar::Archive::new(fs::File::open(home.path("site.tar")).unwrap());
    assert!(archive.entries().unwrap().any(|entry| entry.unwrap().path().unwrap().ends_with("kubelet")));
    offline.press("q:bundle site.tar\r").shows("site.tar exists");
}

/// Metal3's own CRD where there is one, which refuses and prunes what the stand-in would take.
fn start_a_second_api(lab: &Lab) {
    lab.run("init --embedded").exits(0).says("--context embedded");
    if let Some(samples) = crate::support::samples("an import into Metal3's own CRD") {
        let crd = fs::read_to_string(samples.join("crds/metal3.io_baremetalhosts.yaml")).unwrap();
        lab.kubectl("embedded/kubeconfig", "apply --server-side --force-conflicts -f -", &crd).exits(0);
        let wrong = json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": "x"}, "spec": {}});
        eventually("the schema to apply", || {
            let tried =
                lab.kubectl("embedded/kubeconfig", "create --dry-run=server -f -", &wrong.to_string());
            tried.stderr.contains("spec.online").then_some(()).ok_or(tried.stderr)
        });
    }
    lab.run("hosts").exits(2).says("--context embedded or --context lab");
    Terminal::run(&lab.command("hosts")).shows("[embedded/lab]").press("lab\r").shows("lab-12").ends(0);
}

/// The file is deleted, so that what it held can travel only in the export.
fn apply_a_set_from_a_file(lab: &Lab) {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {password: hunter2}}";
    fs::write(lab.path("shop.yaml"), secret).unwrap();
    let set = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateComponents", "metadata": {"name": "shop"},
        "spec": {"components": [{"name": "login", "manifests": "shop.yaml"}]}});
    lab.run_file("apply --yes", &set).exits(0);
    fs::remove_file(lab.path("shop.yaml")).unwrap();
}

fn export_and_spoil(lab: &Lab) {
    lab.run("state export moved").exits(2).says("--passphrase-file");
    with_passphrase(lab, "state export moved", "short").exits(2).says("too short");
    with_passphrase(lab, "state export moved", OsStr::from_bytes(b"correct horse \xff"))
        .exits(2)
        .says("not UTF-8");
    for (text, said) in [("short\n", "too short"), ("", "one line"), ("correct horse\nbattery", "one line")] {
        fs::write(lab.path("unfit"), text).unwrap();
        lab.run("state export moved --passphrase-file unfit").exits(2).says(said);
        lab.run("etcd backups --backup-passphrase-file unfit").exits(2).says(said);
    }
    let (mut terminal, typed) =
        (Terminal::run(&lab.command("state export moved")), format!("{PASSPHRASE}\r"));
    terminal.shows("Passphrase:").press(&typed).shows("Once more:").press(&typed);
    terminal.shows("Exported 12 hosts, 1 cluster").ends(0);
    assert!(!terminal.screen().contains("horse"));
    with_passphrase(lab, "state export moved", PASSPHRASE).exits(2).says("replaces nothing");

    let file = fs::read(lab.path("moved")).unwrap();
    assert_eq!(lab.path("moved").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&file).contains("lab-01"));
    fs::write(lab.path("cut"), &file[..file.len() - 100]).unwrap();
    with_passphrase(lab, "state import cut --yes", PASSPHRASE).exits(2).says("cut short");
    with_passphrase(lab, "state import moved --yes", "another passphrase").exits(2).says("does not open");
    with_passphrase(lab, "state import lab/kubeconfig --yes", PASSPHRASE).exits(2).says("not a state export");
}

fn import_from_the_console(lab: &Lab) {
    embedded(lab, "delete bmh lab-09 -n fleet");
    let mut console = Terminal::run(&lab.command("--context embedded -n fleet"));
    console.shows("Hosts 11").press(":state import cut\r").shows("cut short");
    console.press(":state import moved\r").shows("Passphrase:").press("wrong\r").shows("does not open");
    let typed = format!("{PASSPHRASE}\r");
    console.press(":state import moved\r").shows("Passphrase:").press(&typed).shows("you must type fleet");
    console.press("n:state import moved --running\r").shows("Passphrase:").press(&typed);
    console.shows("Plan to import the state").answer("y").shows("Imported into namespace fleet");
    console.shows("Hosts 12").press("q").ends(0);
}

#[test]
fn a_built_cluster_moves_to_another_api_and_carries_on() {
    let lab = Lab::sharing(Load::Heavy);
    let built = lab.json("bootstrap edge --yes");
    assert!(!built["warnings"].to_string().contains(ONE_COPY));
    lab.manage("create secret generic first-boot --from-literal=userData=hello");
    lab.manage(r#"patch bmh lab-01 --type=merge -p {"metadata":{"annotations":{"quorate.dev/later":"kept"}},"spec":{"userData":{"name":"first-boot"}}}"#);
    lab.manage(r#"patch bmh lab-09 --subresource=status --type=merge -p {"status":{"provisioning":{"state":"available"}}}"#);
    let waiting =
        lab.run_file("schedule --propose -o json", &spec("later", 1)).exits(0).json()["name"].clone();
    apply_a_set_from_a_file(&lab);
    export_and_spoil(&lab);
    // The old API goes on, so the hosts see a higher epoch than the export has.
    lab.kill_service("lab-02", "kube-scheduler");
    lab.run("apply edge --yes").exits(0).says("epoch 2");
    start_a_second_api(&lab);

    fs::write(lab.path("passphrase"), format!("{PASSPHRASE}\n")).unwrap();
    let there = |arguments: &str| lab.run(&format!("{arguments} --context embedded"));
    let import = |flags: &str| there(&format!("state import moved --passphrase-file passphrase {flags}"));
    import("--yes").exits(3).says("destroys the data on lab-09,");
    import("--confirm lab-09").exits(3).says("Pass --yes");
    embedded(&lab, "create namespace fleet");
    embedded(&lab, "create secret generic edge.keys -n fleet --from-literal=ca.crt=theirs");
    import("--yes --running").exits(3).says("nothing was changed: Secret fleet/edge.keys");
    assert_eq!(embedded(&lab, "get bmh,leases -n fleet -o name").stdout, "");
    embedded(&lab, "delete secret edge.keys -n fleet");
    import("--yes --running")
        .exits(0)
        .says("Imported")
        .says("fleet/shop is installed in the management API itself");

    // As an interruption would leave it: a host missing, and a cluster with no status.
    embedded(&lab, "annotate bmh lab-02 -n fleet quorate.dev/allow-deletion=true");
    embedded(&lab, "delete bmh lab-02 -n fleet");
    embedded(
        &lab,
        r#"patch quoratecluster edge -n fleet --subresource=status --type=json -p [{"op":"remove","path":"/status"}]"#,
    );
    let again = import("--yes --running -o json").exits(0).json();
    let written = items(&again["objects"]).iter().filter(|object| object["action"] != "present");
    assert_eq!(column(&written.cloned().collect(), "name"), ["fleet/lab-02", "fleet/edge"]);
    import("").exits(0).says("Nothing to do");
    import_from_the_console(&lab);

    let hosts = embedded(&lab, "get bmh -n fleet -o json").json();
    assert_eq!(items(&hosts["items"]).len(), 12);
    for spec in items(&hosts["items"]).iter().map(|host| &host["spec"]) {
        let safe = spec["externallyProvisioned"] == true && spec["online"] == true && spec["image"].is_null();
        assert!(safe && spec["automatedCleaningMode"] == "disabled", "{spec}");
    }
    assert_eq!(hosts["items"][0]["metadata"]["annotations"]["quorate.dev/later"], "kept");
    embedded(&lab, "get secret first-boot -n fleet");
    there("apply components/shop -n fleet --yes").exits(0);
    embedded(&lab, "get secret shop -n default -o json").says("aHVudGVyMg==");

    eventually("a healthy cluster", || there("status edge -n fleet").succeeded());
    assert!(!there("apply edge -n fleet").exits(0).says("Nothing to do").stdout.contains(ONE_COPY));
    let name = built["name"].as_str().unwrap();
    there(&format!("plans {name} -n fleet"))
        .exits(0)
        .says("Approved by admin")
        .says("✓ wait for every member");
    there(&format!("approve {} -n fleet", waiting.as_str().unwrap())).exits(3).says("is stale");
    lab.kill_service("lab-02", "kube-scheduler");
    there("apply edge -n fleet --yes").exits(0).says("epoch 10002");

    fs::write(lab.path("solo.json"), spec("solo", 1).to_string()).unwrap();
    let solo = there("bootstrap -f solo.json -n fleet --yes").exits(0);
    assert!(solo.stdout.contains(ONE_COPY) && solo.stderr.contains(ONE_COPY), "{solo:?}");
    let warned = there("plan solo -n fleet -o json").exits(0).json();
    there("state export both --passphrase-file passphrase").exits(0).says("2 clusters");
    let calm = there("plan solo -n fleet -o json").exits(0).json();
    assert!(
        warned["warnings"].to_string().contains(ONE_COPY) && !calm["warnings"].to_string().contains(ONE_COPY)
    );
    assert_eq!(warned["digest"], calm["digest"]);
}
