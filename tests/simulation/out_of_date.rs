//! The management API is restored to an earlier state, as by the import of an old export, while the hosts run on.

use jiff::Timestamp;
use serde_json::json;

use super::disk::Condition;
use super::drivers::NEW;
use super::fleet::{Number, Site};
use super::operator::RENEW;
use super::session::{Refusal, Session, asking, backup, in_session, named};
use super::stories::{EDGE, Wanted};
use crate::drivers::kube::Kind;
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{BlockerKind, Intent};
use crate::model::remedy::Next;
use crate::planner::doctor::verdict::{Verdict, judge};

impl Session {
    async fn forgetting(&self, what_happened: impl AsyncFnOnce()) {
        let old = self.scene.world().management.clone();
        what_happened().await;
        let mut world = self.scene.world();
        world.management = old;
        let lease = json!({"metadata": {"namespace": "fleet", "name": "edge.quorate-run"}, "spec": {"leaseTransitions": 10_000}});
        world.management.put(Kind::LEASE, lease);
        world.trace.clear();
    }

    async fn replace(&self, number: u16) {
        self.converge(&named(Intent::Replace, PlanOptions::replacing([Number(self.site, number).name()])))
            .await;
    }

    async fn verdict(&self) -> Verdict {
        let engine = self.engine();
        let cluster = engine.cluster(&ClusterId::new("fleet", EDGE.name)).await.unwrap();
        judge(
            &cluster,
            Ok(&engine.observer().health(&cluster).await.unwrap().unwrap()),
            false,
            Timestamp::now(),
        )
    }

