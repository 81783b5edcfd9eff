//! Steps that found a MatrixOne log set.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_RIGHTS, StepInfo, repeatable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum LogSetStep {
    #[serde(rename = "store-log-decision")]
    StoreDecision,
    #[serde(rename = "write-log-config")]
    WriteConfig,
}

impl LogSetStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::StoreDecision => repeatable(
                "store-log-decision",
                "founding",
                "store the decision in the annotation",
                CHECK_RIGHTS,
            ),
            Self::WriteConfig => {
                repeatable("write-log-config", "founding", "create the bootstrap ConfigMap", CHECK_RIGHTS)
            }
        }
    }
}
