//! One control plane's names and addresses, and the values that its templates are given.

use serde_json::{Value, json};

use super::workloads::{API_SERVER, ETCD, WEBHOOK, Workload};
use super::{given, secret};
use crate::model::components::part::ISSUED;
use crate::parse::object::texts;

pub const API_PORT: u16 = 5443;
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";

/// What the names of an instance's objects start with.
pub fn prefix(name: &str) -> String {
    if name.contains("karmada") { name.to_owned() } else { format!("{name}-karmada") }
}

pub struct Instance<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    /// Without nulls.
    pub spec: &'a Value,
}

impl Instance<'_> {
    pub fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", prefix(self.name))
    }

    pub fn store(&self) -> String {
        self.named("cert")
    }

    pub fn domain(&self) -> &str {
        given(&self.spec["hostCluster"]["networking"]["dnsDomain"]).unwrap_or("cluster.local")
    }

    /// The full name of one of its Services.
    pub fn host(&self, suffix: &str) -> String {
        format!("{}.{}.svc.{}", self.named(suffix), self.namespace, self.domain())
    }

    pub fn external_etcd(&self) -> &Value {
        &self.spec["components"]["etcd"]["external"]
    }

    pub fn selector(&self, workload: &Workload) -> Value {
        let app = if workload.key == API_SERVER.key { "karmada-apiserver" } else { workload.image };
        let mut selector = json!({NAME_LABEL: app, INSTANCE_LABEL: self.name});
        if workload.part == "search" {
            selector["apiserver"] = "true".into();
        }
        selector
    }

    pub fn values(&self) -> Value {
        json!({
            "prefix": prefix(self.name),
            "namespace": self.namespace,
            "domain": self.domain(),
            "labels": {INSTANCE_LABEL: self.name, MANAGER_LABEL: "quorate"},
            "store": self.store(),
            "issued": format!("{ISSUED}{}/", self.store()),
            "subnet": given(&API_SERVER.written(self.spec).0["serviceSubnet"]).unwrap_or("10.96.0.0/12"),
            "webhook": format!("https://{}.{}.svc:443", self.named(WEBHOOK.part), self.namespace),
            "etcd": self.etcd(),
        })
    }

    pub fn values_for(&self, workload: &Workload) -> Value {
        let mut values = self.values();
        values["workload"] = self.named(workload.part).into();
        values["image_name"] = workload.image.into();
        values["own"] = workload.settings(self.spec);
        values["given_flags"] = workload.given_flags(self.spec).into();
        values["selector"] = self.selector(workload);
        values["labels"] = self.selector(workload);
        values["labels"][MANAGER_LABEL] = "quorate".into();
        values
    }

    fn etcd(&self) -> Value {
        if let Some((_, name)) = secret(&self.external_etcd()["secretRef"]) {
            return json!({"endpoints": texts(&self.external_etcd()["endpoints"]).collect::<Vec<_>>(), "secret": name});
        }
        let members = (0..ETCD.replicas(self.spec)).map(|index| {
            let pod = self.named(&format!("etcd-{index}"));
            format!("{pod}=https://{pod}.{}:2380", self.host("etcd"))
        });
        json!({
            "endpoints": [format!("https://{}:2379", self.host("etcd-client"))],
            // Not the name that an external etcd's Secret usually has, which must never be taken for ours.
            "secret": self.named("etcd-client-cert"),
            "members": members.collect::<Vec<_>>(),
        })
    }
}
