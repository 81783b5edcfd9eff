//! A host as the steps see it: where things go, what runs, and what was found there.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::installed::ROLLING_DIR;
use super::spec_files::PlacedFile;
use super::ssh::HostKey;
use super::system::{ServiceFault, System};
use crate::model::etcd::founding::Marker;
use crate::model::ids::{Digest, Uid};
use crate::model::program::{Architecture, Pin, Pins, Program, Version};

pub const ETCD_CLIENT_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;
pub const API_PORT: u16 = 6443;
pub const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub const SCHEDULER_PORT: u16 = 10259;
pub const KUBELET_PORT: u16 = 10250;
pub const PROXY_HEALTH_PORT: u16 = 10256;
/// On loopback, where HAProxy tells keepalived whether the host's own API server is ready.
pub const MONITOR_PORT: u16 = 6440;

// Paths are relative to the host's root, which in the lab is a folder.
pub const CONFIG_DIR: &str = "etc/kubernetes";
pub const PROGRAM_DIR: &str = "opt/quorate/bin";
pub const ETCD_DATA_DIR: &str = "var/lib/etcd";
pub const ETCD_MARKER: &str = "var/lib/etcd/quorate-member.json";
/// etcd moves its write-ahead log into place in one step, so this exists only for a real member.
pub const ETCD_LOG_DIR: &str = "var/lib/etcd/member/wal";
/// Quorate's own notes on a real host.
pub const STATE_DIR: &str = "var/lib/quorate";
/// Written once the host has been seen as a Node.
pub const JOINED_STAMP: &str = "var/lib/quorate/joined";

pub fn image_stamp(archive: Digest) -> String {
    format!("{STATE_DIR}/images/{archive}")
}

/// The files under [`CONFIG_DIR`] of a control-plane host, in kubeadm's layout.
pub const CONFIG_FILES: [&str; 28] = [
    "admin.conf",
    "controller-manager.conf",
    "encryption.yaml",
    "pki/apiserver-etcd-client.crt",
    "pki/apiserver-etcd-client.key",
    "pki/apiserver-kubelet-client.crt",
    "pki/apiserver-kubelet-client.key",
    "pki/apiserver.crt",
    "pki/apiserver.key",
    "pki/ca.crt",
    "pki/ca.key",
    "pki/controllers.crt",
    "pki/controllers.key",
    "pki/etcd/ca.crt",
    "pki/etcd/healthcheck-client.crt",
    "pki/etcd/healthcheck-client.key",
    "pki/etcd/peer.crt",
    "pki/etcd/peer.key",
    "pki/etcd/server.crt",
    "pki/etcd/server.key",
    "pki/front-proxy-ca.crt",
    "pki/front-proxy-client.crt",
    "pki/front-proxy-client.key",
    "pki/sa.key",
    "pki/sa.pub",
    "scheduler.conf",
    "super-admin.conf",
    CONFIG_STAMP,
];
/// Written after all the others, so that a set cut short is never taken for a whole one.
pub const CONFIG_STAMP: &str = "quorate-complete";

/// Binaries are kept by checksum, so that one never overwrites another that is running.
pub fn program_path(program: Program, pin: &Pin) -> String {
    format!("{PROGRAM_DIR}/{}/{program}", pin.sha256)
}

/// The ports that a service listens on.
pub fn ports(program: Program) -> &'static [u16] {
    match program {
        Program::Etcd => &[ETCD_CLIENT_PORT, ETCD_PEER_PORT],
        Program::KubeApiserver => &[API_PORT],
        Program::KubeControllerManager => &[CONTROLLER_MANAGER_PORT],
        Program::KubeScheduler => &[SCHEDULER_PORT],
        Program::Kubelet => &[KUBELET_PORT, 10248],
        Program::KubeProxy => &[PROXY_HEALTH_PORT, 10249],
        Program::Haproxy => &[MONITOR_PORT],
        Program::Kubectl | Program::Etcdctl | Program::Etcdutl => &[],
        Program::Keepalived | Program::PodRoutes => &[],
    }
}

/// A service that a host keeps running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub program: Program,
    pub executable: String,
    pub arguments: Vec<String>,
    /// A path without which the service must not start.
    pub requires: Option<String>,
    /// The version of the pinned binary that it runs.
    #[serde(default)]
    pub version: Option<Version>,
}

impl Service {
    /// The version and the checksum of the binary that it runs.
    pub fn pin(&self) -> Option<Pin> {
        Some(Pin { version: self.version?, sha256: self.build_path()?.rsplit('/').nth(1)?.parse().ok()? })
    }

