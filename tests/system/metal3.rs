//! Imports and provisioning beside Metal3. The webhook is a stand-in, and each test plays the operator.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::metal3::REFUSED_LATE;
use crate::support::runbook::quoted;
use crate::support::{Background, Lab, Load, Output, Terminal, column, eventually, spec};

const HEADER: &str = "name,address,bmc,bmc-user,bmc-password,mac";
const DENIED: &str = "admission webhook \"baremetalhost.metal3.io\" denied the request";

fn lab() -> Lab {
    let lab = Lab::sharing(Load::Light);
    lab.install_foreign_crds();
    lab.install_metal3_webhook();
    lab
}

/// `more` are the headings after the usual ones.
fn import(lab: &Lab, more: &str, rows: &[&str], flags: &str) -> Output {
    fs::write(lab.path("hosts.csv"), format!("{HEADER}{more}\n{}\n", rows.join("\n"))).unwrap();
    lab.run(&format!("hosts import hosts.csv {flags}"))
}

fn password(lab: &Lab, secret: &str) -> String {
    let template = "go-template={{if.data}}{{.data.password|base64decode}}{{end}}";
    lab.manage(&format!("get secret {secret} --ignore-not-found -o {template}")).stdout
}

/// Imports a running host, which Metal3 then takes up.
fn adopted(lab: &Lab) {
    import(lab, "", &["m1,127.0.8.1,ipmi://127.0.8.101,root,hunter2,"], "--yes").exits(0);
    lab.patch_host("m1", json!({"metadata": {"finalizers": ["baremetalhost.metal3.io"]}}));
    lab.report_state("m1", "externally provisioned");
}

#[test]
fn an_import_shows_what_the_webhook_refuses_before_it_asks_and_blames_no_role() {
    let lab = lab();
    let rows = [
        "no-mac,127.0.8.1,redfish://127.0.8.101,root,hunter2,",
        "sound,127.0.8.2,redfish://127.0.8.102,root,hunter2,52:54:00:00:00:02",
        "web,127.0.8.3,https://127.0.8.103,root,hunter2,",
    ];
    let before = lab.objects();
    let shown = import(&lab, "", &rows, "").exits(3).says(DENIED).says("requires a BootMACAddress");
    assert!(!format!("{:?}", shown.says("Unknown BMC type 'https'")).contains("Ask an admin"));
    import(&lab, "", &rows, "--read-only").exits(3);
    let mut console = Terminal::run(&lab.command(""));
    console.shows("Hosts 12").press(":hosts import hosts.csv\r").shows("refused: admission webhook");
    drop(console);
    assert_eq!(lab.objects(), before);

    let result =
        import(&lab, "", &rows, "--yes -o json").exits(1).says("2 hosts could not be imported").json();
    assert_eq!(column(&result["hosts"], "action"), ["refused", "create", "refused"]);
    assert!(column(&result["hosts"], "error")[0].starts_with(DENIED) && result["applied"] == false);
    assert_eq!(lab.labelled("quorate.dev/imported"), "sound");

    let bmc = json!({"address": "https://root:hunter2@127.0.8.104", "credentialsName": "login"});
    let host = json!({"kind": "BareMetalHost", "metadata": {"name": "told"}, "spec": {"bmc": bmc}});
    let refused = lab.start("hosts import - --running --yes", &host.to_string()).finish().exits(1);
    assert!(!format!("{:?}", refused.says("for address https://127.0.8.104")).contains("hunter2"));
}

