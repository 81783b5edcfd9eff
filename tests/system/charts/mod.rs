//! Charts, installed by a real Helm in the lab's management API. That has no controllers and no kubelets, so where a
//! hook is a Job, the test writes its status.

mod hooks;
mod releases;
mod rendering;
mod sources;
mod takeovers;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::components::{set, write};
use crate::support::{Background, Lab, Load, Output, column, items};

#[test]
fn a_chart_is_a_helm_release() {
    let lab = &lab_with_a_node();
    releases::another_engine_installs_the_chart_and_values_that_were_approved(lab);
    releases::a_change_with_helm_is_drift(lab);
    releases::no_data_and_no_replica_goes_unasked(lab);
    releases::an_operator_outlives_the_objects_that_it_finalizes(lab);
    releases::every_text_reaches_the_cluster_as_it_is(lab);
    rendering::a_chart_sees_what_its_dependency_installs(lab);
    rendering::a_chart_sees_its_own_definitions(lab);
    rendering::what_changed_after_a_plan_was_made_is_found_by_the_next(lab);
}

#[test]
fn what_was_installed_before_becomes_the_release() {
    let lab = &lab_with_a_node();
    takeovers::one_that_helm_installed_is_taken_over_with_its_values_and_keys(lab);
    takeovers::one_whose_install_timed_out_may_hold_data_and_loses_what_the_plan_lists(lab);
    takeovers::objects_that_quorate_applied_become_a_release_as_they_are(lab);
    takeovers::a_new_chart_runs_its_install_hooks_although_one_of_its_objects_was_there(lab);
    hooks::a_job_that_quorate_applied_does_not_stand_in_for_the_hook(lab);
}

#[test]
fn hooks_run_as_helm_runs_them() {
    let lab = &lab_with_a_node();
    hooks::each_runs_on_its_own_occasion(lab);
    hooks::a_failure_names_its_cause_and_the_next_plan_installs_again(lab);
    hooks::an_engine_that_is_killed_leaves_a_plan_that_resumes(lab);
    hooks::a_deleted_webhook_comes_back_with_the_ca_that_its_hook_gives_it(lab);
    hooks::a_release_that_helm_left_pending_has_a_way_out(lab);
    hooks::a_failed_uninstall_shows_no_secret_and_can_be_taken_back(lab);
    hooks::what_a_replaced_hook_owns_is_shown_and_confirmed(lab);
    sources::a_chart_comes_from_a_repository_in_the_version_asked_for(lab);
    sources::a_stored_chart_reaches_nothing_from_the_engines_machine(lab);
    sources::the_examples_plan_cleanly(lab);
    sources::a_chart_too_large_for_helm_installs_as_manifests(lab);
}

fn lab_with_a_node() -> Lab {
    let lab = Lab::sharing(Load::Light);
    lab.create([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "pretend"}})]);
    lab
}

/// A chart's folder. Its set, component, release and namespace have the same name.
struct Chart<'a> {
    lab: &'a Lab,
    name: &'a str,
}

impl<'a> Chart<'a> {
    fn new(lab: &'a Lab, name: &'a str, templates: &[&str]) -> Self {
        let chart = Self { lab, name };
        chart.put("Chart.yaml", &format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"));
        chart.put("templates/all.yaml", &templates.join("\n---\n"));
        chart
    }

    fn put(&self, file: &str, contents: &str) {
        write(self.lab, &format!("{}/{file}", self.name), contents);
    }

    fn component(&self, values: Value) -> Value {
        let chart = json!({"chart": format!("./{}", self.name), "values": values});
        json!({"name": self.name, "namespace": self.name, "wait": false, "helm": chart})
    }

    fn run(&self, command: &str, components: Value) -> Output {
        self.lab.run_file(command, &set(self.name, components))
    }

    fn start(&self, values: Value) -> Background {
        let file = set(self.name, json!([self.component(values)]));
        self.lab.start("apply -f - --yes", &file.to_string())
    }

    fn apply(&self, values: Value) -> Output {
        self.start(values).finish()
    }

    /// Neither the file nor the stored spec differs from what is live.
    #[track_caller]
    fn is_settled(&self, values: Value) {
        self.apply(values).exits(0).says("Nothing to do");
        self.lab.run(&format!("components components/{}", self.name)).exits(0).says("installed");
    }

    fn destroy(&self) -> Output {
        self.lab.run(&format!("destroy components/{0} --yes --confirm {0}", self.name))
    }

    #[track_caller]
    fn kubectl(&self, arguments: &str) -> Output {
        self.lab.manage(&format!("-n {} {arguments}", self.name))
    }

    /// Null if there is none.
    fn get(&self, object: &str) -> Value {
        let found = self.kubectl(&format!("get {object} --ignore-not-found -o json"));
        if found.stdout.is_empty() { Value::Null } else { found.json() }
    }

    /// The Helm that Quorate uses, as an operator runs it.
    fn helm_command(&self, arguments: &str) -> Command {
        let cached = || Some(fs::read_dir(self.lab.path("cache/programs/helm")).ok()?.next()?.ok()?.path());
        if cached().is_none() {
            // Quorate fetches it, unless it is on the PATH.
            Chart::new(self.lab, "empty", &[]).apply(json!({})).exits(0);
        }
        let mut command = Command::new(cached().unwrap_or("helm".into()));
        command.args(arguments.split(' ')).current_dir(self.lab.path("")).env("HOME", self.lab.path(""));
        command.env("KUBECONFIG", self.lab.path("lab/kubeconfig")).env("HELM_NAMESPACE", self.name);
        command
    }

    #[track_caller]
    fn helm(&self, arguments: &str) -> Output {
        Output::of(self.helm_command(arguments), "").exits(0)
    }

    /// The status of each revision.
    fn history(&self) -> Vec<String> {
        column(&self.helm(&format!("history {} -o json", self.name)).json(), "status")
    }

    fn is_listed(&self) -> bool {
        items(&self.helm("list -o json").json()).iter().any(|release| release["name"] == self.name)
    }
}

/// A template of a ConfigMap with the value `tag`.
fn tagged(name: &str, annotations: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, annotations: {{ {annotations} }} }}, data: {{tag: '{{{{ .Values.tag }}}}'}} }}"
    )
}

const GENERATED: &str = "{apiVersion: v1, kind: Secret, metadata: {name: generated}, stringData: {key: a{{ randAlphaNum 20 }} } }";
const LOOKED_UP: &str = r#"{{- $live := lookup "v1" "Secret" .Release.Namespace "looked-up" }}
apiVersion: v1
kind: Secret
metadata: {name: looked-up}
data:
  key: {{ if $live }}{{ $live.data.key }}{{ else }}{{ randAlphaNum 24 | b64enc }}{{ end }}"#;

fn keys(chart: &Chart) -> [Value; 2] {
    ["generated", "looked-up"].map(|name| {
        let key = chart.get(&format!("secret/{name}"))["data"]["key"].take();
        assert!(key.is_string(), "{name} has no key");
        key
    })
}
