//! etcd, as far as safety turns on it: how a member starts, who has a quorum, and which changes it refuses.
//! A write reaches every connected member at once, so a log is just its length and its list of members.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use prost::Message;

use super::disk::{Condition, Flaw, Host};
use super::fleet::Number;
use super::world::World;
use crate::drivers::etcd::wire;
use crate::drivers::machine::Staging;
use crate::hostconf::kubeconfig::https;
use crate::model::host::machine::{CONFIG_DIR, CONFIG_STAMP, ETCD_CLIENT_PORT, ETCD_PEER_PORT};
use crate::model::ids::Digest;
use crate::model::program::{Program, Version};

const ELECTION: Duration = Duration::from_millis(1200);
/// For how long a peer must have been connected before a change of members counts on it.
const STEADY: Duration = Duration::from_secs(5);
const UNHEALTHY: &str = "etcdserver: unhealthy cluster";

#[derive(Clone)]
pub struct Peer {
    pub id: u64,
    pub host: Number,
    pub learner: bool,
    pub has_started: bool,
}

#[derive(Clone, Default)]
pub struct Log {
    index: u64,
    /// How many of the client's writes it has.
    pub writes: u64,
    pub peers: Vec<Peer>,
}

#[derive(Clone)]
pub struct Data {
    pub cluster: u64,
    pub member: u64,
    pub log: Log,
}

#[derive(Clone)]
pub struct Running {
    pub version: Version,
    since: Duration,
}

#[derive(Clone, Default)]
pub struct Raft {
    /// All that have ever had its data.
    hosts: BTreeSet<Number>,
    pub leader: Option<Number>,
    term: u64,
    serves_from: Duration,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn flag<'a>(arguments: &'a [String], name: &str) -> &'a str {
    arguments.iter().find_map(|word| word.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

fn host_at(url: &str) -> Number {
    Number::at(url.rsplit_once("//").unwrap().1.parse::<std::net::SocketAddr>().unwrap().ip())
}

impl Log {
    fn peer(&self, id: u64) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| !peer.learner)
    }
}

impl Data {
    /// The ids follow from the token and the addresses alone.
    fn founded(arguments: &[String], writes: u64) -> Self {
        let token = flag(arguments, "initial-cluster-token");
        let id = |host: Number| hash((token, host.1));
        let hosts = BTreeSet::from_iter(flag(arguments, "initial-cluster").split(',').map(host_at));
        let peers = hosts.iter().map(|&host| Peer { id: id(host), host, learner: false, has_started: false });
        Self {
            cluster: hash(Vec::from_iter(hosts.iter().copied().map(id))),
            member: id(host_at(flag(arguments, "initial-advertise-peer-urls"))),
            log: Log { index: 0, writes, peers: peers.collect() },
        }
    }

    pub fn restored(staging: &Staging, own: Option<&Self>) -> Result<Self, String> {
        let writes = match &staging.snapshot {
            Some(path) => u64::from_be_bytes(*std::fs::read(path).unwrap().first_chunk().unwrap()),
            None => own.ok_or("there is no database")?.log.writes,
        };
        Ok(Self::founded(&staging.arguments, writes))
    }
}

impl Host {
    /// Its data, while etcd runs on it.
    pub fn member(&self) -> Option<&Data> {
        self.etcd.as_ref().and(self.data.as_ref())
    }
}

impl World {
    pub fn disks_of(&self, cluster: u64) -> impl Iterator<Item = &Data> {
        let disks = self.rafts[&cluster].hosts.iter().filter_map(|number| self.hosts[number].data.as_ref());
        disks.filter(move |data| data.cluster == cluster)
    }

    /// The members that reach one another and are a majority, the one with the longest log first. Else none.
    pub fn quorum(&self, cluster: u64) -> Vec<Number> {
        let hosts = self
            .rafts
            .get(&cluster)
            .into_iter()
            .flat_map(|raft| &raft.hosts)
            .map(|number| &self.hosts[number]);
        let up = hosts.filter_map(|host| Some((host, host.member().filter(|data| data.cluster == cluster)?)));
        let (linked, alone): (Vec<_>, Vec<_>) = up.partition(|(host, _)| host.condition == Condition::Sound);
        for mut group in [linked].into_iter().chain(alone.into_iter().map(|one| vec![one])) {
            group.sort_by_key(|(_, data)| std::cmp::Reverse(data.log.index));
            let Some(log) = group.first().map(|(_, data)| &data.log) else { continue };
            let present = log.voters().filter(|peer| group.iter().any(|(_, data)| data.member == peer.id));
            if present.count() > log.voters().count() / 2 {
                return group.iter().map(|(host, _)| host.number).collect();
            }
        }
        Vec::new()
    }

