//! Compares the founding decision and the volumes with what etcd says. A source that cannot be read is not reported
//! as a disagreement.

use crate::model::etcd::disagreement::{Disagreement, DisagreementKind, VolumeState, Volumes};
use crate::model::etcd::founding::{EtcdIdentity, Founding, Marker};
use crate::model::etcd::{EtcdReport, Member};
use crate::model::host::machine::{ETCD_DATA_DIR, Volume};
use crate::model::ids::HostId;
use crate::model::text::or_dash;

pub struct MembershipSources<'a> {
    pub founding: &'a Founding,
    pub identity: Option<&'a EtcdIdentity>,
    pub volumes: &'a Volumes,
}

impl MembershipSources<'_> {
    pub fn join(&self, mut report: EtcdReport) -> EtcdReport {
        let mut found = Vec::new();
        for member in &mut report.members {
            member.decided = Some(member.host.is_some());
            member.volume = member.host.as_ref().map(|host| self.volume(host));
            found.extend(self.of_member(member));
        }
        let mut hosts: Vec<&HostId> = self.founding.members.iter().map(|member| &member.host).collect();
        hosts.extend(self.volumes.keys().filter(|host| self.founding.member(host).is_none()));
        hosts.retain(|host| !report.members.iter().any(|member| member.host.as_ref() == Some(host)));
        found.extend(hosts.into_iter().filter_map(|host| self.of_outsider(host)));
        report.disagreements.extend(found);
        // The other disagreements then follow from this, and their remedies would harm a healthy cluster.
        if let Some(name) = self.unknown_member(&report) {
            report.disagreements = vec![DisagreementKind::OutOfDate.over(
                &name,
                format!("the stored state is older than the hosts: its record of the member {name} is missing or out of date"),
                "`quorate apply` brings it up to date",
            )];
        }
        report.disagreements.sort_by(|a, b| (a.kind, &a.member).cmp(&(b.kind, &b.member)));
        report
    }

    /// A member that a plan has added, or restored, after the stored state was saved.
    fn unknown_member(&self, report: &EtcdReport) -> Option<String> {
        let founding = self.founding;
        self.volumes.iter().find_map(|(host, volume)| {
            let Ok(Volume::Marked { marker, has_data: true }) = volume else { return None };
            if marker.cluster_uid != founding.cluster_uid || marker.incarnation < founding.incarnation {
                return None;
            }
            if marker.incarnation > founding.incarnation {
                return Some(host.name.clone());
            }
            let recorded = self.identity?.members.get(host).copied();
            let is_newer = |member: &&Member| match &member.host {
                None => marker.members().any(|name| name == member.name),
                // It was rebuilt in place.
                Some(own) => {
                    own == host
                        && member.id == marker.member_id
                        && recorded.is_some_and(|id| Some(id) != member.id)
                }
            };
            if report.listed {
                return report.members.iter().find(is_newer).map(|member| member.name.clone());
            }
            // Every member that is recorded may have been replaced since.
            let has_none_left =
                founding.members.iter().all(|member| self.volume(&member.host) != VolumeState::Present);
            (has_none_left && founding.member(host).is_none() && marker.member_id.is_some())
                .then(|| host.name.clone())
        })
    }

    pub fn volume(&self, host: &HostId) -> VolumeState {
        match self.volumes.get(host) {
            None | Some(Err(_)) => VolumeState::Unknown,
            Some(Ok(Volume::Unmarked)) => VolumeState::Foreign,
            Some(Ok(Volume::Marked { marker, .. })) if !self.founding.owns(host, marker, self.identity) => {
                VolumeState::Foreign
            }
            Some(Ok(Volume::Marked { has_data: true, .. })) => VolumeState::Present,
            Some(Ok(_)) if self.identity.is_some() && !self.is_joining(host) => VolumeState::Wiped,
            Some(Ok(_)) => VolumeState::New,
        }
    }

    fn is_joining(&self, host: &HostId) -> bool {
        self.founding.member(host).is_some_and(|member| member.joining)
    }

    fn of_member(&self, member: &Member) -> Option<Disagreement> {
        let (name, id) = (&member.name, or_dash(member.id));
        let Some(host) = &member.host else {
            // One that never started has no data yet, and is reported as that.
            return (!member.unstarted).then(|| {
                DisagreementKind::MemberWithoutVolume.over(
                    name,
                    format!("etcd lists {name}, but no volume of this cluster is marked for that member"),
                    format!("Find out who added it. If it is not wanted: etcdctl member remove {id}"),
                )
            });
        };
        let recorded = self.identity.and_then(|identity| identity.members.get(host));
        match self.volume(host) {
            VolumeState::Wiped => Some(DisagreementKind::WipedHost.over(
                name,
                format!("{name} is wiped: it is a member, and its etcd data is gone"),
                "Never start it empty. While there is a quorum, `quorate apply` adds it as a new member",
            )),
            VolumeState::Foreign => Some(DisagreementKind::ForeignVolume.over(
                name,
                format!("{name} holds {}", self.whose(host)),
                "Do not start etcd there. Find out whose data it is, and put the right disk back",
            )),
            _ if let Some((recorded, id)) = recorded.zip(member.id)
                && id != *recorded =>
            {
                Some(DisagreementKind::MemberWithoutVolume.over(
                    name,
                    format!("etcd lists {name} as {id}, but it was founded and marked as {recorded}"),
                    "Someone removed it and added it again. Its old data must never be started",
                ))
            }
            _ => None,
        }
    }

    fn whose(&self, host: &HostId) -> String {
        match self.volumes.get(host) {
            Some(Ok(Volume::Marked { marker, .. })) if marker.cluster_uid != self.founding.cluster_uid => {
                "another cluster's etcd data".into()
            }
            Some(Ok(Volume::Marked { marker: Marker { member, member_id, incarnation, .. }, .. })) => {
                format!("the volume marked {member}, id {}, incarnation {incarnation}", or_dash(*member_id))
            }
            _ => "etcd data with no marker".into(),
        }
    }

    /// A host that is not among the members: a standby, or a member that etcd no longer lists.
    fn of_outsider(&self, host: &HostId) -> Option<Disagreement> {
        let name = &host.name;
        match self.volumes.get(host) {
            Some(Ok(Volume::Unmarked | Volume::Marked { has_data: true, .. })) => {
                Some(DisagreementKind::VolumeWithoutMember.over(
                    name,
                    format!("{name} is not a member, but holds {}", self.whose(host)),
                    format!("A removed member's data cannot be used again. `quorate apply` moves /{ETCD_DATA_DIR} aside"),
                ))
            }
            _ if self.is_joining(host) => None,
            _ => self.founding.member(host).map(|_| {
                DisagreementKind::MemberRemoved.over(
                    name,
                    format!("{name} was a member, but etcd no longer lists it"),
                    "Someone removed it, and the cluster has one voter fewer. `quorate apply` adds it as a new member",
                )
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::{EtcdClusterId, MemberId, Uid};
    use crate::planner::fixtures::{founding, id};

    const NAMES: [&str; 3] = ["a", "b", "c"];

    struct Scene {
        identity: Option<EtcdIdentity>,
        volumes: Volumes,
        members: Vec<Member>,
    }

    fn whole() -> Scene {
        let ids = NAMES.map(id).into_iter().zip([1, 2, 3].map(MemberId));
        let identity = EtcdIdentity { cluster_id: EtcdClusterId(7), members: ids.clone().collect() };
        let marker = |host: &HostId| founding(&NAMES).marker(host, Some(&identity));
        let volume = |host: &HostId| Volume::Marked { marker: marker(host), has_data: true };
        let member = |(host, id): (HostId, MemberId)| Member {
            id: Some(id),
            name: host.name.clone(),
            host: Some(host),
            ..Member::default()
        };
        Scene {
            volumes: NAMES.map(|name| (id(name), Ok(volume(&id(name))))).into(),
            members: ids.map(member).collect(),
            identity: Some(identity),
        }
    }

    fn disagreements(change: impl FnOnce(&mut Scene)) -> Vec<(DisagreementKind, String)> {
        let mut scene = whole();
        change(&mut scene);
        let Scene { identity, volumes, members } = scene;
        let sources =
            MembershipSources { founding: &founding(&NAMES), identity: identity.as_ref(), volumes: &volumes };
        let report = sources.join(EtcdReport { members, ..EtcdReport::default() });
        report.disagreements.into_iter().map(|found| (found.kind, found.member)).collect()
    }

    fn marked<'a>(scene: &'a mut Scene, name: &str) -> (&'a mut Marker, &'a mut bool) {
        let Some(Ok(Volume::Marked { marker, has_data })) = scene.volumes.get_mut(&id(name)) else {
            panic!()
        };
        (marker, has_data)
    }

    #[test]
    fn a_whole_cluster_a_silent_host_and_a_founding_under_way_raise_nothing() {
        assert_eq!(disagreements(|_| {}), []);
        assert_eq!(disagreements(|scene| drop(scene.volumes.insert(id("b"), Err("silent".into())))), []);
        assert_eq!(disagreements(|scene| marked(scene, "a").0.member_id = None), []);
        assert_eq!(disagreements(|scene| drop(scene.volumes.insert(id("standby"), Ok(Volume::Empty)))), []);
        let founding = |scene: &mut Scene| {
            scene.identity = None;
            scene.volumes.insert(id("b"), Ok(Volume::Empty));
        };
        assert_eq!(disagreements(founding), []);
    }

    #[test]
    fn each_disagreement_names_its_member() {
        use DisagreementKind::*;
        type Case = (fn(&mut Scene), DisagreementKind, &'static str);
        let add_member =
            |scene: &mut Scene| scene.members.push(Member { name: "x".into(), ..Member::default() });
        let cases: [Case; 10] = [
            (|scene| drop(scene.volumes.insert(id("b"), Ok(Volume::Empty))), WipedHost, "b"),
            (|scene| *marked(scene, "c").1 = false, WipedHost, "c"),
            (|scene| drop(scene.volumes.insert(id("a"), Ok(Volume::Unmarked))), ForeignVolume, "a"),
            (|scene| marked(scene, "a").0.cluster_uid = Uid("other".into()), ForeignVolume, "a"),
            (|scene| marked(scene, "a").0.member = "b/a,b,c".into(), ForeignVolume, "a"),
            (|scene| drop(scene.members.remove(1)), VolumeWithoutMember, "b"),
            (|scene| drop(scene.volumes.insert(id("d"), Ok(Volume::Unmarked))), VolumeWithoutMember, "d"),
            (|scene| drop((scene.members.remove(1), scene.volumes.remove(&id("b")))), MemberRemoved, "b"),
            (|scene| scene.members[2].id = Some(MemberId(9)), MemberWithoutVolume, "c"),
            (add_member, MemberWithoutVolume, "x"),
        ];
        for (change, kind, member) in cases {
            assert_eq!(disagreements(change), [(kind, member.to_owned())]);
        }
    }
}
