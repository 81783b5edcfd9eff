//! What is down on purpose: a host in maintenance, or a cluster that was shut down.

use super::{Judge, Problem};
use crate::model::finding::{Check, Severity};
use crate::model::health::Health;
use crate::model::remedy::{Next, Remedy};

impl Judge<'_> {
    /// Says whether the cluster is down as it was told to be, so that nothing else is worth reporting.
    pub(super) fn shutdown(&mut self, health: Option<&Health>) -> bool {
        let Some(noted) = &self.cluster.status.shutdown else { return false };
        let is_down = self.is_running || !health.is_some_and(|health| health.etcd.quorum().holds());
        let check = std::mem::replace(&mut self.check, Check::Plans);
        let (severity, summary, label) = if is_down {
            (Severity::Unknown, format!("it was shut down {noted}"), "shut down")
        } else {
            (
                Severity::Problem,
                format!("it was shut down {noted}, and has not been started in full"),
                "not started",
            )
        };
        self.note(severity, summary, Remedy::run(Next::Startup)).labelled(label).since = Some(noted.since);
        self.check = check;
        is_down
    }

    /// Puts one warning in the place of all that is wrong with such a host, and advises nobody to replace it.
    pub(super) fn maintenance(&mut self) {
        self.check = Check::Hosts;
        for (host, noted) in &self.cluster.status.maintenance {
            let is_excused =
                |problem: &mut Problem| problem.host.as_ref() == Some(host) && !problem.is_clusters;
            let excused = Vec::from_iter(self.problems.extract_if(.., is_excused));
            for problem in &mut self.problems {
                if let Some(Next::Replace(options)) = &mut problem.remedy.next {
                    options.replaced.remove(host);
                }
            }
            let worst =
                excused.iter().filter(|problem| problem.label != "cordoned").min_by_key(|it| it.severity);
            let remedy =
                Remedy::by_hand(format!("When the work is done, run `quorate maintenance end {host}`"));
            let problem =
                self.note(Severity::Warning, format!("{host} is in maintenance, set {noted}"), remedy);
            problem.on(host).labelled("maintenance").since = Some(noted.since);
            problem.cause = worst.map(|worst| worst.summary.clone());
        }
    }
}