    /// Whether a linearizable read through this host would succeed now.
    pub fn serves(&self, number: Number) -> bool {
        self.hosts[&number].member().is_some_and(|data| {
            data.log.voters().any(|peer| peer.id == data.member)
                && self.quorum(data.cluster).contains(&number)
                && self.rafts[&data.cluster].serves_from <= self.now()
        })
    }

    /// Starts each etcd that is trying to and now can, and lets this host's cluster catch up.
    pub fn settle(&mut self, number: Number) {
        self.starting.insert(number);
        self.replicate_around(number);
        for number in std::mem::take(&mut self.starting) {
            let host = &self.hosts[&number];
            if host.etcd.is_none() && host.runs(Program::Etcd) && self.boot(number).is_none() {
                self.starting.insert(number);
            }
        }
    }

    fn boot(&mut self, number: Number) -> Option<()> {
        let host = &self.hosts[&number];
        let service = &host.services[&Program::Etcd].definition;
        let running = Running { version: service.version?, since: self.now() };
        host.files.get(&format!("{CONFIG_DIR}/{CONFIG_STAMP}"))?;
        let data = host.data.clone().or_else(|| self.first_data(host, &service.arguments))?;
        data.log.peer(data.member)?;
        let (is_new, host) = (host.data.is_none(), self.hosts.get_mut(&number)?);
        self.rafts.entry(data.cluster).or_default().hosts.insert(number);
        (host.data, host.etcd) = (Some(data), Some(running));
        self.check_start(number, is_new);
        self.replicate_around(number);
        Some(())
    }

    fn first_data(&self, host: &Host, arguments: &[String]) -> Option<Data> {
        let own = Data::founded(arguments, 0);
        let others = own.log.peers.iter().map(|peer| &self.hosts[&peer.host]);
        let mut heard = others
            .filter(|other| [host.condition, other.condition] == [Condition::Sound; 2])
            .filter_map(Host::member);
        if flag(arguments, "initial-cluster-state") == "new" {
            let has_run = |theirs: &Data| theirs.log.peer(own.member).is_some_and(|peer| peer.has_started);
            return (!heard.any(has_run)).then(|| own.clone());
        }
        let (theirs, hosts) =
            (heard.next()?, |log: &Log| BTreeSet::from_iter(log.peers.iter().map(|peer| peer.host)));
        let member = theirs.log.peers.iter().find(|peer| peer.host == host.number)?.id;
        (hosts(&theirs.log) == hosts(&own.log)).then(|| Data { member, ..theirs.clone() })
    }

    fn replicate_around(&mut self, number: Number) {
        if let Some(cluster) = self.hosts[&number].data.as_ref().map(|data| data.cluster) {
            self.commit(cluster, |_| {});
        }
    }

    /// Appends to the log if there is a quorum, and then gives it a leader if it lacks one.
    pub fn commit(&mut self, cluster: u64, change: impl FnOnce(&mut Log)) {
        let (group, now) = (self.quorum(cluster), self.now());
        let Some(first) = group.first() else {
            self.rafts.entry(cluster).or_default().leader = None;
            return;
        };
        let mut log = self.hosts[first].member().unwrap().log.clone();
        log.index += 1;
        log.peers.iter_mut().for_each(|peer| peer.has_started |= group.contains(&peer.host));
        change(&mut log);
        let mut voters = BTreeSet::new();
        for number in group {
            let host = self.hosts.get_mut(&number).unwrap();
            let data = host.data.as_mut().unwrap();
            data.log = log.clone();
            match log.peer(data.member) {
                Some(peer) => voters.extend((!peer.learner).then_some(number)),
                None => (host.etcd, host.tried_since) = (None, now),
            }
        }
        let raft = self.rafts.get_mut(&cluster).unwrap();
        if raft.leader.is_none_or(|leader| !voters.contains(&leader)) {
            (raft.leader, raft.term, raft.serves_from) =
                (voters.first().copied(), raft.term + 1, now + ELECTION);
        }
    }

