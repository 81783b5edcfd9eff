//! Components against a real API server: the lab's management API, which has no controllers and no kubelets. Where
//! pods matter the test makes a Node and writes their status itself. The rack has real ones.

pub mod data;
mod keys;
mod lifetime;
mod remedies;
mod targets;
pub mod waits;
mod webhooks;

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, Load, Output, items};

pub const PASSWORD: [&str; 2] = ["hunter2-hunter2", "aHVudGVyMi1odW50ZXIy"];

/// One API server serves every stage, because starting it is what takes the time.
#[test]
fn components_are_applied_changed_and_pruned() {
    let lab = Lab::sharing(Load::Light);
    lifetime::mistakes_are_placed_and_nothing_is_written(&lab);
    lifetime::another_engine_applies_what_was_rendered(&lab);
    lifetime::drift_is_shown_and_mended(&lab);
    lifetime::nothing_that_matters_is_left_out_of_a_diff(&lab);
    lifetime::only_what_quorate_made_is_pruned(&lab);
    lifetime::a_definition_that_stays_is_not_listed_as_deleted(&lab);
    webhooks::a_dead_webhook_does_not_block_the_plan_that_relaxes_or_removes_it(&lab);
    targets::a_stored_spec_uses_nothing_of_the_engines_machine(&lab);
    targets::a_context_is_its_owners_alone(&lab);
    targets::the_console_plans_a_file_and_shows_its_tasks(&lab);
    targets::an_engine_proposes_for_an_edited_set_and_runs_what_is_approved(&lab);
}

#[test]
fn waits_name_their_cause_and_keys_are_kept() {
    let lab = Lab::sharing(Load::Light);
    waits::pods_are_skipped_where_there_is_no_node(&lab);
    lab.create([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "pretend"}})]);
    waits::c6_c7_only_this_revision_counts_and_the_limit_is_the_specs(&lab);
    waits::c8_a_refused_read_is_the_cause(&lab);
    waits::a_resumed_plan_does_not_overwrite_what_someone_has_made_since(&lab);
    waits::a_failed_job_runs_again_and_an_optional_one_only_warns(&lab);
    waits::a_custom_object_is_awaited_by_its_ready_condition(&lab);
    keys::c3_c13_an_authority_is_made_once_and_only_after_a_404(&lab);
    keys::c14_karmadas_own_api_must_answer(&lab);
    waits::an_api_of_its_own_that_is_down_does_not_block_the_mending(&lab);
}

#[test]
fn no_data_goes_unasked_and_every_remedy_works() {
    let bed = data::Bed::new(Lab::sharing(Load::Heavy));
    data::what_the_collector_takes_is_shown_and_confirmed(&bed);
    data::data_is_followed_through_namespaces_and_definitions(&bed);
    data::a_step_takes_no_more_than_its_plan_showed(&bed);
    data::a_job_that_is_made_anew_takes_its_claims_along(&bed);
    data::claims_that_cannot_be_listed_count_as_lost(&bed);
    data::a_field_that_is_handed_over_keeps_its_value(&bed);
    remedies::an_object_of_another_set_can_be_moved(&bed);
    remedies::an_object_whose_owner_is_gone_is_taken_over(&bed);
    remedies::an_unknown_kind_takes_a_definition_of_its_version(&bed);
    remedies::a_field_that_cannot_be_changed_costs_no_data_unasked(&bed);
    remedies::a_target_that_is_another_or_gone_has_a_way_out(&bed);
    remedies::names_are_refused_as_kubernetes_refuses_them(&bed);
}

pub fn set(name: &str, components: Value) -> Value {
    json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateComponents", "metadata": {"name": name}, "spec": {"components": components}})
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

pub fn write(lab: &Lab, path: &str, contents: impl ToString) {
    fs::create_dir_all(lab.path(path).parent().unwrap()).unwrap();
    fs::write(lab.path(path), contents.to_string()).unwrap();
}

fn exists(lab: &Lab, object: &str) -> bool {
    !lab.manage(&format!("get {object} --ignore-not-found -o name")).stdout.is_empty()
}

/// The last thing that the journal says of a step: its event, and its reason or error.
#[track_caller]
fn ending(run: &Output, step: &str) -> String {
    let document = run.json();
    let last = items(&document["journal"]).iter().rfind(|entry| entry["step"] == step);
    let last = last.unwrap_or_else(|| panic!("no {step} in\n{}", run.stderr));
    format!(
        "{} {}",
        last["event"].as_str().unwrap(),
        ["reason", "warning", "error"].iter().find_map(|key| last[key].as_str()).unwrap_or_default()
    )
    .trim()
    .to_owned()
}
