//! The workloads of a control plane, and the defaults for each one's settings.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::given;
use crate::model::releases::karmada_tags;
use crate::parse::object::{fields_of, remove_field, texts};

#[derive(Debug)]
pub struct Workload {
    /// Its field under `components`.
    pub key: &'static str,
    /// The name of its part, and the end of its objects' names.
    pub part: &'static str,
    /// The last segment of its image, and the name of its container.
    pub image: &'static str,
    pub template: &'static str,
    pub after: &'static [&'static str],
    /// The fields that it has beyond those that all have.
    pub fields: &'static [&'static str],
    pub replicas: u64,
    /// Whether it is installed only if the spec names it.
    pub on_request: bool,
    /// Whether it registers APIServices.
    pub aggregated: bool,
    /// Whether `spec.featureGates` reaches it. The operator also gives them to the descheduler, which has no such flag.
    pub gated: bool,
}

const USUAL: Workload = Workload {
    key: "",
    part: "",
    image: "",
    template: "",
    after: &["resources/webhook-configurations"],
    fields: &["extraArgs"],
    replicas: 1,
    on_request: false,
    aggregated: false,
    gated: false,
};

pub const ETCD: Workload = Workload {
    key: "etcd",
    part: "etcd",
    image: "etcd",
    template: "etcd.yaml",
    after: &["certificates"],
    fields: &["volumeData", "serverCertSANs", "peerCertSANs"],
    ..USUAL
};

pub const API_SERVER: Workload = Workload {
    key: "karmadaAPIServer",
    part: "apiserver",
    image: "kube-apiserver",
    template: "apiserver.yaml",
    after: &["certificates", "etcd"],
    fields: &[
        "extraArgs",
        "featureGates",
        "certSANs",
        "serviceType",
        "serviceSubnet",
        "serviceAnnotations",
        "loadBalancerClass",
        "extraVolumes",
        "extraVolumeMounts",
        "sidecarContainers",
    ],
    ..USUAL
};

pub const AGGREGATED_API_SERVER: Workload = Workload {
    key: "karmadaAggregatedAPIServer",
    part: "aggregated-apiserver",
    image: "karmada-aggregated-apiserver",
    template: "aggregated-apiserver.yaml",
    after: &["resources/namespace"],
    fields: &["extraArgs", "featureGates", "certSANs"],
    aggregated: true,
    gated: true,
    ..USUAL
};

pub const WEBHOOK: Workload = Workload {
    key: "karmadaWebhook",
    part: "webhook",
    image: "karmada-webhook",
    template: "webhook.yaml",
    gated: true,
    ..USUAL
};

/// Those that start once the Karmada API is complete.
pub const COMPONENTS: [Workload; 7] = [
    Workload {
        key: "kubeControllerManager",
        part: "kube-controller-manager",
        image: "kube-controller-manager",
        template: "kube-controller-manager.yaml",
        fields: &["extraArgs", "featureGates", "controllers"],
        ..USUAL
    },
    Workload {
        key: "karmadaControllerManager",
        part: "controller-manager",
        image: "karmada-controller-manager",
        template: "controller-manager.yaml",
        fields: &["extraArgs", "featureGates", "controllers"],
        gated: true,
        ..USUAL
    },
    Workload {
        key: "karmadaScheduler",
        part: "scheduler",
        image: "karmada-scheduler",
        template: "scheduler.yaml",
        fields: &["extraArgs", "featureGates"],
        gated: true,
        ..USUAL
    },
    WEBHOOK,
    Workload {
        key: "karmadaDescheduler",
        part: "descheduler",
        image: "karmada-descheduler",
        template: "descheduler.yaml",
        on_request: true,
        ..USUAL
    },
    Workload {
        key: "karmadaMetricsAdapter",
        part: "metrics-adapter",
        image: "karmada-metrics-adapter",
        template: "metrics-adapter.yaml",
        replicas: 2,
        aggregated: true,
        ..USUAL
    },
    Workload {
        key: "karmadaSearch",
        part: "search",
        image: "karmada-search",
        template: "search.yaml",
        on_request: true,
        aggregated: true,
        ..USUAL
    },
];

