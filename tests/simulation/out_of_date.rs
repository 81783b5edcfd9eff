//! The management API is put back to an earlier day, as by the import of an old export, while the hosts run on.

use jiff::Timestamp;
use serde_json::json;

use super::desk::{Desk, Refusal, asking, at_desk, backup, named};
use super::disk::Condition;
use super::drivers::NEW;
use super::fleet::{Number, Site};
use super::operator::RENEW;
use super::stories::{EDGE, Wanted};
use crate::drivers::kube::Kind;
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{BlockerKind, Intent};
use crate::model::remedy::Next;
use crate::planner::doctor::verdict::{Verdict, judge};

impl Desk {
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
        self.see_through(&named(Intent::Replace, PlanOptions::replacing([Number(self.site, number).name()])))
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
            let given = self.give(&request).await;
            assert!(
                matches!(given, Err(Refusal::Blocked(BlockerKind::OutOfDate))),
                "{}: {given:?}",
                request.operation.kind()
            );
        }
        self.see_through(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(self.verdict().await.problems, []);
        let mut world = self.scene.world();
        let (checked, trace) = (wanted.check(&mut world, true), world.trace.join("\n"));
        assert_eq!(checked, Ok(()), "{trace}");
        assert!(!trace.contains("MemberRemove") && !trace.contains("MemberAdd"), "{trace}");
    }
}

fn at_both_sites(story: impl AsyncFn(&Desk) + Sync) {
    for site in [Site::Lab, Site::Rack] {
        at_desk(site, async |desk| story(desk).await);
    }
}

#[test]
fn a_member_was_replaced_since() {
    at_both_sites(async |desk| {
        desk.forgetting(async || desk.replace(1).await).await;
        let verdict = desk.verdict().await;
        assert_eq!((verdict.is_healthy(), verdict.next()), (Some(false), Some(&Next::Apply)));
        assert!(verdict.problems[0].summary.contains("older than the hosts"), "{verdict:?}");
        let renewal = desk.give(&asking(RENEW)).await;
        assert!(matches!(renewal, Err(Refusal::Blocked(BlockerKind::OutOfDate))), "{renewal:?}");
        desk.catches_up_to(EDGE).await;
    });
}

#[test]
fn a_member_was_rebuilt_in_place_since() {
    at_both_sites(async |desk| {
        let name = Number(desk.site, 2).name();
        let rebuild = named(
            Intent::Replace,
            PlanOptions { with: Some(name.clone()), ..PlanOptions::replacing([name]) },
        );
        desk.forgetting(async || desk.see_through(&rebuild).await).await;
        desk.catches_up_to(EDGE).await;
    });
}

#[test]
fn it_has_grown_since_and_is_not_shrunk_again() {
    at_both_sites(async |desk| {
        let grown = Wanted { members: 5, ..EDGE };
        desk.forgetting(async || desk.see_through(&grown.request(desk.site, Intent::Apply)).await).await;
        desk.catches_up_to(grown).await;
    });
}

#[test]
fn it_was_upgraded_since_and_is_not_taken_back() {
    at_both_sites(async |desk| {
        let upgraded = Wanted { versions: NEW, ..EDGE };
        desk.forgetting(async || desk.see_through(&upgraded.request(desk.site, Intent::Apply)).await).await;
        desk.catches_up_to(upgraded).await;
    });
}

#[test]
fn it_was_restored_since() {
    at_both_sites(async |desk| {
        desk.see_through(&backup()).await;
        desk.forgetting(async || desk.see_through(&named(Intent::Restore, PlanOptions::default())).await)
            .await;
        assert_eq!(desk.verdict().await.next(), Some(&Next::Apply));
        desk.catches_up_to(EDGE).await;
    });
}

#[test]
fn a_worker_was_replaced_since() {
    at_desk(Site::Rack, async |desk| {
        let [old, new] = [6, 5].map(|number| Number(Site::Rack, number).name());
        let replace =
            named(Intent::Replace, PlanOptions { with: Some(new), ..PlanOptions::replacing([old]) });
        desk.forgetting(async || desk.see_through(&replace).await).await;
        assert_eq!(desk.verdict().await.next(), Some(&Next::Apply));
        desk.see_through(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(desk.verdict().await.problems, []);
        let mut world = desk.scene.world();
        assert!(world.holder(&Number(Site::Rack, 5).key()).is_some());
        assert_eq!(EDGE.check(&mut world, true), Ok(()));
    });
}

#[test]
fn the_member_that_it_does_not_know_has_died_and_can_be_replaced() {
    at_both_sites(async |desk| {
        desk.forgetting(async || desk.replace(1).await).await;
        desk.scene.world().set_condition(Number(desk.site, 4), Condition::Off);
        assert!(desk.give(&named(Intent::Apply, PlanOptions::default())).await.unwrap());
        desk.replace(4).await;
        desk.see_through(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(EDGE.check(&mut desk.scene.world(), true), Ok(()));
    });
}

#[test]
fn a_member_that_has_lost_its_claim_gets_it_back() {
    at_both_sites(async |desk| {
        let name = Number(desk.site, 1).name();
        let patch = json!({"metadata": {"namespace": "fleet", "name": name, "labels": {"quorate.dev/cluster": null}}, "spec": {"consumerRef": null}});
        desk.scene.world().management.put(Kind::HOST, patch);
        let verdict = desk.verdict().await;
        assert_eq!((verdict.is_healthy(), verdict.next()), (Some(false), Some(&Next::Apply)));
        desk.see_through(&named(Intent::Apply, PlanOptions::default())).await;
        assert_eq!(
            (desk.verdict().await.problems, EDGE.check(&mut desk.scene.world(), true)),
            (Vec::new(), Ok(()))
        );
    });
}

/// Whatever the journal says, as after a restore of the management API's own etcd.
#[test]
fn a_step_does_not_reset_a_host_that_etcd_lists_as_a_voter() {
    at_desk(Site::Lab, async |desk| {
        let first = Number(Site::Lab, 1);
        let request = named(Intent::Replace, PlanOptions::replacing([first.name()]));
        let stopped = desk.interrupt(&request, "promote").await;
        let mut journal = json!(stopped.status.journal);
        for verb in ["withdraw", "hand-over", "remove-member"] {
            let step = format!("{verb}/{}", first.name());
            journal
                .as_array_mut()
                .unwrap()
                .push(json!({"at": Timestamp::now(), "epoch": 1, "event": "done", "step": step}));
        }
        let patch = json!({"metadata": {"namespace": "fleet", "name": stopped.id.name}, "status": {"journal": journal}});
        desk.scene.world().management.put(Kind::PLAN, patch);
        let Err(Refusal::Error(error)) = desk.give(&request).await else { panic!("it was reset") };
        assert!(error.to_string().contains("as a voter"), "{error}");
        assert!(desk.scene.world().serves(first));
    });
}