    /// The path of that binary, from the host's root.
    pub fn build_path(&self) -> Option<&str> {
        let mut words = [&self.executable].into_iter().chain(&self.arguments);
        words.find_map(|word| word.get(word.rfind(PROGRAM_DIR)?..))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// The files under [`CONFIG_DIR`] and [`PROGRAM_DIR`], and the marks of loaded images and of having joined.
    pub files: BTreeSet<String>,
    /// Those that came from the spec, by their absolute paths. They are not among `files`.
    pub spec_files: BTreeMap<String, PlacedFile>,
    pub volume: Volume,
    pub services: BTreeMap<Program, ServiceState>,
    /// What runs on a real host although its record there cannot be read.
    #[serde(skip)]
    pub unrecorded: Vec<Program>,
    /// Ports that Quorate's services need and something else holds.
    pub taken_ports: Vec<u16>,
    /// All that listens on a real host.
    pub listeners: Vec<SocketAddr>,
    /// The cluster that a real host is marked for.
    pub owner: Option<Uid>,
    /// Only a survey of a real host has this.
    #[serde(skip)]
    pub system: Option<Box<System>>,
}

/// The state of etcd's data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Volume {
    #[default]
    Empty,
    /// It has contents, but no marker that can be read.
    Unmarked,
    Marked {
        marker: Marker,
        has_data: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceState {
    pub definition: Service,
    /// Whether the host is keeping it running. It may be between two tries.
    pub running: bool,
    /// How often it has exited since it was last started.
    pub exits: u32,
}

/// What an attempt to look at a host gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contact {
    /// It has a loopback address, and is not in this machine's lab.
    NoDriver,
    /// No approved plan has pinned it, and no person asked for it to be contacted.
    NotAsked,
    /// It has no operating system yet.
    Blank,
    /// It could be reached, but no step needs to.
    NotNeeded,
    Unreachable(String),
    /// It let this user in, but not as root.
    NoSudo {
        user: String,
        why: String,
    },
    /// It showed another key than the pinned one, or than known_hosts has.
    KeyChanged {
        shown: Option<HostKey>,
        is_pinned: bool,
    },
    Seen(Box<Facts>),
}

impl Facts {
    pub fn has_programs(&self, programs: &[Program], pins: &Pins) -> bool {
        let has = |program: &Program| Some(self.files.contains(&program_path(*program, pins.get(program)?)));
        programs.iter().all(|program| has(program) == Some(true))
    }

    /// The cluster that the host or its etcd data is marked for.
    pub fn marked_for(&self) -> Option<&Uid> {
        match &self.volume {
            Volume::Marked { marker, .. } => Some(&marker.cluster_uid),
            _ => self.owner.as_ref(),
        }
    }

    pub fn has_config(&self) -> bool {
        self.files.iter().any(|file| file.starts_with(CONFIG_DIR))
    }

    /// Whether its kubelet is set up for another address than this.
    pub fn has_moved_to(&self, address: IpAddr) -> bool {
        let mut arguments =
            self.definition(Program::Kubelet).into_iter().flat_map(|kubelet| &kubelet.arguments);
        arguments.any(|flag| flag.strip_prefix("--node-ip=").is_some_and(|old| old != address.to_string()))
    }

    pub fn lacks_data(&self) -> bool {
        matches!(self.volume, Volume::Empty | Volume::Marked { has_data: false, .. })
    }

    /// As it will be once all that is `former`'s has been cleared away for `owner`.
    pub fn cleared(&self, former: &Uid, owner: Option<&Uid>) -> Self {
        let mut facts = self.clone();
        if self.marked_for().is_some_and(|marked| marked != former) || self.volume == Volume::Unmarked {
            return facts;
        }
        facts.files.retain(|file| !file.starts_with(CONFIG_DIR) && file != JOINED_STAMP);
        facts.spec_files.clear();
        if facts.owner.as_ref() == Some(former) {
            facts.owner = owner.cloned();
        }
        facts.volume = Volume::Empty;
        facts.services.clear();
        facts.unrecorded.clear();
        facts.listeners.clear();
        facts
    }

    pub fn is_configured(&self) -> bool {
        CONFIG_FILES.iter().all(|file| self.files.contains(&format!("{CONFIG_DIR}/{file}")))
    }

    pub fn is_running(&self, program: Program) -> bool {
        self.services.get(&program).is_some_and(|state| state.running)
    }

    /// What keepalived says of a check that it will not run. Only a survey knows.
    pub fn disabled_check(&self) -> Option<&str> {
        match self.system.as_ref()?.troubles.get(&Program::Keepalived)? {
            ServiceFault::DisabledCheck(said) => Some(said),
            ServiceFault::Restarts { .. } => None,
        }
    }

    pub fn architecture(&self) -> Architecture {
        self.system.as_ref().map_or(Architecture::NATIVE, |system| system.machine.parse().unwrap_or_default())
    }

    pub fn definition(&self, program: Program) -> Option<&Service> {
        self.services.get(&program).map(|state| &state.definition)
    }

    pub fn versions(&self) -> BTreeMap<Program, Version> {
        let each = self.services.iter();
        each.filter_map(|(program, state)| Some((program.build()?, state.definition.version?))).collect()
    }

    /// Whether a rollout has changed this service, and has not seen it healthy since.
    pub fn is_rolling(&self, program: Program) -> bool {
        let kept = format!("{ROLLING_DIR}/{program}/");
        self.files.iter().any(|file| file.starts_with(&kept))
    }

    /// Whether it runs, or an unfinished rollout will start it. Restarting a member stops its API server too.
    pub fn is_seen_to(&self, program: Program) -> bool {
        self.is_running(program)
            || self.is_rolling(program)
            || (program == Program::KubeApiserver && self.is_rolling(Program::Etcd))
    }

    pub fn exits(&self, program: Program) -> u32 {
        self.services.get(&program).map_or(0, |state| state.exits)
    }

    /// Whether this host's etcd knows its member id and can no longer start a new cluster.
    pub fn is_sealed(&self) -> bool {
        matches!(&self.volume, Volume::Marked { marker, .. } if marker.member_id.is_some())
            && self.services.get(&Program::Etcd).is_some_and(|state| state.definition.requires.is_some())
    }
}
