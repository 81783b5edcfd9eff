//! Looks at the hosts that could show the stored state to be out of date.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::Observer;
use super::contact::PARALLEL_SURVEYS;
use crate::drivers::access::Access;
use crate::drivers::etcd::Prober;
use crate::engine::{Founded, Result};
use crate::model::etcd::EtcdReport;
use crate::model::host::Host;
use crate::model::host::ssh::Reach;
use crate::model::ids::HostId;
use crate::model::plan::ClusterSubject;
use crate::model::plan::catch_up::{CatchUp, Record};
use crate::model::spec::Role;
use crate::planner::cluster::catch_up::{Look, Survey};
use crate::planner::placement::address;
use crate::planner::{Goal, Observed};

impl Observer<'_> {
    /// `report` is from the stored members. Unless a person `asked`, only pinned hosts are contacted.
    pub(super) async fn find_catch_up(
        self,
        goal: Goal<'_>,
        asked: bool,
        (founded, report): (&Founded, &EtcdReport),
        observed: &Observed,
    ) -> Result<Option<CatchUp>> {
        let Some(identity) = &founded.identity else { return Ok(None) };
        let stored = &Record::of(&founded.founding, identity);
        let nodes = observed.nodes.as_ref();
        let nodes = nodes.map(|nodes| BTreeSet::from_iter(nodes.iter().map(|node| node.name.clone())));

        let mut looks = BTreeMap::new();
        let mut wanted = first_to_ask(goal.subject, observed, report, nodes.as_ref());
        while !wanted.is_empty() {
            let hosts = wanted.iter().filter_map(|id| observed.hosts.get(id));
            let each = hosts.map(|host| self.inspect_host(goal.subject, host, founded, asked));
            let each: Vec<_> =
                stream::iter(each.collect::<Vec<_>>()).buffer_unordered(PARALLEL_SURVEYS).collect().await;
            let before = looks.len();
            for look in each {
                looks.extend(look?);
            }
            wanted = Survey { goal, observed, stored, looks: &looks, nodes: None }.named();
            // A stored member that is down would only keep a repair waiting.
            wanted.retain(|id| {
                looks.len() > before && !looks.contains_key(id) && founded.founding.member(id).is_none()
            });
        }

        let survey = Survey { goal, observed, stored, looks: &looks, nodes: nodes.as_ref() };
        let candidates = survey.candidates();
        if candidates.len() == stored.members.len() && report.disagreements.is_empty() {
            return Ok(survey.decide(report));
        }
        let mut routes = Vec::new();
        for member in candidates {
            let known = founded.routes.iter().find(|(known, _)| known.host == member.host);
            let route = match (known, looks.get(&member.host).and_then(|look| look.reach.as_ref())) {
                (Some((_, route)), _) => route.clone(),
                (_, Some(reach)) => self.engine.connector.over_ssh(&member.host, reach).route(),
                _ => self.engine.connector.bare_route(member.address),
            };
            routes.push((member, route));
        }
        Ok(survey.decide(&Prober::new(&founded.keys, &routes)?.probe(None).await))
    }

    /// `None` for a host that is someone else's, or whose address is unknown.
    async fn inspect_host(
        self,
        subject: &ClusterSubject,
        host: &Host,
        founded: &Founded,
        asked: bool,
    ) -> Result<Option<(HostId, Look)>> {
        if (host.consumer.is_some() || host.sip.is_some()) && !subject.holds(host) {
            return Ok(None);
        }
        let member = founded.founding.member(&host.id);
        let address = match member.map(|member| member.address).or_else(|| Some(host.pin().ok()??.address)) {
            Some(address) => address,
            None => {
                let (secrets, _) = self.api.host_secrets(&[host]).await;
                let network = subject.spec.host_network.as_deref();
                let Ok(address) = address::resolve(host, secrets.get(&host.id), network) else {
                    return Ok(None);
                };
                address
            }
        };
        let mut look = Look { address, facts: None, reach: None };
        if address.is_loopback() {
            let uid = member.map_or(&host.uid, |member| &member.host_uid);
            if let Some(machine) = self.engine.connector.in_lab(&host.id, uid, address)? {
                look.facts = machine.facts().await.ok();
            }
        } else if let Ok(reach) = host.reach(address, &subject.spec.setup.ssh) {
            let machine = self.engine.connector.over_ssh(&host.id, &reach);
            // Only a survey tells the key and the architecture, and it takes longer.
            if reach.host_key.is_some() && founded.founding.programs.len() == 1 {
                look.facts = machine.facts().await.ok();
            } else if reach.host_key.is_some() || (asked && host.runs_an_os()) {
                look.facts = machine.survey(Access::ReadOnly).await.ok();
            }
            let shown = look.facts.as_ref().and_then(|facts| facts.system.as_ref()?.host_key.clone());
            look.reach = reach.host_key.clone().or(shown).map(|key| Reach { host_key: Some(key), ..reach });
        }
        Ok(Some((host.id.clone(), look)))
    }
}

/// The members that answer, and whichever other hosts etcd or the Nodes cast doubt on.
fn first_to_ask(
    subject: &ClusterSubject,
    observed: &Observed,
    report: &EtcdReport,
    nodes: Option<&BTreeSet<String>>,
) -> BTreeSet<HostId> {
    let id = |name: &String| HostId::new(&subject.cluster.namespace, name);
    let claimed = || observed.hosts.values().filter(|host| subject.holds(host));
    let answering = report.members.iter().filter(|member| member.reachable == Some(true));
    let mut wanted: BTreeSet<HostId> = answering.filter_map(|member| member.host.clone()).collect();
    // With every member replaced since, only a former standby can tell.
    if wanted.is_empty() {
        let standbys = claimed().filter(|host| host.role() == Some(Role::ControlPlane) && host.is_standby());
        wanted.extend(standbys.map(|host| host.id.clone()));
    }
    let mut unclaimed = Vec::from_iter(nodes.into_iter().flatten().map(id));
    unclaimed.retain(|id| observed.hosts.get(id).is_some_and(|host| host.consumer.is_none()));
    let has_moved_on = !unclaimed.is_empty() || report.members.iter().any(|member| member.host.is_none());
    if let Some(nodes) = nodes.filter(|_| has_moved_on) {
        let absent = claimed().filter(|host| !host.is_standby() && !nodes.contains(&host.id.name));
        wanted.extend(absent.map(|host| host.id.clone()));
    }
    wanted.extend(unclaimed);
    wanted
}
