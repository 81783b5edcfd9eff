//! Steps that edit the inventory. None of them touches a machine.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_RIGHTS, StepInfo, repeatable};
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "a stored step is named by its variant alone")]
pub enum InventoryStep {
    LabelHost {
        host: HostId,
    },
    /// Metal3 switches off and deprovisions a host that is deleted, unless it is detached.
    DetachHost {
        host: HostId,
    },
    DeleteHost {
        host: HostId,
    },
}

impl InventoryStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::LabelHost { host } => {
                repeatable("label", "inventory", "set the labels", CHECK_RIGHTS).on(host)
            }
            Self::DetachHost { host } => {
                let remedy = "Check that Metal3's operator runs, and look at the BareMetalHost's status";
                repeatable("detach", "inventory", "detach it from Metal3", remedy).on(host)
            }
            Self::DeleteHost { host } => {
                repeatable("delete", "inventory", "remove it from the inventory", CHECK_RIGHTS).on(host)
            }
        }
    }
}
