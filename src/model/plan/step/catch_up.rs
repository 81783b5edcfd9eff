//! The step that writes down what the hosts have, where the stored state is older.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_RIGHTS, StepInfo, repeatable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum CatchUpStep {
    CatchUp,
}

impl CatchUpStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let Self::CatchUp = self;
        repeatable("catch-up", "start", "bring the stored state up to date", CHECK_RIGHTS)
    }
}
