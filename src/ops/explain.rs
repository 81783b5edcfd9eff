//! `quorate explain`.

use super::prelude::*;
use crate::drivers::kube::{Kind, Scope};
use crate::model::plan::{Plan, Standing};

/// Say why a host is, or is not, picked
#[derive(Args)]
pub struct Explain {
    #[arg(value_parser = host)]
    host: String,
    /// The cluster to check it against [default: all in its namespace]
    #[arg(long, value_name = "NAME", value_parser = target, conflicts_with = "file")]
    cluster: Option<String>,
    /// A cluster file to check it against
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Read hosts and Secrets from a file, and contact nothing
    #[arg(long, value_name = "FILE", requires = "file")]
    hosts: Vec<PathBuf>,
}

impl Op for Explain {
    async fn run(self, session: &Session) -> Result<Exit> {
        let plans = self.plans(session).await?;
        let mut found = Vec::new();
        for plan in &plans {
            let Some(cluster) = plan.content.inputs.subject().cluster().cloned() else { continue };
            for (id, explanation) in plan.explanations() {
                if id.name == self.host || id.to_string() == self.host {
                    found.push((id, cluster.clone(), plan, explanation));
                }
            }
        }
        // The cluster that has claimed the host, or would take it, comes first.
        let order = [Standing::Scheduled, Standing::Selected, Standing::UnableToSchedule];
        found.sort_by_key(|(.., explanation)| order.map(|state| explanation.state != state));
        let Some((host, ..)) = found.first() else {
            let why = format!("no cluster here considers a host {}. `quorate hosts` lists them", self.host);
            bail!(Error::BadInput(why));
        };

        session.say(format!("Host {host}"));
        let mut entries = Vec::new();
        for (id, cluster, plan, explanation) in &found {
            session.say(format!("  for {}: {}; {}", cluster.name, explanation.state, explanation.why.detail));
            let others =
                plan.passed_over.iter().filter(|other| other.host == **id && other.why != explanation.why);
            for other in others {
                session.say(format!("    as {}: {}", other.group.rank(), other.why.detail));
            }
            let mut entry = json!(explanation);
            entry["host"] = json!(id);
            entry["cluster"] = json!(cluster);
            entries.push(entry);
        }
        let mut document = entries[0].clone();
        document["clusters"] = entries.into();
        session.json(document);
        Ok(Exit::Done)
    }
}

impl Explain {
    /// The placement of the cluster that was named, or else of every cluster in the host's namespace.
    async fn plans(&self, session: &Session) -> Result<Vec<Plan>> {
        let target = Target { name: self.cluster.clone(), file: self.file.clone() };
        if !self.hosts.is_empty() {
            return Ok(vec![session.plan_offline(&target, &self.hosts).await?]);
        }
        if target.name.is_some() || target.file.is_some() {
            let (engine, request) = session.request(&target, Intent::Schedule).await?;
            return Ok(vec![engine.observer().preview(&request, &|_, _| {}).await?]);
        }
        let (engine, host) = session.host(&self.host).await?;
        let (namespace, name) = (&host.namespace, &host.name);
        if engine.api.get(Kind::HOST, namespace, name).await?.is_none() {
            bail!(Error::BadInput(format!("there is no host {host}. `quorate hosts` lists them")));
        }
        let clusters = engine.visible_clusters(&Scope::Namespace(namespace.clone())).await;
        if clusters.is_empty() {
            let why = format!(
                "you can see no cluster in namespace {namespace} to check {name} against. Give one with -f"
            );
            bail!(Error::BadInput(why));
        }
        let mut plans = Vec::new();
        for cluster in &clusters {
            match engine.observer().preview(&Request::stored(cluster, Intent::Schedule), &|_, _| {}).await {
                Err(Error::BadInput(why)) => session.warn([why]),
                other => plans.push(other?),
            }
        }
        Ok(plans)
    }
}
