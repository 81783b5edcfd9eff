//! Joins the members' separate answers into one report.

use jiff::Timestamp;

use super::connection::{Answer, CallError};
use super::endpoints::Memory;
use super::wire;
use crate::hostconf::kubeconfig::https;
use crate::model::etcd::disagreement::{Disagreement, DisagreementKind};
use crate::model::etcd::founding::{EtcdIdentity, FoundingMember};
use crate::model::etcd::{EtcdReport, Member};
use crate::model::host::machine::{ETCD_CLIENT_PORT, ETCD_PEER_PORT};
use crate::model::ids::{EtcdClusterId, MemberId};
use crate::model::text::{list, or_dash};

type Answers<T> = [(T, Result<Answer, CallError>)];

/// What the members of one cluster say together.
struct MemberAnswers<'a> {
    cluster_id: Option<EtcdClusterId>,
    ours: Vec<&'a Answer>,
    listed: Option<&'a [wire::ListedMember]>,
    leader: Option<&'a wire::Status>,
    disagreements: Vec<Disagreement>,
}

fn cluster_of(answer: &Answer) -> EtcdClusterId {
    EtcdClusterId(answer.status.header.cluster_id)
}

impl Answer {
    /// Whether it serves reads, with this member as its leader.
    fn follows(&self, leader: u64) -> bool {
        self.read_error.is_none() && self.status.leader == leader
    }
}

impl<'a> MemberAnswers<'a> {
    /// With no recorded id, the cluster is the one that most answers come from, and the first on a tie.
    fn new<T>(answers: &'a Answers<T>, recorded: Option<EtcdClusterId>) -> Self {
        let answered = || answers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        let votes = |id: &EtcdClusterId| answered().filter(|answer| cluster_of(answer) == *id).count();
        let cluster_id = recorded.or_else(|| answered().map(cluster_of).rev().max_by_key(votes));
        let ours: Vec<_> = answered().filter(|answer| Some(cluster_of(answer)) == cluster_id).collect();
        // A member cut off from the others may still believe in an old leader and an old list.
        let freshest = |which: fn(&Answer) -> bool| {
            let rank = |of: &&Answer| (of.read_error.is_none(), of.status.raft_term, of.status.raft_index);
            ours.iter().copied().filter(|answer| which(answer)).max_by_key(rank)
        };
        let listed = freshest(|answer| answer.members.is_some()).and_then(|answer| answer.members.as_deref());
        let leader = freshest(|answer| answer.follows(answer.status.header.member_id));
        let leader = leader.map(|answer| &answer.status);
        Self { cluster_id, listed, leader, ours, disagreements: Vec::new() }
    }

    /// Also records the disagreement.
    fn is_foreign(&mut self, name: &str, answer: &Answer) -> bool {
        let theirs = cluster_of(answer);
        let is_foreign = Some(theirs) != self.cluster_id;
        if is_foreign {
            self.disagreements.push(DisagreementKind::TwoClusterIds.over(
                name,
                format!("two cluster ids: {name} answers for {theirs}, not for {}", or_dash(self.cluster_id)),
                "Keep clients away from it, and find out which history holds your writes. The two cannot be merged",
            ));
        }
        is_foreign
    }

    fn describe(&mut self, member: &mut Member, answer: &Result<Answer, CallError>) {
        member.reachable = Some(answer.is_ok());
        member.healthy = Some(false);
        let answer = match answer {
            Ok(answer) if self.is_foreign(&member.name, answer) => {
                return member.error = Some(format!("answers for another cluster, {}", cluster_of(answer)));
            }
            Ok(answer) => answer,
            Err(error) => {
                member.certificate_expired = matches!(error, CallError::CertificateExpired(_));
                member.error = Some(error.to_string());
                return;
            }
        };
        let status = &answer.status;
        member.id = Some(MemberId(status.header.member_id));
        member.learner = status.is_learner;
        member.unstarted = false;
        member.error =
            answer.read_error.clone().or((status.leader == 0).then(|| "knows of no leader".into()));
        member.healthy = Some(member.error.is_none());
        member.leader = self.leader.is_some_and(|leader| leader.header.member_id == status.header.member_id);
        member.lag = self.leader.map(|leader| leader.raft_index.saturating_sub(status.raft_applied_index));
        member.latency_micros = answer.latency.and_then(|latency| latency.as_micros().try_into().ok());
        member.db_size = status.db_size.try_into().ok();
        member.db_in_use = status.db_size_in_use.try_into().ok();
        member.applied = Some(status.raft_applied_index);
        member.version = Some(status.version.clone());
    }