    /// Nothing but `apply` goes ahead, and that leaves the cluster as it had become, with no member touched.
    async fn catches_up_to(&self, wanted: Wanted<'_>) {
        let replace =
            |number| named(Intent::Replace, PlanOptions::replacing([Number(self.site, number).name()]));
        let plain = [Intent::Bootstrap, Intent::Recover, Intent::Destroy]
            .map(|intent| named(intent, PlanOptions::default()));
        for request in (1..=5).map(replace).chain(plain) {
            let given = self.run(&request).await;
            assert!(
                matches!(given, Err(Refusal::Blocked(BlockerKind::OutOfDate))),
                "{}: {given:?}",
                request.operation.kind()
            );
        }
        self.converge(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(self.verdict().await.problems, []);
        let mut world = self.scene.world();
        let (checked, trace) = (wanted.check(&mut world, true), world.trace.join("\n"));
        assert_eq!(checked, Ok(()), "{trace}");
        assert!(!trace.contains("MemberRemove") && !trace.contains("MemberAdd"), "{trace}");
    }
}

fn at_both_sites(story: impl AsyncFn(&Session) + Sync) {
    for site in [Site::Lab, Site::Rack] {
        in_session(site, async |session| story(session).await);
    }
}

#[test]
fn a_member_was_replaced_since() {
    at_both_sites(async |session| {
        session.forgetting(async || session.replace(1).await).await;
        let verdict = session.verdict().await;
        assert_eq!((verdict.is_healthy(), verdict.next()), (Some(false), Some(&Next::Apply)));
        assert!(verdict.problems[0].summary.contains("older than the hosts"), "{verdict:?}");
        let renewal = session.run(&asking(RENEW)).await;
        assert!(matches!(renewal, Err(Refusal::Blocked(BlockerKind::OutOfDate))), "{renewal:?}");
        session.catches_up_to(EDGE).await;
    });
}

#[test]
fn a_member_was_rebuilt_in_place_since() {
    at_both_sites(async |session| {
        let name = Number(session.site, 2).name();
        let rebuild = named(
            Intent::Replace,
            PlanOptions { with: Some(name.clone()), ..PlanOptions::replacing([name]) },
        );
        session.forgetting(async || session.converge(&rebuild).await).await;
        session.catches_up_to(EDGE).await;
    });
}

#[test]
fn it_has_grown_since_and_is_not_shrunk_again() {
    at_both_sites(async |session| {
        let grown = Wanted { members: 5, ..EDGE };
        session
            .forgetting(async || session.converge(&grown.request(session.site, Intent::Apply)).await)
            .await;
        session.catches_up_to(grown).await;
    });
}

#[test]
fn it_was_upgraded_since_and_is_not_taken_back() {
    at_both_sites(async |session| {
        let upgraded = Wanted { versions: NEW, ..EDGE };
        session
            .forgetting(async || session.converge(&upgraded.request(session.site, Intent::Apply)).await)
            .await;
        session.catches_up_to(upgraded).await;
    });
}

#[test]
fn it_was_restored_since() {
    at_both_sites(async |session| {
        session.converge(&backup()).await;
        session
            .forgetting(async || session.converge(&named(Intent::Restore, PlanOptions::default())).await)
            .await;
        assert_eq!(session.verdict().await.next(), Some(&Next::Apply));
        session.catches_up_to(EDGE).await;
    });
}

#[test]
fn a_worker_was_replaced_since() {
    in_session(Site::Rack, async |session| {
        let [old, new] = [6, 5].map(|number| Number(Site::Rack, number).name());
        let replace =
            named(Intent::Replace, PlanOptions { with: Some(new), ..PlanOptions::replacing([old]) });
        session.forgetting(async || session.converge(&replace).await).await;
        assert_eq!(session.verdict().await.next(), Some(&Next::Apply));
        session.converge(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(session.verdict().await.problems, []);
        let mut world = session.scene.world();
        assert!(world.holder(&Number(Site::Rack, 5).key()).is_some());
        assert_eq!(EDGE.check(&mut world, true), Ok(()));
    });
}

#[test]
fn the_member_that_it_does_not_know_has_died_and_can_be_replaced() {
    at_both_sites(async |session| {
        session.forgetting(async || session.replace(1).await).await;
        session.scene.world().set_condition(Number(session.site, 4), Condition::Off);
        assert!(session.run(&named(Intent::Apply, PlanOptions::default())).await.unwrap());
        session.replace(4).await;
        session.converge(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(EDGE.check(&mut session.scene.world(), true), Ok(()));
    });
}

#[test]
fn a_member_that_has_lost_its_claim_gets_it_back() {
    at_both_sites(async |session| {
        let name = Number(session.site, 1).name();
        let patch = json!({"metadata": {"namespace": "fleet", "name": name, "labels": {"quorate.dev/cluster": null}}, "spec": {"consumerRef": null}});
        session.scene.world().management.put(Kind::HOST, patch);
        let verdict = session.verdict().await;
        assert_eq!((verdict.is_healthy(), verdict.next()), (Some(false), Some(&Next::Apply)));
        session.converge(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(
            (session.verdict().await.problems, EDGE.check(&mut session.scene.world(), true)),
            (Vec::new(), Ok(()))
        );
    });
}

/// Whatever the journal says, as after a restore of the management API's own etcd.
#[test]
fn a_step_does_not_reset_a_host_that_etcd_lists_as_a_voter() {
    in_session(Site::Lab, async |session| {
        let first = Number(Site::Lab, 1);
        let request = named(Intent::Replace, PlanOptions::replacing([first.name()]));
        let stopped = session.interrupt(&request, "promote").await;
        let mut journal = json!(stopped.status.journal);
        for verb in ["withdraw", "hand-over", "remove-member"] {
            let step = format!("{verb}/{}", first.name());
            journal
                .as_array_mut()
                .unwrap()
                .push(json!({"at": Timestamp::now(), "epoch": 1, "event": "done", "step": step}));
        }
        let patch = json!({"metadata": {"namespace": "fleet", "name": stopped.id.name}, "status": {"journal": journal}});
        session.scene.world().management.put(Kind::PLAN, patch);
        let Err(Refusal::Error(error)) = session.run(&request).await else { panic!("it was reset") };
        assert!(error.to_string().contains("as a voter"), "{error}");
        assert!(session.scene.world().serves(first));
    });
}
