//! Plans for a QuorateComponents, and how any components stand.

use secrecy::SecretString;

use super::{Components, Inner, SurveyError, TargetState};
use crate::drivers::kube::Scope;
use crate::engine::{Error, Result};
use crate::interop::karmada;
use crate::model::components::owner::ComponentOwner;
use crate::model::components::set::{ComponentSet, SetSpec, Site};
use crate::model::ids::{ClusterId, SetId};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{Content, Inputs, Intent, Plan, Work};
use crate::model::spec::Written;
use crate::model::text::list;
use crate::planner::components::{Survey, leave_out, set};

impl Components<'_> {
    pub async fn set(self, id: &SetId) -> Result<ComponentSet> {
        if let Some(found) = self.api.set(id).await? {
            return Ok(found.set);
        }
        let others = self.api.sets(&Scope::Namespace(id.namespace.clone())).await.unwrap_or_default();
        let advice = match list(others.iter().map(|other| &other.id.name)).as_str() {
            "" => "Choose another namespace with -n, or give a file with -f".to_owned(),
            names => format!("The sets there are: {names}"),
        };
        let SetId { namespace, name } = id;
        Err(Error::BadInput(format!(
            "there is no set of components {name} in namespace {namespace}. {advice}"
        )))
    }

    pub(in crate::engine) async fn plan_set(
        self,
        id: &SetId,
        file: Option<&Written>,
        intent: Intent,
        options: &PlanOptions,
    ) -> Result<Plan> {
        let file = file.and_then(|file| file.set.as_ref());
        let (mut plan, survey) = self.survey_set(id, file, intent, options).await?;
        match survey {
            Some(Ok(survey)) => survey.join(&mut plan),
            Some(Err(SurveyError::Unreadable(why))) => leave_out(&mut plan, &why),
            Some(Err(SurveyError::Other(error))) => return Err(error),
            None => {}
        }
        Ok(plan)
    }

    /// A plan with no steps yet and, unless it is blocked, what its target has.
    pub(super) async fn survey_set(
        self,
        id: &SetId,
        file: Option<&SetSpec>,
        intent: Intent,
        options: &PlanOptions,
    ) -> Result<(Plan, Option<Result<Survey, SurveyError>>)> {
        let stored = match file {
            Some(_) => self.api.set(id).await?.map(|found| found.set),
            None => Some(self.set(id).await?),
        };
        let draft = set::draft(id, file, stored.as_ref(), intent, options).map_err(|mistakes| {
            Error::BadInput(format!("{id} has an invalid spec: {mistakes}. Fix it with `kubectl edit`"))
        })?;
        let floor = self.approvals_of_target(id, &draft.spec).await?;
        let approvals_needed = set::approvals_needed(&draft.spec, stored.as_ref(), floor);
        let inputs = Inputs { approvals_needed, work: Work::Components(draft.clone().into()) };
        let mut plan = Plan::stored(Content { inputs, steps: Vec::new() }, Vec::new());
        if let Some(blocker) = set::refusal(&draft) {
            plan.block(blocker);
            return Ok((plan, None));
        }

        let mut work = draft.components.clone();
        let state = async {
            if draft.deletes && options.abandoned.contains(&id.name) {
                let site = &work.site;
                plan.warn([format!("{site} is not contacted, and all that was installed there stays")]);
                return Ok(TargetState::Unknown);
            }
            let reached = self.reach(&work.site, &id.namespace).await?;
            work.identity = self.identify(&work.site, &reached).await?;
            Ok(TargetState::Seen(reached.into()))
        };
        let state: Result<_> = state.await;
        if let (Some(stored), Ok(TargetState::Seen(_))) = (&stored, &state) {
            match set::check_target(&draft, &stored.status, work.identity.as_ref()) {
                Ok(warning) => plan.warn(warning),
                Err(blocker) => plan.block(blocker),
            }
        }
        let state =
            state.map_err(|error| if draft.deletes { Error::Failed(error.to_string()) } else { error });
        let mut survey = self.survey(ComponentOwner::Set(&draft), work, state).await;
        if draft.deletes
            && let Err(SurveyError::Unreadable(why)) = &mut survey
        {
            *why += &format!(". If it is gone for good, run `{}`", set::abandon_command(id));
        }
        Ok((plan, Some(survey)))
    }

    /// A set must not be a way around the approvals that its cluster asks for.
    pub async fn approvals_of_target(self, id: &SetId, spec: &SetSpec) -> Result<usize> {
        let Some(Site::Cluster(name)) = &spec.target else { return Ok(1) };
        let cluster = self.api.cluster(&ClusterId::new(&id.namespace, name)).await?;
        let applied = cluster.and_then(|found| found.cluster.status.applied);
        Ok(applied.map_or(1, |applied| applied.spec.approvals()))
    }

    /// An admin's kubeconfig for a Karmada control plane, and anything that must be done before it works.
    pub async fn karmada_kubeconfig(self, id: &SetId) -> Result<(SecretString, Option<String>)> {
        self.api.access().writable()?;
        let (name, status) = (&id.name, self.set(id).await?.status);
        let none =
            || Error::Refused(format!("{name} is not a Karmada control plane that has been installed"));
        let spec = status.applied.ok_or_else(none)?;
        let given = spec.karmada.as_ref().ok_or_else(none)?;
        let bundle = karmada::bundle(name, &given.namespace, &given.spec, &[]).map_err(Error::BadInput)?;
        let api = bundle.inner.ok_or_else(none)?;
        Inner::kubeconfig(&self.reach(&spec.site(), &id.namespace).await?, &api, name).await
    }
}
