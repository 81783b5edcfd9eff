//! A plan that destroys data is interrupted, and then someone gives another command.

use jiff::Timestamp;
use serde_json::json;

use super::disk::Condition;
use super::fleet::{Number, Site};
use super::maintenance;
use super::operator::{DEFRAGMENT, RENEW};
use super::session::{Refusal, Session, asking, backup, in_session, named};
use super::stories::{EDGE, Wanted};
use crate::drivers::kube::Kind;
use crate::engine::{Error, Report};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::plan::inventory::{InventoryEdit, InventoryRequest};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::{BlockerKind, Intent, Operation, PlanKind, Request};
use crate::render::plan;
use crate::spec::resources::FORMAT_ANNOTATION;

/// Each with the step after which it is stopped.
const DESTRUCTIVE: [(Intent, &str); 4] = [
    (Intent::Restore, "verify-backup"),
    (Intent::Restore, "stop-etcd"),
    (Intent::Recover, "confirm-loss"),
    (Intent::Destroy, "delete-cluster"),
];

impl Session {
    async fn stop_short(&self, intent: Intent, after: &str) -> (Request, PlanRecord) {
        self.converge(&backup()).await;
        let lost = (1..=2).map(|number| Number(self.site, number)).filter(|_| intent == Intent::Recover);
        let mut options = PlanOptions::default();
        for number in lost {
            self.scene.world().set_condition(number, Condition::Off);
            options.abandoned.insert(number.name());
        }
        let request = named(intent, options);
        let record = self.interrupt(&request, after).await;
        assert_eq!((record.phase(), record.status.loss_ahead), (PlanPhase::Interrupted, true));
        (request, record)
    }

    fn others(&self) -> Vec<Request> {
        let first = Number(self.site, 1);
        let plain = [
            Intent::Schedule,
            Intent::Bootstrap,
            Intent::Apply,
            Intent::Restore,
            Intent::Recover,
            Intent::Destroy,
            Intent::Deprovision,
        ];
        let mut all = Vec::from_iter(plain.map(|intent| named(intent, PlanOptions::default())));
        all.push(named(Intent::Replace, PlanOptions::replacing([first.name()])));
        all.push(Wanted { versions: super::drivers::NEW, ..EDGE }.request(self.site, Intent::Apply));
        let reboot =
            PowerRequest { host: first.id(), action: PowerAction::Reboot, hard: false, drains: true };
        all.extend(
            [
                RENEW,
                DEFRAGMENT,
                Operation::Etcd(EtcdTask::ClearNoSpace),
                Operation::Etcd(EtcdTask::MoveLeader),
                Operation::Power(reboot),
                Operation::Inventory(InventoryRequest {
                    hosts: [first.id()].into(),
                    edit: InventoryEdit::Label {
                        sets: [("a".into(), "b".into())].into(),
                        removes: [].into(),
                    },
                }),
            ]
            .map(asking),
        );
        all.extend([maintenance::reboot(), maintenance::start(first), maintenance::shutdown()]);
        all.push(backup());
        all
    }

    fn change_plan(&self, record: &PlanRecord, mut patch: serde_json::Value) {
        patch["metadata"]["namespace"] = record.id.namespace.clone().into();
        patch["metadata"]["name"] = record.id.name.clone().into();
        self.scene.world().management.put(Kind::PLAN, patch);
    }
}

