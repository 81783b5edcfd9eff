//! `quorate etcd backup` and `backups`, and the flags that every command takes for backups.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::args::ApprovalArgs;
use super::exit::Exit;
use super::names::label;
use super::output::{self, note, say};
use super::running::Shown;
use super::session::Session;
use super::{change, passphrase};
use crate::drivers::backup::{Entry, Location};
use crate::drivers::kube::Scope;
use crate::engine::backups::{BackupSettings, Listing, Stores};
use crate::engine::{Engine, Error, };
use crate::model::backup::{BackupName, Manifest, Occasion};
use crate::model::plan::Intent;
use crate::model::text::{age, count, or_dash, size};
use crate::render::{backup, table};

#[derive(Args)]
pub struct BackupFlags {
    /// Where backups go, and are looked for first: a folder or s3://BUCKET/PREFIX [default: the spec's, then the home]
    #[arg(long, global = true, env = "QUORATE_BACKUPS", value_name = "STORE", hide_env_values = true)]
    backups: Option<String>,
    /// Encrypt and open backups with the passphrase in this file [default: QUORATE_BACKUP_PASSPHRASE]
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    backup_passphrase_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct TakeArgs {
    #[arg(value_parser = label)]
    name: String,
    /// A folder or s3://BUCKET/PREFIX, in place of --backups
    #[arg(long, value_name = "STORE")]
    to: Option<Location>,
    #[command(flatten)]
    approval: ApprovalArgs,
}

#[derive(Args)]
pub struct ListArgs {
    /// Only this cluster's
    #[arg(value_parser = label)]
    name: Option<String>,
    /// Read every byte of each; exits with 1 if one is damaged
    #[arg(long)]
    verify: bool,
    /// Print the QuorateCluster that would be founded from this backup
    #[arg(long, value_name = "BACKUP", conflicts_with_all = ["name", "verify"])]
    spec: Option<BackupName>,
}

impl BackupFlags {
    pub async fn settings(&self) -> Result<BackupSettings> {
        let store = self.backup_settings.as_deref().filter(|text| !text.is_empty()).map(str::parse).transpose();
        let store =
            store.map_err(|why| Error::BadInput(format!("--backups or QUORATE_BACKUPS is wrong: {why}")))?;
        let passphrase = passphrase::of_backups(self.backup_passphrase_file.as_deref()).await?;
        Ok(BackupSettings { store, passphrase })
    }
}

pub async fn take(session: &Session, args: TakeArgs) -> Result<Exit> {
    session.access().writable()?;
    let (mut engine, id) = session.cluster(&args.name).await?;
    // A plan that is only queued is for another engine, with a store of its own.
    let own = engine.backup_settings.store.take().filter(|_| !args.approval.propose);
    engine.backup_settings.store = args.to.or(own);
    let target = Target::named(id, TargetKind::Backup(engine.backup_settings.request()));
    change::change(session, engine, target, Intent::Backup, args.approval).await
}

/// Says where the backup of a finished plan went, whichever engine took it.
pub async fn tell_place(
    session: &Session,
    engine: &Engine,
    shown: &mut Shown,
    since: Timestamp,
) -> Result<()> {
    let cluster = engine.cluster(&shown.plan.content.inputs.subject.cluster).await?;
    match cluster.status.last_backup.filter(|last| last.occasion == Occasion::Asked && last.taken_at >= since)
    {
        Some(last) => {
            session.tell(format!("The backup {} ({}) is in {}", last.name, size(last.bytes), last.place));
            shown.document["backup"] = json!(last);
        }
        None => session.tell(format!("`quorate etcd backups {}` says where it is.", cluster.id.name)),
    }
    Ok(())
}

/// The stores, and the namespace to list. The API is asked only for what the specs name, and may be gone.
async fn stores(session: &Session, cluster: Option<&str>) -> (Stores, Option<String>) {
    let from_api = async {
        let engine = session.engine().await?;
        let scope = session.scope(&engine);
        let clusters = engine.api.clusters(&scope).await?;
        let wanted = clusters.iter().filter(|found| cluster.is_none_or(|name| found.id.name == name));
        let specs: Vec<_> =
            wanted.filter_map(|found| Some((&found.id, &found.status.applied.as_ref()?.spec))).collect();
        let namespace = if let Scope::Namespace(only) = scope { Some(only) } else { None };
        anyhow::Ok((engine.backup_stores(&specs).await, namespace))
    };
    if session.backups.store.is_none() && !session.api_choices().is_empty() {
        match from_api.await {
            Ok(found) => return found,
            Err(error) => note(format!("warning: any store that a spec names is left out: {error:#}")),
        }
    }
    let namespace = session.named_namespace().filter(|_| !session.all_namespaces()).map(str::to_owned);
    (Stores::new(&session.backups, Vec::new(), &session.home), namespace)
}

pub async fn list(session: &Session, args: ListArgs) -> Result<Exit> {
    let (stores, namespace) = stores(session, args.name.as_deref()).await;
    if let Some(name) = &args.spec {
        let cluster = backup::cluster(&stores.named(namespace.as_deref(), name).await?.manifest);
        if session.json() {
            output::json(&cluster)
        } else {
            output::data(serde_saphyr::to_string(&cluster)?)
        }
        return Ok(Exit::Done);
    }
    let Listing { mut entries, troubles } = stores.list(namespace.as_deref(), None).await;
    if let Some(name) = &args.name {
        entries.retain(|entry| match manifest(entry) {
            Some(manifest) => manifest.cluster.name == *name,
            None => entry.name.as_str().starts_with(&format!("{name}-")),
        });
    }
    entries.sort_by_key(|entry| manifest(entry).map(|manifest| manifest.taken_at));
    let mut rows = Vec::new();
    for entry in &entries {
        let fault = match &entry.stored {
            Ok(stored) if args.verify => {
                note(format!("Verifying {}", entry.place));
                let verified = stored.verify(session.backups.passphrase.as_ref(), &|_| {}).await;
                verified.err().map(|fault| fault.to_string())
            }
            other => other.as_ref().err().map(ToString::to_string),
        };
        rows.push(Row { entry, verified: args.verify.then_some(fault.is_none()), fault });
    }

    if session.json() {
        output::json(
            &json!({"backups": rows.iter().map(Row::json).collect::<Vec<_>>(), "warnings": troubles}),
        );
    } else if !rows.is_empty() {
        let header = ["NAME", "CLUSTER", "AGE", "OCCASION", "REVISION", "SIZE", "STATE", "PLACE"];
        table::headed(header, rows.iter().map(Row::cells)).iter().for_each(say);
    } else if troubles.is_empty() {
        note(format!("There are no backups in {}.", stores.describe()));
    }
    let faults: Vec<_> = rows.iter().filter_map(|row| Some((&row.entry.name, row.fault.as_ref()?))).collect();
    faults.iter().for_each(|(name, fault)| note(format!("warning: the backup {name} {fault}")));
    if !troubles.is_empty() {
        return Err(Error::Failed(format!("the list is incomplete: {}", troubles.join("; "))).into());
    }
    if args.verify && !faults.is_empty() {
        return Err(Error::Failed(format!("{} could not be verified", count(faults.len(), "backup"))).into());
    }
    Ok(Exit::Done)
}

fn manifest(entry: &Entry) -> Option<&Manifest> {
    entry.stored.as_ref().ok().map(|stored| &stored.manifest)
}

struct Row<'a> {
    entry: &'a Entry,
    verified: Option<bool>,
    fault: Option<String>,
}

impl Row<'_> {
    fn json(&self) -> Value {
        let mut row =
            manifest(self.entry).map_or_else(|| json!({"name": self.entry.name}), |found| json!(found));
        (row["place"], row["verified"], row["error"]) =
            (json!(self.entry.place), json!(self.verified), json!(self.fault));
        row
    }

    fn cells(&self) -> [String; 8] {
        let found = manifest(self.entry);
        let marks = [
            (self.fault.is_some(), "UNUSABLE"),
            (self.verified == Some(true), "verified"),
            (found.is_some_and(|found| found.encrypted), "encrypted"),
            (found.is_some_and(|found| !found.had_quorum), "no-quorum"),
        ];
        let marks: Vec<&str> = marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
        [
            self.entry.name.to_string(),
            or_dash(found.map(|found| &found.cluster)),
            or_dash(found.map(|found| age(Timestamp::now().duration_since(found.taken_at)))),
            or_dash(found.map(|found| found.occasion)),
            or_dash(found.map(|found| found.revision)),
            or_dash(found.map(|found| size(found.bytes))),
            or_dash((!marks.is_empty()).then(|| marks.join(","))),
            self.entry.place.clone(),
        ]
    }
}
