//! Whose components a plan installs: a cluster's own, or those of a set.

use super::set::SetSpec;
use super::spec::{ComponentSpec, payloads};
use super::work::ComponentWork;
use crate::model::ids::{Digest, QueueId, SetId, Uid};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterWork, Intent};

/// What a plan does about a QuorateComponents.
#[derive(Clone, Debug, PartialEq)]
pub struct SetWork {
    pub id: SetId,
    /// `None` when the plan creates the set.
    pub uid: Option<Uid>,
    /// The stored spec's generation, so that a file never overwrites an edit that nobody saw.
    pub generation: i64,
    pub from_file: bool,
    pub intent: Intent,
    pub options: PlanOptions,
    pub spec: SetSpec,
    pub applied: Option<SetSpec>,
    pub records_spec: bool,
    pub deletes: bool,
    pub components: ComponentWork,
}

#[derive(Clone, Copy)]
pub enum ComponentOwner<'a> {
    Cluster(&'a ClusterWork),
    Set(&'a SetWork),
}

impl<'a> ComponentOwner<'a> {
    pub fn work(self) -> Option<&'a ComponentWork> {
        match self {
            Self::Cluster(cluster) => cluster.components.as_ref(),
            Self::Set(set) => Some(&set.components),
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Cluster(cluster) => &cluster.subject.cluster.name,
            Self::Set(set) => &set.id.name,
        }
    }

    /// Rendered objects are stored under this name.
    pub fn queue(self) -> QueueId {
        match self {
            Self::Cluster(cluster) => cluster.subject.cluster.queue(),
            Self::Set(set) => set.id.queue(),
        }
    }

    pub fn destroy_command(self) -> String {
        match self {
            Self::Cluster(_) => "quorate destroy".to_owned(),
            Self::Set(set) => set.spec.command("destroy", &set.id),
        }
    }

    pub fn is_from_file(self) -> bool {
        match self {
            Self::Cluster(cluster) => cluster.subject.from_file,
            Self::Set(set) => set.from_file,
        }
    }

    pub fn is_bootstrapped(self) -> bool {
        matches!(self, Self::Cluster(cluster) if cluster.intent == Intent::Bootstrap)
    }

    pub fn is_deleted(self) -> bool {
        match self {
            Self::Cluster(cluster) => cluster.deletes,
            Self::Set(set) => set.deletes,
        }
    }

    pub fn specs(self) -> &'a [ComponentSpec] {
        match self {
            Self::Cluster(cluster) => &cluster.subject.spec.components,
            Self::Set(set) => &set.spec.components,
        }
    }

    /// The checksums of the rendered objects that its spec names.
    pub fn payloads(self) -> Vec<Digest> {
        match self {
            Self::Cluster(_) => payloads(self.specs()),
            Self::Set(set) => set.spec.payloads(),
        }
    }

    /// The same for the applied spec that the plan replaces.
    pub fn earlier_payloads(self) -> Vec<Digest> {
        match self {
            Self::Cluster(cluster) => {
                cluster.replaces.iter().flat_map(|spec| payloads(&spec.components)).collect()
            }
            Self::Set(set) => set.applied.iter().flat_map(SetSpec::payloads).collect(),
        }
    }
}
