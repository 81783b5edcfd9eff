//! Steps that install and prune components, and that store a set of them.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_RIGHTS, DataLoss, StepInfo, repeatable};
use crate::model::components::work::Stage;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum ComponentStep {
    #[serde(rename = "component")]
    Install {
        /// `parent/child` for a child.
        component: String,
        stage: Stage,
    },
    RecordSet,
    DeleteSet,
}

impl ComponentStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::Install { component, stage } => {
                let (title, loss) = match stage {
                    Stage::Skip => ("skip", DataLoss::Never),
                    Stage::Relax => ("relax or delete its webhooks", DataLoss::IfComponentsLose),
                    Stage::Certify => ("issue certificates", DataLoss::Never),
                    Stage::Deploy => ("deploy", DataLoss::IfComponentsLose),
                    Stage::Await => ("wait for pods", DataLoss::Never),
                    Stage::Register => ("register with the API", DataLoss::IfComponentsLose),
                    Stage::AwaitApis => ("wait until it is available", DataLoss::Never),
                    Stage::Prune => {
                        ("delete the objects that are no longer wanted", DataLoss::IfComponentsLose)
                    }
                };
                let parent = component.split('/').next().unwrap_or(component);
                let remedy = "Fix that in the target cluster. If the cause is in the spec, fix the spec and apply again";
                let info = repeatable(stage.name(), parent, title, remedy).loses(loss);
                StepInfo { place: Some(component), ..info }
            }
            Self::RecordSet => repeatable("record-set", "start", "record the spec as applied", CHECK_RIGHTS),
            Self::DeleteSet => repeatable("delete-set", "finish", "delete the set", CHECK_RIGHTS)
                .loses(DataLoss::IfDestroying),
        }
    }
}
