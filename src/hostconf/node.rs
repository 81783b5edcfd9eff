//! The kubelet, kube-proxy and the default pod network of one real host.

use std::net::{IpAddr, SocketAddr};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::extra_flags::{Extra, Flags};
use super::kubeconfig::https;
use super::{containerd, extra_flags, node_marks, reservation, resolver};
use crate::model::etcd::founding::Founding;
use crate::model::host::installed::{KUBELET_CLIENT, KUBELET_CONFIG, KUBELET_ROTATED, KUBELET_SELF_SIGNED};
use crate::model::host::machine::{API_PORT, Service, program_path};
use crate::model::host::system::System;
use crate::model::program::{Pins, Program};
use crate::model::spec::marks::{Effect, Marks, NodeMarks, Taint};
use crate::model::spec::setup::{Fields, Layout, ProxyMode, Setup};
use crate::model::spec::{ClusterSpec, Group, Role};
use crate::parse::object::without_nulls;

pub const BOOTSTRAP_KUBECONFIG: &str = "etc/kubernetes/bootstrap-kubelet.conf";
/// Without these, a kubelet asks for a client certificate with its token.
pub const KUBELET_LOGIN: [&str; 2] = ["etc/kubernetes/kubelet.conf", KUBELET_CLIENT];
/// What a kubelet has got for itself to serve, and would go on serving.
pub const KUBELET_OWN_SERVING: [&str; 3] =
    [KUBELET_ROTATED, KUBELET_SELF_SIGNED, "var/lib/kubelet/pki/kubelet.key"];
pub const PROXY_KUBECONFIG: &str = "etc/kubernetes/kube-proxy.conf";
pub const CA_CERTIFICATE: &str = "etc/kubernetes/pki/ca.crt";
pub const ROUTES_SCRIPT: (&str, &str) =
    ("etc/quorate/pod-routes", include_str!("../../assets/host/pod-routes.sh"));
pub const NODES_GROUP: &str = "system:nodes";
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// The URL that nodes and people use. Only a lone control plane goes without an endpoint.
pub fn api_url(founding: &Founding) -> Option<String> {
    let endpoint = founding.layout.as_ref()?.endpoint.as_ref().map(ToString::to_string);
    endpoint.or_else(|| Some(https(founding.members.first()?.address, API_PORT)))
}

pub fn user_of(node: &str) -> String {
    format!("system:node:{node}")
}

/// Whether an extra flag keeps kubelets from serving the certificate that the cluster signs.
pub fn has_own_serving_certificate(setup: &Setup) -> bool {
    let extra = Extra::of(setup, Program::Kubelet);
    extra.has("tls-cert-file")
        || extra.has("cert-dir")
        || extra.turns_off("rotate-server-certificates")
        || extra.turns_off_beta("RotateKubeletServerCertificate")
}

pub fn control_plane_taint() -> Taint {
    Taint { key: CONTROL_PLANE_ROLE.into(), value: String::new(), effect: Effect::NoSchedule }
}

/// What a group's kubelets register their Nodes with.
pub fn taints(spec: &ClusterSpec, group: &Group) -> Vec<Taint> {
    let is_kept_free = group.role == Role::ControlPlane && !spec.control_planes_take_workloads();
    is_kept_free.then(control_plane_taint).into_iter().chain(spec.marks(group).taints).collect()
}

/// Those that a kubelet with this configuration registers its Node with.
pub fn registered_taints(config: &str) -> Option<Vec<Taint>> {
    serde_json::from_value(
        serde_json::from_str::<serde_json::Value>(config).ok()?.get_mut("registerWithTaints")?.take(),
    )
    .ok()
}

/// For a Node that is created ahead of its kubelet. The kubelet then adds nothing from its flags, so this does.
pub fn first_marks(spec: &ClusterSpec, group: &Group) -> NodeMarks {
    let (extra, owned) = (Extra::of(&spec.setup, Program::Kubelet), spec.marks(group));
    let given = |flag| extra_flags::items(extra.get(flag).unwrap_or_default());
    let mut present =
        Marks { labels: owned.labels.clone(), taints: taints(spec, group).into_iter().collect() };
    for (key, value) in given("node-labels").map(|item| item.split_once('=').unwrap_or((item, ""))) {
        present.labels.entry(key.trim().into()).or_insert(value.trim().into());
    }
    let uninitialized = (extra.get("cloud-provider") == Some("external"))
        .then_some("node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule");
    for taint in given("register-with-taints").chain(uninitialized).filter_map(node_marks::taint) {
        if !present.taints.iter().any(|other| other.clashes_with(&taint)) {
            present.taints.insert(taint);
        }
    }
    NodeMarks { present, owned, has_record: true }
}

