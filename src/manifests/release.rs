//! Helm's formats: values, hooks, the input and output of a post-renderer, and the record of a release.

use std::collections::BTreeMap;
use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::{Value, json};

use super::reading;
use super::stored::HEAVIEST_SPEC;
use crate::model::components::part::Object;
use crate::model::components::release::{History, ReleaseId, ReleaseStatus, Rendering, StoredChart};
use crate::parse::object::{Unreadable, entry, fields_of, from_base64, items, name_of, remove_field, text};
use crate::parse::yaml;

/// Helm names an object's template in this annotation for a post-renderer, and takes it off afterwards.
pub const TEMPLATE: &str = "postrenderer.helm.sh/postrender-filename";
pub const POLICY: &str = "helm.sh/resource-policy";
/// A label on each revision that Quorate makes. Later revisions inherit it, so its value is the revision's number.
pub const REVISION_LABEL: &str = "quorate.dev/revision";
const HOOK: &str = "helm.sh/hook";
const HOOK_POLICY: &str = "helm.sh/hook-delete-policy";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const LARGEST_SECRET: u64 = 1 << 20;
/// The labels and annotations that Helm adds to every object of a release.
pub const HELMS_OWN: [&str; 3] = ["app.kubernetes.io/managed-by", RELEASE_NAME, RELEASE_NAMESPACE];

/// As Helm does with several files of values: maps are merged, and anything else is replaced.
pub fn merge(values: &mut Value, over: &Value) {
    match (values.as_object_mut(), over.as_object()) {
        (Some(fields), Some(over)) => {
            over.iter().for_each(|(key, over)| merge(fields.entry(key).or_insert(Value::Null), over));
        }
        _ => *values = over.clone(),
    }
}

/// The `values` that `given` does not replace.
pub fn without(values: &Value, given: &Value) -> Value {
    let left = fields_of(values).filter_map(|(key, value)| match given.get(key) {
        None => Some((key, value.clone())),
        Some(given) if given.is_object() => {
            Some((key, without(value, given))).filter(|(_, left)| *left != json!({}))
        }
        Some(_) => None,
    });
    left.collect()
}

/// Each value that is not a map, with its path.
pub fn leaves<'a>(values: &'a Value, at: &str) -> Vec<(String, &'a Value)> {
    let each = fields_of(values).flat_map(|(key, value)| match yaml::field(at, key) {
        path if value.is_object() => leaves(value, &path),
        path => vec![(path, value)],
    });
    each.collect()
}

pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"][HOOK].is_string()
}

fn lists(object: &Value, annotation: &str, word: &str) -> bool {
    let listed = text(&object["metadata"]["annotations"][annotation]);
    listed.split(',').any(|own| own.trim().eq_ignore_ascii_case(word))
}

pub fn runs_at(hook: &Value, event: &str) -> bool {
    lists(hook, HOOK, event)
}

/// Whether Helm deletes what is left of a hook before it runs it.
pub fn is_cleared_first(hook: &Value) -> bool {
    hook["metadata"]["annotations"][HOOK_POLICY].is_null() || lists(hook, HOOK_POLICY, "before-hook-creation")
}

pub fn belongs_to(live: &Value, release: &ReleaseId) -> bool {
    let annotations = &live["metadata"]["annotations"];
    annotations[RELEASE_NAME] == release.name && annotations[RELEASE_NAMESPACE] == release.namespace
}

/// Whether a template makes more objects of some kind than it did `before`. Names can change with each revision.
pub fn has_gained(now: &[Value], before: &[Value]) -> bool {
    let mut gained = BTreeMap::<_, i64>::new();
    for (objects, sign) in [(now, 1), (before, -1)] {
        for object in objects.iter().filter(|object| !is_hook(object)) {
            let template = text(&object["metadata"]["annotations"][TEMPLATE]);
            *gained.entry((template, text(&object["kind"]))).or_default() += sign;
        }
    }
    gained.values().any(|more| *more > 0)
}

pub fn is_kept(object: &Value) -> bool {
    object["metadata"]["annotations"][POLICY] == "keep"
}

/// The name of an object's template, and the object without it.
pub fn split_template(object: &Value) -> (String, Value) {
    let (template, mut object) = (text(&object["metadata"]["annotations"][TEMPLATE]), object.clone());
    if let Some(annotations) = object.pointer_mut("/metadata/annotations") {
        remove_field(annotations, TEMPLATE);
        if *annotations == json!({}) {
            remove_field(&mut object["metadata"], "annotations");
        }
    }
    (template, object)
}

/// What a post-renderer answers. Helm refuses an empty answer, so it begins with a comment.
pub fn documents(objects: &[Value]) -> Result<String, String> {
    let options = serde_saphyr::ser_options! { quote_all: true };
    let each = objects.iter().map(|object| serde_saphyr::to_string_with_options(object, options.clone()));
    let each = each.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    Ok(if each.is_empty() { "# No objects.\n".into() } else { each.join("\n---\n") })
}

