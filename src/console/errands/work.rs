//! Does an errand in the background.

use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::mpsc;

use super::{Errand, NOT_EMBEDDED, Outcome, Transfer, cluster_commands, components};
use crate::console::actions::NO_API;
use crate::console::dialog::Proposal;
use crate::console::update::Msg;
use crate::console::worker::Worker;
use crate::drivers::artifacts::{Progress, Sources, describe_progress};
use crate::drivers::files;
use crate::engine::state::{LockedState, new_file};
use crate::engine::{Engine, Error};
use crate::lab::team;
use crate::render::plan::{Lines, Tone};

/// Nobody listens once the console has closed, and that is no error.
pub async fn run(
    ticket: u64,
    errand: Errand,
    sources: Sources,
    worker: Option<Worker>,
    inbox: mpsc::Sender<Msg>,
) {
    let progress =
        |what: &str, bytes| drop(inbox.try_send(Msg::Waiting(ticket, describe_progress(what, bytes))));
    let outcome = perform(ticket, errand, &sources, worker.as_ref(), &progress).await;
    let _ = inbox.send(Msg::ErrandEnded(ticket, outcome.map_err(|error| error.to_string()))).await;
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
    errand: Errand,
    sources: &Sources,
    worker: Option<&Worker>,
    progress: Progress<'_>,
) -> Result<Outcome, Error> {
    let engine = || worker.map(|worker| &worker.engine).ok_or_else(|| Error::Refused(NO_API.into()));
    match errand {
        Errand::Bundle(request) => {
            let bundle = request.write(sources, progress).await?;
            let done = vec![(Tone::Good, format!("Wrote {}.", request.file.display()))];
            let warnings = bundle.warnings.iter().flat_map(|warning| warning.lines());
            let mut lines: Lines = warnings.map(|line| (Tone::Warning, line.to_owned())).collect();
            lines.extend(request.advice(&bundle).map(|line| (Tone::Plain, line)));
            lines.extend(bundle.sums.lines().map(|line| (Tone::Quiet, line.to_owned())));
            Ok(Outcome::Report("Bundle", done, lines))
        }
        Errand::Components(errand) => {
            components::perform(*errand, ticket, worker.ok_or_else(|| Error::Refused(NO_API.into()))?).await
        }
        Errand::EtcdMaintenance(cluster, errand) => {
            Box::pin(cluster_commands::perform(
                errand,
                cluster,
                ticket,
                worker.ok_or_else(|| Error::Refused(NO_API.into()))?,
            ))
            .await
        }
        Errand::ListAccess => {
            let lines = match engine()?.api.grants().await?.as_slice() {
                [] => {
                    vec!["Only this machine has access. Add someone with :access add USER --role ROLE".into()]
                }
                grants => team::listing(grants),
            };
            Ok(reading("Access", lines.into_iter().map(|line| (Tone::Plain, line)).collect()))
        }
        Errand::AddAccess { user, role, scope, file } => {
            let embedded = worker.and_then(|worker| worker.embedded.as_ref());
            let embedded = embedded.ok_or_else(|| Error::Refused(NOT_EMBEDDED.into()))?;
            let path = new_file(&file, "--to FILE")?;
            let added = team::add(embedded, &engine()?.api, user, role, scope).await?;
            save(&path, added.kubeconfig).await.map_err(|error| {
                Error::Failed(format!("the role was given, but its kubeconfig was not saved: {error}. Add the user again, with another --to FILE"))
            })?;
            Ok(report("Access", &format!("{}\nIt is in {}", added.summary, path.display()), added.warning))
        }
        Errand::RemoveAccess(user) => {
            let removed = team::remove(&engine()?.api, &user).await?;
            Ok(report("Access", &removed.summary, removed.warning))
        }
        Errand::Transfer(wanted, passphrase) => transfer(engine()?, wanted, passphrase).await,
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
