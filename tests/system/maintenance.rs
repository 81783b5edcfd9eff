//! Reboots, maintenance and shutdown in the lab, whose hosts are this machine.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::{Lab, Load, items, spec};

fn nothing_is_patched(lab: &Lab) {
    std::fs::write(lab.path("patch.sh"), format!("touch \"{}\"\n", lab.path("ran").display())).unwrap();
    for command in ["patch edge --yes", "patch edge --script patch.sh --yes"] {
        lab.run(command).exits(3).says("lab");
    }
    assert!(!lab.path("ran").exists());
}

fn a_reboot_waits_for_the_window(lab: &Lab) {
    let mut edge = spec("edge", 3);
    let start = (Timestamp::now() + SignedDuration::from_hours(6)).strftime("%H:%M").to_string();
    edge["spec"]["maintenanceWindow"] = json!({"start": start, "duration": "1h"});
    lab.run_file("apply --yes", &edge).exits(0);
    let before = lab.processes("lab/hosts/lab-02/");
    lab.run("reboot edge --host lab-02 --yes").exits(4).says("maintenance window");
    assert_eq!(lab.processes("lab/hosts/lab-02/"), before);
    lab.run("reboot edge --host lab-02 --yes --ignore-window").exits(0);
    let after = lab.processes("lab/hosts/lab-02/");
    assert!(!after.is_empty() && after.iter().all(|process| !before.contains(process)));
}

fn a_host_in_maintenance_is_not_counted_on(lab: &Lab) {
    lab.run("maintenance start lab-01 --reason disk --yes").exits(0);
    lab.run("maintenance start lab-02 --yes").exits(3).says("lab-01 is in maintenance");
    lab.run("power off lab-02 --yes").exits(3).says("lab-01");
    lab.run("replace edge lab-02 --with lab-02 --yes")
        .exits(3)
        .says("would rest on lab-01, which is in maintenance");
    lab.run("power off lab-01 --yes").exits(0);
    let status = lab.json("status edge");
    assert_eq!((&status["maintenance"]["lab-01"]["reason"], &status["next"]), (&json!("disk"), &json!(null)));
    lab.run("power on lab-01 --yes").exits(0);
    lab.run("maintenance end lab-01 --yes").exits(0);
    assert_eq!(items(&lab.json("status edge")["problems"]).len(), 0);
}

#[test]
fn a_lab_cluster_is_rebooted_maintained_and_shut_down_but_never_patched() {
    let lab = Lab::sharing(Load::Heavy);
    lab.run_file("apply --yes", &spec("edge", 3)).exits(0);
    lab.write_and_read("edge", &["lab-01"], "before");
    nothing_is_patched(&lab);
    a_reboot_waits_for_the_window(&lab);
    a_host_in_maintenance_is_not_counted_on(&lab);

    lab.run("shutdown edge --yes").exits(0).says("take a backup");
    assert!(lab.processes("lab/hosts/").is_empty());
    lab.run("status edge").exits(1).says("shut down");
    lab.run("startup edge --yes").exits(0);
    lab.await_healthy("edge");
    let kept = lab.kubectl("admin", "get configmap lab-01 -o jsonpath={.data.value}", "").exits(0);
    assert_eq!(kept.stdout, "before");
}
