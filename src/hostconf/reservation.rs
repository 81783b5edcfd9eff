//! What a node reserves from its pods. etcd and the control plane are units, so no pod's requests cover them.

use std::fmt;
use std::ops::Add;

use serde_json::{Value, json};

use crate::manifests::kinds::items;
use crate::model::host::machine::Service;
use crate::model::host::system::System;
use crate::model::spec::Role;

const MIB: u64 = 1 << 20;
/// For hosts with at least so many MiB: the MiB for the system, and those for a control plane. The steps lie
/// between the usual sizes, so that a kernel which counts a little differently changes nothing.
const MEMORY: [(u64, u64, u64); 6] = [
    (40 << 10, 2048, 8192),
    (14 << 10, 1024, 3072),
    (7 << 10, 512, 1536),
    (3328, 256, 1024),
    (1536, 128, 512),
    (640, 64, 128),
];
/// The same for so many CPUs, in thousandths of one.
const CPU: [(u64, u64, u64); 4] = [(16, 500, 2000), (4, 200, 800), (2, 100, 400), (1, 50, 150)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub millicpus: u64,
    pub bytes: u64,
}

/// A Kubernetes quantity, in whole units.
fn quantity(value: &Value) -> f64 {
    let text = value.as_str().unwrap_or_default();
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024f64.powi(n)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut units = binary.chain(decimal.map(|(unit, n)| (unit, 1000f64.powi(n))));
    units
        .find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
        .unwrap_or(0.0)
}

fn value_of<'a>(kubelet: Option<&'a Service>, flag: &str) -> Option<&'a str> {
    let prefix = format!("--{flag}=");
    kubelet?.arguments.iter().rev().find_map(|given| given.strip_prefix(&prefix))
}

/// How many pods a kubelet admits.
pub fn most_pods(config: &str, kubelet: Option<&Service>) -> u64 {
    let configured = || serde_json::from_str::<Value>(config).ok()?["maxPods"].as_u64();
    value_of(kubelet, "max-pods")
        .map_or_else(configured, |most| most.parse().ok())
        .filter(|most| *most > 0)
        .unwrap_or(110)
}

pub fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
}

impl Resources {
    /// From a map with `cpu` and `memory`.
    pub fn read(map: &Value) -> Self {
        let [millicpus, bytes] =
            [quantity(&map["cpu"]) * 1000.0, quantity(&map["memory"])].map(|n| n.round() as u64);
        Self { millicpus, bytes }
    }

    fn each(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self { millicpus: combine(self.millicpus, other.millicpus), bytes: combine(self.bytes, other.bytes) }
    }

    /// The pods' requests, or the memory that the kubelet's summary has them use, since it limits them all together.
    pub fn taken_by(pods: &[Value], summary: &Value) -> Self {
        let all = items(&summary["node"]["systemContainers"]).find(|group| group["name"] == "pods");
        let bytes = all.and_then(|all| all["memory"]["workingSetBytes"].as_u64()).unwrap_or(0);
        let requested = pods.iter().map(Self::requested_by).fold(Self::default(), Add::add);
        requested.each(Self { millicpus: 0, bytes }, u64::max)
    }

