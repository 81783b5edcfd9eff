//! Checks a plan's flags against the binaries that will read them: on this machine, or else on a host.

use std::sync::Arc;

use futures::future::join_all;

use super::Observer;
use crate::drivers::artifacts::said_by;
use crate::drivers::machine::Machine;
use crate::engine::{Error, Result};
use crate::model::host::machine::program_path;
use crate::model::plan::{Blocker, ClusterSubject, ClusterWork};
use crate::planner::Observed;
use crate::planner::cluster::flags::{FlagUse, uses};
use crate::planner::rollout::fixed_flags::etcd_key;

impl Observer<'_> {
    /// Whether the spec's `etcd-prefix` leads back to the cluster's own objects, from those that a later prefix made.
    pub(super) async fn has_older_objects(
        self,
        subject: &ClusterSubject,
        observed: &Observed,
    ) -> Result<bool> {
        let has_etcd = observed.cluster_secrets.identity.is_some();
        let Some(stored) = observed.stored.as_ref().filter(|_| has_etcd) else { return Ok(false) };
        let proven = stored.status.proven_setup().unwrap_or_default();
        let [present, wanted] =
            [&proven, &*subject.spec.setup].map(|setup| etcd_key(setup, "namespaces/kube-system"));
        if present == wanted {
            return Ok(false);
        }
        let prober = self.engine.require_founded(stored).await?.prober;
        let advice = format!("See `quorate status {}`", stored.id.name);
        let unread = |why| {
            Error::Failed(format!("etcd could not be asked what the new etcd-prefix holds: {why}. {advice}"))
        };
        let (present, wanted) =
            tokio::try_join!(prober.created_at(&present), prober.created_at(&wanted)).map_err(unread)?;
        Ok(wanted.is_some_and(|wanted| present.is_none_or(|present| wanted < present)))
    }

    /// `host` is awaited only if this machine cannot run the binary. If neither can tell, the flags are accepted.
    pub async fn flag_faults(
        self,
        used: &FlagUse,
        host: impl Future<Output = Result<Arc<dyn Machine>>>,
    ) -> Result<Vec<Blocker>> {
        let (sources, &FlagUse { architecture, program, pin, ref names, .. }) = (&self.engine.sources, used);
        if sources.has_flags(pin, names) {
            return Ok(Vec::new());
        }
        let mut unknown = None;
        if let Some(path) = &sources.runnable(architecture, program, pin).await {
            let run = |arguments: Vec<String>| async move { Ok::<_, Error>(said_by(path, &arguments).await) };
            unknown = sources.unknown_flags(pin, names, run).await?;
        }
        if unknown.is_none() {
            let (machine, path) = (&host.await?, &program_path(program, &pin));
            let run = |arguments: Vec<String>| async move { machine.said_by(path, &arguments).await };
            unknown = sources.unknown_flags(pin, names, run).await?;
        }
        Ok(unknown.iter().flatten().map(|flag| used.blocker(flag)).collect())
    }

    /// What can be checked before anything is uploaded. The run checks the rest before it stops or founds anything.
    pub(super) async fn flag_blockers(self, work: &ClusterWork, observed: &Observed) -> Vec<Blocker> {
        let status = observed.stored.as_ref().map(|cluster| &cluster.status);
        let uses = uses(work, observed.cluster_secrets.founding.as_ref(), status);
        let each = uses.iter().map(|used| {
            self.flag_faults(used, async move {
                let holder = used.holder(observed).and_then(|host| Some((host, work.address_of(host)?)));
                let (host, (uid, address)) =
                    holder.ok_or_else(|| Error::Refused("no host has it yet".into()))?;
                self.engine.machine(host, uid, address).await
            })
        });
        let faults = join_all(Vec::from_iter(each)).await;
        let mut blockers = Vec::from_iter(faults.into_iter().flatten().flatten());
        // Each architecture's binary says the same.
        blockers.sort_by(|one, other| one.detail.cmp(&other.detail));
        blockers.dedup();
        blockers
    }
}
