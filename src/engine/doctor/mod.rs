//! Gathers the evidence for `quorate doctor`. It changes nothing, and contacts only hosts whose SSH key is pinned.

mod bundle;

use jiff::Timestamp;

use super::observe::ReadMode;
use super::{Engine, Error, Founded, Result};
use crate::drivers::kube::Api;
use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::plan::{Intent, Request, Subject};
use crate::model::spec::Written;
use crate::planner::doctor::{Evidence, examine};
use crate::render::components::standings;

pub struct Diagnosis {
    pub findings: Vec<Finding>,
    evidence: Evidence,
    founded: Founded,
}

/// Looks for faults in a cluster, and saves support bundles.
#[derive(Clone, Copy)]
pub struct Doctor<'a> {
    api: &'a Api,
    engine: &'a Engine,
}

impl Engine {
    pub fn doctor(&self) -> Doctor<'_> {
        Doctor { api: &self.api, engine: self }
    }
}

impl Doctor<'_> {
    pub async fn diagnose(self, mut cluster: Cluster) -> Result<Diagnosis> {
        let (id, founded) = (&cluster.id.clone(), self.engine.require_founded(&cluster).await?);
        let applied =
            Written { spec: cluster.standing_spec().cloned().unwrap_or_default(), ..Written::default() };
        let request = Request::written(&id.namespace, &id.name, applied, Intent::Apply);
        let observer = self.engine.observer();
        let unfounded = || Error::Failed("it is not founded".into());
        let health = async { observer.health(&cluster).await?.ok_or_else(unfounded) };
        let components = async {
            let survey = self.engine.components().status(&Subject::stored(&cluster)).await?;
            let all = standings(&survey.work, &survey.troubles);
            let unhealthy = all.iter().filter(|standing| !standing.is_well());
            Ok::<_, Error>(unhealthy.map(ToString::to_string).collect())
        };
        let (cert_report, health, plan, components) = tokio::join!(
            Box::pin(observer.certificates(&cluster)),
            Box::pin(health),
            Box::pin(observer.plan_with(&request, ReadMode::Inspect, &|_, _| {})),
            Box::pin(components),
        );
        observer.forget_ended_silences(&mut cluster, health.as_ref().ok()).await?;
        let why = |error: Error| error.to_string();
        let evidence = Evidence {
            cert_report: cert_report.map_err(why),
            health: health.map_err(why),
            plan: plan.map_err(why),
            components: components.map_err(why),
            is_backup_gone: Box::pin(self.engine.backups().is_last_backup_gone(&cluster)).await,
            plans: self.engine.plans().plans_of(&id.queue()).await?,
            lease: self.api.lease(&id.queue()).await?,
            now: Timestamp::now(),
            cluster,
        };
        let mut findings = examine(&evidence);
        for finding in &mut findings {
            finding.remedy = self.engine.advice(&Subject::Cluster(id.clone()), &finding.remedy);
        }
        Ok(Diagnosis { findings, evidence, founded })
    }
}
