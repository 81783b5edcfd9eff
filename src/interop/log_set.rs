//! MatrixOne's LogSet, its bootstrap annotation and its `bootstrap.toml`.

use serde_json::{Value, json};

use crate::model::ids::{LogSetId, Uid};
use crate::model::log_set::{Bootstrap, LogSet, LogSpec, Replica, StoredConfig, config_map_name};
use crate::model::text::count;
use crate::parse::checker::{Checker, Field};
use crate::parse::file_error::SpecFileError;
use crate::parse::object::{is_deleting, items, namespace_and_name, non_empty, text};
use crate::parse::yaml::{self, Document};

const API_VERSION: &str = "core.matrixorigin.io/v1alpha1";
const KIND: &str = "LogSet";
const CLUSTER_KIND: &str = "MatrixOneCluster";
const ANNOTATION: &str = "logset.matrixorigin.io/bootstrap";
const FILE: &str = "bootstrap.toml";
/// Where the operator has a log set look when its whole cluster is restored.
const CLUSTER_RESTORE: &str = "hk_data";
const COUNTS: [&str; 3] = ["logShards", "dnShards", "logShardReplicas"];

/// The API server has checked the types already.
pub fn parse(object: &Value) -> LogSet {
    let (metadata, (namespace, name)) = (&object["metadata"], namespace_and_name(object));
    let stores = |list, up| items(&object["status"][list]).map(move |store| (text(&store["podName"]), up));
    let decision = |written: &Value| {
        serde_json::from_str(&text(written))
            .map_err(|_| format!("the annotation {ANNOTATION} is not a list of members"))
    };
    LogSet {
        id: LogSetId::new(namespace, name),
        uid: Uid(text(&metadata["uid"])),
        deleting: is_deleting(object),
        spec: spec(&object["spec"]),
        decision: metadata["annotations"].get(ANNOTATION).map(decision),
        stores: stores("failedStores", false).chain(stores("availableStores", true)).collect(),
    }
}

fn spec(spec: &Value) -> LogSpec {
    let config = &spec["initialConfig"];
    let [log_shards, dn_shards, log_shard_replicas] = COUNTS.map(|key| config[key].as_i64());
    let restore_from = non_empty(&config["restoreFrom"]);
    let replicas = spec["replicas"].as_i64().unwrap_or_default();
    LogSpec { replicas, log_shards, dn_shards, log_shard_replicas, restore_from }
}

/// The one LogSet or MatrixOneCluster in a file. Other objects beside it are ignored.
pub fn from_file(file: &str, bytes: &[u8]) -> Result<LogSet, SpecFileError> {
    let mut documents = yaml::documents(bytes).map_err(|error| error.in_file(file))?;
    documents.retain(|document| document.value["kind"] == KIND || document.value["kind"] == CLUSTER_KIND);
    if let [document] = documents.as_slice() {
        return checked(file, document);
    }
    let found = count(documents.len(), "object");
    let why = format!("holds {found} of kind {KIND} or {CLUSTER_KIND}; give exactly one");
    Err(SpecFileError::whole(file, &why))
}

fn checked(file: &str, document: &Document) -> Result<LogSet, SpecFileError> {
    let (object, mut checker) = (&document.value, Checker::default());
    let (outer, is_cluster) = (Field::root(object).child("spec"), object["kind"] == CLUSTER_KIND);
    let cluster_restores =
        is_cluster && checker.text(&outer.child("restoreFrom")).is_some_and(|path| !path.is_empty());
    let at = if is_cluster { outer.child("logService") } else { outer };
    let (replicas, config) = (at.child("replicas"), at.child("initialConfig"));
    checker.require(&replicas);
    checker.near_misses(&at, "initialConfig");
    checker.fields(&config, &[&COUNTS[..], &["restoreFrom"]].concat(), &[]);
    checker.text(&config.child("restoreFrom"));
    for number in COUNTS.map(|key| config.child(key)).iter().chain([&replicas]) {
        checker.integer(number);
    }
    if !checker.mistakes.is_empty() {
        return Err(SpecFileError::of(file, document, &checker.mistakes));
    }
    let mut log_set = LogSet { spec: spec(at.json()), ..parse(object) };
    if cluster_restores {
        log_set.spec.restore_from = Some(CLUSTER_RESTORE.to_owned());
    }
    Ok(log_set)
}

/// The merge patch that stores a decision, in the operator's own compact form.
pub fn decision_patch(members: &[Replica]) -> Value {
    let each =
        members.iter().map(|it| format!(r#"{{"ordinal":{},"replicaId":{}}}"#, it.ordinal, it.replica_id));
    json!({"metadata": {"annotations": {ANNOTATION: format!("[{}]", Vec::from_iter(each).join(","))}}})
}

/// The pod's start script cuts the `[logservice]` line out and appends the rest, so the layout is fixed.
pub fn toml(bootstrap: &Bootstrap) -> String {
    // Without control characters, which the planner refuses, a JSON string is a TOML string.
    let members: Vec<String> =
        bootstrap.members.iter().map(|member| json!(member.member()).to_string()).collect();
    let (replicas, members, shards) = (members.len(), members.join(", "), bootstrap.shards);
    let restore = bootstrap.restore_from.as_ref().map(|path| {
        format!("\n[logservice.BootstrapConfig.restore]\nfile-path = {}\n", json!(format!("BACKUP://{path}")))
    });
    let lines = [
        "\n[logservice]\n\n[logservice.BootstrapConfig]\nbootstrap-cluster = true".to_owned(),
        format!("init-hakeeper-members = [{members}]"),
        format!("num-of-dn-shards = {shards}"),
        format!("num-of-log-shard-replicas = {replicas}"),
        format!("num-of-log-shards = {shards}"),
        restore.unwrap_or_default(),
    ];
    lines.join("\n")
}

pub fn config_map(log_set: &LogSet, bootstrap: &Bootstrap) -> Value {
    let name = &log_set.id.name;
    let owner = json!({"apiVersion": API_VERSION, "kind": KIND, "name": name, "uid": log_set.uid, "controller": true});
    json!({"metadata": {"name": config_map_name(name), "ownerReferences": [owner]}, "data": {FILE: toml(bootstrap)}})
}

pub fn stored_config(config_map: &Value) -> StoredConfig {
    let owners = items(&config_map["metadata"]["ownerReferences"]);
    let config: Value = toml::from_str(&text(&config_map["data"][FILE])).unwrap_or_default();
    let members = config["logservice"]["BootstrapConfig"]["init-hakeeper-members"].as_array();
    StoredConfig {
        owners: owners.map(|owner| Uid(text(&owner["uid"]))).collect(),
        replicas: config["logservice"]["BootstrapConfig"]["num-of-log-shard-replicas"].as_i64(),
        members: members.map(|members| members.iter().map(text).collect()),
    }
}
