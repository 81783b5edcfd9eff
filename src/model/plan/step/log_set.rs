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
        let step = |verb, title| repeatable(verb, "founding", title, CHECK_RIGHTS);
        match self {
            Self::StoreDecision => step("store-log-decision", "store the decision in the annotation"),
            Self::WriteConfig => step("write-log-config", "create the bootstrap ConfigMap"),
        }
    }
}