#[test]
fn no_other_command_carries_on_with_it_and_its_own_still_can() {
    for (site, (intent, after)) in
        [Site::Lab, Site::Rack].into_iter().flat_map(|site| DESTRUCTIVE.map(|each| (site, each)))
    {
        in_session(site, async |session| {
            let (request, stopped) = session.stop_short(intent, after).await;
            for other in
                session.others().iter().filter(|other| other.operation.kind() != PlanKind::Change(intent))
            {
                match session.run(other).await {
                    // It is taken wherever etcd still serves.
                    backup if other.operation.kind() == PlanKind::Backup => {
                        assert!(
                            backup.is_ok() || after == "stop-etcd" || intent == Intent::Recover,
                            "{backup:?}"
                        )
                    }
                    Err(Refusal::Error(Error::Refused(why))) => {
                        assert!(why.contains(&stopped.resume_command()), "{why}")
                    }
                    taken => panic!("{} after {intent}: {taken:?}", other.operation.kind()),
                }
                assert_eq!(
                    session.engine().plans().record(&stopped.id).await.unwrap().status,
                    stopped.status,
                    "{}",
                    other.operation.kind()
                );
            }
            assert!(!stopped.is_due(Timestamp::now()), "no engine takes it up unasked");
            let unconfirmed = session.engine().run(&stopped, &|_| {}).await.unwrap_err().to_string();
            assert!(unconfirmed.contains("--confirm edge"), "{unconfirmed}");

            let operation = session.engine().plans().content(&stopped).await.unwrap().inputs.operation();
            session.converge(&request.with(operation)).await;
            assert_eq!(session.engine().plans().record(&stopped.id).await.unwrap().phase(), PlanPhase::Done);
        });
    }
}

#[test]
fn it_expires_and_then_holds_nothing_up() {
    for (intent, after) in DESTRUCTIVE {
        in_session(Site::Lab, async |session| {
            let (_, stopped) = session.stop_short(intent, after).await;
            // As format 1 left it, and with a confirmation that has come too late.
            let engine = session.engine();
            let confirmed = engine
                .plans()
                .confirm_again(stopped.clone(), &engine.plans().stored_plan(&stopped).await.unwrap())
                .await
                .unwrap();
            session.change_plan(
                &stopped,
                json!({"spec": {"expiresAt": Timestamp::UNIX_EPOCH}, "status": {"lossAhead": null}}),
            );
            let refusal = engine.run(&confirmed, &|_| {}).await.unwrap_err().to_string();
            assert!(refusal.contains("expired"), "{refusal}");
            if intent == Intent::Restore {
                session.converge(&named(Intent::Apply, PlanOptions::default())).await;
                assert_eq!(EDGE.check(&mut session.scene.world(), true), Ok(()));
                let cluster = engine.cluster(&stopped.cluster().unwrap()).await.unwrap();
                assert_eq!(engine.require_founded(&cluster).await.unwrap().founding.incarnation, 1);
            }
        });
    }
}

#[test]
fn a_restore_states_its_loss_afresh_until_only_it_can_go_on() {
    in_session(Site::Lab, async |session| {
        let (request, stopped) = session.stop_short(Intent::Restore, "verify-backup").await;
        let shown = session.engine().plans().stored_plan(&stopped).await.unwrap();
        assert!(plan::lines(&shown, "").iter().any(|(_, line)| line.contains("which by now is")));

        let stopped = session.interrupt(&request, "raise-incarnation").await;
        session.change_plan(&stopped, json!({"spec": {"expiresAt": Timestamp::UNIX_EPOCH}}));
        let stopped = session.engine().plans().record(&stopped.id).await.unwrap();
        assert!(stopped.is_due(Timestamp::now()));
        assert_eq!(session.engine().plans().stored_plan(&stopped).await.unwrap().confirmation(), None);
        session.engine().run(&stopped, &|_| {}).await.unwrap();
    });
}

#[test]
fn the_latest_backup_is_not_the_one_that_was_the_latest_before() {
    in_session(Site::Lab, async |session| {
        let (request, _) = session.stop_short(Intent::Restore, "verify-backup").await;
        session.converge(&backup()).await;
        assert!(matches!(session.run(&request).await, Err(Refusal::Error(Error::Refused(_)))));
    });
}

#[test]
fn a_corrected_spec_does_not_have_the_mistaken_one_carried_out_first() {
    in_session(Site::Lab, async |session| {
        let mistake = Wanted { members: 1, ..EDGE }.request(Site::Lab, Intent::Apply);
        session.interrupt(&mistake, "record-spec").await;
        let corrected = session.run(&EDGE.request(Site::Lab, Intent::Apply)).await;
        assert!(matches!(corrected, Err(Refusal::Error(Error::Refused(_)))), "{corrected:?}");
        assert_eq!(EDGE.check(&mut session.scene.world(), true), Ok(()));
    });
}