#[test]
fn a_refused_import_leaves_no_secret_and_no_old_password_is_kept_in_silence() {
    let (lab, late) = (lab(), format!(",{REFUSED_LATE}"));
    let row =
        |password: &str, rest: &str| format!("m1,127.0.8.1,redfish://127.0.8.101,root,{password},{rest}");
    let (before, mac) = (lab.objects(), "52:54:00:00:00:01");
    import(&lab, "", &[&row("old", "")], "--yes").exits(1).says(DENIED);
    import(&lab, &late, &[&row("old", &format!("{mac},yes"))], "--yes").exits(1).says("too late");
    assert_eq!(lab.objects(), before);

    lab.manage("create secret generic m1-bmc --from-literal=username=root --from-literal=password=old");
    let refused = import(&lab, "", &[&row("new", mac)], "--yes").exits(1).says("exists with other contents");
    lab.manage(quoted(&refused.stdout, "kubectl"));
    import(&lab, "", &[&row("new", mac)], "--yes").exits(0);
    import(&lab, "", &[&row("newer", mac)], "--yes").exits(0).says("keeps its Secret m1-bmc, which differs");
    assert_eq!(password(&lab, "m1-bmc"), "new");

    // A Secret that two hosts share stays for the one that was taken.
    let host = |name: &str, is_late: &str| json!({"kind": "BareMetalHost", "metadata": {"name": name, "labels": {REFUSED_LATE: is_late}}, "spec": {"bmc": {"address": "127.0.8.100", "credentialsName": "shared"}}});
    let secret =
        json!({"kind": "Secret", "metadata": {"name": "shared"}, "stringData": {"password": "both"}});
    let file = json!([host("a", "yes"), host("b", "no"), secret]).to_string();
    lab.start("hosts import - --running --yes", &file).finish().exits(1).says("Imported 1 host");
    assert_eq!(password(&lab, "shared"), "both");
}

#[test]
fn a_state_import_is_tried_against_the_webhook_too() {
    let lab = Lab::sharing(Load::Light);
    let state = |lab: &Lab, arguments: &str| {
        let mut command = lab.command(&format!("state {arguments}"));
        command.env("QUORATE_PASSPHRASE", "correct horse battery staple");
        Output::of(command, "")
    };
    lab.manage("create namespace moved");
    let rows = ["m1,127.0.8.1,redfish://127.0.8.101,root,hunter2,", "m2,127.0.8.2"];
    import(&lab, "", &rows, "--yes -n moved").exits(0);
    state(&lab, "export saved -n moved").exits(0);
    let saved = tempfile::NamedTempFile::new().unwrap();
    fs::copy(lab.path("saved"), &saved).unwrap();
    drop(lab);

    let (lab, arguments) = (self::lab(), format!("import {}", saved.path().display()));
    state(&lab, &arguments).exits(3).says(&format!("moved/m1 is refused: {DENIED}"));
    state(&lab, &format!("{arguments} --yes")).exits(1).says("the import is not complete");
    assert_eq!(lab.manage("get bmh,secrets -n moved -o name").stdout, "baremetalhost.metal3.io/m2\n");
}

#[test]
fn a_host_that_is_stuck_on_its_self_signed_bmc_is_mended_by_importing_it_again() {
    let (lab, row) = (lab(), "m1,127.0.8.1,redfish://127.0.8.101,root,hunter2,52:54:00:00:00:01");
    import(&lab, "", &[row], "--yes").exits(0);
    let said = "Failed to get power state for node. Error: [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed";
    lab.report_failure("m1", "registering", "registration", 1, said);
    lab.run("hosts").exits(0).says("yes in the column bmc-self-signed");
    let tried = lab.bmc_secret_version("m1");
    let again = || import(&lab, ",bmc-self-signed", &[&format!("{row},yes")], "--yes").exits(0);
    assert!(!again().says("bmc-self-signed: no → yes").stdout.contains("keeps its BMC"));
    let bmc = json!({"address": "redfish://127.0.8.101", "credentialsName": "m1-bmc", "disableCertificateVerification": true});
    assert_eq!(lab.host("m1")["spec"]["bmc"], bmc);
    assert!(lab.would_skip_verification("m1", &tried) && password(&lab, "m1-bmc") == "hunter2");
    again().says("Nothing to do");
    import(&lab, "", &[row], "--yes").exits(0).says("Nothing to do");

    // Whoever sets the field with kubectl is told the rest.
    for value in [false, true] {
        lab.patch_host("m1", json!({"spec": {"bmc": {"disableCertificateVerification": value}}}));
    }
    let tried = lab.bmc_secret_version("m1");
    lab.manage(quoted(&lab.run("power status m1").exits(1).stdout, "kubectl"));
    assert!(lab.would_skip_verification("m1", &tried));
}

