//! Checks the flags that planning could not, once the binaries are on the hosts.

use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::OnceCell;

use crate::engine::run::{ClusterHandle, PlanHosts};
use crate::engine::{Error, Result};
use crate::model::ids::HostId;
use crate::model::plan::ClusterWork;
use crate::planner::cluster::flags::{FlagUse, uses};

pub struct FlagChecks {
    cluster: ClusterHandle,
    hosts: Arc<PlanHosts>,
    work: Arc<ClusterWork>,
    /// Each binary's flags, and whether this run has found that it takes them.
    checks: OnceCell<Vec<(FlagUse, OnceCell<()>)>>,
}

impl FlagChecks {
    pub fn new(cluster: &ClusterHandle, hosts: &Arc<PlanHosts>, work: &Arc<ClusterWork>) -> Self {
        Self { cluster: cluster.clone(), hosts: hosts.clone(), work: work.clone(), checks: OnceCell::new() }
    }

    /// Checks the binaries that `host` is to start, or with `None` all of the plan's. Each is asked once.
    pub async fn check(&self, host: Option<&HostId>) -> Result<()> {
        let list = || async {
            let (stored, founding) = tokio::try_join!(self.cluster.current(), self.cluster.founding())?;
            let all = uses(&self.work, founding.as_ref(), Some(&stored.cluster.status));
            Ok::<_, Error>(all.into_iter().map(|used| (used, OnceCell::new())).collect())
        };
        let each = self.checks.get_or_try_init(list).await?.iter().filter_map(|(used, passed)| {
            let asked = used.hosts.iter().find(|own| host.is_none_or(|host| host == *own))?;
            Some(passed.get_or_try_init(move || async move {
                let faults = self.cluster.ctx.observer().flag_faults(used, self.hosts.machine(asked)).await?;
                let lines = Vec::from_iter(faults.iter().map(ToString::to_string));
                if lines.is_empty() { Ok(()) } else { Err(Error::Failed(lines.join("\n"))) }
            }))
        });
        try_join_all(Vec::from_iter(each)).await.map(drop)
    }
}
