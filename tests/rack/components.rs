//! Components with real pods, on a cluster of one host. Building it is the slow part, so the stages share it.

mod karmada;
mod plain;

use std::collections::BTreeSet;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::bed::{Rack, Stage, boot_nodes, cluster, on};
use crate::support::{Output, column, items};

/// The rack has no such registry, and no route to any other.
const BAD_IMAGE: &str = "rack.example/absent";

#[test]
fn pods_serve_apis_and_webhooks_and_a_karmada_control_plane() {
    let rack = Rack::new();
    let stages: [(&str, Stage); 10] = [
        ("the cluster", build),
        ("causes", plain::each_failure_names_its_cause_and_a_retry_runs_only_the_rest),
        ("an API and a webhook", plain::an_api_answers_and_a_webhook_refuses),
        ("a bad upgrade", plain::c7_a_bad_upgrade_fails_although_the_old_pod_is_ready),
        ("Karmada", karmada::installs_once_and_keeps_its_authority),
        ("Karmada's API", karmada::the_kubeconfig_leads_to_a_whole_api),
        ("Karmada's options", karmada::c11_a_bad_descheduler_fails_the_plan_and_search_goes_on),
        ("Karmada's search", karmada::search_starts_although_it_needs_its_own_api_service),
        ("pruning", karmada::c10_what_leaves_the_spec_is_pruned),
        ("uninstalling", karmada::uninstalls),
    ];
    rack.go_through(&stages);
}

fn build(rack: &Rack) {
    boot_nodes(&[1]);
    // The rack has no name server, and a pull would wait for one to time out.
    on("node-1", "echo 127.0.0.1 rack.example >>/etc/hosts");
    rack.import("name,address\nnode-1,192.0.2.11\n");
    let spec = json!({"roles": {"controlPlane": {"active": 1, "schedulable": true}}});
    rack.run_file("bootstrap --yes", &cluster("edge", spec)).exits(0);
    rack.save_kubeconfig("edge");
    let mut load = Command::new("load-karmada");
    load.arg("node-1");
    Output::of(load, "").exits(0);
}

/// The JSON that a run prints.
struct Run(Value);

impl Run {
    fn entries(&self, event: &str) -> impl Iterator<Item = &Value> {
        items(&self.0["journal"]).iter().filter(move |entry| entry["event"] == event)
    }

    /// The steps that had this event, sorted.
    fn steps(&self, event: &str) -> Vec<String> {
        let mut steps = column(&self.entries(event).cloned().collect(), "step");
        steps.sort();
        steps
    }

    #[track_caller]
    fn had(&self, event: &str, steps: &[&str]) {
        let found = self.steps(event);
        assert!(
            steps.iter().all(|step| found.iter().any(|id| id == step)),
            "{steps:?} are not all {event}: {found:?}"
        );
    }

    /// The parts that it deployed or waited for.
    fn parts(&self) -> Vec<String> {
        let steps = self.steps("started");
        let parts = steps.iter().filter_map(|id| id.strip_prefix("deploy/").or(id.strip_prefix("await/")));
        parts.map(str::to_owned).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Checks that the wait for a part failed of this cause, and gives how long after deploying it was first shown.
    #[track_caller]
    fn failed_of(&self, part: &str, cause: &str) -> SignedDuration {
        let first = |event, verb, text: &str| -> Timestamp {
            let step = format!("{verb}/{part}");
            let found =
                self.entries(event).find(|entry| entry["step"] == step && entry.to_string().contains(text));
            let entry = found
                .unwrap_or_else(|| panic!("{step} was not {event} with {text:?}: {:#}", self.0["journal"]));
            entry["at"].as_str().unwrap().parse().unwrap()
        };
        first("failed", "await", cause);
        first("waiting", "await", cause).duration_since(first("started", "deploy", ""))
    }
}
