//! What a plan does to hosts' operating systems, as its approver reads it.

use std::collections::BTreeMap;

use crate::model::host::system::HostPrep;
use crate::model::plan::ClusterWork;
use crate::model::text::list;

/// One entry for each change, however many hosts it is on. The steps name the changes that are the same everywhere.
pub fn lines(planned: &ClusterWork) -> Vec<String> {
    let built = planned.built_hosts().map(|(host, work)| (host, &work.preparation));
    let rolled = planned.rollout().into_iter().flat_map(|rollout| &rollout.hosts);
    let mut alike = BTreeMap::<(HostPrep, String), Vec<&str>>::new();
    for (host, preparation) in built.chain(rolled.map(|(host, work)| (host, &work.preparation))) {
        let mut details = preparation.details.clone();
        if !preparation.packages.is_empty() {
            // Until a host is installed, only the packages' usual names are known.
            details.entry(HostPrep::Packages).or_insert_with(|| list(&preparation.packages));
        }
        for detail in details {
            alike.entry(detail).or_default().push(&host.name);
        }
    }
    let entry = |((prep, detail), hosts): ((HostPrep, String), Vec<&str>)| {
        let lines = Vec::from_iter(detail.lines().map(|line| format!("    {line}")));
        [format!("{} on {}", prep.title(), list(hosts))].into_iter().chain(lines)
    };
    alike.into_iter().flat_map(entry).collect()
}
