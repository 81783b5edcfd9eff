//! Steps that switch a host off and on.

use serde::{Deserialize, Serialize};

use super::info::{StepInfo, once, repeatable};
use crate::model::ids::HostId;

const CHECK_POWER: &str = "See `quorate power status` and `quorate etcd members`. If the BMC will not shut the host down, use --hard";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum PowerStep {
    /// Checks the quorum first, if the host is a voter.
    #[serde(rename = "power-off")]
    Off { host: HostId },
    #[serde(rename = "power-on")]
    On { host: HostId },
}

impl PowerStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::Off { host } => once("power-off", "power", "power off", CHECK_POWER).on(host),
            Self::On { host } => repeatable("power-on", "power", "power on", CHECK_POWER).on(host),
        }
    }
}