#[test]
fn importing_again_updates_a_host_that_metal3_has_taken_up() {
    let lab = lab();
    adopted(&lab);
    let spec = lab.host("m1")["spec"].take();
    import(&lab, ",rack", &["m1,127.0.8.9,ipmi://127.0.8.101,root,hunter2,,r9"], "--yes")
        .exits(0)
        .says("address: 127.0.8.1 → 127.0.8.9");
    assert_eq!((lab.labelled("rack=r9"), lab.host("m1")["spec"].take()), ("m1".into(), spec));
}

#[test]
fn a_host_whose_bmc_is_dead_is_not_reported_as_on() {
    let lab = lab();
    adopted(&lab);
    lab.run("power status m1").exits(0).says("m1 is on, says Metal3");
    lab.report_dead_bmc("m1");
    let why = "Metal3 cannot reach its BMC";
    lab.run("power status m1").exits(1).says(why);
    lab.run("power off m1 --yes").exits(3).says(why);
    lab.run("hosts").exits(0).says(why);
    let mut console = Terminal::run(&lab.command(""));
    console.shows("Hosts 13").press("/m1\r").shows("✗ error: Metal3");
}

#[test]
fn a_member_whose_bmc_is_dead_is_a_warning_and_is_not_taken_for_down() {
    let lab = Lab::sharing(Load::Light);
    lab.start("bootstrap -f - --yes", &spec("one", 1).to_string()).finish().exits(0);
    let member = lab.labelled("quorate.dev/cluster=one");
    lab.report_dead_bmc(&member);
    let status = lab.run("status one -o json").exits(0).json();
    let expected = format!("{member} is in use, but Metal3 has no control of its power");
    assert_eq!(column(&status["problems"], "detail"), [expected]);
    lab.run("plan one").exits(0).says("Nothing to do");
    let mut console = Terminal::run(&lab.command(""));
    console.shows(&format!("{member}: power unknown")).press("\r").shows("! power unknown");
}

#[test]
fn deleting_a_running_host_is_refused_until_metal3_has_detached_it() {
    let lab = lab();
    adopted(&lab);
    let delete = |name: &str| {
        lab.kubectl("lab/kubeconfig", &format!("delete bmh {name} --dry-run=server --wait=false"), "")
    };
    lab.manage("annotate bmh m1 quorate.dev/allow-deletion=true");
    let refusal = delete("m1").exits(1).says("Metal3 would cut the power of host m1").stderr;
    assert!(!refusal.contains("deprovisions"), "{refusal}");
    lab.report_state("m1", "provisioned");
    delete("m1").exits(1).says("Metal3 also deprovisions it");
    lab.manage(quoted(&refusal, "kubectl"));
    delete("m1").exits(1);
    lab.patch_host("m1", json!({"status": {"operationalStatus": "detached"}}));
    delete("m1").exits(0);

    lab.patch_host("m1", json!({"spec": {"online": false}}));
    lab.patch_host("m1", json!({"status": {"operationalStatus": "OK", "poweredOn": false}}));
    delete("m1").exits(0);
    // Other people's hosts are not Quorate's to guard.
    lab.patch_host("lab-09", json!({"metadata": {"finalizers": ["baremetalhost.metal3.io"]}}));
    delete("lab-09").exits(0);
}

fn image(name: &str) -> Value {
    json!({"url": format!("http://127.0.0.1:9/{name}.qcow2"), "checksum": "http://127.0.0.1:9/sums"})
}

