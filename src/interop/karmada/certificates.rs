//! The keys and certificates that a control plane needs.

use std::collections::BTreeSet;

use super::instance::{API_PORT, Instance};
use super::secret;
use super::workloads::{AGGREGATED_API_SERVER, API_SERVER, ETCD, Workload};
use crate::model::components::part::{CaRequest, Issue, KubeconfigRequest, LeafRequest};
use crate::parse::object::texts;

pub const CA: &str = "ca";
pub const ADMIN: &str = "karmada";

pub fn issue(instance: &Instance) -> Issue {
    let custom = &instance.spec["customCertificate"];
    let from = secret(&custom["apiServerCACert"])
        .map(|(namespace, name)| (namespace.unwrap_or_else(|| instance.namespace.to_owned()), name));
    let ca = CaRequest { name: CA.into(), common_name: "karmada".into(), from };
    let mut authorities = vec![ca, new_ca("front-proxy-ca")];
    let mut leaves = vec![
        LeafRequest {
            user: "system:admin".into(),
            group: Some("system:masters".into()),
            names: server_names(instance, &AGGREGATED_API_SERVER),
            ..client(ADMIN, CA)
        },
        LeafRequest {
            user: "karmada-apiserver".into(),
            names: server_names(instance, &API_SERVER),
            client: false,
            ..client("apiserver", CA)
        },
        client("front-proxy-client", "front-proxy-ca"),
    ];
    if instance.external_etcd().is_null() {
        authorities.push(new_ca("etcd-ca"));
        leaves.extend([
            LeafRequest { names: etcd_names(instance, "serverCertSANs"), ..client("etcd-server", "etcd-ca") },
            LeafRequest { names: etcd_names(instance, "peerCertSANs"), ..client("etcd-peer", "etcd-ca") },
            client("etcd-peer-client", "etcd-ca"),
            client("etcd-client", "etcd-ca"),
        ]);
    }
    Issue {
        store: instance.store(),
        authorities,
        leaves,
        days: custom["leafCertValidityDays"].as_u64().and_then(|days| days.try_into().ok()).unwrap_or(365),
        signing_keys: vec!["sa".into()],
        kubeconfigs: vec![KubeconfigRequest {
            entry: "karmada.config".into(),
            server: format!("https://{}:{API_PORT}", instance.host(API_SERVER.part)),
            leaf: ADMIN.into(),
        }],
    }
}

fn new_ca(name: &str) -> CaRequest {
    CaRequest { name: name.into(), common_name: name.into(), from: None }
}

fn client(name: &str, signer: &str) -> LeafRequest {
    let (name, user) = (name.into(), name.into());
    LeafRequest { name, signer: signer.into(), user, client: true, ..LeafRequest::default() }
}

/// The API server checks an aggregated one against the name of its alias, which is in `karmada-system`.
fn server_names(instance: &Instance, workload: &Workload) -> Vec<String> {
    let fixed = ["localhost", "127.0.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc"];
    let services = ["karmada-system", instance.namespace].map(|namespace| format!("*.{namespace}.svc"));
    let services = services.into_iter().flat_map(|name| [format!("{name}.{}", instance.domain()), name]);
    let extra = texts(&workload.written(instance.spec).0["certSANs"]);
    distinct(fixed.map(str::to_owned).into_iter().chain(services).chain(extra))
}

fn etcd_names(instance: &Instance, field: &str) -> Vec<String> {
    let members = format!("*.{}", instance.host("etcd"));
    let fixed = ["localhost".into(), "127.0.0.1".into(), instance.host("etcd-client"), members];
    distinct(fixed.into_iter().chain(texts(&ETCD.written(instance.spec).0[field])))
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    names.collect::<BTreeSet<_>>().into_iter().collect()
}
