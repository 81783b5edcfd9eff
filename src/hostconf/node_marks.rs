//! The labels and taints that a kubelet may register its Node with.

use crate::model::ids::{is_label_key, is_label_word};
use crate::model::spec::marks::Taint;

/// Under `kubernetes.io` and `k8s.io`, a kubelet sets only these, and any label under [`OPEN_DOMAINS`].
const WELL_KNOWN: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
const OPEN_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

fn is_under(key: &str, domains: &[&str]) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    domains.iter().any(|domain| prefix == *domain || prefix.ends_with(&format!(".{domain}")))
}

fn pair_fault(key: &str, value: &str) -> Option<String> {
    if !is_label_key(key) {
        return Some(format!("{key:?} is not a key, such as tier or example.org/tier"));
    }
    (!value.is_empty() && !is_label_word(value))
        .then(|| format!("{value:?} is not a value of at most 63 letters, digits, '-', '_' and '.'"))
}

/// Why a kubelet would refuse this item of `--node-labels`.
pub fn label_fault(item: &str) -> Option<String> {
    let (key, value) = item.split_once('=').unwrap_or((item, ""));
    let key = key.trim();
    let is_reserved = is_under(key, &["kubernetes.io", "k8s.io"]) && !is_under(key, &OPEN_DOMAINS);
    if is_reserved && !WELL_KNOWN.contains(&key) {
        return Some(format!("a kubelet may not give itself the label {key}, which takes `kubectl label`"));
    }
    pair_fault(key, value.trim())
}

/// An item of `--register-with-taints`.
pub fn taint(item: &str) -> Option<Taint> {
    let (pair, effect) = item.split_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Some(Taint { key: key.into(), value: value.into(), effect: serde_json::from_value(effect.into()).ok()? })
}

/// Why a kubelet would refuse this item of `--register-with-taints`.
pub fn taint_fault(item: &str) -> Option<String> {
    match taint(item) {
        Some(taint) => pair_fault(&taint.key, &taint.value),
        None => Some(format!("{item:?} does not end in a colon and one of {}", EFFECTS.join(", "))),
    }
}
