//! Adds hosts from files to the management API.
//!
//! An import is shown and approved like any plan, but is never queued: it carries BMC passwords.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};

use super::error::on_conflict;
use super::{Engine, Error};
use crate::drivers::files;
use crate::drivers::kube::{Api, ApiError, Kind, Right, Scope};
use crate::interop::inventory::{self, Inventory, Reader};
use crate::interop::metal3::host;
use crate::model::host::{ADDRESS_ANNOTATION, Host, Hosts, SSH_ANNOTATION};
use crate::model::ids::HostId;
use crate::model::text::{count, or_dash};
use crate::planner::import::{Change, Verdict, changes, decide, differs_for_good};
use crate::render::plan::{Lines, Tone};
use crate::render::table::align;
use crate::spec::spec_file;

const PARALLEL_WRITES: usize = 8;

/// How a path is named in messages.
pub fn shown(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// Reads a file, or standard input for `-`. One past `limit` gives `None`, without being read if it can be told.
pub async fn read_input(path: &Path, limit: u64) -> Result<Option<Vec<u8>>, Error> {
    let source = path.to_owned();
    let read = files::blocking(move || {
        let source: Box<dyn Read> = match source.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ if source.metadata()?.len() > limit => return Ok(None),
            _ => Box::new(File::open(source)?),
        };
        let mut bytes = Vec::new();
        source.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= limit))
    });
    read.await
        .map_err(|error| Error::BadInput(format!("{} cannot be read: {error}. Check the path", shown(path))))
}

pub async fn read_spec(path: &Path) -> Result<Vec<u8>, Error> {
    let too_large =
        || Error::BadInput(format!("{} is larger than 1 MiB, so it cannot be a cluster spec", shown(path)));
    read_input(path, spec_file::SIZE_LIMIT).await?.ok_or_else(too_large)
}

pub async fn read_hosts(paths: &[PathBuf]) -> Result<Reader, Error> {
    let mut reader = Reader::default();
    for path in paths {
        let name = shown(path);
        let too_large =
            || Error::BadInput(format!("{name} is larger than 1 GiB, the most that is read. Split it"));
        let bytes = read_input(path, inventory::SIZE_LIMIT).await?.ok_or_else(too_large)?;
        let parse = move || Ok(reader.read(&name, &bytes).map(|()| reader));
        reader = files::blocking(parse).await?.map_err(|error| Error::BadInput(error.to_string()))?;
    }
    Ok(reader)
}

pub struct Import {
    pub inventory: Inventory,
    pub verdicts: Vec<(HostId, Verdict)>,
    /// Of the hosts that are updated.
    pub changes: BTreeMap<HostId, Vec<Change>>,
    pub running: bool,
}

impl Import {
    pub fn having(&self, which: impl Fn(Verdict) -> bool) -> impl Iterator<Item = &HostId> {
        self.verdicts.iter().filter(move |(_, verdict)| which(*verdict)).map(|(id, _)| id)
    }

    pub fn lines(&self, server: &str) -> Lines {
        let mut lines = vec![
            (Tone::Heading, format!("Plan to import {}", count(self.verdicts.len(), "host"))),
            (Tone::Quiet, format!("API {server}")),
        ];
        lines.extend(self.inventory.problems.iter().map(|problem| (Tone::Bad, format!("✗ {problem}"))));
        lines.extend(self.inventory.warnings.iter().map(|warning| (Tone::Warning, format!("! {warning}"))));
        let rows = align(self.verdicts.iter().map(|(id, verdict)| {
            let changes = self.changes.get(id).into_iter().flatten();
            let changes = changes
                .map(|Change { field, from, to }| format!("{field}: {} → {to}", or_dash(from.as_ref())));
            [format!("  {id}"), [vec![verdict.describe().to_owned()], changes.collect()].concat().join("  ")]
        }));
        let tone = |verdict: Verdict| {
            if verdict == Verdict::CreateAndWipe {
                Tone::Bad
            } else if verdict.writes() {
                Tone::Plain
            } else {
                Tone::Quiet
            }
        };
        lines.extend(self.verdicts.iter().map(|(_, verdict)| tone(*verdict)).zip(rows));
        lines.extend(
            self.having(Verdict::writes).next().is_none().then(|| (Tone::Good, "Nothing to do.".to_owned())),
        );
        lines
    }
}

