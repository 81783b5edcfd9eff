//! A host's power: what is known of it, and the part of a plan that changes it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ids::{Digest, EtcdClusterId, HostId, Uid, displayed_as_stored};
use crate::model::plan::maintenance::MaintainedHost;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    On,
    Off,
    /// On its way from one to the other.
    Changing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PowerAction {
    #[serde(rename = "power-on")]
    On,
    #[serde(rename = "power-off")]
    Off,
    #[serde(rename = "reboot")]
    Reboot,
}

/// How a host's power is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "via")]
pub enum Route {
    Lab,
    Metal3,
    /// The address is pinned, so that an approval cannot be turned on another machine.
    Bmc {
        address: String,
    },
}

/// What a BareMetalHost says about power, beyond what the slim host keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PowerSettings {
    pub online: bool,
    /// What Metal3 last saw. `None` while it cannot talk to the BMC, or has yet to.
    pub powered_on: Option<bool>,
    /// Whether Quorate's own reboot annotation keeps it off.
    pub rebooting: bool,
    /// Other people's annotations that keep it off, or are about to reboot it.
    pub held_off_by: Vec<String>,
    pub never_off: bool,
    pub skips_verification: bool,
    /// The BMC's pinned certificate, as it is stored.
    pub pin: Option<String>,
}

/// Why a host's power is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoReading {
    Failed(String),
    /// Its BMC showed a certificate that is not to be trusted, and so was not given the login.
    Distrusted {
        why: String,
        remedy: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerRequest {
    pub host: HostId,
    pub action: PowerAction,
    /// Cut the power at once, without asking the OS to shut down.
    pub hard: bool,
    /// Drain its node before it goes off, and uncordon that once it is back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drains: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PowerWork {
    #[serde(flatten)]
    pub request: PowerRequest,
    pub host_uid: Uid,
    /// Whoever has claimed the host, in words.
    pub holder: Option<String>,
    /// `None` in a plan that is blocked for want of one.
    pub route: Option<Route>,
    /// The only certificate that its BMC may show. Running the plan pins it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Digest>,
    /// How many voters the host is one of, if the plan stops one.
    pub voters: Option<usize>,
    /// Whether it may cost a cluster its quorum.
    pub disruptive: bool,
    /// False in a plan that is blocked, or has nothing to do.
    pub needed: bool,
    /// Set if the plan drains the host's node, or uncordons it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<PoweredNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoweredNode {
    pub cluster_id: EtcdClusterId,
    pub host: MaintainedHost,
}

impl PowerWork {
    pub fn drained(&self) -> BTreeSet<HostId> {
        let drains = self.node.is_some() && self.request.action.stops();
        BTreeSet::from_iter(drains.then(|| self.request.host.clone()))
    }
}

impl PowerAction {
    pub fn stops(self) -> bool {
        self != Self::On
    }

    pub fn starts(self) -> bool {
        self != Self::Off
    }

    /// As an intent, and so in a plan's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::On => "power-on",
            Self::Off => "power-off",
            Self::Reboot => "reboot",
        }
    }
}

impl PowerSettings {
    /// Whether Metal3 has been asked to take the host down, whether or not it has done so yet.
    pub fn is_wanted_off(&self) -> bool {
        !self.online || self.rebooting || !self.held_off_by.is_empty()
    }
}

impl NoReading {
    pub fn distrusted(host: &HostId, why: String) -> Self {
        let (namespace, name) = (&host.namespace, &host.name);
        let remedy = format!(
            "If that is the BMC's own certificate, pin it with `quorate power trust {name} -n {namespace}`"
        );
        Self::Distrusted { why, remedy }
    }
}

impl fmt::Display for NoReading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(why) => f.write_str(why),
            Self::Distrusted { why, remedy } => write!(f, "{why}. {remedy}"),
        }
    }
}

displayed_as_stored!(Power);

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lab => f.write_str("the lab"),
            Self::Metal3 => f.write_str("Metal3"),
            Self::Bmc { address } => write!(f, "the BMC at {address}"),
        }
    }
}
