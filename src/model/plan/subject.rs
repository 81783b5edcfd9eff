//! What a plan is for, and the queue that it waits in.

use serde::{Deserialize, Serialize};

use crate::model::cluster::Cluster;
use crate::model::host::{Host, Hosts};
use crate::model::ids::{ClusterId, Digest, HostId, LogSetId, QueueId, SetId, Uid};
use crate::model::spec::{ClusterSpec, Sip, Written};

// A cluster's name has no dot, so a queue whose name ends in one of these is never a cluster's.
const SET_SUFFIX: &str = ".components";
const LOG_SET_SUFFIX: &str = ".logset";
const HOST_SUFFIX: &str = ".host";
/// The name of a queue must fit a label.
const LONGEST_QUEUE: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A QuorateCluster, or the SIPCluster of that name if there is none.
    Cluster(ClusterId),
    Sip(ClusterId),
    Components(SetId),
    LogSet(LogSetId),
    /// A host that no cluster has claimed. The plans of a claimed host are its cluster's.
    Host(HostId),
}

impl Subject {
    pub fn of_cluster(id: ClusterId, is_sip: bool) -> Self {
        if is_sip { Self::Sip(id) } else { Self::Cluster(id) }
    }

    pub fn stored(cluster: &Cluster) -> Self {
        Self::of_cluster(cluster.id.clone(), cluster.sip.is_some())
    }

    /// What a file with this name and namespace describes.
    pub fn written(namespace: &str, name: &str, file: &Written) -> Self {
        match file.set {
            Some(_) => Self::Components(SetId::new(namespace, name)),
            None => Self::of_cluster(ClusterId::new(namespace, name), file.sip.is_some()),
        }
    }

    fn parts(&self) -> (&str, &str, &'static str) {
        match self {
            Self::Cluster(id) | Self::Sip(id) => (&id.namespace, &id.name, ""),
            Self::Components(id) => (&id.namespace, &id.name, SET_SUFFIX),
            Self::LogSet(id) => (&id.namespace, &id.name, LOG_SET_SUFFIX),
            Self::Host(id) => (&id.namespace, &id.name, HOST_SUFFIX),
        }
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    pub fn cluster(&self) -> Option<&ClusterId> {
        match self {
            Self::Cluster(id) | Self::Sip(id) => Some(id),
            Self::Components(_) | Self::LogSet(_) | Self::Host(_) => None,
        }
    }

    pub fn queue(&self) -> QueueId {
        let (namespace, name, suffix) = self.parts();
        if matches!(self, Self::Host(_)) && name.len() + suffix.len() > LONGEST_QUEUE {
            return QueueId::new(namespace, Digest::of(name.as_bytes()).short() + suffix);
        }
        QueueId::new(namespace, format!("{name}{suffix}"))
    }
}

impl QueueId {
    /// The name does not tell a SIPCluster from a QuorateCluster, and has only the checksum of a host's long name.
    pub fn subject(&self) -> Subject {
        let Self { namespace, name } = self;
        if let Some(name) = name.strip_suffix(SET_SUFFIX) {
            Subject::Components(SetId::new(namespace, name))
        } else if let Some(name) = name.strip_suffix(LOG_SET_SUFFIX) {
            Subject::LogSet(LogSetId::new(namespace, name))
        } else if let Some(name) = name.strip_suffix(HOST_SUFFIX) {
            Subject::Host(HostId::new(namespace, name))
        } else {
            Subject::Cluster(ClusterId::new(namespace, name))
        }
    }
}

impl ClusterId {
    pub fn queue(&self) -> QueueId {
        Subject::Cluster(self.clone()).queue()
    }
}

impl SetId {
    pub fn queue(&self) -> QueueId {
        Subject::Components(self.clone()).queue()
    }
}

/// One stored cluster, and no later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterRef {
    pub id: ClusterId,
    pub uid: Uid,
}

impl ClusterRef {
    pub fn of(cluster: &Cluster) -> Self {
        Self { id: cluster.id.clone(), uid: cluster.uid.clone() }
    }
}

/// The cluster that a plan is for, as it stood when the plan was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSubject {
    pub cluster: ClusterId,
    /// `None` when the plan creates the cluster.
    pub uid: Option<Uid>,
    pub spec: ClusterSpec,
    /// Whether the spec came with the plan and is to be stored, rather than from the stored cluster.
    pub from_file: bool,
    /// The stored spec's generation, so that a file never overwrites an edit that nobody saw.
    pub generation: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sip: Option<Sip>,
}

impl ClusterSubject {
    pub fn stored(cluster: &Cluster, spec: ClusterSpec) -> Self {
        let Cluster { id, uid, generation, sip, .. } = cluster;
        let (cluster, uid) = (id.clone(), Some(uid.clone()));
        Self { cluster, uid, spec, from_file: false, generation: *generation, sip: sip.clone() }
    }

    /// A cluster that a file gives, and the stored one that it would replace.
    pub fn written(cluster: ClusterId, written: Written, stored: Option<&Cluster>) -> Self {
        let uid = stored.map(|stored| stored.uid.clone());
        let generation = stored.map_or(0, |stored| stored.generation);
        Self { cluster, uid, spec: written.spec, from_file: true, generation, sip: written.sip }
    }

    /// The command that does `verb` with this very spec. A cluster's name would stand for the stored one.
    pub fn command(&self, verb: &str) -> String {
        let name = &self.cluster.name;
        if self.from_file {
            format!("quorate {verb} -f FILE")
        } else if self.sip.is_some() {
            format!("quorate {verb} sipcluster/{name}")
        } else {
            format!("quorate {verb} {name}")
        }
    }

    /// The remedy where only `apply` may do what the spec asks.
    pub fn use_apply(&self) -> String {
        format!("Use `{}`", self.command("apply"))
    }

    /// Whether `stored` has this spec already.
    pub fn is_stored_as(&self, stored: &Cluster) -> bool {
        let is_same =
            |(ours, theirs): (&Sip, &Sip)| ours.spec == theirs.spec || ours.written_as == theirs.written_as;
        self.sip.iter().zip(&stored.sip).all(is_same) && stored.spec.as_ref() == Ok(&self.spec)
    }

    /// A cluster takes hosts from its own namespace, and a SIPCluster from any.
    pub fn considers(&self, host: &Host) -> bool {
        self.sip.is_some() || host.id.namespace == self.cluster.namespace
    }

    pub fn holds(&self, host: &Host) -> bool {
        host.belongs_to(&self.cluster, self.uid.as_ref(), self.sip.is_some())
    }

    /// Whether the host left this cluster while it was down, and still has its data and keys.
    pub fn has_removed(&self, host: &Host) -> bool {
        host.removed_from.is_some() && host.removed_from == self.uid
    }

    /// Where the stored cluster cannot be read, its claims still say which hosts are its own.
    pub fn infer_uid(&mut self, hosts: &Hosts) {
        let mut claims = hosts.values().filter_map(|host| Some((host, &host.consumer.as_ref()?.uid)));
        let own = claims.find(|(host, uid)| host.is_held_by(&self.cluster, Some(uid)));
        self.uid = own.map(|(_, uid)| uid.clone());
    }
}