    /// A member as the list alone describes it.
    fn as_listed(&mut self, entry: &wire::ListedMember) -> Member {
        let (id, unstarted) = (MemberId(entry.id), entry.name.is_empty());
        let name = if unstarted { "(unnamed)" } else { &entry.name };
        if unstarted {
            let kind = if entry.is_learner { "learner" } else { "voter" };
            let cost = if entry.is_learner { "takes the learner slot" } else { "counts against quorum" };
            self.disagreements.push(DisagreementKind::NeverStarted.over(
                name,
                format!("{kind} {id} never started, at {}, and {cost}", list(&entry.peer_urls)),
                format!("Start it, or remove it: etcdctl member remove {id}. If Quorate added it, `quorate apply` removes it"),
            ));
        }
        Member {
            id: Some(id),
            name: name.to_owned(),
            endpoint: entry.client_urls.first().cloned(),
            learner: entry.is_learner,
            unstarted,
            healthy: unstarted.then_some(false),
            leader: self.leader.is_none() && self.ours.iter().any(|answer| answer.follows(entry.id)),
            ..Member::default()
        }
    }

    fn report(self, mut members: Vec<Member>, now: Timestamp) -> EtcdReport {
        let errors = self.ours.iter().flat_map(|answer| &answer.status.errors);
        for (id, alarm) in errors.filter_map(|error| alarm(error)) {
            // An alarm outlives the member that raised it, and still applies to the whole cluster.
            let has_left = members.iter().all(|member| member.id != Some(id));
            for member in &mut members {
                if (has_left || member.id == Some(id)) && !member.alarms.contains(&alarm) {
                    member.alarms.push(alarm.clone());
                }
            }
        }
        let Self { cluster_id, listed, disagreements, .. } = self;
        EtcdReport { cluster_id, members, listed: listed.is_some(), disagreements, observed_at: now }
    }
}

pub(super) fn of_founded(
    answers: &Answers<&FoundingMember>,
    identity: Option<&EtcdIdentity>,
    memory: &mut Memory,
    now: Timestamp,
) -> EtcdReport {
    let mut answered = MemberAnswers::new(answers, identity.map(|identity| identity.cluster_id));
    if let Some(listed) = answered.listed {
        memory.members = listed.to_vec();
    }
    let is_at = |entry: &wire::ListedMember, host: &FoundingMember| {
        entry.peer_urls.contains(&https(host.address, ETCD_PEER_PORT))
    };
    let mut members = Vec::new();
    for (host, answer) in answers {
        let entry = memory.members.iter().find(|entry| is_at(entry, host));
        // Someone removed it from etcd, so it no longer counts for or against quorum.
        if !memory.members.is_empty() && entry.is_none() {
            if let Ok(answer) = answer {
                answered.is_foreign(&host.host.name, answer);
            }
            continue;
        }
        let id = identity.and_then(|ids| ids.members.get(&host.host).copied());
        let mut member = Member {
            host: Some(host.host.clone()),
            name: host.host.name.clone(),
            address: Some(host.address),
            endpoint: Some(https(host.address, ETCD_CLIENT_PORT)),
            leader: false,
            ..entry.map_or(Member { id, ..Member::default() }, |entry| answered.as_listed(entry))
        };
        answered.describe(&mut member, answer);
        members.push(member);
    }
    let unknown = memory.members.iter().filter(|entry| !answers.iter().any(|(host, _)| is_at(entry, host)));
    members.extend(unknown.map(|entry| answered.as_listed(entry)));
    answered.report(members, now)
}

