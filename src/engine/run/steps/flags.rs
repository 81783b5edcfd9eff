//! Checks the flags that planning could not, once the builds are on the hosts.

use futures::future::try_join_all;
use tokio::sync::OnceCell;

use super::Run;
use crate::engine::Error;
use crate::model::ids::HostId;
use crate::planner::cluster::flags::{FlagUse, uses};

/// A build's flags, and whether this run has found them sound.
pub type FlagChecks = Vec<(FlagUse, OnceCell<()>)>;

impl Run {
    /// Checks the builds that `host` is to start, or with `None` all of the plan's. Each is asked once.
    pub(super) async fn check_flags(&self, host: Option<&HostId>) -> Result<(), Error> {
        let list = || async {
            let (stored, founding) =
                tokio::try_join!(self.subject(), async { Ok(self.api().founding(self.cluster()).await?) })?;
            let all = uses(&self.inputs, founding.as_ref(), Some(&stored.cluster.status));
            Ok::<_, Error>(all.into_iter().map(|used| (used, OnceCell::new())).collect())
        };
        let each = self.flag_checks.get_or_try_init(list).await?.iter().filter_map(|(used, is_healthy)| {
            let asked = used.hosts.iter().find(|own| host.is_none_or(|host| host == *own))?;
            Some(is_healthy.get_or_try_init(move || async move {
                match self.engine.flag_faults(used, self.machine(asked)).await?.as_slice() {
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
