//! What each format stored is kept in `tests/stored`, and must open for good. What a newer one stores is left alone.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::SecretString;
use serde_json::{Value, json};

use super::disk::Condition;
use super::fleet::{NAMESPACE, Number, Site};
use super::process::{Process, Scene};
use super::session::backup;
use super::stories::{EDGE, home, simulate};
use super::weather::Weather;
use super::world::World;
use crate::drivers::backup::BackupStore;
use crate::drivers::kube::{Kind, Scope};
use crate::engine::Engine;
use crate::engine::queue::run_view::RunReader;
use crate::engine::state::LockedState;
use crate::model::etcd::founding::Marker;
use crate::model::ids::ClusterId;
use crate::model::plan::journal::Event;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{Content, Intent, Request};
use crate::parse::object;
use crate::planner::steps;
use crate::spec::component_set;
use crate::spec::resources::{self, FORMAT_ANNOTATION};

const PASSPHRASE: &str = "these keys guard nothing";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")
}

fn engine(scene: &Arc<Scene>, home: &Path) -> Engine {
    Process::new(scene, "keeper".into()).engine(home)
}

async fn carry_out(engine: &Engine, request: Request) {
    let plan = engine.observer().plan(&request, &|_, _| {}).await.unwrap();
    engine.run(&engine.plans().submit(&plan).await.unwrap(), &|_| {}).await.unwrap();
}

#[test]
#[ignore = "it writes tests/stored/new, to be renamed when a format is added"]
fn write_fixtures() {
    let (folder, home, site) = (fixtures().join("new"), home(), Site::Rack);
    fs::create_dir_all(&folder).unwrap();
    let world = World::new(site, ["control", "control", "control", "control", "compute"]);
    simulate(world, Weather::calm(), async |scene| {
        let mut engine = engine(&scene, home.path());
        carry_out(&engine, EDGE.request(site, Intent::Bootstrap)).await;
        scene.world().set_condition(Number(site, 1), Condition::Off);
        carry_out(
            &engine,
            Request::named(Intent::Replace, EDGE.name, PlanOptions::replacing([Number(site, 1).name()])),
        )
        .await;
        carry_out(
            &engine,
            super::stories::Wanted { versions: super::drivers::NEW, ..EDGE }.request(site, Intent::Apply),
        )
        .await;
        engine.backup_settings.passphrase = Some(PASSPHRASE.into());
        engine.backup_settings.store = Some(crate::drivers::backup::Location::Folder(folder.join("backups")));
        carry_out(&engine, backup()).await;
        carry_out(&engine, Request::named(Intent::Restore, EDGE.name, PlanOptions::default())).await;
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "motd"}});
        let spec =
            json!({"target": {"cluster": EDGE.name}, "components": [{"name": "motd", "objects": [object]}]});
        scene
            .world()
            .management
            .put(Kind::SET, json!({"metadata": {"namespace": NAMESPACE, "name": "extras"}, "spec": spec}));
        engine.state().export_to(folder.join("export"), &Scope::All, PASSPHRASE.into()).await.unwrap();
        let marker = scene.world().hosts[&Number(site, 2)].marker.clone();
        fs::write(folder.join("marker.json"), json!(marker).to_string()).unwrap();
    });
}

/// Whether `read` has all that `stored` has.
fn keeps(stored: &Value, read: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields.iter().all(|(name, field)| keeps(field, &read[name])),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| keeps(item, &read[at])),
        _ => stored == read,
    }
}

