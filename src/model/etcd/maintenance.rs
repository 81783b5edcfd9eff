//! Work on etcd's members that changes neither who they are nor what they run.

use serde::{Deserialize, Serialize};

use crate::model::ids::{EtcdClusterId, HostId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EtcdTask {
    Defragment,
    /// Ends a NOSPACE alarm.
    #[serde(rename = "repair")]
    ClearNoSpace,
    MoveLeader,
}

impl EtcdTask {
    /// Words that a cluster's name can follow.
    pub fn title(self) -> &'static str {
        match self {
            Self::Defragment => "defragment cluster",
            Self::ClearNoSpace => "end the NOSPACE alarm of cluster",
            Self::MoveLeader => "move the etcd leader of cluster",
        }
    }

    /// What it does to the members while it runs.
    pub fn effect(self) -> &'static str {
        match self {
            Self::Defragment | Self::ClearNoSpace => "one member at a time stops serving",
            Self::MoveLeader => "every member keeps running, and writes pause for one election",
        }
    }
}

/// The members that a task works on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMaintenance {
    pub cluster_id: EtcdClusterId,
    /// Empty in a plan that is blocked, or has nothing to do.
    pub members: Vec<HostId>,
}
