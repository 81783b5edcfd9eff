//! Services on real hosts that do not do their work, although systemd may call them active.

use crate::model::finding::SharedFault;
use crate::model::host::machine::{Contact, Facts};
use crate::model::host::system::{System, Trouble};
use crate::model::plan::{Blocker, BlockerKind, Placement};
use crate::model::program::Program;
use crate::model::text::list;
use crate::planner::Observed;

pub fn find(cluster: &str, observed: &Observed, placements: &[Placement]) -> Vec<Blocker> {
    let surveyed: Vec<(&str, &System, &Facts)> = placements
        .iter()
        .filter_map(|place| match observed.contacts.get(&place.host)? {
            Contact::Seen(facts) => Some((place.host.name.as_str(), facts.system.as_deref()?, facts)),
            _ => None,
        })
        .collect();
    // etcd and the control plane have checks of their own.
    let stopped = surveyed.iter().flat_map(|(name, _, facts)| {
        let watched = [Program::Haproxy, Program::Keepalived].into_iter().chain(Program::NODE_SERVICES);
        watched.filter(|program| facts.services.get(program).is_some_and(|state| !state.running)).map(
            move |program| Blocker {
                reason: BlockerKind::ServiceFailing,
                detail: format!("{program} on {name} is stopped"),
                remedy: format!("`quorate apply {cluster}` starts it"),
                fault: Some(SharedFault::Stopped { host: name.to_string(), program }),
            },
        )
    });
    let each = surveyed.iter().flat_map(|(name, system, _)| {
        system.troubles.iter().map(move |(program, trouble)| match trouble {
            Trouble::Restarts { times, cause } => BlockerKind::ServiceFailing.blocks(
                format!("{program} on {name} has restarted {times} times in five minutes: {cause}"),
                format!("Put that right on {name}; `journalctl -u quorate-{program}` has more"),
            ),
            Trouble::DisabledCheck(said) => BlockerKind::ServiceFailing.blocks(
                format!("keepalived on {name} would keep the virtual address with the API down: {said}"),
                format!("Run `quorate apply {cluster}`, which writes its checks anew"),
            ),
        })
    });
    let layout = observed.cluster_secrets.founding.as_ref().and_then(|founding| founding.layout.as_ref());
    let shared = layout.and_then(|layout| layout.virtual_address());
    let holders =
        surveyed.iter().filter(|(_, system, _)| shared.is_some_and(|address| system.has_address(address)));
    stopped.chain(each).chain(several_holders(&Vec::from_iter(holders.map(|(name, ..)| *name)))).collect()
}

pub fn several_holders(holders: &[&str]) -> Option<Blocker> {
    (holders.len() > 1).then(|| {
        BlockerKind::ServiceFailing.blocks(
            format!("{} all hold the virtual address, so they do not hear each other", list(holders)),
            "Let VRRP, which is IP protocol 112, pass between the control planes",
        )
    })
}