#[test]
fn a_plan_that_waives_its_backup_is_not_finished_by_a_command_that_does_not() {
    in_session(Site::Lab, async |session| {
        let plain = PlanOptions::replacing([Number(Site::Lab, 1).name()]);
        let waiving = named(Intent::Replace, PlanOptions { waive_backup: true, ..plain.clone() });
        session.interrupt(&waiving, "claim").await;
        let given = session.run(&named(Intent::Replace, plain)).await;
        assert!(matches!(given, Err(Refusal::Error(Error::Refused(_)))), "{given:?}");
        session.converge(&waiving).await;
    });
}

#[test]
fn a_cluster_that_is_being_deleted_is_backed_up_and_repaired() {
    for site in [Site::Lab, Site::Rack] {
        in_session(site, async |session| {
            let (_, stopped) = session.stop_short(Intent::Destroy, "delete-cluster").await;
            session.engine().plans().reject(&stopped.id, "a slip").await.unwrap();
            session.scene.world().set_condition(Number(site, 1), Condition::Off);
            session.converge(&named(Intent::Replace, PlanOptions::replacing([Number(site, 1).name()]))).await;
            for request in [backup(), asking(RENEW), asking(DEFRAGMENT), asking(Intent::Restore.into())] {
                session.converge(&request).await;
            }
            assert_eq!(EDGE.check(&mut session.scene.world(), true), Ok(()));
            let applied = session.run(&named(Intent::Apply, PlanOptions::default())).await;
            assert!(matches!(applied, Err(Refusal::Blocked(BlockerKind::ClusterDeleting))), "{applied:?}");
        });
    }
}

#[test]
fn a_plan_that_cannot_be_read_holds_others_up_only_until_it_has_ended() {
    in_session(Site::Lab, async |session| {
        let defragment = asking(DEFRAGMENT);
        let stopped = session.interrupt(&defragment, "defragment/").await;
        session.change_plan(&stopped, json!({"spec": {"intent": "levitate"}}));
        let Err(Refusal::Error(Error::Refused(why))) = session.run(&defragment).await else { panic!() };
        assert!(why.contains(&format!("quorate cancel {}", stopped.id.name)), "{why}");
        assert!(session.engine().plans().cancel_if_unreadable(&stopped.id).await.unwrap());
        session.converge(&defragment).await;

        session.change_plan(&stopped, json!({"metadata": {"annotations": {FORMAT_ANNOTATION: "2"}}}));
        session.converge(&defragment).await;
    });
}

#[test]
fn a_command_waits_for_a_running_plan_of_another_kind_and_then_makes_its_own() {
    in_session(Site::Lab, async |session| {
        let (engine, renewal) = (session.engine(), asking(RENEW));
        let upgrade = Wanted { versions: super::drivers::NEW, ..EDGE }.request(Site::Lab, Intent::Apply);
        let record = session.approve(&renewal).await.unwrap().unwrap();
        let started = tokio::sync::Notify::new();
        let listener = |report: Report| {
            if matches!(report, Report::Event(entry) if entry.event.settles().is_some()) {
                started.notify_one();
            }
        };
        let later = async {
            started.notified().await;
            session.converge(&upgrade).await;
        };
        tokio::join!(engine.run(&record, &listener), later).0.unwrap();
        assert_eq!(
            Wanted { versions: super::drivers::NEW, ..EDGE }.check(&mut session.scene.world(), true),
            Ok(())
        );
    });
}

#[test]
fn a_step_that_fails_on_a_host_does_not_blame_the_management_api() {
    in_session(Site::Rack, async |session| {
        let (request, _) = session.stop_short(Intent::Restore, "stop-serving").await;
        session.scene.world().set_condition(Number(Site::Rack, 2), Condition::Off);
        let Err(Refusal::Error(error)) = session.run(&request).await else { panic!("it did not fail") };
        let said = error.to_string();
        assert!(said.contains("is unreachable") && !said.contains("management API"), "{said}");
        let steps = session.engine().plans().plans_of(&request.subject.queue()).await.unwrap();
        for record in steps {
            for step in session.engine().plans().content(&record).await.unwrap().steps {
                assert!(
                    step.action.info().host.is_none()
                        || !step.action.info().remedy.contains("management API"),
                    "{}",
                    step.id
                );
            }
        }
    });
}
