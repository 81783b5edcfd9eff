//! The resource types that Quorate touches.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

const fn kind(group: &'static str, version: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind { group, version, kind, plural }
}

const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

impl Kind {
    pub const HOST: Self = kind("metal3.io", "v1alpha1", "BareMetalHost", "baremetalhosts");
    pub const HARDWARE: Self = kind("metal3.io", "v1alpha1", "HardwareData", "hardwaredata");
    pub const MACHINE: Self =
        kind("infrastructure.cluster.x-k8s.io", "v1beta1", "Metal3Machine", "metal3machines");
    pub const SIP: Self = kind("airship.airshipit.org", "v1", "SIPCluster", "sipclusters");
    pub const CLUSTER: Self = kind("quorate.dev", "v1alpha1", "QuorateCluster", "quorateclusters");
    pub const SET: Self = kind("quorate.dev", "v1alpha1", "QuorateComponents", "quoratecomponents");
    pub const PLAN: Self = kind("quorate.dev", "v1alpha1", "QuoratePlan", "quorateplans");
    pub const CHUNK: Self = kind("quorate.dev", "v1alpha1", "QuorateChunk", "quoratechunks");
    pub const LOG_SET: Self = kind("core.matrixorigin.io", "v1alpha1", "LogSet", "logsets");
    pub const CONFIG_MAP: Self = kind("", "v1", "ConfigMap", "configmaps");
    pub const SECRET: Self = kind("", "v1", "Secret", "secrets");
    pub const NAMESPACE: Self = kind("", "v1", "Namespace", "namespaces");
    pub const NODE: Self = kind("", "v1", "Node", "nodes");
    pub const POD: Self = kind("", "v1", "Pod", "pods");
    pub const SERVICE: Self = kind("", "v1", "Service", "services");
    pub const DEPLOYMENT: Self = kind("apps", "v1", "Deployment", "deployments");
    pub const REPLICA_SET: Self = kind("apps", "v1", "ReplicaSet", "replicasets");
    pub const STATEFUL_SET: Self = kind("apps", "v1", "StatefulSet", "statefulsets");
    pub const REPLICATION_CONTROLLER: Self =
        kind("", "v1", "ReplicationController", "replicationcontrollers");
    pub const DISRUPTION_BUDGET: Self = kind("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const EVENT: Self = kind("", "v1", "Event", "events");
    pub const ENDPOINT_SLICE: Self = kind("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
    pub const LEASE: Self = kind("coordination.k8s.io", "v1", "Lease", "leases");
    pub const SIGNING_REQUEST: Self =
        kind("certificates.k8s.io", "v1", "CertificateSigningRequest", "certificatesigningrequests");
    pub const CRD: Self =
        kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const CLUSTER_ROLE: Self = kind(RBAC, "v1", "ClusterRole", "clusterroles");
    pub const CLUSTER_ROLE_BINDING: Self = kind(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings");
    pub const ROLE_BINDING: Self = kind(RBAC, "v1", "RoleBinding", "rolebindings");
    pub const POLICY: Self =
        kind(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
    pub const POLICY_BINDING: Self =
        kind(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
    pub const WHO_AM_I: Self = kind("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews");
    pub const MAY_I: Self =
        kind("authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");

    pub fn how_to_install(self) -> &'static str {
        match self {
            Self::POLICY | Self::POLICY_BINDING => "Upgrade it to Kubernetes 1.30 or later",
            Self::SIP => "Install SIP's CRD",
            Self::LOG_SET => "Install the MatrixOne operator's CRDs",
            _ => "Run `quorate init` to install it",
        }
    }

    pub fn api_version(self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned()
    }

    /// The collection's path. An empty namespace means all of them, or a type that has none.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{}{scope}/{}", self.api_version(), self.plural)
    }
}

/// As RBAC and CRDs name it: `quorateplans.quorate.dev`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.plural, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}
