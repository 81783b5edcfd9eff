//! Quorate's files on a host as they are now. Of one that holds a key, only the checksum leaves the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::certificates::Certificate;
use crate::model::ids::Digest;
use crate::model::program::Program;

/// For each service, the checksums of the credentials that it was last issued.
pub const ISSUED_DIR: &str = "etc/kubernetes/issued";
/// For each service, its files as they were before a rollout that has not finished.
pub const ROLLING_DIR: &str = "etc/kubernetes/rolling";

/// A file with a certificate that Quorate or the kubelet renews.
pub struct Leaf {
    pub path: &'static str,
    pub program: Program,
    /// Where it is served.
    pub port: Option<u16>,
}

const fn leaf(path: &'static str, program: Program, port: Option<u16>) -> Leaf {
    Leaf { path, program, port }
}

pub const API_CERTIFICATE: &str = "etc/kubernetes/pki/apiserver.crt";
/// The kubelet renews this one itself, for as long as it is still valid.
pub const KUBELET_CLIENT: &str = "var/lib/kubelet/pki/kubelet-client-current.pem";
/// Quorate issues the one that a kubelet serves first, so that it never waits for an approval to serve.
pub const KUBELET_SERVING: &str = "var/lib/kubelet/pki/kubelet-server.crt";
/// What the kubelet has asked the cluster for since, and serves instead.
pub const KUBELET_ROTATED: &str = "var/lib/kubelet/pki/kubelet-server-current.pem";
/// What a kubelet serves that is not set to ask the cluster.
pub const KUBELET_SELF_SIGNED: &str = "var/lib/kubelet/pki/kubelet.crt";
pub const KUBELET_PORT: u16 = 10250;
pub const KUBELET_CONFIG: &str = "etc/kubernetes/kubelet.yaml";

pub const LEAVES: [Leaf; 18] = {
    use Program::*;
    [
        leaf("etc/kubernetes/pki/etcd/server.crt", Etcd, Some(2379)),
        leaf("etc/kubernetes/pki/etcd/peer.crt", Etcd, Some(2380)),
        leaf("etc/kubernetes/pki/etcd/healthcheck-client.crt", Etcd, None),
        leaf(API_CERTIFICATE, KubeApiserver, Some(6443)),
        leaf("etc/kubernetes/pki/apiserver-etcd-client.crt", KubeApiserver, None),
        leaf("etc/kubernetes/pki/apiserver-kubelet-client.crt", KubeApiserver, None),
        leaf("etc/kubernetes/pki/front-proxy-client.crt", KubeApiserver, None),
        leaf("etc/kubernetes/admin.conf", KubeApiserver, None),
        leaf("etc/kubernetes/super-admin.conf", KubeApiserver, None),
        leaf("etc/kubernetes/pki/controllers.crt", KubeControllerManager, Some(10257)),
        leaf("etc/kubernetes/controller-manager.conf", KubeControllerManager, None),
        leaf("etc/kubernetes/pki/controllers.crt", KubeScheduler, Some(10259)),
        leaf("etc/kubernetes/scheduler.conf", KubeScheduler, None),
        leaf(KUBELET_SERVING, Kubelet, Some(KUBELET_PORT)),
        leaf(KUBELET_ROTATED, Kubelet, Some(KUBELET_PORT)),
        leaf(KUBELET_SELF_SIGNED, Kubelet, Some(KUBELET_PORT)),
        leaf(KUBELET_CLIENT, Kubelet, None),
        leaf("etc/kubernetes/kube-proxy.conf", KubeProxy, None),
    ]
};

/// The same on every control plane. An edited one may be the only copy that can read the data, so no rollout writes
/// them.
pub const SHARED: [&str; 7] = [
    "etc/kubernetes/pki/ca.crt",
    "etc/kubernetes/pki/ca.key",
    "etc/kubernetes/pki/etcd/ca.crt",
    "etc/kubernetes/pki/front-proxy-ca.crt",
    "etc/kubernetes/pki/sa.key",
    "etc/kubernetes/pki/sa.pub",
    "etc/kubernetes/encryption.yaml",
];

/// The service that a certificate, a key or a kubeconfig is issued with.
pub fn issued_with(path: &str) -> Option<Program> {
    let certificate = path.strip_suffix(".key").map_or(path.to_owned(), |stem| format!("{stem}.crt"));
    LEAVES.iter().find(|leaf| leaf.path == certificate).map(|leaf| leaf.program)
}

/// `None` stands for the shared files.
pub fn issue_record(program: Option<Program>) -> String {
    format!("{ISSUED_DIR}/{}", program.map_or("shared", Program::name))
}

pub fn credential_paths() -> BTreeSet<String> {
    let keys = LEAVES.iter().filter_map(|leaf| Some(format!("{}.key", leaf.path.strip_suffix(".crt")?)));
    LEAVES.iter().map(|leaf| leaf.path).chain(SHARED).map(str::to_owned).chain(keys).collect()
}

/// Paths are relative to `root`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    pub root: PathBuf,
    /// Units, configuration, and the records of what was issued.
    pub texts: BTreeMap<String, String>,
    pub sums: BTreeMap<String, Digest>,
    pub certificates: BTreeMap<String, Certificate>,
    pub drop_ins: BTreeSet<String>,
    /// The user's file that the API server's authentication is made from. It may be anything, so it is never shown.
    #[serde(skip)]
    pub authentication_source: Option<String>,
}

impl Installed {
    /// Whether its kubelet is set to serve a certificate that the cluster has signed.
    pub fn has_signed_kubelet(&self) -> bool {
        let config = self.texts.get(KUBELET_CONFIG).and_then(|text| serde_json::from_str::<Value>(text).ok());
        config.is_some_and(|config| config["serverTLSBootstrap"] == true)
    }

    /// The file that its kubelet serves from.
    pub fn kubelet_serving(&self) -> &'static str {
        match (self.has_signed_kubelet(), self.sums.contains_key(KUBELET_ROTATED)) {
            (true, true) => KUBELET_ROTATED,
            (true, false) => KUBELET_SERVING,
            (false, _) => KUBELET_SELF_SIGNED,
        }
    }

    /// The credentials that are not as they were issued.
    pub fn edited(&self, program: Option<Program>) -> Vec<&str> {
        let record = self.texts.get(&issue_record(program)).into_iter().flat_map(|text| text.lines());
        let issued = record.filter_map(|line| line.split_once("  "));
        let differs = |(sum, path): &(&str, &str)| self.sums.get(*path).copied() != sum.parse().ok();
        issued.filter(differs).map(|(_, path)| path).collect()
    }
}