pub(super) fn of_endpoints(answers: &Answers<String>, memory: &mut Memory, now: Timestamp) -> EtcdReport {
    let mut answered = MemberAnswers::new(answers, memory.cluster_id);
    memory.cluster_id = answered.cluster_id;
    if let Some(listed) = answered.listed {
        memory.members = listed.to_vec();
        memory.members.sort_by_key(|entry| (entry.name.is_empty(), entry.name.clone(), entry.id));
    }
    let mut members: Vec<Member> = memory.members.iter().map(|entry| answered.as_listed(entry)).collect();
    for (url, answer) in answers {
        let id = match answer {
            Ok(answer) if answered.is_foreign(url, answer) => continue,
            Ok(answer) => {
                memory.ids.insert(url.clone(), answer.status.header.member_id);
                Some(answer.status.header.member_id)
            }
            Err(_) => {
                let advertised = || memory.members.iter().find(|entry| entry.client_urls.contains(url));
                memory.ids.get(url).copied().or_else(|| Some(advertised()?.id))
            }
        };
        let known = members.iter().position(|member| id.is_some() && member.id == id.map(MemberId));
        let member = match (known, answer) {
            // Two endpoints may lead to one member, and one answer is enough.
            (Some(known), _) if members[known].reachable == Some(true) => continue,
            (Some(known), _) => &mut members[known],
            (None, Err(why)) if !memory.members.is_empty() => {
                let detail = format!("{url} does not answer, and no member advertises it: {why}");
                let found = DisagreementKind::SilentEndpoint.over(url, detail, "Check --endpoints");
                answered.disagreements.push(found);
                continue;
            }
            (None, _) => members.push_mut(Member { name: url.clone(), ..Member::default() }),
        };
        member.endpoint = Some(url.clone());
        member.leader = false;
        answered.describe(member, answer);
    }
    answered.report(members, now)
}

