//! What is fetched only when an operator asks for it.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::Watcher;
use crate::drivers::kube::{ApiError, Kind, Scope};
use crate::engine::Error;
use crate::engine::backups::Listing;
use crate::interop::metal3::host;
use crate::model::cluster::Cluster;
use crate::model::ids::HostId;
use crate::model::plan::record::PlanRecord;
use crate::model::plan::step::{Action, BuildStep, RolloutStep};
use crate::model::program::Program;
use crate::model::text::{age, shell_word, size};
use crate::parse::object::namespace_and_name;
use crate::parse::redact;
use crate::render::table;

impl Watcher<'_> {
    pub async fn host_yaml(self, id: &HostId) -> Result<Vec<String>, Error> {
        let object = self.api.get(Kind::HOST, &id.namespace, &id.name).await?;
        Ok(host::for_display(object.ok_or_else(|| ApiError::Gone(id.to_string()))?))
    }

    /// The backups of a cluster's name that this engine can find, latest first.
    pub async fn backup_lines(self, cluster: &Cluster) -> Vec<String> {
        let stores = self
            .engine
            .backups()
            .backup_stores(&Vec::from_iter(cluster.standing_spec().map(|spec| (&cluster.id, spec))))
            .await;
        let Listing { entries, mut troubles } = stores.list(Some(&cluster.id.namespace), None).await;
        troubles.extend(
            entries
                .iter()
                .filter_map(|entry| Some(format!("{} {}", entry.name, entry.stored.as_ref().err()?))),
        );
        let mut found: Vec<_> =
            entries.iter().filter_map(|entry| Some(&entry.stored.as_ref().ok()?.manifest)).collect();
        found.retain(|backup| backup.cluster == cluster.id);
        found.sort_by_key(|backup| Reverse(backup.taken_at));
        let rows = found.iter().map(|backup| {
            let taken = age(Timestamp::now().duration_since(backup.taken_at));
            [backup.name.to_string(), taken, backup.occasion.to_string(), size(backup.bytes)]
        });
        let mut lines = table::headed(["NAME", "AGE", "OCCASION", "SIZE"], rows);
        lines.extend(troubles.iter().map(|why| format!("✗ {why}")));
        lines.extend([
            String::new(),
            format!("In {}. :restore NAME plans to go back to one.", stores.describe()),
        ]);
        lines
    }

    pub async fn namespaces(self) -> Result<Vec<String>, Error> {
        Ok(self.api.list(Kind::NAMESPACE, &Scope::All, "", |object| namespace_and_name(object).1).await?)
    }

    /// For a step that starts a service: its command line and the end of its log, from the host as it is now.
    pub async fn service_trace(self, record: &PlanRecord, action: &Action) -> Result<Vec<String>, Error> {
        let (host, program) = match action {
            Action::Build(BuildStep::Start { host, program })
            | Action::Rollout(RolloutStep::Restart { host, program }) => (host, program),
            Action::Build(BuildStep::JoinNode { host })
            | Action::Rollout(RolloutStep::UpdateNode { host }) => (host, &Program::Kubelet),
            _ => return Ok(Vec::new()),
        };
        let inputs = self.engine.plans().content(record).await?.inputs;
        let placed = inputs.cluster_work().and_then(|work| work.address_of(host));
        let Some((uid, address)) = placed.or_else(|| inputs.rollout()?.address_of(host)) else {
            return Ok(Vec::new());
        };
        let machine = self.engine.machine(host, uid, address).await?;
        let Some(state) = machine.facts().await?.services.remove(program) else {
            return Ok(vec![format!("{program} has not been set up on {}.", host.name)]);
        };
        let mut lines = vec![format!("The log of {program} on {} ends:", host.name)];
        lines.extend(machine.log_tail(*program).await?.lines().map(|line| format!("  {line}")));
        lines.extend([
            String::new(),
            "It is run as:".to_owned(),
            format!("  {}", shell_word(&state.definition.executable)),
        ]);
        lines.extend(
            state.definition.arguments.iter().map(|argument| format!("    {}", redact::text(argument))),
        );
        Ok(lines)
    }
}