#[test]
fn every_format_that_was_ever_stored_opens_whole() {
    let formats = Vec::from_iter(fixtures().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert!(!formats.is_empty());
    for folder in formats {
        simulate(World::default(), Weather::calm(), async |scene| {
            let (home, passphrase) = (home(), SecretString::from(PASSPHRASE));
            let engine = engine(&scene, home.path());
            let state = LockedState::read(&folder.join("export"))
                .await
                .unwrap()
                .open(passphrase.clone())
                .await
                .unwrap();
            for (kind, objects) in [
                (Kind::HOST, &state.hosts),
                (Kind::CLUSTER, &state.clusters),
                (Kind::SECRET, &state.secrets),
                (Kind::PLAN, &state.plans),
                (Kind::CHUNK, &state.chunks),
            ] {
                objects.iter().for_each(|object| scene.world().management.put(kind, object.clone()));
            }
            let (id, stored) = (ClusterId::new(NAMESPACE, EDGE.name), &state.clusters[0]);
            let cluster = resources::cluster(stored).unwrap();
            assert!(
                keeps(&stored["spec"], &json!(cluster.spec.as_ref().unwrap()))
                    && keeps(&stored["status"], &json!(cluster.status))
            );
            assert!(component_set::stored(&state.sets[0]).unwrap().spec.is_ok());
            let hosts = engine.api.hosts(&Scope::All).await.unwrap();
            assert_eq!(
                hosts
                    .values()
                    .filter(|host| host.is_held_by(&id, Some(&cluster.uid)) && host.role().is_some())
                    .count(),
                4
            );
            assert_eq!(state.plans.len(), 5);
            for stored in &state.plans {
                let plan = resources::plan(stored).unwrap();
                assert!(
                    keeps(&stored["spec"], &json!(plan.spec))
                        && keeps(&stored["status"], &json!(plan.status))
                );
                // This holds the content against the digest that was approved.
                engine.plans().content(&plan).await.unwrap();
                let journal = RunReader::default().journal(&engine.api, &plan).await.unwrap();
                assert!(matches!(journal[0].event, Event::Began { .. }));
                assert_eq!(journal.len() > plan.status.journal.len(), plan.status.journal_chunk.is_some());
            }

            let cluster_secrets = engine.api.cluster_secrets(&id).await.unwrap();
            let marker: Marker =
                serde_json::from_slice(&fs::read(folder.join("marker.json")).unwrap()).unwrap();
            assert!(cluster_secrets.founding.unwrap().owns(
                &Number(Site::Rack, 2).id(),
                &marker,
                cluster_secrets.identity.as_ref()
            ));
            let backup =
                BackupStore::folder(folder.join("backups")).list(None, None).await.unwrap().remove(0);
            let open =
                backup.stored.unwrap().open(Some(&passphrase), home.path().into(), &|_| {}).await.unwrap();
            assert_eq!(Some(open.keys.fingerprint()), cluster_secrets.ca_fingerprint);

            *scene.world() = World::default();
            let import = engine.state().plan_state_import(&state, true).await.unwrap();
            assert!(
                import.refusal().is_none() && engine.state().import_state(&import).await.unwrap().is_empty()
            );
            assert_eq!(engine.cluster(&id).await.unwrap().uid, cluster.uid);
        });
    }
}

/// An approval is of a digest, and a plan runs only if its steps are those that its inputs give.
#[test]
fn a_stored_plan_of_each_kind_keeps_its_digest_and_its_steps() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/plans");
    let mut kinds = BTreeSet::new();
    for file in fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        // The API server sorts the keys of what it stores.
        let content: Content = serde_json::from_value(text.parse().unwrap()).unwrap();
        assert_eq!(content.to_json(), text.trim_end(), "{}", path.display());
        assert_eq!(steps::derive(&content.inputs), content.steps, "{}", path.display());
        kinds.insert(content.inputs.kind().to_string());
    }
    assert!(kinds.len() >= 13, "{kinds:?}");
}

#[test]
fn what_a_newer_quorate_stored_is_refused_and_left_alone() {
    let (site, home) = (Site::Lab, home());
    simulate(
        World::new(site, ["control", "control", "control", "compute"]),
        Weather::calm(),
        async |scene| {
            let engine = engine(&scene, home.path());
            carry_out(&engine, EDGE.request(site, Intent::Bootstrap)).await;
            let built = scene.world().clone();
            let newer = |name: &str| json!({"metadata": {"namespace": NAMESPACE, "name": name, "annotations": {FORMAT_ANNOTATION: "2"}}});
            let plan = object::text(&built.management.all(Kind::PLAN).next().unwrap()["metadata"]["name"]);
            let mut roster =
                json!(engine.api.member_record(&ClusterId::new(NAMESPACE, "edge")).await.unwrap().unwrap().0);
            roster["founding"]["witness"] = true.into();
            let amended = json!({"metadata": {"namespace": NAMESPACE, "name": "edge.members"}, "stringData": {"members.json": roster.to_string()}});
            // One that has ended holds nothing up.
            let mut running = newer(&plan);
            running["status"] = json!({"phase": "running"});
            for (kind, object) in [
                (Kind::CLUSTER, newer("edge")),
                (Kind::PLAN, running),
                (Kind::SECRET, newer("edge.keys")),
                (Kind::SECRET, newer("edge.founding")),
                (Kind::SECRET, amended),
            ] {
                *scene.world() = built.clone();
                scene.world().management.put(kind, object);
                let (effects, request) = (
                    scene.weather().effects,
                    Request::named(Intent::Destroy, "edge", PlanOptions::default()),
                );
                let attempt = async {
                    engine.plans().submit(&engine.observer().plan(&request, &|_, _| {}).await?).await
                };
                let refusal = attempt.await.unwrap_err().to_string();
                assert!(refusal.contains("If a newer Quorate wrote it"), "{kind}: {refusal}");
                assert_eq!(scene.weather().effects, effects);
            }
            let name = Kind::PLAN.to_string();
            scene
                .world()
                .management
                .put(Kind::CRD, json!({"metadata": {"name": name, "annotations": {FORMAT_ANNOTATION: "2"}}}));
            assert!(engine.api.installation().await.unwrap_err().to_string().contains("is in format 2"));
        },
    );
}
