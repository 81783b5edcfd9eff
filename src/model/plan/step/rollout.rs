//! Steps that restart running services with new binaries, flags or certificates.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_BINARIES, CHECK_DISK, CHECK_RIGHTS, DataLoss, StepInfo, group_of, once, repeatable};
use crate::model::ids::HostId;
use crate::model::program::Program;

const CHECK_FILES: &str = "No later batch was touched. If a file is at fault, correct it and apply again";
const CHECK_ROLLOUT: &str =
    "No later host was touched. If the binary or a flag is at fault, fix that and apply again";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum RolloutStep {
    /// Uploads the binaries of an upgrade, and starts none of them.
    Stage {
        host: HostId,
    },
    /// etcd reads its certificates for each connection, so this needs no restart.
    RenewMember {
        host: HostId,
    },
    /// Changes the spec's files that do not wait for the restart of one of Quorate's services.
    UpdateFiles {
        host: HostId,
    },
    RemoveFiles {
        host: HostId,
    },
    /// Restarts one service of a control plane. A member that leads is left for later.
    #[serde(rename = "roll")]
    Restart {
        host: HostId,
        program: Program,
    },
    #[serde(rename = "roll-leader")]
    RestartLeader,
    #[serde(rename = "roll-node")]
    UpdateNode {
        host: HostId,
    },
    /// Does nothing. The next batch waits for this, instead of for each node of the last.
    EndBatch {
        batch: usize,
    },
    /// Checks that every kubelet serves a certificate from the cluster CA, and records that they are to be verified.
    CheckKubelets,
    /// Restarts one API server with the flag that makes it verify kubelets.
    VerifyKubelets {
        host: HostId,
    },
    #[serde(rename = "record-roll")]
    RecordRollout,
}

impl RolloutStep {
    pub fn stops_a_service(&self) -> bool {
        use RolloutStep::*;
        matches!(self, Restart { .. } | RestartLeader | UpdateNode { .. } | VerifyKubelets { .. })
    }

    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::Stage { host } => {
                once("stage", "binaries", "stage the new binaries", CHECK_BINARIES).on(host)
            }
            Self::RenewMember { host } => {
                once("renew-etcd", "etcd", "renew etcd's certificates, with no restart", CHECK_DISK).on(host)
            }
            Self::Restart { host, program } => {
                let unless = if *program == Program::Etcd { ", unless it leads" } else { "" };
                let (verb, title) = (format!("roll-{program}"), format!("restart {program}{unless}"));
                once(verb, group_of(*program), title, CHECK_ROLLOUT).on(host).loses(DataLoss::IfFlagsForfeit)
            }
            Self::UpdateFiles { host } => {
                once("update-files", "files", "update the files", CHECK_FILES).on(host)
            }
            Self::RemoveFiles { host } => once("remove-files", "files", "remove files", CHECK_FILES).on(host),
            Self::RestartLeader => {
                once("roll-leader", "etcd", "hand leadership over, and restart the leader", CHECK_ROLLOUT)
                    .loses(DataLoss::IfFlagsForfeit)
            }
            Self::UpdateNode { host } => once("roll-node", "nodes", "update the node", CHECK_ROLLOUT)
                .on(host)
                .loses(DataLoss::IfFlagsForfeit),
            Self::EndBatch { batch } => {
                repeatable(format!("end-batch/{batch}"), "nodes", format!("end batch {batch}"), CHECK_RIGHTS)
            }
            Self::CheckKubelets => {
                let title = "check the certificate of every kubelet";
                let remedy = "Check that the kubelet is running, and that /etc/default/quorate does not give it a certificate of its own";
                repeatable("check-kubelets", "verify kubelets", title, remedy)
            }
            Self::VerifyKubelets { host } => {
                let title = "restart the API server to verify kubelets";
                once("verify-kubelets", "verify kubelets", title, CHECK_ROLLOUT).on(host)
            }
            Self::RecordRollout => {
                repeatable("record-roll", "finish", "record the versions and the certificates", CHECK_RIGHTS)
            }
        }
    }
}
