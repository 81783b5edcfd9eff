//! The parts of a BareMetalHost that planning and the console work from.

pub mod figures;
pub mod firewall;
pub mod hardware;
pub mod health;
pub mod installed;
pub mod labels;
pub mod log;
pub mod machine;
pub mod mismatch;
pub mod patching;
pub mod power;
pub mod spec_files;
pub mod ssh;
pub mod system;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use self::hardware::Hardware;
use self::labels::HostLabels;
use super::ids::{ClusterId, HostId, Uid};
use super::program::{Program, Version};
use super::spec::setup::OsImage;
use super::spec::{Group, Role};

pub const CLUSTER_LABEL: &str = "quorate.dev/cluster";
pub const ROLE_LABEL: &str = "quorate.dev/role";
/// A pool's Nodes have it too.
pub const POOL_LABEL: &str = "quorate.dev/pool";
pub const STANDBY_LABEL: &str = "quorate.dev/standby";
pub const ADDRESS_ANNOTATION: &str = "quorate.dev/address";
pub const SSH_ANNOTATION: &str = "quorate.dev/ssh";
/// Holds the UID of the cluster that removed the host while it was down, and whose data is still on it.
pub const REMOVED_ANNOTATION: &str = "quorate.dev/removed-from";
/// What a host runs, for as long as an upgrade makes that differ from host to host.
pub const VERSIONS_ANNOTATION: &str = "quorate.dev/versions";
pub const IMPORTED_LABEL: &str = "quorate.dev/imported";
pub const CAPI_CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const MACHINE_KIND: &str = "Metal3Machine";
pub const CLUSTER_KIND: &str = "QuorateCluster";

pub type Hosts = BTreeMap<HostId, Arc<Host>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub id: HostId,
    pub uid: Uid,
    pub labels: HostLabels,
    /// Metal3's provisioning state, as it wrote it. Empty until Metal3 has seen the host.
    pub state: String,
    pub externally_provisioned: bool,
    pub error: Option<String>,
    pub consumer: Option<Box<Consumer>>,
    pub hold: Option<Hold>,
    pub address_annotation: Option<String>,
    /// The Secret that holds the host's network data.
    pub network_data: Option<SecretRef>,
    pub bmc: Option<Bmc>,
    pub nic_addresses: Vec<NamedAddress>,
    pub hardware: Hardware,
    pub sip: Option<Box<SipClaim>>,
    /// Whether an image or a custom deploy is set.
    pub has_image: bool,
    /// The image that Quorate had Metal3 install. Nobody else's is kept.
    pub image: Option<Box<OsImage>>,
    /// Whether Metal3 leaves its disks untouched when it deprovisions it.
    pub skips_cleaning: bool,
    /// The name of the Secret with its cloud-init user data.
    pub user_data: Option<String>,
    /// What Metal3 last saw. `None` while it is out of touch with the BMC, or has failed to switch the host off.
    pub powered: Option<bool>,
    /// Whether Metal3 has taken the host up.
    pub managed: bool,
    pub ssh: Option<String>,
    /// As it is stored. [`Self::pin`] reads it.
    pub ssh_pin: Option<String>,
    pub removed_from: Option<Uid>,
    /// Empty unless its cluster is being upgraded.
    pub versions: BTreeMap<Program, Version>,
}

/// A Metal3Machine, through which Cluster API holds a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub cluster: Option<String>,
    pub role: Role,
}

/// SIP's labels on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SipClaim {
    pub cluster: ClusterId,
    pub role: Option<Role>,
}

/// What Metal3's inspection found, from a host's status or from its HardwareData.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    pub hardware: Hardware,
    pub nic_addresses: Vec<NamedAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bmc {
    /// Without any login that was written into the URL.
    pub address: String,
    pub credentials: String,
    /// Metal3's `disableCertificateVerification`, if it is given.
    pub is_self_signed: Option<bool>,
}

/// Whoever has claimed a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consumer {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
}

/// A mark that keeps a host from being picked, whatever its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Deleting,
    Paused,
    Detached,
    Unhealthy,
    /// Cluster API keeps it for one group of machines.
    Reserved,
}

/// An address with the network id, or the NIC, that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedAddress {
    pub name: String,
    pub address: IpAddr,
}

/// What reading a Secret gave. A failed read is `Unknown`, never `Missing`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup<T> {
    Unknown(String),
    Missing,
    Broken(String),
    Found(T),
}

/// What a host's Secrets say. A field is `None` when the host names no such Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostSecrets {
    pub network: Option<Lookup<Vec<NamedAddress>>>,
    /// Only whether the login is whole: the password is never kept.
    pub bmc_login: Option<Lookup<()>>,
}

