//! Labelling hosts and removing them. The test plays Metal3.

use serde_json::json;

use crate::support::{Lab, Load, Terminal, spec};

fn labels_take_the_approvals_of_the_hosts_cluster(lab: &Lab) {
    lab.run("hosts label lab-08,lab-09 team=ml rack- --yes").exits(0).says("+ team=ml, - rack=");
    assert_eq!(
        (lab.labelled("team=ml").as_str(), lab.labelled("team=ml,rack").as_str()),
        ("lab-08 lab-09", "")
    );
    lab.run("hosts label lab-09 team=ml --yes").exits(0).says("Nothing to do");
    for (label, why) in [
        ("team", "KEY=VALUE"),
        ("a=b/c", "63 letters"),
        ("quorate.dev/role=worker", "kept by Quorate"),
        ("a=1 a-", "twice"),
    ] {
        lab.run(&format!("hosts label lab-09 {label} --yes")).exits(2).says(why);
    }
    lab.run("hosts label nobody a=b --yes").exits(2).says("there is no host nobody");

    let mut guarded = spec("guarded", 1);
    guarded["spec"]["approvals"] = 2.into();
    let scheduled = lab.run_file("schedule --yes -o json", &guarded).exits(4).json();
    let other = lab.as_user("other", Some("quorate-operator"));
    lab.run(&format!("approve {} {other}", scheduled["name"].as_str().unwrap())).exits(0);
    let claimed = lab.labelled("quorate.dev/cluster=guarded");
    lab.run(&format!("hosts label {claimed} rack=r9 --yes")).exits(4).says("its Node keeps the old label");
    lab.run(&format!("hosts label {claimed},lab-09 a=b --yes")).exits(2).says("separate approvals");
    assert_eq!(lab.labelled("rack=r9"), "");
    lab.run(&format!("hosts remove {claimed} lab-09 --yes"))
        .exits(3)
        .says(&format!("quorate replace guarded {claimed}"));
    lab.run("hosts remove lab-10 --yes").exits(3).says("is claimed by Metal3Machine");
    lab.host("lab-09");
}

fn a_host_is_deleted_only_once_metal3_has_let_go(lab: &Lab) {
    let csv = "name,address,bmc,bmc-user,bmc-password\nold,127.0.9.1,ipmi://127.0.0.1:9,admin,secret\n";
    std::fs::write(lab.path("old.csv"), csv).unwrap();
    lab.run("hosts import old.csv --running --yes").exits(0);
    lab.patch_host("old", json!({"metadata": {"finalizers": ["baremetalhost.metal3.io"]}}));
    lab.report_state("old", "inspecting");
    lab.run("hosts remove old --yes").exits(3).says("does not detach a host until");
    lab.report_state("old", "externally provisioned");

    let mut removal = lab.start("hosts remove old --yes --kubeconfig other", "");
    removal.says("it is still externally provisioned");
    let metadata = lab.host("old")["metadata"].take();
    assert!(
        metadata["deletionTimestamp"].is_null()
            && metadata["annotations"]["baremetalhost.metal3.io/detached"].is_string()
    );
    lab.patch_host("old", json!({"status": {"operationalStatus": "detached"}}));
    removal.says("a finalizer holds it");
    lab.manage("get secret old-bmc");
    lab.patch_host("old", json!({"metadata": {"finalizers": null}}));
    removal.finish().exits(0);
    assert_eq!(lab.manage("get bmh/old secret/old-bmc --ignore-not-found").stdout, "");
}

fn the_console_edits_the_marked_hosts(lab: &Lab) {
    let mut console = Terminal::run(&lab.command(""));
    console.shows("0 Clusters").press("0").shows("lab-12").press("/team=ml\r").shows("lab-09");
    console
        .press("  ")
        .shows("2 marked")
        .press(":hosts label spare=yes\r")
        .shows("Plan to label lab-08, lab-09");
    console.answer("y").shows("is done");
    assert_eq!(lab.labelled("spare=yes"), "lab-08 lab-09");
    console.press(":hosts remove\r").shows("Plan to remove lab-08, lab-09").answer("y");
    crate::support::eventually("both to go", || {
        Some(lab.labelled("team=ml")).filter(String::is_empty).ok_or_else(String::new)
    });
}

#[test]
fn hosts_are_labelled_and_removed_by_plans() {
    let lab = Lab::sharing(Load::Light);
    labels_take_the_approvals_of_the_hosts_cluster(&lab);
    a_host_is_deleted_only_once_metal3_has_let_go(&lab);
    the_console_edits_the_marked_hosts(&lab);
}
