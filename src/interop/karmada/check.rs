//! Checks a Karmada resource against the operator's schema, and for what could only fail later.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;

use super::embedded;
use super::instance::prefix;
use super::workloads::{self, AGGREGATED_API_SERVER, API_SERVER, ETCD, Workload};
use crate::model::ids::{DNS_LABEL_RULE, is_dns_label, is_label_key, is_object_name, is_plain_url};
use crate::model::spec::MOST_VOTERS;
use crate::parse::checker::{Checker, Field};
use crate::parse::object::non_null;

const COMMON: [&str; 11] = [
    "imageRepository",
    "imageTag",
    "imagePullPolicy",
    "replicas",
    "labels",
    "annotations",
    "resources",
    "priorityClassName",
    "tolerations",
    "affinity",
    "podDisruptionBudgetConfig",
];
/// The volumes that the API server's pod has already.
const OWN_VOLUMES: [&str; 2] = ["karmada-certs", "etcd-client-cert"];
const MOST_REPLICAS: u64 = i32::MAX as u64;
const MOST_DAYS: u64 = 36_500;

/// Services are named after the instance, and theirs are the strictest names.
pub fn check_name(checker: &mut Checker, name: &Field) {
    let Some(text) = checker.text(name) else { return };
    let service = format!("{}-{}", prefix(text), AGGREGATED_API_SERVER.part);
    if !is_dns_label(text) {
        checker.wrong(name, format!("{text:?} cannot name Services; {DNS_LABEL_RULE}"));
    } else if !text.starts_with(|c: char| c.is_ascii_lowercase()) {
        checker.wrong(name, format!("{text:?} cannot name Services; start it with a letter"));
    } else if service.len() > 63 {
        let why = format!("the Service {service} would have over 63 characters");
        checker.wrong(name, format!("{why}; shorten the name by {}", service.len() - 63));
    }
}

pub fn check(checker: &mut Checker, spec: &Field) {
    let known = [
        "components",
        "crdTarball",
        "customCertificate",
        "featureGates",
        "hostCluster",
        "privateRegistry",
        "suspend",
    ];
    checker.fields(spec, &known, &[]);
    checker.flag(&spec.child("suspend"));
    gates(checker, &spec.child("featureGates"));
    tarball(checker, &spec.child("crdTarball"));

    let custom = spec.child("customCertificate");
    checker.fields(&custom, &["apiServerCACert", "leafCertValidityDays"], &[]);
    secret(checker, &custom.child("apiServerCACert"), &["name"]);
    checker.number(&custom.child("leafCertValidityDays"), 1..=MOST_DAYS);

    let host = spec.child("hostCluster");
    checker.fields(&host, &["apiEndpoint", "networking", "secretRef"], &[]);
    checker.text(&host.child("apiEndpoint"));
    secret(checker, &host.child("secretRef"), &[]);
    checker.fields(&host.child("networking"), &["dnsDomain"], &[]);
    let domain = host.child("networking").child("dnsDomain");
    optional(checker, &domain, is_object_name, "a domain, such as cluster.local");

    let registry = spec.child("privateRegistry");
    checker.fields(&registry, &["registry"], &["registry"]);
    let wanted = "a registry, such as registry.example:5000";
    optional(checker, &registry.child("registry"), is_image_path, wanted);

    let components = spec.child("components");
    checker.fields(&components, &workloads::all().map(|workload| workload.key).collect::<Vec<_>>(), &[]);
    etcd(checker, &components);
    for workload in workloads::all().filter(|workload| workload.key != ETCD.key) {
        settings(checker, &components.child(workload.key), workload);
    }
}

fn tarball(checker: &mut Checker, at: &Field) {
    checker.fields(at, &["httpSource", "crdDownloadPolicy"], &[]);
    one_of(checker, &at.child("crdDownloadPolicy"), &["Always", "IfNotPresent"]);
    let source = at.child("httpSource");
    checker.fields(&source, &["url", "proxy"], &["url"]);
    let is_address = |text: &str| is_url(text) && is_plain_url(text, &["http", "https"]);
    checker.text_that(&source.child("url"), is_address, "an http:// or https:// address with no login");
    let proxy = source.child("proxy");
    checker.fields(&proxy, &["proxyURL"], &["proxyURL"]);
    checker.text_that(&proxy.child("proxyURL"), |text| !text.contains('@'), "an address with no login");
}

