//! Does a typed command in the background.

use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::mpsc;

use super::worker::Worker;
use crate::console::commands::{
    ClusterRequest, NO_API, NOT_EMBEDDED, Request, SetRequest, Transfer, import_path,
};
use crate::console::message::{Msg, Outcome, Proposal};
use crate::drivers::artifacts::{Progress, Sources, describe_progress};
use crate::drivers::files;
use crate::drivers::pki::Person;
use crate::engine::import::{read_spec, shown};
use crate::engine::state::{LockedState, new_file};
use crate::engine::{Engine, Error, Target, TargetKind};
use crate::lab::team;
use crate::model::ids::ClusterId;
use crate::model::plan::Intent;
use crate::model::text::age;
use crate::render::plan::{Lines, Tone};
use crate::render::{certificates, components, findings};
use crate::spec::spec_file;

/// Nobody listens once the console has closed, and that is no error.
pub async fn run(
    ticket: u64,
    request: Request,
    sources: Sources,
    worker: Option<Worker>,
    inbox: mpsc::Sender<Msg>,
) {
    let progress =
        |what: &str, bytes| drop(inbox.try_send(Msg::Waiting(ticket, describe_progress(what, bytes))));
    let outcome = perform(ticket, request, &sources, worker.as_ref(), &progress).await;
    let _ = inbox.send(Msg::Ended(ticket, outcome.map_err(|error| error.to_string()))).await;
}

pub fn report(title: &'static str, done: &str, warnings: impl IntoIterator<Item = String>) -> Outcome {
    let warnings = warnings.into_iter().map(|warning| (Tone::Warning, format!("! {warning}")));
    let done = done.lines().map(|line| (Tone::Good, line.to_owned())).chain(warnings);
    Outcome::Report(title, done.collect(), Vec::new())
}

pub fn reading(title: &'static str, lines: Lines) -> Outcome {
    Outcome::Report(title, Vec::new(), lines)
}

async fn perform(
    ticket: u64,
    request: Request,
    sources: &Sources,
    worker: Option<&Worker>,
    progress: Progress<'_>,
) -> Result<Outcome, Error> {
    let engine = || worker.map(|worker| &worker.engine).ok_or_else(|| Error::Refused(NO_API.into()));
    match request {
        Request::Bundle(request) => {
            let bundle = request.write(sources, progress).await?;
            let done = vec![(Tone::Good, format!("Wrote {}.", request.file.display()))];
            let warnings = bundle.warnings.iter().flat_map(|warning| warning.lines());
            let mut lines: Lines = warnings.map(|line| (Tone::Warning, line.to_owned())).collect();
            lines.extend(request.advice(&bundle).map(|line| (Tone::Plain, line)));
            lines.extend(bundle.sums.lines().map(|line| (Tone::Quiet, line.to_owned())));
            Ok(Outcome::Report("Bundle", done, lines))
        }
        Request::Components(request) => {
            on_set(*request, ticket, worker.ok_or_else(|| Error::Refused(NO_API.into()))?).await
        }
        Request::Cluster(cluster, request) => {
            Box::pin(on_cluster(
                request,
                cluster,
                ticket,
                worker.ok_or_else(|| Error::Refused(NO_API.into()))?,
            ))
            .await
        }
        Request::ListAccess => {
            let lines = match engine()?.api.grants().await?.as_slice() {
                [] => {
                    vec!["Only this machine has access. Add someone with :access add USER --role ROLE".into()]
                }
                grants => team::listing(grants),
            };
            Ok(reading("Access", lines.into_iter().map(|line| (Tone::Plain, line)).collect()))
        }
        Request::AddAccess { user, role, scope, file } => {
            let embedded = worker.and_then(|worker| worker.embedded.as_ref());
            let embedded = embedded.ok_or_else(|| Error::Refused(NOT_EMBEDDED.into()))?;
            let path = new_file(&file, "--to FILE")?;
            let added = team::add(embedded, &engine()?.api, user, role, scope).await?;
            save(&path, added.kubeconfig).await.map_err(|error| {
                Error::Failed(format!("the role was given, but its kubeconfig was not saved: {error}. Add the user again, with another --to FILE"))
            })?;
            Ok(report("Access", &format!("{}\nIt is in {}", added.summary, path.display()), added.warning))
        }
        Request::RemoveAccess(user) => {
            let removed = team::remove(&engine()?.api, &user).await?;
            Ok(report("Access", &removed.summary, removed.warning))
        }
        Request::Transfer(wanted, passphrase) => transfer(engine()?, wanted, passphrase).await,
    }
}

pub async fn save(path: &Path, kubeconfig: SecretString) -> std::io::Result<()> {
    let path = path.to_owned();
    files::blocking(move || files::write_new(&path, kubeconfig.expose_secret().as_bytes())).await
}

async fn transfer(
    engine: &Engine,
    wanted: Transfer,
    passphrase: Option<SecretString>,
) -> Result<Outcome, Error> {
    match &wanted {
        Transfer::Export { file, scope } => {
            let path = new_file(file, "An export")?;
            let Some(passphrase) = passphrase else { return Ok(Outcome::NeedsPassphrase(wanted)) };
            let exported = engine.export_to(path.clone(), scope, passphrase).await?;
            Ok(report("Export", &exported.summary(&path), exported.warnings))
        }
        Transfer::Import { file, running } => {
            let locked = LockedState::read(file).await?;
            let Some(passphrase) = passphrase else { return Ok(Outcome::NeedsPassphrase(wanted)) };
            let state = locked.open(passphrase).await?;
            Ok(Outcome::Proposal(
                Proposal::State(Box::new(engine.plan_state_import(&state, *running).await?)).into(),
            ))
        }
    }
}

