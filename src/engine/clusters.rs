//! Finds a stored cluster by its name.

use super::{Engine, Error};
use crate::drivers::kube::Scope;
use crate::model::cluster::Cluster;
use crate::model::host::{CLUSTER_LABEL, Hosts};
use crate::model::ids::{ClusterId, SetId};
use crate::model::plan::Subject;
use crate::model::remedy::complete;
use crate::model::text::list;

impl Engine {
    pub async fn cluster(&self, id: &ClusterId) -> Result<Cluster, Error> {
        match self.api.cluster(id).await? {
            Some(found) => Ok(found.cluster),
            None => Err(self.no_such_cluster(id).await),
        }
    }

    /// The clusters of both kinds, as far as the caller may list them. For hints and explanations only.
    pub async fn visible_clusters(&self, scope: &Scope) -> Vec<Cluster> {
        let (own, sip) = tokio::join!(self.api.clusters(scope), self.api.sip_clusters(scope));
        own.into_iter().chain(sip).flatten().collect()
    }

    pub async fn no_such_cluster(&self, id: &ClusterId) -> Error {
        let clusters = self.visible_clusters(&Scope::Namespace(id.namespace.clone())).await;
        let name = |cluster: &Cluster| {
            format!("{}{}", if cluster.sip.is_some() { "sipcluster/" } else { "" }, cluster.id.name)
        };
        let is_set = matches!(self.api.set(&SetId::new(&id.namespace, &id.name)).await, Ok(Some(_)));
        let advice = match clusters.as_slice() {
            [] => "Choose another namespace with -n, or give a spec with -f".to_owned(),
            clusters => format!("The clusters there are: {}", list(clusters.iter().map(name))),
        };
        let ClusterId { namespace, name } = id;
        let set = if is_set {
            format!(" It is a set of components, which plan and apply know as components/{name}.")
        } else {
            String::new()
        };
        Error::BadInput(format!("there is no cluster {name} in namespace {namespace}.{set} {advice}"))
    }

    /// Advice about this cluster, with commands that can be pasted as they are.
    pub fn advice(&self, subject: &Subject, text: &str) -> String {
        complete(text, subject, &self.api.namespace)
    }

    /// The hosts that have the cluster's label, whether or not it has claimed them.
    pub(super) async fn labelled_hosts(
        &self,
        ClusterId { namespace, name }: &ClusterId,
    ) -> Result<Hosts, Error> {
        let scope = Scope::Namespace(namespace.clone());
        Ok(self.api.hosts_labelled(&scope, &format!("{CLUSTER_LABEL}={name}")).await?)
    }
}
