//! Power, by each route: the lab, Metal3, Redfish and IPMI.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::bmc::{Ipmi, PASSWORD, Redfish, SYSTEM};
use crate::support::{Background, Lab, Load, Output, Terminal, eventually, spec};

pub fn add_host(lab: &Lab, name: &str, address: &str) {
    let spec = json!({"online": true, "bmc": {"address": address, "credentialsName": "login"}});
    lab.create([json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": name}, "spec": spec})]);
}

fn power(lab: &Lab, host: &str) -> Value {
    lab.json(&format!("power status {host} --read-only"))["power"].clone()
}

fn voters_are_spared(lab: &Lab) {
    let reboot = lab.propose("power reboot lab-02");
    assert!(reboot.starts_with("edge-reboot-"), "{reboot}");
    lab.run("power off lab-01").exits(3).says("Pass --yes");
    let off =
        lab.run("power off lab-01 --yes -o json").exits(0).says("2 of 3 voters are healthy and 2 are needed");
    assert_eq!(off.json()["disruptive"], false);
    assert!(lab.processes("lab/hosts/lab-01/").is_empty() && power(lab, "lab-01") == "off");
    lab.run("power off lab-01 --yes").exits(0).says("Nothing to do");
    lab.run("power reboot lab-01 --yes").exits(3).says("quorate power on lab-01");

    // One that was sound when it was proposed is judged again, as a new one is.
    for command in ["power off lab-03 --hard --yes".to_owned(), format!("approve {reboot}")] {
        lab.run(&command).exits(3).says("of 3 voters are healthy and 2 are needed").says("lab-01");
    }
    // As if its engine had died just after starting it. Such a plan is not planned again, so only the step can refuse.
    lab.manage(&format!(r#"patch quorateplan {reboot} --subresource=status --type=merge -p {{"status":{{"phase":"interrupted","epoch":50}}}}"#));
    lab.run(&format!("resume {reboot}")).exits(1).says("lab-02: power off: without lab-02");
    assert_eq!([power(lab, "lab-02"), power(lab, "lab-03")], ["on", "on"]);

    let mut console = Terminal::run(&lab.command(""));
    console
        .shows("0 Clusters 2")
        .press("0")
        .shows("lab-12")
        .press(":power status\r")
        .shows("lab-01 is off, says the lab");
    console
        .press(":power on\r")
        .shows("Plan to power on host lab-01")
        .answer("y")
        .shows("is done")
        .press("q")
        .ends(0);
    eventually("a reboot", || lab.run("power reboot lab-02 --yes").succeeded());
    assert!(!lab.processes("lab/hosts/lab-02/").is_empty());
}

fn a_clusters_approvals_apply(lab: &Lab) {
    let mut guarded = spec("guarded", 1);
    guarded["spec"]["approvals"] = 2.into();
    let scheduled = lab.run_file("schedule --yes -o json", &guarded).exits(4).json();
    let other = lab.as_user("other", Some("quorate-operator"));
    lab.run(&format!("approve {} {other}", scheduled["name"].as_str().unwrap())).exits(0);
    let host = scheduled["placements"][0]["host"].as_str().unwrap();
    lab.run(&format!("power off {host} --yes")).exits(4).says("needs 1 more approval");
    assert_eq!(power(lab, host), "on");
    lab.run("power off lab-10").exits(3).says("DISRUPTIVE").says("Metal3Machine storage-0");
    lab.run("power off nobody --yes").exits(2).says("there is no host nobody");
}

/// The test plays Metal3, which only reports the power that was asked for.
fn through_metal3(lab: &Lab) {
    // Nothing may go round Metal3 to this.
    let bmc = TcpListener::bind("127.0.0.1:0").unwrap();
    bmc.set_nonblocking(true).unwrap();
    add_host(lab, "managed", &format!("redfish+http://{}", bmc.local_addr().unwrap()));
    let image = json!({"url": "http://127.0.0.1:9/os.qcow2"});
    lab.patch_host("managed", json!({"spec": {"image": image}}));
    let report = |state: &str, on: bool| {
        lab.patch_host("managed", json!({"status": {"poweredOn": on, "provisioning": {"state": state}}}))
    };
    let stored = || lab.manage("get bmh managed -o json").json();
    let is_held_off = || stored()["metadata"]["annotations"]["reboot.metal3.io/quorate"].is_string();
    report("provisioned", true);

    let mut reboot = lab.start("power reboot managed --yes", "");
    reboot.says("it is still on");
    assert!(is_held_off());
    report("provisioned", false);
    reboot.signal_after("it is still off", Signal::TERM);
    reboot.finish().exits(1).says("was interrupted");
    report("provisioned", true);
    let version = stored()["metadata"]["resourceVersion"].clone();
    lab.run("power reboot managed --yes --step-timeout 2").exits(0).says("an earlier attempt did that");
    assert!(stored()["metadata"]["resourceVersion"] == version && !is_held_off());

    let mut off = lab.start("power off managed --yes", "");
    off.says("it is still on");
    report("provisioned", false);
    off.finish().exits(0);
    assert_eq!((&stored()["spec"]["online"], &stored()["spec"]["image"]), (&json!(false), &image));

    let on = lab.propose("power on managed");
    report("available", false);
    for command in ["power on managed --yes".to_owned(), format!("approve {on}")] {
        lab.run(&command).exits(3).says("overwrite its disks");
    }
    assert!(stored()["spec"]["online"] == false && bmc.accept().is_err());
}

fn through_redfish(lab: &Lab, mut bmc: Redfish) {
    let address = format!("redfish://127.0.0.1:{}", bmc.port);
    add_host(lab, "fish", &format!("{address}/redfish/v1/Systems/{SYSTEM}"));
    lab.run("power status fish").exits(1).says("disableCertificateVerification");
    lab.patch_host(
        "fish",
        json!({"spec": {"bmc": {"disableCertificateVerification": true, "credentialsName": "wrong"}}}),
    );
    lab.run("power off fish --yes").exits(3).says("refused the login");
    lab.patch_host("fish", json!({"spec": {"bmc": {"credentialsName": "login"}}}));

    // An approval does not follow the host to another BMC address. This one leaves the system to be found.
    let queued = lab.propose("power off fish");
    assert!(queued.starts_with("fish.host-power-off-"), "{queued}");
    lab.patch_host("fish", json!({"spec": {"bmc": {"address": address}}}));
    lab.run(&format!("approve {queued}")).exits(3).says("is stale");
    lab.run("power reboot fish --yes").exits(0).says("✓ fish: power off").says("✓ fish: power on");
    assert_eq!(power(lab, "fish"), "on");
    lab.run("power off fish --hard --yes").exits(0);
    assert_eq!(power(lab, "fish"), "off");

    bmc.server.signal_after("Running on", Signal::TERM);
    assert_eq!(bmc.server.finish().stderr.matches("POST /redfish").count(), 3);
    lab.run("power status fish").exits(1).says("cannot be reached");
}

fn through_ipmi(lab: &Lab, bmc: &Ipmi) {
    add_host(lab, "ipmi", &format!("ipmi://127.0.0.1:{}", bmc.port));
    let command = |arguments: &str| -> Command {
        let mut command = lab.command(arguments);
        command
            .env("PATH", format!("{}:/usr/bin:/bin", bmc.path("").display()))
            .env("IPMITOOL_PASSWORD", "left over");
        command
    };
    let run = |arguments: &str| Output::of(command(arguments), "");
    eventually("the emulator", || run("power status ipmi").succeeded()).says("ipmi is on");
    run("power off ipmi --yes").exits(0);
    run("power status ipmi").exits(0).says("ipmi is off");
    run("power on ipmi --yes").exits(0);
    assert_eq!(bmc.take_switches(), "shutdown 1, power 1");

    // An OS that ignores the button has its power cut. The engine is stopped between the two halves, and
    // the host comes back before the plan is resumed.
    fs::write(bmc.path("stuck"), "").unwrap();
    let mut reboot = Background::start(command("power reboot ipmi --yes --step-timeout 3"), "");
    eventually("the cut", || {
        Some(fs::read_to_string(bmc.path("switched")).unwrap())
            .filter(|told| told.contains("power 0"))
            .ok_or_else(String::new)
    });
    fs::write(bmc.path("power"), "0").unwrap();
    reboot.signal_after("it is still off", Signal::TERM);
    reboot.finish().exits(1);
    fs::write(bmc.path("power"), "1").unwrap();
    let plans = lab.json("plans");
    let name = crate::support::items(&plans["plans"]).last().unwrap()["name"].as_str().unwrap();
    run(&format!("resume {name}")).exits(0);
    assert_eq!(bmc.take_switches(), "shutdown 1, power 0, power 1");

    let calls = fs::read_to_string(bmc.path("calls")).unwrap();
    assert!(calls.contains("-E chassis power soft") && !calls.contains(PASSWORD));
    lab.patch_host("ipmi", json!({"spec": {"bmc": {"address": "ipmi://-h"}}}));
    run("power off ipmi --yes").exits(3).says("no valid host");
    assert_eq!(fs::read_to_string(bmc.path("calls")).unwrap(), calls);
}

pub fn add_logins(lab: &Lab) {
    lab.manage(&format!(
        "create secret generic login --from-literal=username=admin --from-literal=password={PASSWORD}"
    ));
    lab.manage("create secret generic wrong --from-literal=username=admin --from-literal=password=guess");
}

#[test]
#[ignore = "it needs python3-venv and apt"]
fn using_emulators_redfish_and_ipmi_switch_a_host_once() {
    let (redfish, ipmi) = (Redfish::start(), Ipmi::start());
    let lab = Lab::sharing(Load::Light);
    add_logins(&lab);
    through_redfish(&lab, redfish);
    through_ipmi(&lab, &ipmi);
    assert!(!lab.manage("get quorateplans,quoratechunks -o json").stdout.contains(PASSWORD));
}

/// An operator does this before switching the leader's host off.
fn the_leader_is_moved(lab: &Lab) {
    let leader = || {
        let report = lab.json("etcd members edge");
        let members = report["members"].as_array().unwrap();
        assert!(members.iter().all(|member| member["healthy"] == true), "{report}");
        members.iter().find(|member| member["leader"] == true).unwrap()["name"].as_str().unwrap().to_owned()
    };
    let before = leader();
    lab.run("etcd move-leader edge --yes").exits(0).says(&format!("{before}: hand leadership over"));
    assert_ne!(leader(), before);
}

#[test]
fn metal3_and_the_lab_switch_a_host_once_and_never_cost_a_quorum() {
    let lab = Lab::sharing(Load::Heavy);
    add_logins(&lab);
    through_metal3(&lab);
    lab.manage("delete bmh --ignore-not-found managed");

    lab.run("bootstrap edge --yes").exits(0);
    the_leader_is_moved(&lab);
    a_clusters_approvals_apply(&lab);
    voters_are_spared(&lab);
}
