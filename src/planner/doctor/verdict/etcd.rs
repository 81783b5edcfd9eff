//! What is wrong with etcd: its quorum, its members and its alarms.

use super::Judge;
use crate::model::etcd::disagreement::DisagreementKind;
use crate::model::etcd::{CORRUPT, EtcdReport, Member, NO_SPACE};
use crate::model::finding::Severity;
use crate::model::health::Health;
use crate::model::host::figures::HostService;
use crate::model::plan::options::PlanOptions;
use crate::model::program::Program;
use crate::model::remedy::{Next, Remedy};
use crate::model::text::count;

impl Judge<'_> {
    pub(super) fn etcd(&mut self, health: &Health) {
        let etcd = &health.etcd;
        let (name, quorum) = (&self.cluster.id.name, etcd.quorum());
        // What follows from an old record of the members would point at the wrong remedy.
        if let Some(found) = etcd.disagreements.iter().find(|found| found.kind == DisagreementKind::OutOfDate)
        {
            let remedy = Remedy::run(Next::Apply).and("It brings the stored state up to date");
            self.problem(&found.detail, remedy)
                .on(&found.member)
                .labelled("stored state is old")
                .is_clusters = true;
            return;
        }
        let lost = Remedy::run(Next::Recover).and(format!(
            "It shows the options, and asks before it changes anything. Bringing members back loses nothing: `quorate apply {name}` starts those that are stopped"
        ));
        // Under that alarm no member serves, which is no loss of quorum.
        if etcd.has_alarm(CORRUPT) {
            return self.alarms(etcd);
        }
        if !quorum.holds() {
            self.problem("etcd has no quorum that can be seen from here", lost).labelled("no quorum");
        }
        self.alarms(etcd);
        let own = || etcd.members.iter().filter(|member| member.host.is_some());
        let is_wiped = |member: &Member| {
            let mut found = etcd.disagreements.iter();
            found.any(|found| found.kind == DisagreementKind::WipedHost && found.member == member.name)
        };
        // etcd takes no new member while a voter is down, so all that are down are replaced together.
        let down = own().filter(|member| member.is_down() && !member.learner);
        let down = PlanOptions::replacing(down.map(|member| member.name.clone()));
        for member in own().filter(|member| member.is_down() && !is_wiped(member)) {
            let host = &member.name;
            let remedy = if !quorum.holds() {
                Remedy::by_hand(format!("Check that {host} is on, and that it reaches the other members"))
            } else if member.learner {
                Remedy::run(Next::Apply)
            } else {
                Remedy::run(Next::Replace(down.clone()))
                    .and(format!("If etcd is only stopped there, `quorate apply {name}` starts it"))
            };
            let summary = format!("etcd on {host} is {}", member.state());
            let problem = self.problem(summary, remedy).on(host).labelled(format!("etcd {}", member.state()));
            problem.because(member.error.as_ref()).in_service(HostService::Own(Program::Etcd), health);
            problem.or_unreachable(health);
        }
        for found in &etcd.disagreements {
            let remedy = match found.kind {
                DisagreementKind::WipedHost | DisagreementKind::MemberRemoved if quorum.holds() => {
                    Remedy::run(Next::Apply).and("It adds the host as a new member")
                }
                _ => Remedy::by_hand(&found.remedy),
            };
            let label =
                if found.kind == DisagreementKind::WipedHost { "etcd data gone" } else { "etcd mismatch" };
            self.problem(&found.detail, remedy).on(&found.member).labelled(label);
        }
        let wanted = self.cluster.standing_spec().map_or(0, |spec| spec.roles.control_plane.count(false));
        let voters = own().filter(|member| !member.learner).count();
        if !self.is_running && etcd.listed && (voters != wanted || own().count() != wanted) {
            let summary = format!("etcd has {}, and the spec asks for {wanted}", count(voters, "voter"));
            let severity = if voters < wanted { Severity::Problem } else { Severity::Warning };
            self.note(severity, summary, Remedy::run(Next::Apply))
                .labelled(format!("{voters} of {wanted} voters"));
        }
    }

    fn alarms(&mut self, etcd: &EtcdReport) {
        for member in &etcd.members {
            let host = &member.name;
            for alarm in &member.alarms {
                let cluster = &self.cluster.id.name;
                let rebuild = |host: &str| {
                    format!(
                        "Stop etcd on {host} with `systemctl stop quorate-etcd`, run `etcdctl alarm disarm`, and rebuild it with `quorate replace {cluster} {host} --with {host}`"
                    )
                };
                let remedy = if alarm == NO_SPACE {
                    Remedy::run(Next::ClearNoSpace)
                } else if etcd.members.iter().all(|other| other.alarms.contains(alarm)) {
                    let unknown = "etcd does not say whose data is wrong, but `etcdctl endpoint hashkv --cluster` shows the HOST that differs";
                    Remedy::by_hand(format!("{unknown}. {}", rebuild("HOST")))
                } else {
                    Remedy::by_hand(rebuild(host))
                };
                self.problem(format!("{host} has the alarm {alarm}"), remedy)
                    .on(host)
                    .labelled(format!("etcd alarm {alarm}"))
                    .is_clusters = true;
            }
        }
    }
}
