//! Checks `kubelet` in a spec. A kubelet ignores a field that it does not know, so a typo must be caught here.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::parse::checker::{Checker, Field};

/// The fields of KubeletConfiguration v1beta1 up to Kubernetes 1.37, by their types.
const FIELDS: [(&str, &str); 6] = [
    (
        "boolean",
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
         enableDebuggingHandlers enableProfilingHandler enableSystemLogHandler enableSystemLogQuery failCgroupV1 \
         failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
         mergeDefaultEvictionSettings protectKernelDefaults seccompDefault serializeImagePulls singleProcessOOMKill",
    ),
    (
        "number",
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort \
         imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst \
         kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods memoryThrottlingFactor nodeLeaseDurationSeconds \
         nodeStatusMaxImages oomScoreAdj podPidsLimit podsPerCore readOnlyPort registryBurst registryPullQPS",
    ),
    (
        "string",
        "cgroupRoot configMapAndSecretChangeDetectionStrategy containerLogMaxSize containerLogMonitorInterval \
         contentType cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerReconcilePeriod evictionPressureTransitionPeriod \
         fileCheckFrequency hairpinMode healthzBindAddress httpCheckFrequency imageMaximumGCAge imageMinimumGCAge \
         imagePullCredentialsVerificationPolicy kubeReservedCgroup kubeletCgroups memoryManagerPolicy \
         memoryReservationPolicy nodeStatusReportFrequency nodeStatusUpdateFrequency podLogsDir reservedSystemCPUs \
         resolvConf runtimeRequestTimeout showHiddenMetricsForVersion shutdownGracePeriod \
         shutdownGracePeriodCriticalPods staticPodPath staticPodURL streamingConnectionIdleTimeout syncFrequency \
         systemCgroups systemReservedCgroup tlsMinVersion topologyManagerPolicy topologyManagerScope volumePluginDir \
         volumeStatsAggPeriod",
    ),
    (
        "array",
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist reservedMemory \
         shutdownGracePeriodByPodPriority tlsCipherSuites tlsCurvePreferences",
    ),
    ("object", "crashLoopBackOff featureGates logging memorySwap staticPodURLHeader tracing userNamespaces"),
    (
        TEXTS,
        "cpuManagerPolicyOptions defaultPodSysctls evictionHard evictionMinimumReclaim evictionSoft \
         evictionSoftGracePeriod kubeReserved qosReserved systemReserved topologyManagerPolicyOptions",
    ),
];
const TEXTS: &str = "a map of strings";

/// A node's identity, its credentials and its runtime rest on these.
const RESERVED: &str = "address authentication authorization cgroupDriver clusterDomain containerRuntimeEndpoint \
    enableServer imageServiceEndpoint podCIDR port providerID registerNode rotateCertificates runOnce \
    serverTLSBootstrap tlsCertFile tlsPrivateKeyFile";

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let mut fields = Map::new();
    for (kind, names) in FIELDS {
        let schema = match kind {
            TEXTS => json!({"type": "object", "additionalProperties": {"type": "string"}}),
            _ => json!({"type": kind}),
        };
        fields.extend(names.split(' ').map(|name| (name.to_owned(), schema.clone())));
    }
    fields["featureGates"]["additionalProperties"] = json!({"type": "boolean"});
    // So that a whole KubeletConfiguration can be pasted.
    fields.extend(["apiVersion", "kind"].map(|name| (name.to_owned(), json!({}))));
    json!({"type": "object", "properties": fields})
});

impl Checker {
    pub fn kubelet(&mut self, at: &Field) {
        for name in at.keys() {
            let field = at.child(name);
            if RESERVED.split(' ').any(|reserved| reserved == name) {
                self.wrong(&field, "is set by Quorate, and cannot be overridden");
            } else if name == "registerWithTaints" {
                self.wrong(&field, "is set by Quorate; give the role or the pool taints instead");
            } else if SCHEMA["properties"][name]["type"] == "number" {
                self.typed(&field, "a number", Value::as_f64);
            }
        }
        for (name, only) in
            [("apiVersion", "kubelet.config.k8s.io/v1beta1"), ("kind", "KubeletConfiguration")]
        {
            self.quoted_that(&at.child(name), |given| given == only, only);
        }
        self.conforms(at, &SCHEMA);
    }
}
