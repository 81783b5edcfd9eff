//! Reads everything that another management API would need. Any read that fails, fails the export.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{PARALLEL_CALLS, StateTransfer, fingerprint, secret_names};
use crate::drivers::kube::{ApiError, Kind, Scope};
use crate::engine::{Error, Result, on_conflict, parallel};
use crate::model::components::set::{ComponentSet, SetSpec, Site};
use crate::model::components::spec::payloads;
use crate::model::host::SecretRef;
use crate::model::ids::{Epoch, QueueId};
use crate::model::plan::record::{Lease, LeaseKind};
use crate::model::text::list;
use crate::parse::object::namespace_and_name;
use crate::spec::state::{self, EXPORTED_KEYS, State};
use crate::spec::{component_set, resources};

/// The fingerprint of a cluster's keys, if the export has all that it takes to use them.
pub(super) fn keys_in(state: &State, cluster: &Value) -> Option<String> {
    let (namespace, name) = namespace_and_name(cluster);
    let find = |name: String| {
        let is_it = |secret: &&Value| {
            secret["metadata"]["name"] == name && secret["metadata"]["namespace"] == namespace
        };
        state.secrets.iter().find(is_it)
    };
    let [keys, founding, identity] = secret_names(&name).map(find);
    identity.and(founding).and(keys).and_then(fingerprint)
}

/// A set that targets the management API means another cluster once it has moved.
pub(super) fn left_behind(sets: &[Value]) -> Vec<String> {
    let is_here = |set: &ComponentSet| {
        set.status.applied.as_ref().is_some_and(|applied| applied.site() == Site::Management {})
    };
    let warn = |set: ComponentSet| {
        format!(
            "{} is installed in the management API itself. Its objects and keys do not move, and `apply` after an import installs it afresh",
            set.id
        )
    };
    sets.iter().filter_map(|object| component_set::stored(object).ok()).filter(is_here).map(warn).collect()
}