/// Adds the available host `blank`, which no SSH reaches, and stand-ins for the binaries that it never gets.
fn add_blank_host(lab: &Lab, spec: Value) {
    let metadata = json!({"name": "blank", "annotations": {"quorate.dev/address": "192.0.2.11"}});
    lab.create([json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": metadata, "spec": spec})]);
    lab.patch_host("blank", json!({"spec": {"architecture": std::env::consts::ARCH}}));
    lab.report_state("blank", "available");
    lab.put_programs_to_bundle();
    let arch = if std::env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" };
    for (name, text) in [
        (format!("containerd-static-2.3.0-linux-{arch}.tar.gz"), ""),
        (format!("cni-plugins-linux-{arch}-v1.9.1.tgz"), ""),
        ("runc".into(), ""),
        ("runc.version".into(), "1.3.6"),
    ] {
        fs::write(lab.path(&format!("programs/{name}")), text).unwrap();
    }
}

fn apply(lab: &Lab, image_name: &str, flags: &str) -> Background {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    let spec = json!({
        "roles": {"controlPlane": {"active": 1}},
        "image": image(image_name),
        "ssh": {"user": "core", "authorizedKeys": [key]},
    });
    let file = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateCluster", "metadata": {"name": "metal"}, "spec": spec});
    lab.start(&format!("apply -f - --binaries programs --yes {flags}"), &file.to_string())
}

/// Quorate sits out two failures, as Metal3 tries again by itself, and gives up at the third.
fn fail_to_provision(lab: &Lab) {
    let mut run = apply(lab, "wrong", "--confirm metal");
    run.says("Metal3: available");
    for (count, state) in [(1, "provisioning"), (2, "deprovisioning")] {
        lab.report_failure("blank", state, "provisioning", count, "Image provisioning failed: 404");
        run.says(&format!("Metal3: {state}, after this error"));
    }
    lab.report_failure("blank", "deprovisioning", "provisioning", 3, "Image provisioning failed: 404");
    run.finish().exits(1).says("Metal3 has failed 3 times").says("404").says("correct it in the spec");
}

#[test]
fn a_corrected_image_reaches_a_host_that_failed_to_provision() {
    let lab = lab();
    add_blank_host(&lab, json!({"online": false}));
    fail_to_provision(&lab);
    apply(&lab, "right", "").finish().exits(3).says("Metal3 overwrites the system disk of blank");
    assert_eq!(lab.host("blank")["spec"]["image"], image("wrong"));

    let mut run = apply(&lab, "right", "--confirm metal");
    run.says("Metal3: deprovisioning, after this error");
    assert_eq!(
        lab.host("blank")["spec"]["image"],
        Value::Null,
        "Metal3 would take the old image for the new"
    );
    lab.report_state("blank", "available");
    let spec = eventually("the corrected image", || {
        let spec = lab.host("blank")["spec"].take();
        if spec["image"] == image("right") { Ok(spec) } else { Err(spec.to_string()) }
    });
    assert_eq!(spec["online"], true);
    lab.manage(&format!("get secret {}", spec["userData"]["name"].as_str().unwrap()));
    lab.report_state("blank", "provisioned");
    run.signal_after("unreachable", Signal::TERM);
    run.finish().exits(1);
}

#[test]
fn a_host_that_must_stay_on_is_deprovisioned_despite_an_old_error() {
    let lab = lab();
    add_blank_host(&lab, json!({"online": true, "disablePowerOff": true}));
    fail_to_provision(&lab);
    let mut run = lab.start("destroy metal --deprovision --yes --confirm metal", "");
    run.says("Metal3: deprovisioning, after this error");
    lab.report_state("blank", "available");
    run.finish().exits(0);
    let spec = lab.host("blank")["spec"].take();
    assert_eq!(json!([spec["online"], spec["image"], spec["consumerRef"]]), json!([true, null, null]));
    assert!(!lab.manage("get secrets -o name").stdout.contains("user-data"));
}

#[test]
fn a_step_that_the_webhook_refuses_quotes_it_and_blames_no_role() {
    let lab = lab();
    adopted(&lab);
    lab.manage("delete validatingwebhookconfiguration metal3");
    eventually("the webhook to lapse", || {
        lab.kubectl("lab/kubeconfig", &format!("label bmh m1 {REFUSED_LATE}=yes"), "").succeeded()
    });
    lab.install_metal3_webhook();
    let failed = lab.run("power off m1 --yes").exits(1).says(DENIED).says("not a missing right");
    assert!(!failed.stderr.contains("Ask an admin"), "{}", failed.stderr);
}