/// Adds hosts to the inventory.
#[derive(Clone, Copy)]
pub struct HostImporter<'a> {
    api: &'a Api,
}

impl Engine {
    pub fn importer(&self) -> HostImporter<'_> {
        HostImporter { api: &self.api }
    }
}

impl HostImporter<'_> {
    /// `running` says that every host runs an OS, whatever its file says.
    pub async fn plan_import(self, mut inventory: Inventory, running: bool) -> Result<Import, Error> {
        let mut existing = Hosts::new();
        for namespace in inventory.hosts.keys().map(|id| &id.namespace).collect::<BTreeSet<_>>() {
            existing.extend(self.api.hosts(&Scope::Namespace(namespace.clone())).await?);
        }
        let (mut verdicts, mut changed) = (Vec::new(), BTreeMap::new());
        for (id, listed) in &inventory.hosts {
            let (wanted, existing) =
                (host::parse(&listed.to_import(running)), existing.get(id).map(AsRef::as_ref));
            if existing.is_some_and(|existing| differs_for_good(&wanted, existing)) {
                inventory.warnings.push(format!(
                    "{id} keeps its BMC and whether it is running: an import never changes those. Use kubectl"
                ));
            }
            let verdict = decide(&wanted, existing);
            if let Some(existing) = existing.filter(|_| verdict == Verdict::Update) {
                changed.insert(id.clone(), changes(&wanted, existing));
                if let Some(cluster) = existing.cluster() {
                    inventory.warnings.push(format!(
                        "{id} is claimed by {cluster}, and an import changes nothing on a host. `quorate status {cluster}` says where the two then differ"
                    ));
                }
            }
            verdicts.push((id.clone(), verdict));
        }
        Ok(Import { verdicts, changes: changed, inventory, running })
    }

    /// Gives the hosts that could not be written, with the cause. They do not stop the others.
    pub async fn import(self, import: &Import) -> Result<Vec<(HostId, Error)>, Error> {
        let rights = [
            Right("create", Kind::HOST, ""),
            Right("patch", Kind::HOST, ""),
            Right("create", Kind::SECRET, ""),
        ];
        for namespace in import.having(Verdict::writes).map(|id| &id.namespace).collect::<BTreeSet<_>>() {
            self.api.require(namespace, &rights).await?;
        }
        let writes =
            import.verdicts.iter().filter(|(_, verdict)| verdict.writes()).map(|(id, verdict)| async move {
                self.import_host(import, id, *verdict).await.err().map(|error| (id.clone(), error))
            });
        Ok(stream::iter(writes.collect::<Vec<_>>())
            .buffered(PARALLEL_WRITES)
            .filter_map(std::future::ready)
            .collect()
            .await)
    }

    async fn import_host(self, import: &Import, id: &HostId, verdict: Verdict) -> Result<(), Error> {
        let Some(object) = import.inventory.hosts.get(id).map(|listed| listed.to_import(import.running))
        else {
            return Ok(());
        };
        if verdict != Verdict::Update {
            // Secrets first, so that Metal3 never sees a host without them. None that exists is overwritten.
            for secret in import.inventory.secrets_for(&object) {
                self.api.create_if_absent(Kind::SECRET, &id.namespace, secret).await?;
            }
            return Ok(self.api.create(Kind::HOST, &id.namespace, object).await.map(drop)?);
        }
        let only = |part: &str, keep: &dyn Fn(&str) -> bool| -> Map<String, Value> {
            let all = object["metadata"][part].as_object().into_iter().flatten();
            all.filter(|(key, _)| keep(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let annotations = only("annotations", &|key| [ADDRESS_ANNOTATION, SSH_ANNOTATION].contains(&key));
        let patch = json!({"metadata": {"labels": only("labels", &Host::is_inventory_label), "annotations": annotations}});
        on_conflict(|| async {
            let stored = self
                .api
                .get(Kind::HOST, &id.namespace, &id.name)
                .await?
                .ok_or_else(|| ApiError::Gone(id.to_string()))?;
            if decide(&host::parse(&object), Some(&host::parse(&stored))) == Verdict::Update {
                self.api.patch(Kind::HOST, &stored, patch.clone()).await?;
            }
            Ok(())
        })
        .await
    }
}