pub fn all() -> impl Iterator<Item = &'static Workload> {
    [&ETCD, &API_SERVER, &AGGREGATED_API_SERVER].into_iter().chain(&COMPONENTS)
}

/// The release that images without a tag, and the CRDs, are taken from: the controller manager's, if its
/// tag names one.
pub fn release(spec: &Value) -> &str {
    let is_release = |tag: &&str| {
        let numbers = tag.strip_prefix('v').and_then(|rest| rest.split('-').next()).unwrap_or_default();
        numbers.split('.').map(|number| number.parse::<u32>().is_ok()).eq([true; 3])
    };
    given(&spec["components"]["karmadaControllerManager"]["imageTag"])
        .filter(|tag| *tag == "latest" || is_release(tag))
        .unwrap_or(&karmada_tags().karmada)
}

impl Workload {
    /// Its settings as they were written, and their path.
    pub fn written<'a>(&self, spec: &'a Value) -> (&'a Value, String) {
        let (value, place) = (&spec["components"][self.key], format!("spec.components.{}", self.key));
        if self.key == ETCD.key { (&value["local"], place + ".local") } else { (value, place) }
    }

    pub fn replicas(&self, spec: &Value) -> u64 {
        self.written(spec).0["replicas"].as_u64().unwrap_or(self.replicas)
    }

    /// Why it is not to be installed.
    pub fn unwanted(&self, spec: &Value) -> Option<String> {
        let (written, place) = self.written(spec);
        if self.key == ETCD.key && !spec["components"]["etcd"]["external"].is_null() {
            return Some("etcd is external".into());
        }
        (self.on_request && written.is_null()).then(|| format!("{place} is not given"))
    }

    /// Its settings with every field that a template reads.
    pub fn settings(&self, spec: &Value) -> Value {
        let tags = karmada_tags();
        let (registry, tag) = match self.image {
            "etcd" => ("registry.k8s.io", tags.etcd.as_str()),
            "kube-apiserver" | "kube-controller-manager" => ("registry.k8s.io", tags.kubernetes.as_str()),
            _ => ("docker.io/karmada", release(spec)),
        };
        let registry = given(&spec["privateRegistry"]["registry"]).unwrap_or(registry).trim_end_matches('/');
        let mut settings = json!({
            "imageRepository": format!("{registry}/{}", self.image), "imageTag": tag,
            "imagePullPolicy": "IfNotPresent", "replicas": self.replicas,
            "priorityClassName": "system-node-critical", "labels": {}, "annotations": null,
            "resources": null, "tolerations": null, "affinity": null, "podDisruptionBudgetConfig": null,
            "serviceType": "ClusterIP", "serviceAnnotations": null, "loadBalancerClass": null,
            "volumeData": {}, "extraVolumes": [], "extraVolumeMounts": [], "sidecarContainers": [],
        });
        for (key, value) in fields_of(self.written(spec).0).filter(|(_, value)| *value != "") {
            settings[key] = value.clone();
        }
        remove_field(&mut settings["resources"], "claims");
        settings
    }

    /// The flags that the spec asks for. `extraArgs` has the last word.
    pub fn given_flags(&self, spec: &Value) -> Map<String, Value> {
        let own = self.written(spec).0;
        let shared = if self.gated { &spec["featureGates"] } else { &Value::Null };
        let gates = BTreeMap::from_iter(fields_of(shared).chain(fields_of(&own["featureGates"])));
        let lists: [(_, Vec<_>); 2] = [
            ("feature-gates", gates.iter().map(|(gate, on)| format!("{gate}={on}")).collect()),
            ("controllers", texts(&own["controllers"]).collect()),
        ];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        let extra = fields_of(&own["extraArgs"]).map(|(flag, value)| (flag.clone(), value.clone()));
        lists.map(|(flag, items)| (flag.to_owned(), items.join(",").into())).chain(extra).collect()
    }
}