    /// By how much it exceeds `other`.
    pub fn over(self, other: Self) -> Self {
        self.each(other, u64::saturating_sub)
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// As a kubelet's configuration has it, or null for nothing.
    pub fn to_map(self) -> Value {
        let map =
            || json!({"cpu": format!("{}m", self.millicpus), "memory": format!("{}Mi", self.bytes / MIB)});
        json!((!self.is_zero()).then(map))
    }

    /// All that a kubelet reserves. A flag takes the place of its field in the configuration.
    pub fn reserved_by(config: &str, kubelet: Option<&Service>) -> Self {
        let config: Value = serde_json::from_str(config).unwrap_or_default();
        let reserved = |flag, field| match value_of(kubelet, flag) {
            Some(pairs) => {
                let pairs = pairs.split(',').filter_map(|pair| pair.split_once('='));
                Self::read(&pairs.map(|(name, amount)| (name.trim(), amount.trim())).collect())
            }
            None => Self::read(&config[field]),
        };
        reserved("system-reserved", "systemReserved") + reserved("kube-reserved", "kubeReserved")
    }

    /// What a pod counts for when its kubelet admits it.
    fn requested_by(pod: &Value) -> Self {
        if has_ended(pod) {
            return Self::default();
        }
        let spec = &pod["spec"];
        let own = |holder: &Value| Self::read(&holder["resources"]["requests"]);
        let sidecars =
            items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
        let running = items(&spec["containers"]).chain(sidecars).map(own).fold(Self::default(), Add::add);
        let others = items(&spec["initContainers"]).chain([spec]).map(own);
        others.fold(running, |most, other| most.each(other, u64::max)) + Self::read(&spec["overhead"])
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.each(other, u64::saturating_add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = (self.millicpus > 0).then(|| format!("{}m of CPU", self.millicpus));
        let memory = (self.bytes > 0).then(|| format!("{} MiB of memory", self.bytes.div_ceil(MIB)));
        f.write_str(&Vec::from_iter(cpu.into_iter().chain(memory)).join(" and "))
    }
}

/// For the system with its kubelet and runtime, and for etcd and the control plane.
pub fn for_host(system: &System, role: Role) -> [Resources; 2] {
    let step = |steps: &[(u64, u64, u64)], size| {
        steps.iter().find(|(least, ..)| size >= *least).map_or([0, 0], |&(_, own, more)| [own, more])
    };
    let (memory, cpu) = (step(&MEMORY, system.memory_bytes / MIB), step(&CPU, system.cpus));
    let [own, control_plane] =
        [0, 1].map(|part| Resources { millicpus: cpu[part], bytes: memory[part] * MIB });
    [own, if role == Role::ControlPlane { control_plane } else { Resources::default() }]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::program::Program;

    fn reserved(mib: u64, cpus: u64, role: Role) -> Resources {
        let [own, more] = for_host(&System { memory_bytes: mib * MIB, cpus, ..System::default() }, role);
        own + more
    }

    #[test]
    fn memory_that_pods_use_without_requesting_it_is_taken_too() {
        let pods =
            [json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1", "memory": "2Mi"}}}]}})];
        let taken = |used: u64| {
            let groups =
                json!([{"name": "kubelet"}, {"name": "pods", "memory": {"workingSetBytes": used * MIB}}]);
            Resources::taken_by(&pods, &json!({"node": {"systemContainers": groups}})).to_string()
        };
        let expected = ["1000m of CPU and 2 MiB of memory", "1000m of CPU and 5 MiB of memory"];
        assert_eq!([1, 5].map(taken), expected);
    }

    #[test]
    fn a_flag_counts_in_the_place_of_its_field() {
        let arguments = ["--system-reserved=cpu=1, memory=2Mi", "--max-pods=20"].map(str::to_owned).into();
        let program = Program::Kubelet;
        let kubelet =
            Service { program, executable: String::new(), arguments, requires: None, version: None };
        let config =
            json!({"systemReserved": {"cpu": "5"}, "kubeReserved": {"memory": "1Mi"}, "maxPods": 60})
                .to_string();
        let limits = |kubelet| (Resources::reserved_by(&config, kubelet), most_pods(&config, kubelet));
        assert_eq!(limits(None), (Resources { millicpus: 5000, bytes: MIB }, 60));
        assert_eq!(most_pods("{}", None), 110);
        assert_eq!(limits(Some(&kubelet)), (Resources { millicpus: 1000, bytes: 3 * MIB }, 20));
    }

    #[test]
    fn every_host_leaves_more_than_half_to_pods() {
        for (mib, cpus) in (64..70_000).step_by(64).zip((1..40).cycle()) {
            let kept = reserved(mib, cpus, Role::ControlPlane);
            assert!(kept.bytes * 2 < mib * MIB && kept.millicpus * 4 <= cpus * 1000, "{mib} {cpus}: {kept}");
        }
        assert_eq!(reserved(7800, 4, Role::ControlPlane).to_string(), "1000m of CPU and 2048 MiB of memory");
        assert_eq!(reserved(7800, 4, Role::Worker).to_string(), "200m of CPU and 512 MiB of memory");
    }

    #[test]
    fn a_pod_counts_as_its_kubelet_counts_it() {
        let asks = |cpu, memory| json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let mut sidecar = asks("50m", "1M");
        sidecar["restartPolicy"] = "Always".into();
        let mut pod = json!({"spec": {
            "containers": [asks("1", "1Ki"), asks("0.25", "1e3"), {}],
            "initContainers": [asks("100m", "1Gi"), sidecar],
            "overhead": {"cpu": "10m"},
        }});
        assert_eq!(Resources::requested_by(&pod), Resources { millicpus: 1310, bytes: 1 << 30 });
        pod["status"]["phase"] = "Succeeded".into();
        assert!(Resources::requested_by(&pod).is_zero());
    }
}
