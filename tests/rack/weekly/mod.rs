//! The weekly work on clusters of three control planes and two workers.

mod maintenance;
mod patching;
mod power;
mod settings;

use super::bed::{Rack, Stage, boot_image, each, example, on};
use super::lifetime::ALL;
use super::support::eventually;

#[test]
fn a_cluster_is_patched_maintained_and_shut_down_while_it_serves() {
    let rack = Rack::new();
    each(&[1, 2, 3, 4, 5], |n| {
        boot_image("debian-13-installed", &format!("node-{n}"), &[&format!("192.0.2.1{n}/24")])
    });
    rack.import(&example("hosts.csv"));
    rack.write("edge.yaml", &example("racks.yaml"));
    rack.run("apply -f edge.yaml --yes").exits(0);
    rack.save_kubeconfig("edge");
    let stages: &[(&str, Stage)] = &[
        ("a workload", patching::a_workload_with_a_budget_runs),
        ("a failing script", patching::a_failing_script_stops_at_the_first_host),
        ("a member down", patching::no_member_is_rebooted_while_another_is_down),
        ("patching", patching::every_host_is_patched_once_although_the_engine_is_killed),
        ("packages", patching::packages_are_updated_and_an_engine_proposes_the_reboot),
        ("power", power::a_host_that_hangs_is_power_cycled_and_one_that_is_switched_off_is_drained),
        ("maintenance", maintenance::the_leader_is_taken_out_and_brought_back),
        ("shutdown", maintenance::the_cluster_is_shut_down_and_started),
    ];
    rack.go_through(stages);
}

fn boot_ids() -> [String; 5] {
    ALL.map(|name| on(name, "cat /proc/sys/kernel/random/boot_id"))
}

#[track_caller]
fn is_healthy(rack: &Rack) {
    eventually("a cluster with no problems", || {
        let status = rack.run("status edge -o json");
        (status.json()["problems"] == serde_json::json!([])).then_some(()).ok_or(status.stdout)
    });
}

fn leader(rack: &Rack) -> String {
    let members = rack.run("etcd members edge -o json").json();
    let found = super::support::items(&members["members"]).iter().find(|member| member["leader"] == true);
    found.unwrap_or_else(|| panic!("{members:#}"))["name"].as_str().unwrap().to_owned()
}

fn cordoned(rack: &Rack) -> String {
    let names = "get nodes --field-selector spec.unschedulable=true -o jsonpath={.items[*].metadata.name}";
    rack.kubectl(names).exits(0).stdout
}