fn etcd(checker: &mut Checker, components: &Field) {
    let at = components.child(ETCD.key);
    let (local, external) = (at.child("local"), at.child("external"));
    exactly_one(checker, &at, ["local", "external"]);
    settings(checker, &local, &ETCD);
    if local.json()["replicas"] == 0 && components.json()[API_SERVER.key]["replicas"] != 0 {
        let advice =
            format!("the API server cannot run without etcd; set {}.replicas to 0 too", API_SERVER.key);
        checker.wrong(&local.child("replicas"), advice);
    }

    checker.fields(&external, &["endpoints", "secretRef"], &["endpoints", "secretRef"]);
    secret(checker, &external.child("secretRef"), &["name"]);
    let endpoints = external.child("endpoints");
    if endpoints.json().as_array().is_some_and(Vec::is_empty) {
        checker.wrong(&endpoints, "is empty; list at least one member");
    }
    for endpoint in checker.items(&endpoints) {
        let is_one = |text: &str| !text.contains(',') && (is_url(text) || is_url(&format!("https://{text}")));
        checker.quoted_that(&endpoint, is_one, "one address, such as https://etcd.example:2379");
    }
}

fn settings(checker: &mut Checker, at: &Field, workload: &Workload) {
    checker.fields(at, &[&COMMON[..], workload.fields].concat(), &[]);
    let is_repository =
        |text: &str| is_image_path(text) && text.rsplit('/').next().is_some_and(|last| !last.contains(':'));
    let is_tag = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@:".contains(c));
    let repository = "an image without a tag, such as registry.example/etcd";
    optional(checker, &at.child("imageRepository"), is_repository, repository);
    optional(checker, &at.child("imageTag"), is_tag, "a tag, such as v1.2.3");
    one_of(checker, &at.child("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
    let most = if workload.key == ETCD.key { MOST_VOTERS } else { MOST_REPLICAS };
    checker.number(&at.child("replicas"), 0..=most);
    checker.labels(&at.child("labels"));
    annotations(checker, &at.child("annotations"));
    optional(checker, &at.child("priorityClassName"), is_object_name, "the name of a PriorityClass");
    embedded::check::<core::ResourceRequirements>(checker, &at.child("resources"), &[]);
    embedded::check::<core::Affinity>(checker, &at.child("affinity"), &[]);
    for toleration in checker.items(&at.child("tolerations")) {
        embedded::check::<core::Toleration>(checker, &toleration, &[]);
    }
    budget(checker, &at.child("podDisruptionBudgetConfig"));
    for key in workload.fields {
        particular(checker, &at.child(key), key);
    }
}

/// A field that only some components have.
fn particular(checker: &mut Checker, at: &Field, key: &str) {
    match key {
        "extraArgs" => flags(checker, at),
        "featureGates" => gates(checker, at),
        "volumeData" => volume_data(checker, at),
        "serviceAnnotations" => annotations(checker, at),
        "serviceType" => one_of(checker, at, &["ClusterIP", "NodePort", "LoadBalancer"]),
        "loadBalancerClass" => optional(checker, at, is_label_key, "a class, such as example.org/internal"),
        "serviceSubnet" => {
            let is_subnets = |text: &str| text.split(',').all(|cidr| cidr.parse::<ipnet::IpNet>().is_ok());
            optional(checker, at, is_subnets, "a CIDR, such as 10.96.0.0/12");
        }
        _ => {
            for item in checker.items(at) {
                list_item(checker, &item, key);
            }
        }
    }
}

fn list_item(checker: &mut Checker, item: &Field, list: &str) {
    let name = item.child("name");
    let is_taken = |taken: &[&str]| taken.iter().any(|taken| name.json() == taken);
    let taken = |what| format!("the pod has this {what}; choose another name");
    let is_controller = |text: &str| text == "*" || is_word(text);
    let is_name = |text: &str| is_object_name(&text.trim_start_matches("*.").to_ascii_lowercase());
    let is_host = |text: &str| text.parse::<IpAddr>().is_ok() || is_name(text);
    match list {
        "controllers" => checker.quoted_that(item, is_controller, "a controller, -controller or *"),
        "extraVolumeMounts" => embedded::check::<core::VolumeMount>(checker, item, &["name", "mountPath"]),
        "extraVolumes" if is_taken(&OWN_VOLUMES) => checker.wrong(&name, taken("volume")),
        "extraVolumes" => embedded::check::<core::Volume>(checker, item, &["name"]),
        "sidecarContainers" if is_taken(&[API_SERVER.image]) => checker.wrong(&name, taken("container")),
        "sidecarContainers" => embedded::check::<core::Container>(checker, item, &["name", "image"]),
        _ => checker.quoted_that(item, is_host, "a DNS name or an IP address"),
    }
}

fn volume_data(checker: &mut Checker, at: &Field) {
    let kinds = ["emptyDir", "hostPath", "volumeClaim"];
    checker.fields(at, &kinds, &[]);
    at_most_one(checker, at, &kinds);
    embedded::check::<core::EmptyDirVolumeSource>(checker, &at.child("emptyDir"), &[]);
    embedded::check::<core::HostPathVolumeSource>(checker, &at.child("hostPath"), &["path"]);
    let claim = at.child("volumeClaim");
    checker.fields(&claim, &["metadata", "spec"], &["spec"]);
    embedded::check::<core::PersistentVolumeClaimSpec>(checker, &claim.child("spec"), &[]);
    let metadata = claim.child("metadata");
    checker.fields(&metadata, &["name", "namespace", "labels", "annotations", "finalizers"], &[]);
    checker.quoted_that(&metadata.child("name"), is_dns_label, "a volume's name, such as etcd-data");
    checker.text(&metadata.child("namespace"));
    checker.labels(&metadata.child("labels"));
    annotations(checker, &metadata.child("annotations"));
    for finalizer in checker.items(&metadata.child("finalizers")) {
        checker.text(&finalizer);
    }
}

fn budget(checker: &mut Checker, at: &Field) {
    let limits = ["minAvailable", "maxUnavailable"];
    exactly_one(checker, at, limits);
    let is_share = |text: &str| text.strip_suffix('%').is_some_and(|n| matches!(n.parse::<u8>(), Ok(..=100)));
    for limit in limits.map(|key| at.child(key)) {
        if limit.json().is_string() {
            checker.quoted_that(&limit, is_share, "a number or a share, such as 1 or 50%");
        } else {
            checker.number(&limit, 0..=MOST_REPLICAS);
        }
    }
}

/// Checks the keys of a map, and returns its values.
fn map<'a>(checker: &mut Checker, at: &Field<'a>, is_key: fn(&str) -> bool, wanted: &str) -> Vec<Field<'a>> {
    for key in checker.keys(at).into_iter().filter(|key| !is_key(key)) {
        checker.wrong(&at.child(key), format!("this is not {wanted}"));
    }
    at.keys().into_iter().map(|key| at.child(key)).collect()
}

