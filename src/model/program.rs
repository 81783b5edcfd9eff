//! The programs that make up a cluster, and the exact binaries that a plan pins.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ids::{Digest, displayed_as_stored, stored_as_text};
use super::releases::{self, Minor};
use super::spec::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Program {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubectl,
    Kubelet,
    KubeProxy,
    Etcdctl,
    Etcdutl,
    // These three are not uploaded, and so never pinned.
    Haproxy,
    Keepalived,
    PodRoutes,
}

impl Program {
    /// What runs on every control-plane host, in the order it starts.
    pub const CONTROL_PLANE: [Self; 4] =
        [Self::Etcd, Self::KubeApiserver, Self::KubeControllerManager, Self::KubeScheduler];

    /// What is uploaded to every real host.
    pub const NODE: [Self; 3] = [Self::Kubelet, Self::KubeProxy, Self::Kubectl];

    /// What makes a real host a node, in the order it starts.
    pub const NODE_SERVICES: [Self; 3] = [Self::Kubelet, Self::KubeProxy, Self::PodRoutes];

    /// All that can run on a real host, in the order it starts.
    pub const SERVICES: [Self; 9] = [
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::Haproxy,
        Self::Keepalived,
        Self::Kubelet,
        Self::KubeProxy,
        Self::PodRoutes,
    ];

    /// What comes in a release of etcd.
    pub const ETCDS: [Self; 3] = [Self::Etcd, Self::Etcdctl, Self::Etcdutl];

    pub fn is_etcds(self) -> bool {
        Self::ETCDS.contains(&self)
    }

    pub fn product(self) -> Product {
        if self.is_etcds() { Product::Etcd } else { Product::Kubernetes }
    }

    pub fn default_version(self) -> Version {
        releases::default_version(self.product())
    }

    /// The pinned program that this service runs, if any.
    pub fn build(self) -> Option<Self> {
        match self {
            Self::Haproxy | Self::Keepalived => None,
            Self::PodRoutes => Some(Self::Kubectl),
            program => Some(program),
        }
    }

    /// What restores a snapshot for this etcd.
    pub fn restorer(etcd: Version) -> Self {
        if etcd < Version::new(3, 5, 0) { Self::Etcdctl } else { Self::Etcdutl }
    }

    /// What is uploaded to a host of this role. The lab has no nodes.
    pub fn uploads(role: Role, is_node: bool) -> Vec<Self> {
        let control_plane: &[Self] = if role == Role::ControlPlane { &Self::CONTROL_PLANE } else { &[] };
        [control_plane, if is_node { &Self::NODE } else { &[] }].concat()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Etcdctl => "etcdctl",
            Self::Etcdutl => "etcdutl",
            Self::Haproxy => "haproxy",
            Self::Keepalived => "keepalived",
            Self::PodRoutes => "pod-routes",
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What has one version in a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    Kubernetes,
    Etcd,
}

impl Product {
    pub const ALL: [Self; 2] = [Self::Kubernetes, Self::Etcd];

    pub fn field(self) -> &'static str {
        match self {
            Self::Kubernetes => "versions.kubernetes",
            Self::Etcd => "versions.etcd",
        }
    }

    /// A minor newer than Quorate knows is accepted too, with a warning.
    pub fn accepts(self, version: Version) -> bool {
        let [oldest, _] = releases::known_minors(self);
        version.major == oldest.0 && Minor::of(version) >= oldest
    }

    /// `1.32 to 1.37`.
    pub fn known_range(self) -> String {
        let [oldest, newest] = releases::known_minors(self);
        format!("{oldest} to {newest}")
    }

    /// The oldest and the newest of its programs among these.
    pub fn span(self, versions: impl IntoIterator<Item = (Program, Version)>) -> Option<(Version, Version)> {
        let own = versions.into_iter().filter(|(program, _)| program.product() == self);
        own.map(|(_, version)| (version, version)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubernetes => "Kubernetes",
            Self::Etcd => "etcd",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// The minor release that it is a patch of.
    pub fn line(self) -> (u32, u32) {
        (self.major, self.minor)
    }

    /// What is said when this etcd is settled for.
    pub fn old_etcd_warning(self) -> Option<String> {
        releases::etcd_floor_missed(self).map(|floor| {
            format!("etcd {self} is older than {floor}, the oldest that is recommended for production")
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Result<Vec<u32>, _> =
            text.strip_prefix('v').unwrap_or(text).split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self::new(major, minor, patch)),
            _ => Err(format!("{text:?} is not a version of three numbers, such as 1.34.3")),
        }
    }
}

stored_as_text!(Version);

/// One exact binary of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub version: Version,
    pub sha256: Digest,
}

pub type Pins = BTreeMap<Program, Pin>;

/// Every architecture has the same versions. During an upgrade, a pin moves once one host has run the new binary
/// successfully.
pub type PinnedBinaries = BTreeMap<Architecture, Pins>;

pub fn version_in(builds: &PinnedBinaries, program: Program) -> Option<Version> {
    builds.values().find_map(|pins| Some(pins.get(&program)?.version))
}

pub fn versions(builds: &PinnedBinaries) -> BTreeMap<Program, Version> {
    builds.values().flatten().map(|(program, pin)| (*program, pin.version)).collect()
}

/// `1.34.3, etcd 3.5.16`, with `1.33.4/1.34.3` for a product that is half upgraded.
pub fn brief(versions: &BTreeMap<Program, Version>) -> String {
    let each = Product::ALL.into_iter().filter_map(|product| {
        let (oldest, newest) = product.span(versions.clone())?;
        let name = if product == Product::Etcd { "etcd " } else { "" };
        Some(if oldest == newest { format!("{name}{newest}") } else { format!("{name}{oldest}/{newest}") })
    });
    each.collect::<Vec<_>>().join(", ")
}

/// A cluster does not pin the tool that restored it: the next restore may find only another binary.
pub fn without_tools(builds: &PinnedBinaries) -> PinnedBinaries {
    let mut builds = builds.clone();
    for pins in builds.values_mut() {
        pins.retain(|program, _| *program == Program::Etcd || !program.is_etcds());
    }
    builds
}

/// Archives of container images, each with its file name.
pub type Images = BTreeMap<Architecture, BTreeMap<Digest, String>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

impl Architecture {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };
}

impl FromStr for Architecture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match super::host::hardware::architecture(text) {
            "amd64" => Ok(Self::Amd64),
            "arm64" => Ok(Self::Arm64),
            _ => Err(format!("{text:?} is neither amd64 nor arm64")),
        }
    }
}

displayed_as_stored!(Architecture);
