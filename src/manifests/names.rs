//! Finds the names and labels that Kubernetes would refuse, without asking a server.

use serde_json::Value;

use super::kinds::{self, Class};
use crate::model::components::part::{Object, ObjectId};
use crate::model::ids::{DNS_LABEL_RULE, is_dns_label, is_label_key, is_label_word, is_object_name};
use crate::model::text::abridged;
use crate::parse::object::items;

/// The first release of Kubernetes in which a Service's name may start with a digit.
const RELAXED_SERVICES: (u32, u32) = (1, 36);
const MOST_ANNOTATION_BYTES: usize = 256 << 10;
/// Built-in groups whose names are all DNS subdomains. Others, such as RBAC, take more.
const STRICT_GROUPS: [&str; 7] = [
    "admissionregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "discovery.k8s.io",
    "node.k8s.io",
    "scheduling.k8s.io",
];
const STRICT_KINDS: [&str; 4] = ["Ingress", "IngressClass", "NetworkPolicy", "StorageClass"];
const SUBDOMAIN_RULE: &str =
    "use at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";

/// Whether the verdict on it depends on the release of Kubernetes.
pub fn depends_on_release(id: &ObjectId) -> bool {
    id.group.is_empty() && id.kind == "Service" && id.name.starts_with(|c: char| c.is_ascii_digit())
}

/// The first field that is wrong, and why. If the object `exists`, the server has accepted its name already.
pub fn fault(object: &Object, exists: bool, release: Option<(u32, u32)>) -> Option<String> {
    let (id, value) = (object.id(), &object.value);
    if !exists && let Some(why) = name(&id, value, release) {
        return Some(format!("metadata.name: {why}"));
    }
    metadata(value, "/metadata").or_else(|| pods(&id, value)).or_else(|| core_kinds(&id, value))
}

fn name(id: &ObjectId, value: &Value, release: Option<(u32, u32)>) -> Option<String> {
    let (name, class) = (id.name.as_str(), kinds::class(id));
    let longer_than =
        |most: usize, why: &str| (name.len() > most).then(|| format!("use at most {most} characters, {why}"));
    let is_strict = class == Class::Custom
        || (id.group.is_empty() && id.kind != "Event")
        || STRICT_GROUPS.contains(&id.group.as_str())
        || STRICT_KINDS.contains(&id.kind.as_str());
    let (spec, is_label) = (&value["spec"], is_dns_label(name));
    let is_old = release.is_some_and(|release| release < RELAXED_SERVICES);
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Namespace" | "Service") | ("apps", "StatefulSet") if !is_label => Some(DNS_LABEL_RULE.into()),
        _ if is_strict && !is_object_name(name) => Some(SUBDOMAIN_RULE.into()),
        _ if depends_on_release(id) && is_old => Some("start it with a letter".into()),
        // The API accepts it, and then refuses each of its pods.
        ("apps", "StatefulSet") => longer_than(52, "as its pods get it in a label, with 11 more"),
        ("batch", "CronJob") => longer_than(52, "as its Jobs get 11 more"),
        ("batch", "Job") if spec["manualSelector"] != true => {
            longer_than(63, "as its pods get it as a label")
        }
        _ if class == Class::Definition => {
            let wanted = format!("{}.{}", spec["names"]["plural"].as_str()?, spec["group"].as_str()?);
            (name != wanted).then(|| format!("it must be {}, its plural and its group", abridged(&wanted)))
        }
        _ => None,
    }
}

/// Says that `text`, found at a JSON pointer, is not `wanted`.
fn not(pointer: &str, text: &str, wanted: &str) -> String {
    format!("{}: {:?} is not {wanted}", pointer[1..].replace('/', "."), abridged(text))
}

fn entries<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let map = object.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
    map.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}

fn labels(object: &Value, at: &str) -> Option<String> {
    entries(object, at).find_map(|(key, value)| {
        if !is_label_key(key) {
            return Some(not(at, key, "a label key, such as app or example.org/app"));
        }
        let rule =
            "a label value: at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
        (!value.is_empty() && !is_label_word(value)).then(|| not(at, value, rule))
    })
}

fn metadata(object: &Value, at: &str) -> Option<String> {
    let annotations = format!("{at}/annotations");
    let all = || entries(object, &annotations);
    if let Some((key, _)) = all().find(|(key, _)| !is_label_key(&key.to_lowercase())) {
        return Some(not(&annotations, key, "an annotation key, such as example.org/note"));
    }
    if all().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MOST_ANNOTATION_BYTES {
        return Some("its annotations come to more than 256 KiB".into());
    }
    labels(object, &format!("{at}/labels"))
}

/// The names of a list's items.
fn named(object: &Value, at: &str, is_right: fn(&str) -> bool, rule: &str) -> Option<String> {
    let mut names =
        items(object.pointer(at)?).flat_map(|it| it["name"].as_str().or(it["metadata"]["name"].as_str()));
    let wrong = names.find(|name| !name.is_empty() && !is_right(name))?;
    Some(not(at, wrong, &format!("a valid name: {rule}")))
}

fn is_port_name(name: &str) -> bool {
    let has_a_letter = name.contains(|c: char| c.is_ascii_lowercase());
    name.len() <= 15 && is_dns_label(name) && !name.contains("--") && has_a_letter
}

fn pods(id: &ObjectId, object: &Value) -> Option<String> {
    let pod = kinds::pod_spec(id)?;
    let of_containers = |list: &str| {
        let at = format!("{pod}/{list}");
        let rule = "use at most 15 lower-case letters, digits and single '-', with at least one letter";
        let mut ports = (0..items(object.pointer(&at)?).count()).map(|index| format!("{at}/{index}/ports"));
        named(object, &at, is_dns_label, DNS_LABEL_RULE)
            .or_else(|| ports.find_map(|at| named(object, &at, is_port_name, rule)))
    };
    let mut lists = [format!("{pod}/volumes"), "/spec/volumeClaimTemplates".into()].into_iter();
    metadata(object, &format!("{}/metadata", pod.strip_suffix("/spec")?))
        .or_else(|| labels(object, "/spec/selector/matchLabels"))
        .or_else(|| labels(object, &format!("{pod}/nodeSelector")))
        .or_else(|| ["containers", "initContainers"].into_iter().find_map(of_containers))
        .or_else(|| lists.find_map(|at| named(object, &at, is_dns_label, DNS_LABEL_RULE)))
}

fn core_kinds(id: &ObjectId, object: &Value) -> Option<String> {
    let is_key = |key: &str| {
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_plain && (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..")
    };
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Service") => labels(object, "/spec/selector")
            .or_else(|| named(object, "/spec/ports", is_dns_label, DNS_LABEL_RULE)),
        ("", "ConfigMap" | "Secret") => ["/data", "/binaryData"].into_iter().find_map(|at| {
            let (key, _) = entries(object, at).find(|(key, _)| !is_key(key))?;
            Some(not(at, key, "a key of at most 253 letters, digits, '-', '_' and '.'"))
        }),
        _ => None,
    }
}
