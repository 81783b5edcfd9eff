//! The Karmada operator's resource, and the parts that install the control plane that it describes.

mod bundle;
mod certificates;
mod check;
mod embedded;
mod instance;
mod tarball;
#[cfg(test)]
mod tests;
mod warnings;
mod workloads;

use serde_json::{Value, json};

pub use self::bundle::bundle;
pub use self::check::{check, check_name};
pub use self::tarball::crds;
use crate::model::components::set::Karmada;
use crate::parse::object::non_empty;

pub const KIND: &str = "Karmada";
pub const API_VERSION: &str = "operator.karmada.io/v1alpha1";

const RELEASES: &str = "https://github.com/karmada-io/karmada/releases";

/// Where the tarball of CRDs is to be had.
pub fn crd_url(spec: &Value) -> String {
    match (spec["crdTarball"]["httpSource"]["url"].as_str(), workloads::release(spec)) {
        (Some(url), _) => url.to_owned(),
        (None, "latest") => format!("{RELEASES}/latest/download/crds.tar.gz"),
        (None, release) => format!("{RELEASES}/download/{release}/crds.tar.gz"),
    }
}

pub fn always_downloads(spec: &Value) -> bool {
    spec["crdTarball"]["crdDownloadPolicy"] == "Always"
}

/// The namespace, if one is given, and the name of the Secret that leads to the host cluster.
pub fn target_secret(spec: &Value) -> Option<(Option<String>, String)> {
    secret(&spec["hostCluster"]["secretRef"])
}

/// The first field that differs, of those that its data and its keys depend on. New etcd members, for example, would
/// found a second, empty store beside the old one.
pub fn fixed_change(old: &Karmada, new: &Karmada) -> Option<&'static str> {
    let fixed = |given: &Karmada| {
        let etcd = &given.spec["components"]["etcd"];
        let data = &etcd["local"]["volumeData"];
        let volume = (data["hostPath"].is_object() || data["volumeClaim"].is_object()).then_some(data);
        [
            ("namespace", json!(given.namespace)),
            ("choice of a local or an external etcd", json!(etcd["external"].is_object())),
            ("number of etcd members", json!(etcd["local"]["replicas"].as_u64().unwrap_or(1))),
            ("volume for etcd", json!(volume)),
            ("apiServerCACert", given.spec["customCertificate"]["apiServerCACert"].clone()),
        ]
    };
    fixed(old).into_iter().zip(fixed(new)).find(|(old, new)| old != new).map(|((field, _), _)| field)
}

pub fn is_suspended(spec: &Value) -> bool {
    spec["suspend"] == true
}

fn secret(reference: &Value) -> Option<(Option<String>, String)> {
    Some((non_empty(&reference["namespace"]), non_empty(&reference["name"])?))
}

/// To the operator, empty text is as good as none.
fn given(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
