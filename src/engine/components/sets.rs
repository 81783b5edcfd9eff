//! Plans for a QuorateComponents, and how any components stand.

use secrecy::SecretString;

use super::{Inner, Sight, SurveyError};
use crate::drivers::kube::Scope;
use crate::engine::{Engine, Error, Target};
use crate::interop::karmada;
use crate::model::components::set::{ComponentSet, SetSpec, Site};
use crate::model::components::work::{ComponentWork, SetWork, Setting};
use crate::model::ids::ClusterId;
use crate::model::plan::{BlockerKind, Intent, Plan};
use crate::model::text::list;
use crate::planner::components::{Survey, leave_out, set};

impl Engine {
    pub async fn set(&self, id: &ClusterId) -> Result<ComponentSet, Error> {
        if let Some(found) = self.api.set(id).await? {
            return Ok(found.set);
        }
        let others = self.api.sets(&Scope::Namespace(id.namespace.clone())).await.unwrap_or_default();
        let advice = match list(others.iter().map(|other| &other.id.name)).as_str() {
            "" => "Choose another namespace with -n, or give a file with -f".to_owned(),
            names => format!("The sets there are: {names}"),
        };
        Err(Error::BadInput(format!(
            "there is no set of components {} in namespace {}. {advice}",
            id.name, id.namespace
        )))
    }

    pub(in crate::engine) async fn plan_set(
        &self,
        id: &ClusterId,
        target: &Target,
        intent: Intent,
    ) -> Result<Plan, Error> {
        let (mut plan, survey) = self.survey_set(id, target, intent).await?;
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
        &self,
        id: &ClusterId,
        target: &Target,
        intent: Intent,
    ) -> Result<(Plan, Option<Result<Survey, SurveyError>>), Error> {
        let file = target.file.as_ref().and_then(|file| file.set.as_ref());
        let stored = if file.is_some() {
            self.api.set(id).await?.map(|found| found.set)
        } else {
            Some(self.set(id).await?)
        };
        let applied = stored.as_ref().and_then(|stored| stored.status.applied.clone());
        let ends = intent == Intent::Destroy || stored.as_ref().is_some_and(|stored| stored.deleting);
        let spec = match (file, stored.as_ref().map(|stored| &stored.spec), &applied) {
            (Some(spec), ..) => spec.clone(),
            // An edit that nobody approved must not point an uninstall at another cluster.
            (_, _, Some(applied)) if ends => applied.clone(),
            _ if ends => SetSpec::default(),
            (_, Some(Ok(spec)), _) => spec.clone(),
            (_, spec, _) => {
                let mistakes = spec.and_then(|spec| spec.clone().err()).unwrap_or_default();
                return Err(Error::BadInput(format!(
                    "{id} has a wrong spec: {mistakes}. Mend it with `kubectl edit`"
                )));
            }
        };
        let (site, floor) = (spec.site(), self.approvals_of_target(id, &spec).await?);
        let mut plan = set::draft(id, &spec, file.is_some(), stored.as_ref(), intent, floor);
        let owner = plan.content.inputs.subject.cluster.to_string();
        let abandon = format!("quorate destroy components/{0} -n {1} --abandon {0}", id.name, id.namespace);
        let set = Some(SetWork { spec, applied });
        let mut work = ComponentWork {
            site,
            identity: None,
            is_seen: false,
            owner,
            setting: Setting::default(),
            parts: Vec::new(),
            set,
        };
        plan.content.inputs.components = Some(work.clone());
        if plan.is_blocked() {
            return Ok((plan, None));
        }
        let sight = async {
            if ends && target.options.abandoned.contains(&id.name) {
                plan.warnings
                    .push(format!("{} is not contacted, and all that was installed there stays", work.site));
                return Ok(Sight::Unknown);
            }
            let reached = self.reach(&work.site, &id.namespace).await?;
            work.identity = self.identify(&work.site, &reached).await?;
            Ok(Sight::Seen(reached.into()))
        };
        let sight: Result<_, Error> = sight.await;
        plan.content.inputs.options = target.options.clone();
        let before = stored.as_ref().filter(|_| matches!(sight, Ok(Sight::Seen(_))));
        if let Some((status, old)) =
            before.and_then(|stored| Some((&stored.status, stored.status.applied.as_ref()?.site())))
        {
            let has_moved = status.identity != work.identity || (work.identity.is_none() && old != work.site);
            match has_moved {
                true if ends || (file.is_none() && matches!(work.site, Site::Context(_))) => plan.blockers.push(BlockerKind::TargetUnknown.blocks(
                    format!("{} is not the cluster that {} was installed in", work.site, id.name),
                    match &work.site {
                        Site::KubeconfigSecret(name) => format!("Put that one's kubeconfig back in Secret {name}. If it is gone, run `{abandon}`"),
                        _ => format!("Name that one with --target-context. If it is gone, run `{abandon}`"),
                    },
                )),
                true => plan.warnings.push(format!(
                    "this may not be the cluster that it was installed in ({old}), where all stays as it is"
                )),
                false => {}
            }
        }
        let sight = sight.map_err(|error| if ends { Error::Failed(error.to_string()) } else { error });
        let survey = self.survey(&plan.content.inputs, work, sight).await.map_err(|lack| match lack {
            SurveyError::Unreadable(why) if ends => {
                SurveyError::Unreadable(format!("{why}. If it is gone for good, run `{abandon}`"))
            }
            other => other,
        });
        Ok((plan, Some(survey)))
    }

    /// A set must not be a way around the approvals that its cluster asks for.
    pub(in crate::engine) async fn approvals_of_target(
        &self,
        id: &ClusterId,
        spec: &SetSpec,
    ) -> Result<usize, Error> {
        let Some(Site::Cluster(name)) = &spec.target else { return Ok(1) };
        let cluster = self.api.cluster(&ClusterId::new(&id.namespace, name)).await?;
        Ok(cluster
            .and_then(|found| found.cluster.status.applied)
            .map_or(1, |applied| applied.spec.approvals()))
    }

    /// An admin's kubeconfig for a Karmada control plane, and anything that must be done before it works.
    pub async fn karmada_kubeconfig(&self, id: &ClusterId) -> Result<(SecretString, Option<String>), Error> {
        self.api.access().writable()?;
        let (name, status) = (&id.name, self.set(id).await?.status);
        let none =
            || Error::Refused(format!("{name} is not a Karmada control plane that has been installed"));
        let spec = status.applied.ok_or_else(none)?;
        let given = spec.karmada.as_ref().ok_or_else(none)?;
        let api = karmada::bundle(name, &given.namespace, &given.spec, &[])
            .map_err(Error::BadInput)?
            .inner
            .ok_or_else(none)?;
        Inner::kubeconfig(&self.reach(&spec.site(), &id.namespace).await?, &api, name).await
    }
}
