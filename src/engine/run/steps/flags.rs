//! Checks the flags that planning could not, once the builds are on the hosts.

use futures::future::try_join_all;
use tokio::sync::OnceCell;

use crate::engine::run::StepContext;
use crate::engine::run::hosts::PlanHosts;
use crate::engine::run::steps::ClusterHandle;
use crate::engine::{Arc, Error};
use crate::model::ids::HostId;
use crate::model::plan::ClusterWork;
use crate::planner::cluster::flags::{FlagUse, uses};

pub struct FlagChecks {
    ctx: Arc<StepContext>,
    cluster: ClusterHandle,
    hosts: Arc<PlanHosts>,
    work: Arc<ClusterWork>,
    /// Each binary's flags, and whether this run has found that it takes them.
    checks: OnceCell<Vec<(FlagUse, OnceCell<()>)>>,
}

impl FlagChecks {
    pub fn new(cluster: &ClusterHandle, hosts: &Arc<PlanHosts>, work: &Arc<ClusterWork>) -> Self {
        Self {
            ctx: cluster.ctx.clone(),
            cluster: cluster.clone(),
            hosts: hosts.clone(),
            work: work.clone(),
            checks: OnceCell::new(),
        }
    }

    /// Checks the builds that `host` is to start, or with `None` all of the plan's. Each is asked once.
    pub async fn check(&self, host: Option<&HostId>) -> Result<(), Error> {
        let list = || async {
            let (stored, founding) = tokio::try_join!(self.cluster.current(), async {
                Ok(self.ctx.api().founding(&self.cluster.id).await?)
            })?;
            let all = uses(&self.work, founding.as_ref(), Some(&stored.cluster.status));
            Ok::<_, Error>(all.into_iter().map(|used| (used, OnceCell::new())).collect())
        };
        let each = self.checks.get_or_try_init(list).await?.iter().filter_map(|(used, is_healthy)| {
            let asked = used.hosts.iter().find(|own| host.is_none_or(|host| host == *own))?;
            Some(is_healthy.get_or_try_init(move || async move {
                match self
                    .ctx
                    .engine
                    .observer()
                    .flag_faults(used, self.hosts.machine(asked))
                    .await?
                    .as_slice()
                {
                    [] => Ok(()),
                    faults => {
                        Err(Error::Failed(Vec::from_iter(faults.iter().map(ToString::to_string)).join("\n")))
                    }
                }
            }))
        });
        try_join_all(Vec::from_iter(each)).await.map(drop)
    }
}
