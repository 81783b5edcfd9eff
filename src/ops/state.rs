//! `quorate state export` and `import`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::exit::Exit;
use super::output::{self, ask, note};
use super::passphrase;
use super::session::Session;
use crate::drivers::kube::Scope;
use crate::engine::Error;
use crate::engine::state::{LockedState, StateImport, new_file};
use crate::model::text::list;
use crate::planner::state_import::ImportOutcome;

#[derive(Subcommand)]
pub enum StateCommand {
    /// Write the hosts, clusters, keys and history of every namespace, or of -n, to an encrypted file
    Export(FileArgs),
    /// Put an export into the management API, replacing nothing
    Import(ImportArgs),
}

#[derive(Args)]
pub struct FileArgs {
    file: PathBuf,
    /// A file that holds the passphrase [default: QUORATE_PASSPHRASE, then ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct ImportArgs {
    #[command(flatten)]
    source: FileArgs,
    /// Take every host as running an OS that must be kept, whatever the export says
    #[arg(long)]
    running: bool,
    /// Accept that Metal3 will clear the partition tables of the free hosts of this namespace, or of the host of this name
    #[arg(long, value_name = "NAME")]
    confirm: Vec<String>,
    /// Give your approval without being asked
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(session: &Session, command: StateCommand) -> Result<Exit> {
    session.access().writable()?;
    match command {
        StateCommand::Export(args) => export(session, &args).await,
        StateCommand::Import(args) => import(session, &args).await,
    }
}

async fn export(session: &Session, args: &FileArgs) -> Result<Exit> {
    let path = new_file(&args.file, "An export")?;
    let engine = session.engine().await?;
    engine.api.access().writable()?;
    let passphrase = passphrase::new(args.passphrase_file.as_deref()).await?;
    let scope =
        session.named_namespace().map_or(Scope::All, |namespace| Scope::Namespace(namespace.to_owned()));
    let exported = engine.export_to(path, &scope, passphrase).await?;
    exported.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    session.tell(exported.summary(&args.file));
    if session.json() {
        let [hosts, clusters, secrets, plans] = exported.counts;
        output::json(&json!({
            "file": args.file.display().to_string(), "hosts": hosts, "clusters": clusters, "secrets": secrets, "plans": plans, "warnings": exported.warnings,
        }));
    }
    Ok(Exit::Done)
}

async fn import(session: &Session, args: &ImportArgs) -> Result<Exit> {
    if session.named_namespace().is_some() {
        let why = "an import keeps every object in its namespace, which the hosts' disks record. Drop -n";
        return Err(Error::BadInput(why.into()).into());
    }
    let locked = LockedState::read(&args.source.file).await?;
    let state = locked.open(passphrase::existing(args.source.passphrase_file.as_deref()).await?).await?;
    let engine = session.engine().await?;
    let import = engine.plan_state_import(&state, args.running).await?;
    import.lines(&engine.api.server).iter().for_each(|(_, line)| session.tell(line));

    let result = async {
        approve(&import, args).await?;
        anyhow::Ok(engine.import_state(&import).await?)
    };
    let result = result.await;
    if session.json() {
        let objects = import.items.iter().map(|item| {
            let failure = result.iter().flatten().find(|(failed, _)| std::ptr::eq(*failed, item));
            json!({"kind": item.kind.kind, "name": item.id(), "action": item.fate, "error": failure.map(|(_, error)| error.to_string())})
        });
        let applied = result.as_ref().is_ok_and(Vec::is_empty);
        output::json(
            &json!({"objects": objects.collect::<Vec<_>>(), "applied": applied, "warnings": import.warnings}),
        );
    }
    let failures = result?;
    for (item, error) in &failures {
        note(format!("error: {} {} was not imported: {error}", item.kind.kind, item.id()));
    }
    if !failures.is_empty() {
        return Err(Error::Failed(
            "the import is not complete. Put that right, and import the file again".into(),
        )
        .into());
    }
    if import.writes().next().is_some() {
        session.tell(format!(
            "Imported into namespace {}. See `quorate status -A`, and run no more plans from the old API.",
            import.namespaces()
        ));
    }
    Ok(Exit::Done)
}

async fn approve(import: &StateImport, args: &ImportArgs) -> Result<()> {
    if let Some(why) = import.refusal() {
        return Err(Error::Refused(why).into());
    }
    let confirmed = |name| args.confirm.contains(name);
    let unconfirmed: Vec<_> = import
        .with(ImportOutcome::CreateAndWipe)
        .filter(|item| !confirmed(&item.namespace) && !confirmed(&item.name))
        .collect();
    if !unconfirmed.is_empty() {
        let flags =
            BTreeSet::from_iter(unconfirmed.iter().map(|item| format!("--confirm {}", item.namespace)));
        return Err(Error::Refused(format!(
            "this destroys the data on {}, so nothing was changed. Pass {} to accept that, or --running if they run an OS to keep",
            list(unconfirmed.iter().map(|item| &item.name)),
            Vec::from_iter(flags).join(" ")
        ))
        .into());
    }
    ask(args.yes || import.writes().next().is_none(), "Import this state?", "Pass --yes to approve").await
}
