//! `quorate etcd discover`.

use super::flags::outside::SearchArgs;
use super::prelude::*;
use crate::render::etcd;

/// Find etcd clusters and their members from their volumes alone
#[derive(Args)]
pub struct Discover {
    /// A cluster that Quorate founded
    #[arg(value_parser = label, conflicts_with = "cluster")]
    name: Option<String>,
    #[command(flatten)]
    search: SearchArgs,
}

impl Op for Discover {
    async fn run(self, session: &Session) -> Result<Exit> {
        let discovery = match (self.search.open().await?, &self.name) {
            (Some(search), _) => search.run().await?,
            (_, Some(name)) => {
                let (engine, id) = session.cluster(name).await?;
                engine.observer().discover(&engine.cluster(&id).await?).await?
            }
            _ => bail!(Error::BadInput(
                "name a cluster, or give --cluster with --volumes or --gce-project".into()
            )),
        };
        session.json(json!(discovery));
        session.say_all(etcd::discovered(&discovery));
        session.warn(&discovery.warnings);
        if discovery.incomplete {
            bail!(Error::Failed("the result is incomplete, so there may be more members than these".into()));
        }
        Ok(Exit::Done)
    }
}