/// Helm keeps a revision in one Secret, compressed and in base64: the objects, the hooks, and the chart's files without
/// its subcharts. This only estimates that size, so a release near the limit is left for Helm to refuse.
pub fn is_too_large(chart: &StoredChart, rendering: &Rendering) -> bool {
    let files = chart.files.iter().filter(|(path, _)| path.split('/').nth(1) != Some("charts"));
    let record = json!([Vec::from_iter(files), chart.values, rendering.templates]).to_string();
    let packed = io::copy(&mut GzEncoder::new(record.as_bytes(), Compression::default()), &mut io::sink());
    packed.is_ok_and(|bytes| bytes * 4 / 3 > LARGEST_SECRET * 11 / 10)
}

/// From the Secrets of a release, one for each revision. Objects that name no namespace are left so.
pub fn history(mut secrets: Vec<Value>) -> Result<History, Unreadable> {
    let label = |secret: &Value, name: &str| text(&secret["metadata"]["labels"][name]);
    let revision = |secret: &Value| label(secret, "version").parse().unwrap_or(0);
    secrets.sort_by_key(|secret| std::cmp::Reverse(revision(secret)));
    let Some(latest) = secrets.first() else { return Ok(History::default()) };
    let is_by_quorate = |secret: &Value| label(secret, REVISION_LABEL) == label(secret, "version");
    let mut history = History {
        is_by_quorate: is_by_quorate(latest),
        revision: revision(latest),
        latest: text(&latest["metadata"]["uid"]),
        ..History::default()
    };
    history.status = match label(latest, "status").as_str() {
        "uninstalled" => return Ok(history),
        "deployed" => ReleaseStatus::Deployed,
        "failed" | "superseded" => ReleaseStatus::Failed,
        "uninstalling" => ReleaseStatus::Uninstalling,
        _ => ReleaseStatus::Pending,
    };
    let deployed = secrets.iter().position(|secret| label(secret, "status") == "deployed");
    history.was_deployed = secrets.iter().any(|secret| match label(secret, "status").as_str() {
        "deployed" | "superseded" | "uninstalling" => true,
        "failed" => !is_by_quorate(secret),
        _ => false,
    });
    for (age, secret) in secrets.iter().enumerate().take(deployed.unwrap_or(0) + 1) {
        let unreadable = || Unreadable {
            what: format!("Secret {}", name_of(secret)),
            cause: "it is not a Helm release".into(),
        };
        let objects = |manifest: &Value| {
            let manifest = text(manifest);
            let documents = yaml::manifests(manifest.as_bytes(), manifest.len()).map_err(|_| unreadable())?;
            let objects = documents
                .iter()
                .flat_map(reading::listed)
                .map(|(_, value)| Object::from(reading::tidy(value)));
            Ok::<_, Unreadable>(Vec::from_iter(objects.filter(|object| !object.id().name.is_empty())))
        };
        let release = decode(secret).ok_or_else(unreadable)?;
        history.objects.extend(objects(&release["manifest"])?);
        history.values = release["config"].clone();
        for hook in items(&release["hooks"]).filter(|_| age == 0) {
            history.hooks.extend(objects(&hook["manifest"])?);
        }
    }
    Ok(history)
}

fn decode(secret: &Value) -> Option<Value> {
    let packed = from_base64(str::from_utf8(&entry(secret, "release")?).ok()?)?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(HEAVIEST_SPEC as u64).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_further_object_is_a_gain_and_a_new_name_or_hook_is_none() {
        let object = |template: &str, name: &str, hook: Option<&str>| {
            let annotations = json!({TEMPLATE: template, HOOK: hook});
            json!({"kind": "Job", "metadata": {"name": name, "annotations": annotations}})
        };
        let before = [object("a", "migrate-1", None), object("b", "once", None)];
        assert!(!has_gained(&[object("a", "migrate-2", None), object("c", "hook", Some("test"))], &before));
        assert!(has_gained(&[object("a", "migrate-1", None), object("a", "more", None)], &before));
    }

    #[test]
    fn the_spec_replaces_only_the_values_that_it_sets() {
        let earlier =
            json!({"image": {"tag": "1", "pull": "Never"}, "ports": [1, 2], "tls": {"on": true}, "size": 3});
        let given = json!({"image": {"tag": "2"}, "ports": [3], "tls": null});
        let mut values = without(&earlier, &given);
        assert_eq!(
            Vec::from_iter(leaves(&values, "").into_iter().map(|(path, _)| path)),
            ["image.pull", "size"]
        );
        merge(&mut values, &given);
        assert_eq!(
            values,
            json!({"image": {"tag": "2", "pull": "Never"}, "ports": [3], "tls": null, "size": 3})
        );
    }
}
