//! `quorate upgrade`.

use clap::ArgGroup;

use super::prelude::*;
use crate::model::program::{Product, Version};
use crate::model::spec::ClusterSpec;

/// Set a cluster's versions in its spec, and roll them out
#[derive(Args)]
#[command(group(ArgGroup::new("versions").args(["kubernetes", "etcd"]).required(true).multiple(true)))]
pub struct Upgrade {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// The new Kubernetes version
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<Version>,
    /// The new etcd version
    #[arg(long, value_name = "VERSION")]
    etcd: Option<Version>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Upgrade {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.require_planning()?;
        for (product, version) in [(Product::Kubernetes, self.kubernetes), (Product::Etcd, self.etcd)] {
            if let Some(version) = version.filter(|version| !product.accepts(*version)) {
                let range = product.known_range();
                let why = format!("{product} {version} is not supported. Give a version of {range}");
                bail!(Error::BadInput(why));
            }
        }
        let edit = |spec: &mut ClusterSpec| {
            let versions = spec.versions.get_or_insert_default();
            versions.kubernetes = self.kubernetes.or(versions.kubernetes);
            versions.etcd = self.etcd.or(versions.etcd);
        };
        let (engine, id) = session.cluster(&self.name).await?;
        let request =
            Request::new(Subject::Cluster(id), Operation::Change(Intent::Apply, self.overrides.into()));
        workflow::edit_and_change(session, engine, request, self.approval, Some(&edit)).await
    }
}