    /// `None` for a call that is never answered.
    pub fn call_etcd(
        &mut self,
        number: Number,
        method: &str,
        request: &[u8],
    ) -> Option<Result<Vec<u8>, String>> {
        let host = Some(&self.hosts[&number]).filter(|host| host.answers())?;
        let Some(data) = host.member().filter(|_| !host.ails(Flaw::NewEtcdIsMute, Program::Etcd)).cloned()
        else {
            return Some(Err("connection refused".into()));
        };
        let (own, raft) = (data.log.peer(data.member)?, &self.rafts[&data.cluster]);
        let is_heard = self.quorum(data.cluster).contains(&number);
        // A new member opens its client port only once a quorum has taken it in.
        own.has_started.then_some(())?;
        Some(match method {
            wire::STATUS => {
                let leader = raft.leader.filter(|_| is_heard && raft.serves_from <= self.now());
                let header = wire::Header {
                    cluster_id: data.cluster,
                    member_id: data.member,
                    revision: data.log.writes as i64 + 1,
                };
                let status = wire::Status {
                    header,
                    version: host.etcd.as_ref()?.version.to_string(),
                    leader: leader
                        .and_then(|leader| self.hosts[&leader].member())
                        .map_or(0, |data| data.member),
                    raft_index: data.log.index,
                    raft_applied_index: data.log.index,
                    raft_term: if is_heard { raft.term } else { 0 },
                    is_learner: own.learner,
                    ..wire::Status::default()
                };
                Ok(status.encode_to_vec())
            }
            _ if own.learner => Err("etcdserver: rpc not supported for learner".into()),
            wire::MEMBER_LIST => {
                Ok(wire::MemberList { members: data.log.peers.iter().map(listed).collect() }.encode_to_vec())
            }
            wire::SNAPSHOT => {
                let database = data.log.writes.to_be_bytes();
                Ok([&database[..], &hex::decode(Digest::of(&database).to_string()).unwrap()].concat())
            }
            wire::DEFRAGMENT => Ok(Vec::new()),
            _ if !is_heard => return None,
            _ if !self.serves(number) => Err("etcdserver: leader changed".into()),
            wire::RANGE => Ok(Vec::new()),
            _ => self.reconfigure(number, &data, method, request),
        })
    }

    fn reconfigure(
        &mut self,
        through: Number,
        data: &Data,
        method: &str,
        request: &[u8],
    ) -> Result<Vec<u8>, String> {
        let (Data { cluster, log, .. }, now) = (data, self.now());
        let group = self.quorum(*cluster);
        let is_settled = |number: Number| {
            let host = &self.hosts[&number];
            group.contains(&number)
                && host.etcd.as_ref().is_some_and(|etcd| etcd.since.max(host.since) + STEADY <= now)
        };
        let steady = log
            .voters()
            .filter(|peer| peer.host == through || (is_settled(peer.host) && is_settled(through)))
            .count();
        let voters = log.voters().count();
        if method == wire::MEMBER_ADD {
            let host = host_at(&wire::Add::decode(request).unwrap().peer_urls[0]);
            let peer = Peer { id: hash((cluster, log.index)), host, learner: true, has_started: false };
            let member = listed(&peer);
            match () {
                () if steady < voters => return Err(UNHEALTHY.into()),
                () if log.peers.iter().any(|peer| peer.host == host) => {
                    return Err("etcdserver: Peer URLs already exists".into());
                }
                () if log.peers.len() > voters => {
                    return Err("etcdserver: too many learner members in cluster".into());
                }
                () => self.commit(*cluster, |log| log.peers.push(peer)),
            }
            return Ok(wire::Added { member }.encode_to_vec());
        }
        let id = wire::Named::decode(request).unwrap().id;
        let named = log.peer(id).ok_or("etcdserver: member not found")?;
        let is_up = group.contains(&named.host);
        match method {
            wire::MEMBER_REMOVE if is_up && !named.learner && steady - 1 < 1 + (voters - 1) / 2 => {
                return Err(UNHEALTHY.into());
            }
            wire::MEMBER_REMOVE => self.commit(*cluster, |log| log.peers.retain(|peer| peer.id != id)),
            wire::MEMBER_PROMOTE if !named.learner => {
                return Err("etcdserver: can only promote a learner member".into());
            }
            wire::MEMBER_PROMOTE if !named.has_started => {
                return Err(
                    "etcdserver: can only promote a learner member which is in sync with leader".into()
                );
            }
            wire::MEMBER_PROMOTE => self
                .commit(*cluster, |log| log.peers.iter_mut().for_each(|peer| peer.learner &= peer.id != id)),
            wire::MOVE_LEADER if self.rafts[cluster].leader != Some(through) => {
                return Err("etcdserver: not leader".into());
            }
            wire::MOVE_LEADER if named.learner || !is_up => {
                return Err("etcdserver: bad leader transferee".into());
            }
            wire::MOVE_LEADER => self.rafts.get_mut(cluster).unwrap().leader = Some(named.host),
            _ => panic!("{method} is not modelled"),
        }
        Ok(Vec::new())
    }
}

fn listed(peer: &Peer) -> wire::ListedMember {
    let url = |port| https(peer.host.address(), port);
    wire::ListedMember {
        id: peer.id,
        name: if peer.has_started { peer.host.name() } else { String::new() },
        peer_urls: vec![url(ETCD_PEER_PORT)],
        client_urls: Vec::from_iter(peer.has_started.then(|| url(ETCD_CLIENT_PORT))),
        is_learner: peer.learner,
    }
}
