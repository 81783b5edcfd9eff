//! `quorate etcd members`.

use jiff::Timestamp;

use super::flags::outside::EndpointArgs;
use super::prelude::*;
use crate::model::etcd::EtcdReport;
use crate::render::etcd;

/// Show etcd's members, and compare them with the stored membership and the volumes
#[derive(Args)]
pub struct Members {
    /// The cluster
    #[arg(value_parser = label, conflicts_with_all = ["endpoints", "ssh"])]
    name: Option<String>,
    #[command(flatten)]
    outside: EndpointArgs,
}

impl Op for Members {
    async fn run(self, session: &Session) -> Result<Exit> {
        let outside = if self.name.is_some() { self.outside } else { self.outside.or_from_environment() };
        let (report, advice) = match (outside.open(&session.ssh).await?, &self.name) {
            (Some(mut endpoints), _) => (endpoints.probe().await, "Check --endpoints and the certificates"),
            (_, Some(name)) => {
                (of_cluster(session, name).await?, "These are the members as recorded; check their hosts")
            }
            _ => bail!(Error::BadInput("name a cluster, or give --endpoints or --ssh".into())),
        };
        session.json(json!(report));
        session.say_all(etcd::members(&report));
        if !report.members.iter().any(|member| member.reachable == Some(true)) {
            bail!(Error::Failed(format!("no member answers. {advice}")));
        }
        Ok(Exit::Done)
    }
}

async fn of_cluster(session: &Session, name: &str) -> Result<EtcdReport> {
    let (engine, id) = session.cluster(name).await?;
    let cluster = engine.cluster(&id).await?;
    let Some(mut health) = engine.observer().health(&cluster).await? else {
        bail!(Error::Refused(format!("{name} is not built yet. Run `quorate bootstrap {name}`")));
    };
    for found in &mut health.etcd.disagreements {
        found.remedy = engine.advice(&Subject::stored(&cluster), &found.remedy);
    }
    let now = Timestamp::now();
    if let Some(source) = health.provenance(now) {
        if !health.is_current(now) {
            let why = format!(
                "the members are unknown: they were last {source}. Ask an operator to start `quorate run`"
            );
            bail!(Error::Failed(why));
        }
        session.note(format!("This was {source}."));
    }
    Ok(health.etcd)
}