pub fn bootstrap_kubeconfig(server: &str, ca: &str, token: &str) -> String {
    let cluster = json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bootstrap",
        "clusters": [{"name": "bootstrap", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": token}}],
        "contexts": [{"name": "bootstrap", "context": {"cluster": "bootstrap", "user": "bootstrap"}}],
    })
    .to_string()
}

pub struct Node<'a> {
    pub name: &'a str,
    pub address: IpAddr,
    pub layout: &'a Layout,
    pub setup: &'a Setup,
    pub pins: &'a Pins,
    pub role: Role,
    pub system: &'a System,
    /// The spec's settings for this node's kubelet.
    pub kubelet: &'a Fields,
}

impl Node<'_> {
    pub fn kubelet_config(&self, taints: &[Taint]) -> String {
        let (system, extra) = (self.system, Extra::of(self.setup, Program::Kubelet));
        // The user's own reservations replace Quorate's, and the memory manager's must add up.
        let flags = ["system-reserved", "kube-reserved", "reserved-cpus", "reserved-memory"];
        let fields = ["systemReserved", "kubeReserved", "reservedSystemCPUs", "reservedMemory"];
        let is_set = |field: &str| self.kubelet.contains_key(field);
        let has_own = flags.iter().any(|flag| extra.has(flag)) || fields.into_iter().any(is_set);
        let [own, control_plane] =
            if has_own { Default::default() } else { reservation::for_host(system, self.role) };
        let refuses_cgroup_v1 =
            self.pins.get(&Program::Kubelet).is_some_and(|pin| pin.version.line() >= (1, 35));
        // A kubelet refuses the periods without the feature, beside periods by priority, or in the wrong order.
        let gate = |name| self.kubelet.get("featureGates")?[name].as_bool();
        let has_no_use = extra.turns_off_beta("GracefulNodeShutdown")
            || gate("GracefulNodeShutdown").or(gate("AllBeta")) == Some(false)
            || ["shutdownGracePeriod", "shutdownGracePeriodByPodPriority"].into_iter().any(is_set);
        let period = |period| (!has_no_use).then_some(period);
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self.address,
            "healthzBindAddress": self.loopback(),
            "authentication": {"x509": {"clientCAFile": format!("/{CA_CERTIFICATE}")}},
            "cgroupDriver": if containerd::uses_systemd_cgroups(&system.runtime) { "systemd" } else { "cgroupfs" },
            "clusterDNS": [self.layout.dns_service()],
            "clusterDomain": "cluster.local",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "registerWithTaints": taints,
            "resolvConf": resolver::for_pods(&system.resolv_confs).path(),
            "rotateCertificates": true,
            "serverTLSBootstrap": !has_own_serving_certificate(self.setup),
            "systemReserved": own.to_map(),
            "kubeReserved": control_plane.to_map(),
            // The kubelet raises logind's InhibitDelayMaxSec to this, but unattended-upgrades holds that at 30.
            "shutdownGracePeriod": period("30s"),
            "shutdownGracePeriodCriticalPods": period("10s"),
            "failCgroupV1": (!system.runtime.has_unified_cgroups && refuses_cgroup_v1).then_some(false),
        });
        for (field, value) in self.kubelet {
            config[field] = value.clone();
        }
        format!("{:#}\n", without_nulls(&config))
    }

    fn loopback(&self) -> &'static str {
        if self.address.is_ipv4() { "127.0.0.1" } else { "::1" }
    }

    /// `None` for a program that is not a node's, or is not pinned.
    pub fn service(&self, program: Program) -> Option<Service> {
        let path = |program| Some(format!("/{}", program_path(program, self.pins.get(&program)?)));
        let version = Some(self.pins.get(&program.build()?)?.version);
        let service =
            |executable, arguments| Service { program, executable, arguments, requires: None, version };
        let flags: Flags = match program {
            Program::Kubelet => vec![
                ("config", format!("/{KUBELET_CONFIG}")),
                ("bootstrap-kubeconfig", format!("/{BOOTSTRAP_KUBECONFIG}")),
                ("kubeconfig", "/etc/kubernetes/kubelet.conf".into()),
                ("hostname-override", self.name.into()),
                ("node-ip", self.address.to_string()),
            ],
            Program::KubeProxy if self.setup.kube_proxy != ProxyMode::None => vec![
                ("kubeconfig", format!("/{PROXY_KUBECONFIG}")),
                ("hostname-override", self.name.into()),
                ("bind-address", self.address.to_string()),
                ("healthz-bind-address", SocketAddr::new(self.address, 10256).to_string()),
                ("cluster-cidr", self.layout.pods.to_string()),
                (
                    "proxy-mode",
                    if self.setup.kube_proxy == ProxyMode::Nftables { "nftables" } else { "iptables" }.into(),
                ),
            ],
            Program::PodRoutes => {
                let script = format!("/{}", ROUTES_SCRIPT.0);
                let arguments =
                    vec![script, path(Program::Kubectl)?, self.name.into(), self.layout.pods.to_string()];
                return Some(service("/bin/sh".into(), arguments));
            }
            _ => return None,
        };
        Some(service(path(program)?, Extra::of(self.setup, program).arguments(flags)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::model::host::system::Runtime;
    use crate::model::ids::Digest;
    use crate::model::program::Pin;

    fn config(version: &str, uses_cgroup_v1: bool, extra: Value) -> Value {
        let setup: &Setup = &serde_json::from_value(json!({"extraFlags": {"kubelet": extra}})).unwrap();
        let (address, pin) =
            ([192, 0, 2, 1].into(), Pin { version: version.parse().unwrap(), sha256: Digest::of(b"") });
        let runtime = Runtime { has_unified_cgroups: !uses_cgroup_v1, ..Runtime::default() };
        let system = &System { runtime, memory_bytes: 4 << 30, cpus: 2, ..System::default() };
        let (layout, pins) = (&setup.layout(address), &[(Program::Kubelet, pin)].into());
        let node = Node {
            name: "a",
            address,
            layout,
            setup,
            pins,
            role: Role::ControlPlane,
            system,
            kubelet: &setup.kubelet,
        };
        serde_json::from_str(&node.kubelet_config(&[])).unwrap()
    }

    #[test]
    fn a_kubelet_that_would_refuse_its_hosts_cgroups_is_told_not_to() {
        let told = [("1.34.3", true), ("1.35.0", false), ("1.35.0", true)]
            .map(|(version, is_v1)| config(version, is_v1, json!({}))["failCgroupV1"].as_bool());
        assert_eq!(told, [None, None, Some(false)]);
    }

    #[test]
    fn nothing_is_asked_of_a_feature_that_an_extra_flag_turns_off() {
        for (gates, serves, waits) in [
            ("Other=false", true, true),
            ("GracefulNodeShutdown=false", true, false),
            ("RotateKubeletServerCertificate=false", false, true),
            ("AllBeta=false, GracefulNodeShutdown=true", false, true),
        ] {
            let config = config("1.34.3", false, json!({"feature-gates": gates}));
            let has = ["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"]
                .map(|field| config[field].is_string());
            assert_eq!((config["serverTLSBootstrap"] == true, has), (serves, [waits; 2]), "{gates}");
        }
    }

    #[test]
    fn reservations_and_certificates_of_ones_own_are_left_alone() {
        let plain = config("1.34.3", false, json!({}));
        assert_eq!(plain["kubeReserved"], json!({"cpu": "400m", "memory": "1024Mi"}));
        assert_eq!(plain["serverTLSBootstrap"], true);
        let own = config("1.34.3", false, json!({"system-reserved": "cpu=1", "tls-cert-file": "/own"}));
        assert!(own["kubeReserved"].is_null() && own["systemReserved"].is_null());
        assert_eq!(own["serverTLSBootstrap"], false);
    }
}
