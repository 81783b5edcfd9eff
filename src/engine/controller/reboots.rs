//! Proposes a rolling reboot when hosts need one. A person approves.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Controller, Say};
use crate::engine::observe::ReadMode;
use crate::engine::{Error, Result};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::ClusterId;
use crate::model::plan::maintenance::{MaintenanceKind, MaintenanceRequest, Patch};
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::{Inputs, Operation, PlanKind, Request};
use crate::model::text::list;

const POLL: Duration = Duration::from_secs(10);
/// The published health covers only some hosts of a large cluster, so all are asked now and then.
const ASK_ALL: Duration = Duration::from_hours(1);

/// Those that the published health says so of.
fn needing_a_reboot(cluster: &Cluster) -> BTreeSet<String> {
    let hosts = cluster.status.health.iter().flat_map(|health| &health.hosts);
    let needing = hosts.filter(|(_, reading)| reading.figures().is_some_and(|figures| figures.needs_reboot));
    needing
        .map(|(name, _)| name.clone())
        .filter(|name| !cluster.status.maintenance.contains_key(name))
        .collect()
}

impl Controller<'_> {
    /// Never returns.
    pub(super) async fn watch_reboots(self, id: &ClusterId, say: Say<'_>) {
        let mut planned = (BTreeSet::new(), Instant::now());
        loop {
            let round = async {
                let found = self.api.cluster(id).await?.map(|found| found.cluster);
                let is_up =
                    |it: &Cluster| it.status.phase == ClusterPhase::Built && it.status.shutdown.is_none();
                let Some(cluster) = found.filter(is_up) else { return Ok(()) };
                let needing = needing_a_reboot(&cluster);
                if needing != planned.0 || planned.1.elapsed() > ASK_ALL {
                    let Some(news) = self.propose_reboot(&cluster).await? else { return Ok(()) };
                    planned = (needing, Instant::now());
                    if !news.is_empty() {
                        say(&news);
                    }
                }
                Ok::<_, Error>(())
            };
            // The cluster's health says what is wrong, and the next round tries again.
            if round.await.is_err() {
                sleep(POLL * 5).await;
            }
            sleep(POLL).await;
        }
    }

    /// A line for the log, or `None` if other plans come first.
    async fn propose_reboot(self, cluster: &Cluster) -> Result<Option<String>> {
        let (plans, now) = (self.plans.plans_of(&cluster.id.queue()).await?, Timestamp::now());
        let is_unanswered =
            |plan: &PlanRecord| plan.phase_at(now).is_pending() && plan.approvers().is_empty();
        let comes_first = |plan: &PlanRecord| {
            plan.phase().is_unfinished()
                || (plan.spec.kind.takes_hosts_in_turn() && plan.is_open(&plans, now) && !is_unanswered(plan))
        };
        if plans.iter().any(comes_first) {
            return Ok(None);
        }
        let needed = Operation::Maintenance(MaintenanceRequest::Patch(Patch::default()));
        let request = Request::stored(cluster, needed.clone());
        let plan = self.observer.plan_with(&request, ReadMode::Background, &|_, _| {}).await?;
        if let Some(blocker) = plan.blockers.first() {
            let is_needed = !needing_a_reboot(cluster).is_empty();
            return Ok(Some(if is_needed {
                format!("{}: no reboot is proposed: {blocker}", cluster.id)
            } else {
                String::new()
            }));
        }
        let hosts_of =
            |inputs: &Inputs| inputs.maintenance().map(|work| work.hosts.clone()).unwrap_or_default();
        let (hosts, mut is_known) = (hosts_of(&plan.content.inputs), false);
        // The digest would not do to compare them, because the order changes with the leader.
        for earlier in
            plans.iter().filter(|it| it.spec.kind == PlanKind::Maintenance(MaintenanceKind::RollingReboot))
        {
            if !is_unanswered(earlier) && !earlier.refuses(earlier.spec.digest) {
                continue;
            }
            let Some(content) = self.plans.verified_content(earlier).await? else { continue };
            if content.inputs.operation() != needed {
                continue;
            }
            if hosts_of(&content.inputs) == hosts {
                is_known = true;
            } else if is_unanswered(earlier) {
                self.plans
                    .set_phase(earlier, PlanPhase::Stale, "other hosts need a reboot by now, or none does")
                    .await?;
            }
        }
        if is_known || hosts.is_empty() {
            return Ok(Some(String::new()));
        }
        let (proposed, names) =
            (self.plans.propose(&plan).await?.id.name, list(hosts.keys().map(|host| &host.name)));
        Ok(Some(format!("{}: plan {proposed} waits for approval, to reboot {names}", cluster.id)))
    }
}