/// Alarms are read from the status, because etcd's own alarm call goes through the log even to list them.
fn alarm(error: &str) -> Option<(MemberId, String)> {
    let value = |key| error.split_whitespace().find_map(|word| word.strip_prefix(key));
    // When etcd cannot tell whose data is wrong, the id is 0, and is left out of the text.
    Some((MemberId(value("memberID:").map_or(Some(0), |id| id.parse().ok())?), value("alarm:")?.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::etcd::MemberState::{self, *};
    use crate::planner::fixtures::founding;

    fn answer(member_id: u64, leader: u64, raft_term: u64, applied: u64) -> Answer {
        let header = wire::Header { cluster_id: 7, member_id, revision: 1 };
        let status = wire::Status { header, leader, raft_term, ..Default::default() };
        let status = wire::Status { raft_index: applied, raft_applied_index: applied, ..status };
        Answer { status, members: None, read_error: None, latency: None }
    }

    fn foreign() -> Result<Answer, CallError> {
        let mut answer = answer(9, 9, 1, 5);
        answer.status.header.cluster_id = 8;
        Ok(answer)
    }

    fn report(answers: [Result<Answer, CallError>; 3]) -> EtcdReport {
        let hosts = founding(&["a", "b", "c"]).members;
        let ids = hosts.iter().map(|host| (host.host.clone(), MemberId(host.ordinal as u64 + 1)));
        let identity = EtcdIdentity { cluster_id: EtcdClusterId(7), members: ids.collect() };
        let answers = Vec::from_iter(hosts.iter().zip(answers));
        of_founded(&answers, Some(&identity), &mut Memory::default(), Timestamp::UNIX_EPOCH)
    }

    fn states(report: &EtcdReport) -> Vec<MemberState> {
        report.members.iter().map(Member::state).collect()
    }

    fn refused() -> Result<Answer, CallError> {
        Err(CallError::Other("refused".into()))
    }

    #[test]
    fn only_a_member_whose_certificate_has_expired_is_marked_so() {
        let expired = Err(CallError::CertificateExpired("any words".into()));
        let members = report([expired, refused(), Ok(answer(3, 3, 1, 5))]).members;
        assert_eq!(Vec::from_iter(members.iter().map(|it| it.certificate_expired)), [true, false, false]);
    }

    #[test]
    fn an_alarm_is_read_with_or_without_a_member() {
        assert_eq!(alarm("memberID:12 alarm:NOSPACE "), Some((MemberId(12), "NOSPACE".into())));
        assert_eq!(alarm("alarm:CORRUPT "), Some((MemberId(0), "CORRUPT".into())));
        assert_eq!(alarm("etcdserver: no leader"), None);
    }

    #[test]
    fn a_deposed_leader_that_has_not_heard_is_not_shown_as_leader() {
        let cut_off = Answer { read_error: Some("timeout".into()), ..answer(1, 1, 4, 90) };
        let report = report([Ok(cut_off), Ok(answer(2, 2, 5, 100)), Ok(answer(3, 2, 5, 98))]);
        assert_eq!(states(&report), [Unhealthy, Leader, Follower]);
        assert_eq!(Vec::from_iter(report.members.iter().map(|member| member.lag)), [10, 0, 2].map(Some));
    }

    #[test]
    fn silent_members_keep_their_ids_and_another_cluster_does_not_count() {
        let report = report([refused(), foreign(), refused()]);
        assert_eq!(states(&report), [Unreachable, Unhealthy, Unreachable]);
        assert_eq!((report.members[2].id, report.quorum().margin()), (Some(MemberId(3)), None));
        assert_eq!(report.disagreements[0].kind, DisagreementKind::TwoClusterIds);
        assert_eq!(report.disagreements[0].member, "b");
    }

    #[test]
    fn an_unknown_member_does_not_become_the_cluster_when_the_cluster_dies() {
        let mut memory = Memory::default();
        let mut probe = |ours| {
            let answers = [("http://a:1".to_owned(), ours), ("http://x:1".to_owned(), foreign())];
            of_endpoints(&answers, &mut memory, Timestamp::UNIX_EPOCH)
        };
        assert!(probe(Ok(answer(1, 1, 1, 5))).quorum().holds());
        let down = probe(refused());
        assert!(!down.quorum().holds());
        assert_eq!(down.disagreements[0].kind, DisagreementKind::TwoClusterIds);
    }

    #[test]
    fn a_removed_member_stays_removed_while_etcd_is_down() {
        let (hosts, mut memory) = (founding(&["a", "b"]).members, Memory::default());
        let peer_urls = vec![https(hosts[0].address, ETCD_PEER_PORT)];
        let members =
            Some(vec![wire::ListedMember { id: 1, name: "a".into(), peer_urls, ..Default::default() }]);
        for first in [Ok(Answer { members, ..answer(1, 1, 1, 5) }), refused()] {
            let answers = [(&hosts[0], first), (&hosts[1], refused())];
            assert_eq!(of_founded(&answers, None, &mut memory, Timestamp::UNIX_EPOCH).members.len(), 1);
        }
    }

    #[test]
    fn an_endpoint_keeps_its_member_while_it_is_down_and_unasked_members_are_not_called_dead() {
        let entry = |id, name: &str| wire::ListedMember { id, name: name.into(), ..Default::default() };
        let listed = Some(vec![entry(2, "b"), entry(1, "a"), entry(3, "c")]);
        let (mut memory, url) = (Memory::default(), "http://tunnel:1".to_owned());
        let mut probe = |answer| of_endpoints(&[(url.clone(), answer)], &mut memory, Timestamp::UNIX_EPOCH);
        let up = probe(Ok(Answer { members: listed, ..answer(1, 2, 1, 5) }));
        assert_eq!(states(&up), [Follower, NotProbed, NotProbed]);
        assert!(up.is_healthy() && up.listed && up.members[1].leader);
        let down = probe(refused());
        assert_eq!(states(&down), [Unreachable, NotProbed, NotProbed]);
        assert!(!down.is_healthy() && !down.listed && !down.members[1].leader);
    }
}
