//! Gathers all that can be learnt of a cluster. It changes nothing, and contacts only hosts that a plan has pinned.

mod bundle;

use jiff::Timestamp;

use super::founded::Founded;
use super::observe::ReadMode;
use super::{Engine, Error, Target};
use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::plan::Intent;
use crate::model::spec::Written;
use crate::planner::doctor::{Evidence, examine};
use crate::render::components::standings;

pub struct Diagnosis {
    pub findings: Vec<Finding>,
    evidence: Evidence,
    founded: Founded,
}

impl Engine {
    pub async fn doctor(&self, mut cluster: Cluster) -> Result<Diagnosis, Error> {
        let (id, founded) = (&cluster.id.clone(), self.require_founded(&cluster).await?);
        let applied =
            Written { spec: cluster.standing_spec().cloned().unwrap_or_default(), ..Written::default() };
        let target = Target::written(id.clone(), applied);
        let health =
            async { self.health(&cluster).await?.ok_or_else(|| Error::Failed("it is not founded".into())) };
        let components = async {
            let survey = self.components(&Target::stored(&cluster)).await?;
            let all = standings(&survey.work, &survey.troubles);
            Ok::<_, Error>(
                all.iter().filter(|standing| !standing.is_well()).map(ToString::to_string).collect(),
            )
        };
        let (cert_report, health, plan, components) = tokio::join!(
            Box::pin(self.certificates(&cluster)),
            Box::pin(health),
            Box::pin(self.plan_with(&target, Intent::Apply, ReadMode::Examining, &|_, _| {})),
            Box::pin(components),
        );
        self.forget_ended_silences(&mut cluster, health.as_ref().ok()).await?;
        let why = |error: Error| error.to_string();
        let evidence = Evidence {
            cert_report: cert_report.map_err(why),
            health: health.map_err(why),
            plan: plan.map_err(why),
            components: components.map_err(why),
            is_backup_gone: Box::pin(self.is_last_backup_gone(&cluster)).await,
            plans: self.plans_of(id).await?,
            lease: self.api.lease(id).await?,
            now: Timestamp::now(),
            cluster,
        };
        let mut findings = examine(&evidence);
        for finding in &mut findings {
            finding.remedy = self.advice(id, &finding.remedy);
        }
        Ok(Diagnosis { findings, evidence, founded })
    }
}