pub async fn on_cluster(
    request: ClusterRequest,
    id: ClusterId,
    ticket: u64,
    worker: &Worker,
) -> Result<Outcome, Error> {
    let engine = &worker.engine;
    let (target, intent) = match request {
        ClusterRequest::Upgrade { versions, waive_backup, relax_spread } => {
            let mut target = engine.upgrade_target(&id, versions).await?;
            target.options.waive_backup = waive_backup;
            target.options.relax_spread = relax_spread;
            (target, Intent::Apply)
        }
        ClusterRequest::Renew(request) => {
            let mut target = Target::named(id, TargetKind::Cluster);
            target.options.valid_for = request.valid_for;
            (target, Intent::Renew)
        }
        ClusterRequest::Certs => {
            let cert_report = engine.certificates(&engine.cluster(&id).await?).await?;
            let read = format!(
                "As of {}. :renew plans to issue them anew.",
                cert_report.taken_at.strftime("%H:%M:%S UTC")
            );
            return Ok(reading(
                "Certificates",
                [vec![(Tone::Quiet, read)], certificates::brief(&cert_report)].concat(),
            ));
        }
        ClusterRequest::Doctor { bundle } => {
            let bundle = bundle.map(|file| new_file(&import_path(&file), "--bundle")).transpose()?;
            let diagnosis = engine.doctor(engine.cluster(&id).await?).await?;
            let mut lines = Vec::new();
            if let Some(file) = bundle {
                let gaps = engine.save_bundle(&diagnosis, file.clone()).await?;
                lines.push((Tone::Good, format!("Saved {}.", file.display())));
                lines.extend(gaps.into_iter().map(|gap| (Tone::Warning, format!("! {gap}"))));
            }
            return Ok(Outcome::Report("Doctor", lines, findings::lines(&diagnosis.findings)));
        }
        ClusterRequest::Kubeconfig { file, person } => {
            let (path, person) = (new_file(&import_path(&file), "A kubeconfig")?, Person::from(person));
            save(&path, engine.kubeconfig(&engine.cluster(&id).await?, &person).await?).await?;
            let life = age(person.life.try_into().unwrap_or_default());
            return Ok(report(
                "Kubeconfig",
                &format!("{} is for {}, and lasts {life}.", path.display(), person.user),
                None,
            ));
        }
    };
    Ok(Outcome::Proposal(Box::new(worker.plan(ticket, &target, intent).await?)))
}

pub async fn on_set(request: SetRequest, ticket: u64, worker: &Worker) -> Result<Outcome, Error> {
    let engine = &worker.engine;
    let (target, intent) = match request {
        SetRequest::Show(target) => {
            let mut lines = Vec::new();
            if let Some(target) = &target {
                let survey = engine.components(target).await?;
                lines.push((Tone::Quiet, format!("In {}", survey.work.site)));
                lines.extend(components::report(
                    &survey.work,
                    &components::standings(&survey.work, &survey.troubles),
                ));
                lines.extend(survey.warnings.iter().map(|warning| (Tone::Warning, format!("! {warning}"))));
            }
            let sets = engine.api.sets(&worker.scope).await;
            let sets = sets.map_or_else(
                |error| vec![format!("The sets are unknown: {error}")],
                |sets| {
                    if sets.is_empty() && target.is_some() { Vec::new() } else { components::set_rows(&sets) }
                },
            );
            let gap = (target.is_some() && !sets.is_empty()).then(String::new);
            lines.extend(gap.into_iter().chain(sets).map(|line| (Tone::Plain, line)));
            return Ok(reading("Components", lines));
        }
        SetRequest::Kubeconfig(id, file) => {
            let path = new_file(&file, "A kubeconfig")?;
            let (kubeconfig, advice) = engine.karmada_kubeconfig(&id).await?;
            save(&path, kubeconfig).await?;
            return Ok(report(
                "Karmada",
                &format!("Its admin's kubeconfig is in {}", path.display()),
                advice,
            ));
        }
        SetRequest::Plan(target, intent) => (target, intent),
        SetRequest::PlanFile { file, namespace, site, crds } => {
            let parsed = spec_file::parse(&shown(&file), &read_spec(&file).await?);
            let mut parsed = parsed.map_err(|error| Error::BadInput(error.to_string()))?;
            match &mut parsed.written.set {
                Some(set) => set.target = site.or(engine.local_sources.site()).or(set.target.take()),
                None if site.is_some() || crds.is_some() => {
                    return Err(Error::BadInput(
                        "those flags are for a QuorateComponents or a Karmada".into(),
                    ));
                }
                None => {}
            }
            let mut target = Target::written(
                ClusterId::new(parsed.namespace.unwrap_or(namespace), parsed.name),
                parsed.written,
            );
            engine.bring(&mut target, &file, crds.as_deref()).await?;
            (target, Intent::Apply)
        }
    };
    Ok(Outcome::Proposal(Box::new(worker.plan(ticket, &target, intent).await?)))
}
