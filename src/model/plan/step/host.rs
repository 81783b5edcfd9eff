//! Steps that get a host ready to run Kubernetes.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_BINARIES, CHECK_DISK, CHECK_METAL3, Loss, StepInfo, once, repeatable};
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum HostStep {
    /// Has Metal3 install the image.
    Provision {
        host: HostId,
    },
    AwaitProvisioning {
        host: HostId,
    },
    CheckHost {
        host: HostId,
    },
    /// Pins the host key, and marks the host as this cluster's.
    PinHost {
        host: HostId,
    },
    #[serde(rename = "find-programs")]
    FindBinaries,
    #[serde(rename = "install-programs")]
    InstallBinaries {
        host: HostId,
    },
    /// Resets a host that stays in the cluster, so that it can take a new role.
    #[serde(rename = "clear")]
    ResetForReuse {
        host: HostId,
    },
    Prepare {
        host: HostId,
        #[serde(rename = "chore")]
        prep: HostPrep,
    },
}

impl HostStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::Provision { host } => {
                repeatable("provision", "provision", "OVERWRITE THE SYSTEM DISK with the image", CHECK_METAL3)
                    .on(host)
                    .loses(Loss::Always)
            }
            Self::AwaitProvisioning { host } => {
                repeatable("await-provisioning", "provision", "wait for Metal3, then for SSH", CHECK_METAL3)
                    .on(host)
            }
            Self::CheckHost { host } => {
                let remedy = "Fix that on the host; `quorate plan` lists all that is wrong";
                repeatable("check", "preflight", "check the host", remedy).on(host)
            }
            Self::PinHost { host } => repeatable("pin", "preflight", "pin the host key", CHECK_DISK).on(host),
            Self::FindBinaries => {
                repeatable("find-programs", "preflight", "find the pinned binaries", CHECK_BINARIES)
            }
            Self::InstallBinaries { host } => {
                repeatable("install", "binaries", "install the binaries", CHECK_BINARIES).on(host)
            }
            Self::ResetForReuse { host } => {
                once("clear", "reset", "stop everything, delete the keys, and move data aside", CHECK_DISK)
                    .on(host)
                    .loses(Loss::IfTakenOver)
            }
            Self::Prepare { host, prep: prep @ HostPrep::Ports } => once(
                prep.name(),
                "prepare",
                prep.title(),
                "docs/reference/operating-systems.md lists the ports that hosts need",
            )
            .on(host),
            Self::Prepare { host, prep } => {
                let remedy = "Try the same by hand on the host, which may need a package mirror";
                repeatable(prep.name(), "prepare", prep.title(), remedy).on(host)
            }
        }
    }
}