pub type SecretsByHost = BTreeMap<HostId, HostSecrets>;

pub fn user_data_name(host: &HostId) -> String {
    format!("{}.quorate-user-data", host.name)
}

impl Host {
    pub fn is_held_by(&self, cluster: &ClusterId, uid: Option<&Uid>) -> bool {
        self.consumer.as_ref().is_some_and(|consumer| {
            consumer.kind == CLUSTER_KIND
                && consumer.namespace == cluster.namespace
                && consumer.name == cluster.name
                && Some(&consumer.uid) == uid
        })
    }

    /// As [`Self::is_held_by`], for either kind of cluster.
    pub fn belongs_to(&self, cluster: &ClusterId, uid: Option<&Uid>, sip: bool) -> bool {
        if sip {
            self.sip.as_ref().is_some_and(|claim| claim.cluster == *cluster)
        } else {
            self.is_held_by(cluster, uid)
        }
    }

    fn quorate_claim(&self) -> Option<&Consumer> {
        self.consumer.as_deref().filter(|consumer| consumer.kind == CLUSTER_KIND)
    }

    /// The name of the Quorate cluster or SIPCluster that has claimed this host.
    pub fn cluster(&self) -> Option<&str> {
        self.quorate_claim()
            .map(|consumer| consumer.name.as_str())
            .or_else(|| Some(&self.sip.as_ref()?.cluster.name))
    }

    /// The role in its cluster. Quorate's labels count for nothing on a host that it has not claimed.
    pub fn role(&self) -> Option<Role> {
        if self.quorate_claim().is_none() {
            return self.sip.as_ref()?.role;
        }
        let label = self.labels.get(ROLE_LABEL)?;
        Role::ALL.into_iter().find(|role| role.label() == label)
    }

    pub fn group(&self) -> Option<Group> {
        let role = self.role()?;
        let pool =
            self.labels.get(POOL_LABEL).filter(|_| role == Role::Worker && self.quorate_claim().is_some());
        Some(Group { role, pool: pool.map(|name| name.as_str().into()) })
    }

    pub fn is_imported(&self) -> bool {
        self.labels.contains_key(IMPORTED_LABEL)
    }

    /// Whether a label describes the host, rather than a claim on it.
    pub fn is_inventory_label(key: &str) -> bool {
        !key.starts_with("sip.airshipit.org/")
            && ![CLUSTER_LABEL, ROLE_LABEL, POOL_LABEL, STANDBY_LABEL].contains(&key)
    }

    /// Only such a host is ever deprovisioned.
    pub fn was_provisioned_by_quorate(&self) -> bool {
        self.has_image && !self.externally_provisioned && self.user_data == Some(user_data_name(&self.id))
    }

    /// Whether Quorate had Metal3 install another image than this.
    pub fn was_given_other_than(&self, wanted: &OsImage) -> bool {
        self.was_provisioned_by_quorate() && self.image.as_deref() != Some(wanted)
    }

    pub fn runs_an_os(&self) -> bool {
        match self.state_word() {
            "provisioned" | "externally provisioned" => true,
            "unmanaged" => self.externally_provisioned,
            _ => false,
        }
    }

    /// `None` when nothing current is known. The status of a paused or detached host is not kept up.
    pub fn is_live(&self) -> Option<bool> {
        self.powered.filter(|_| !matches!(self.hold, Some(Hold::Paused | Hold::Detached)))
    }

    /// Whether Metal3 should know and control its power, and has failed to.
    pub fn has_lost_power_control(&self) -> bool {
        self.managed && self.hold.is_none() && self.error.is_some() && self.powered.is_none()
    }

    /// HardwareData is the newer home of what inspection found, so it wins where it says anything.
    pub fn inspected(&mut self, inspection: &Inspection) {
        if *inspection != Inspection::default() {
            self.hardware.clone_from(&inspection.hardware);
            self.nic_addresses.clone_from(&inspection.nic_addresses);
        }
    }

    pub fn is_standby(&self) -> bool {
        self.quorate_claim().is_some() && self.labels.get(STANDBY_LABEL).is_some_and(|value| value == "true")
    }

    pub fn state_word(&self) -> &str {
        match self.state.as_str() {
            "" if self.externally_provisioned => "externally provisioned",
            "" => "unregistered",
            state => state,
        }
    }

    /// The failure domain under a role's `spreadBy`. Without one, each host is its own.
    pub fn domain(&self, spread_by: Option<&str>) -> Option<&str> {
        match spread_by {
            Some(key) => self.labels.get(key).map(String::as_str),
            None => Some(&self.id.name),
        }
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