fn flags(checker: &mut Checker, at: &Field) {
    let wanted = "a flag's name; write it without dashes before it, as in v: \"4\"";
    for value in map(checker, at, |flag| !flag.starts_with('-') && is_word(flag), wanted) {
        checker.text(&value);
    }
}

fn gates(checker: &mut Checker, at: &Field) {
    for value in map(checker, at, is_word, "a feature gate's name; write one as in Failover: true") {
        checker.flag(&value);
    }
}

fn annotations(checker: &mut Checker, at: &Field) {
    let is_key = |key: &str| is_label_key(&key.to_ascii_lowercase());
    for value in map(checker, at, is_key, "an annotation's key, such as example.org/note") {
        checker.text(&value);
    }
}

fn secret(checker: &mut Checker, at: &Field, required: &[&str]) {
    checker.fields(at, &["name", "namespace"], required);
    let is_name = |text: &str| is_object_name(text) || (text.is_empty() && required.is_empty());
    checker.quoted_that(&at.child("name"), is_name, "the name of a Secret");
    optional(checker, &at.child("namespace"), is_dns_label, "the name of a namespace");
}

fn exactly_one(checker: &mut Checker, at: &Field, keys: [&str; 2]) {
    checker.fields(at, &keys, &[]);
    if at.json().is_object() && non_null(at.json()).next().is_none() {
        checker.wrong(at, format!("is empty; give {}", keys.join(" or ")));
    }
    at_most_one(checker, at, &keys);
}

fn at_most_one(checker: &mut Checker, at: &Field, keys: &[&str]) {
    let mut present = keys.iter().filter(|key| at.child(key).value.is_some());
    if let (Some(first), Some(second)) = (present.next(), present.next()) {
        checker.wrong(&at.child(second), format!("cannot be given with {first}; remove one"));
    }
}

fn one_of(checker: &mut Checker, at: &Field, choices: &[&str]) {
    optional(checker, at, |text| choices.contains(&text), &format!("one of {}", choices.join(", ")));
}

/// Text for which empty means the default.
fn optional(checker: &mut Checker, at: &Field, is_valid: impl Fn(&str) -> bool, wanted: &str) {
    checker.quoted_that(at, |text| text.is_empty() || is_valid(text), wanted);
}

fn is_word(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_image_path(text: &str) -> bool {
    !text.contains("://") && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:[]".contains(c))
}

fn is_url(text: &str) -> bool {
    text.parse::<http::Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}
