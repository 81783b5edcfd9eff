//! The schemas of the resources that people write, derived from their types. A field's doc comment is its
//! description in `kubectl explain`, in editors and on the reference page, and ends with its default if it has one.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::component_set::LONGEST_NAME;
use crate::model::components::set::{KIND as SET_KIND, SetSpec};
use crate::model::host::CLUSTER_KIND;
use crate::model::spec::ClusterSpec;
use crate::parse::object::API_VERSION;
use crate::parse::schema::{self, QUORATE_ONLY};

pub static CLUSTER: LazyLock<Value> = LazyLock::new(schema::of::<ClusterSpec>);
pub static SET: LazyLock<Value> = LazyLock::new(schema::of::<SetSpec>);

pub fn component() -> &'static Value {
    &CLUSTER["properties"]["components"]["items"]
}

/// The schema of a whole object with this spec. Its status stays open, since a later release may have written it.
pub fn resource(spec: &Value) -> Value {
    let fields = json!({"spec": spec, "status": {"type": "object", QUORATE_ONLY: true}});
    json!({"type": "object", "description": spec["description"], "required": ["spec"], "properties": fields})
}

fn named_resource(spec: &Value, longest: usize) -> Value {
    let name = json!({"type": "string", "maxLength": longest, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"});
    let mut whole = resource(spec);
    whole["properties"]["metadata"] = json!({"type": "object", "properties": {"name": name}});
    whole
}

pub fn cluster_resource() -> Value {
    named_resource(&CLUSTER, 63)
}

pub fn set_resource() -> Value {
    let mut whole = named_resource(&SET, LONGEST_NAME);
    whole["required"] = json!([]);
    whole
}

/// A JSON Schema for editors, of the kinds among `crds` that people write.
pub fn of(crds: &[Value]) -> Value {
    let mut written = vec![(CLUSTER_KIND, cluster_resource()), (SET_KIND, set_resource())];
    written.retain(|(kind, _)| crds.iter().any(|crd| crd["spec"]["names"]["kind"] == *kind));
    let kinds = Vec::from_iter(written.iter().map(|(kind, _)| *kind));
    let case = |(kind, whole)| json!({"if": {"properties": {"kind": {"const": kind}}}, "then": whole});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Quorate",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {"apiVersion": {"const": API_VERSION}, "kind": {"enum": kinds}},
        "allOf": Vec::from_iter(written.into_iter().map(case)),
        "definitions": CLUSTER["definitions"],
    })
}