impl StateTransfer<'_> {
    /// The state, and what its reader should know about it.
    pub async fn export_state(self, scope: &Scope) -> Result<(State, Vec<String>)> {
        let before = self.quiet_epochs(scope).await?;
        let all = |kind| self.api.list(kind, scope, "", state::slim);
        let (mut hosts, clusters, plans, chunks) =
            tokio::try_join!(all(Kind::HOST), all(Kind::CLUSTER), all(Kind::PLAN), all(Kind::CHUNK))?;
        let sets = all(Kind::SET).await?;
        self.fold_in_hardware(scope, &mut hosts).await?;
        let mut warnings = Vec::new();
        let secrets = self.secrets_of(scope, &hosts, &clusters, &sets, &mut warnings).await?;
        let mut epochs = self.quiet_epochs(scope).await?;
        if epochs != before {
            return Err(Error::Refused("a plan ran while the state was being read. Export again".into()));
        }

        for plan in plans.iter().filter_map(|plan| resources::plan(plan).ok()) {
            // The plans remember the epoch too, should someone have deleted the lease.
            let epoch = epochs.entry(plan.queue()).or_default();
            *epoch = plan.status.epoch.max(*epoch);
            let phase = plan.phase_at(Timestamp::now());
            if phase.is_pending() || phase.is_unfinished() {
                let id = &plan.id;
                warnings.push(format!(
                    "plan {id} is {phase}; after an import it is only history, so plan again there"
                ));
            }
        }
        let is_deleting = |object: &&Value| !object["metadata"]["deletionTimestamp"].is_null();
        for object in hosts.iter().chain(&clusters).chain(&sets).filter(is_deleting) {
            let (namespace, name) = namespace_and_name(object);
            warnings.push(format!("{namespace}/{name} is being deleted; an import brings it back"));
        }
        warnings.extend(left_behind(&sets));
        let (exported_at, server) = (Timestamp::now(), self.api.server.clone());
        Ok((State { exported_at, server, hosts, clusters, sets, secrets, plans, chunks, epochs }, warnings))
    }

    /// Records that these clusters' keys have a second copy. Call it once the file is safely written.
    pub async fn note_exported(self, state: &State) -> Result<()> {
        for cluster in state.clusters.iter().filter(|_| self.is_embedded()) {
            let Some(keys) = keys_in(state, cluster) else { continue };
            let (namespace, name) = namespace_and_name(cluster);
            on_conflict(|| async {
                if let Some(seen) = self.api.get(Kind::CLUSTER, &namespace, &name).await? {
                    let patch = json!({"metadata": {"annotations": {EXPORTED_KEYS: keys}}});
                    self.api.patch(Kind::CLUSTER, &seen, patch).await?;
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// A running plan changes several objects, and a copy of only some of its changes could be of no use.
    async fn quiet_epochs(self, scope: &Scope) -> Result<BTreeMap<QueueId, Epoch>> {
        let mut leases = self.api.leases(scope).await?;
        leases.retain(|lease| lease.kind == LeaseKind::Run);
        if let Some(Lease { queue, .. }) = leases.iter().find(|lease| lease.is_live(Timestamp::now())) {
            return Err(Error::Refused(format!("a plan is running for {queue}. Export when it has ended")));
        }
        Ok(leases.into_iter().map(|lease| (lease.queue, lease.epoch)).collect())
    }

    async fn fold_in_hardware(self, scope: &Scope, hosts: &mut [Value]) -> Result<()> {
        let read = |data: &Value| (namespace_and_name(data), data["spec"]["hardware"].clone());
        let mut found: BTreeMap<_, _> = match self.api.list(Kind::HARDWARE, scope, "", read).await {
            Err(ApiError::MissingKind { .. }) => return Ok(()),
            other => other?.into_iter().collect(),
        };
        for host in hosts {
            if let Some(hardware) = found.remove(&namespace_and_name(host)).filter(Value::is_object) {
                host["status"]["hardware"] = hardware;
            }
        }
        Ok(())
    }

    async fn rendered_secrets(self, clusters: &[Value], sets: &[Value]) -> Result<Vec<SecretRef>> {
        let mut named = BTreeSet::new();
        for cluster in clusters.iter().filter_map(|cluster| resources::cluster(cluster).ok()) {
            let specs =
                cluster.spec.iter().chain(cluster.status.applied.as_ref().map(|applied| &applied.spec));
            let sums = specs.flat_map(|spec| payloads(&spec.components));
            named.extend(sums.map(|sum| (cluster.id.queue(), sum)));
        }
        for set in sets.iter().filter_map(|object| component_set::stored(object).ok()) {
            let sums = set.spec.iter().chain(&set.status.applied).flat_map(SetSpec::payloads);
            named.extend(sums.map(|sum| (set.id.queue(), sum)));
        }
        let mut secrets = Vec::new();
        for (queue, sum) in named {
            secrets.extend(self.api.pieces(&queue, sum).await?.iter().map(state::secret_ref));
        }
        Ok(secrets)
    }

    async fn secrets_of(
        self,
        scope: &Scope,
        hosts: &[Value],
        clusters: &[Value],
        sets: &[Value],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Value>> {
        let mut needed: BTreeSet<SecretRef> = hosts.iter().flat_map(state::secrets_named_by).collect();
        let mut wanted = needed.clone();
        for cluster in clusters {
            let (namespace, name) = namespace_and_name(cluster);
            let cluster_secrets =
                secret_names(&name).map(|name| SecretRef { namespace: namespace.clone(), name });
            if cluster["status"]["etcdClusterId"].is_string() {
                needed.extend(cluster_secrets.clone());
            }
            let amended = SecretRef { namespace: namespace.clone(), name: format!("{name}.members") };
            needed.extend(cluster["status"]["amendments"].is_number().then(|| amended.clone()));
            wanted.extend(cluster_secrets.into_iter().chain([amended]));
        }
        wanted.extend(clusters.iter().chain(sets).flat_map(state::secrets_in_spec));
        wanted.extend(self.rendered_secrets(clusters, sets).await?);
        let lists =
            state::SECRET_LABELS.map(|label| self.api.list(Kind::SECRET, scope, label, state::secret_ref));
        match try_join_all(lists).await {
            Err(ApiError::Forbidden(_)) => warnings.push(
                "you may not list Secrets, so of the clusters' own only those that stored clusters use are included".into(),
            ),
            labelled => wanted.extend(labelled?.concat()),
        }
        let reads = wanted.iter().map(|id| self.api.get(Kind::SECRET, &id.namespace, &id.name));
        let found = parallel::try_all(PARALLEL_CALLS, reads).await?;
        let secrets: Vec<Value> = found.iter().flatten().map(state::slim).collect();
        for secret in &secrets {
            needed.remove(&state::secret_ref(secret));
        }
        if !needed.is_empty() {
            let names = list(needed.iter().map(|id| format!("{}/{}", id.namespace, id.name)));
            warnings.push(format!("the export lacks these Secrets, which should exist: {names}"));
        }
        Ok(secrets)
    }
}
