//! Steps that get a host ready to run Kubernetes.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_BINARIES, CHECK_DISK, CHECK_METAL3, DataLoss, RESET, StepInfo, once, repeatable};
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum HostStep {
    /// Has Metal3 install the image.
    Provision { host: HostId },
    /// Waits until the installed host answers over SSH.
    AwaitProvisioning { host: HostId },
    /// Runs the preflight checks again.
    CheckHost { host: HostId },
    /// Pins the host key, and marks the host as this cluster's.
    PinHost { host: HostId },
    /// Checks that the engine has the pinned binaries, or can get them.
    #[serde(rename = "find-programs")]
    FindBinaries,
    #[serde(rename = "install-programs")]
    InstallBinaries { host: HostId },
    /// Resets a host that stays in the cluster, so that it can take a new role.
    #[serde(rename = "clear")]
    ResetForReuse { host: HostId },
    /// Gives the host the spec's files.
    WriteFiles { host: HostId },
    /// Makes one change to the operating system.
    Prepare {
        host: HostId,
        #[serde(rename = "chore")]
        prep: HostPrep,
    },
}

impl HostStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let binaries = |verb, group, title| repeatable(verb, group, title, CHECK_BINARIES);
        match self {
            Self::Provision { host } => {
                repeatable("provision", "provision", "OVERWRITE THE SYSTEM DISK with the image", CHECK_METAL3)
                    .on(host)
                    .loses(DataLoss::Always)
            }
            Self::AwaitProvisioning { host } => {
                let remedy = "If the image is wrong, correct it in the spec and apply that. In a founded cluster, also replace the host if Metal3 has finished installing it. Otherwise look at the BareMetalHost's status, and at the host's console";
                repeatable("await-provisioning", "provision", "wait for Metal3, then for SSH", remedy)
                    .on(host)
            }
            Self::CheckHost { host } => {
                let remedy = "Fix that on the host; `quorate plan` lists all that is wrong";
                repeatable("check", "preflight", "check the host", remedy).on(host)
            }
            Self::PinHost { host } => repeatable("pin", "preflight", "pin the host key", CHECK_DISK).on(host),
            Self::WriteFiles { host } => {
                repeatable("write-files", "prepare", "write the files", CHECK_DISK).on(host)
            }
            Self::FindBinaries => binaries("find-programs", "preflight", "find the pinned binaries"),
            Self::InstallBinaries { host } => {
                binaries("install", "binaries", "install the binaries").on(host)
            }
            Self::ResetForReuse { host } => {
                once("clear", "reset", RESET, CHECK_DISK).on(host).loses(DataLoss::IfTakenOver)
            }
            Self::Prepare { host, prep: prep @ HostPrep::Ports } => {
                let remedy = "docs/reference/operating-systems.md lists the ports that hosts need";
                once(prep.name(), "prepare", prep.title(), remedy).on(host)
            }
            Self::Prepare { host, prep } => {
                let remedy = "Try the same by hand on the host. It may need a package mirror";
                repeatable(prep.name(), "prepare", prep.title(), remedy).on(host)
            }
        }
    }
}
