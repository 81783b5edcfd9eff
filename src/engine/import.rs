//! Adds hosts from files to the management API.
//!
//! An import is shown and approved like any plan, but is never queued: it carries BMC passwords.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::{Map, Value, json};

use super::input::read_at_most;
pub use super::input::{read_input, read_spec, shown};
use super::{Engine, Error, Result, lock, on_conflict, parallel};
use crate::drivers::files;
use crate::drivers::kube::{Api, ApiError, Kind, Right, Scope};
use crate::interop::inventory::{self, Inventory, Reader};
use crate::interop::metal3::{host, power, secret};
use crate::model::host::hardware::Hardware;
use crate::model::host::{ADDRESS_ANNOTATION, Host, Hosts, SSH_ANNOTATION};
use crate::model::ids::{Digest, HostId};
use crate::model::text::{count, or_dash};
use crate::parse::object::{name_of, namespace_and_name};
use crate::planner::import::{Change, Verdict, changes, decide, differs_for_good, self_signed_change};
use crate::planner::power::Switchable;
use crate::render::plan::{Lines, Tone};
use crate::render::table::align;

const PARALLEL_WRITES: usize = 8;
const RIGHTS: [Right; 3] =
    [Right("create", Kind::HOST, ""), Right("patch", Kind::HOST, ""), Right("create", Kind::SECRET, "")];

pub async fn read_hosts(paths: &[PathBuf]) -> Result<Reader> {
    let mut reader = Reader::default();
    for path in paths {
        let name = shown(path);
        let bytes =
            read_at_most(path, inventory::SIZE_LIMIT, "1 GiB, the most that is read. Split it").await?;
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
    /// Why each refused host is.
    pub refusals: BTreeMap<HostId, String>,
    pub running: bool,
}

impl Import {
    pub fn having(&self, which: impl Fn(Verdict) -> bool) -> impl Iterator<Item = &HostId> {
        self.verdicts.iter().filter(move |(_, verdict)| which(*verdict)).map(|(id, _)| id)
    }

    pub fn lines(&self, server: &str) -> Lines {
        let heading = format!("Plan to import {}", count(self.verdicts.len(), "host"));
        let mut lines = vec![(Tone::Heading, heading), (Tone::Quiet, format!("API {server}"))];
        lines.extend(self.inventory.problems.iter().map(|problem| (Tone::Bad, format!("✗ {problem}"))));
        lines.extend(self.inventory.warnings.iter().map(|warning| (Tone::Warning, format!("! {warning}"))));
        let rows = align(self.verdicts.iter().map(|(id, verdict)| {
            let changes = self.changes.get(id).into_iter().flatten();
            let changes = changes
                .map(|Change { field, from, to }| format!("{field}: {} → {to}", or_dash(from.as_ref())));
            let why = self.refusals.get(id).map(|why| format!(": {why}")).unwrap_or_default();
            [
                format!("  {id}"),
                [vec![verdict.describe().to_owned() + &why], changes.collect()].concat().join("  "),
            ]
        }));
        let tone = |verdict: Verdict| match verdict {
            Verdict::CreateAndWipe | Verdict::Refused => Tone::Bad,
            _ if verdict.writes() => Tone::Plain,
            _ => Tone::Quiet,
        };
        lines.extend(self.verdicts.iter().map(|(_, verdict)| tone(*verdict)).zip(rows));
        if self.having(Verdict::writes).next().is_none() && self.refusals.is_empty() {
            lines.push((Tone::Good, "Nothing to do.".to_owned()));
        }
        lines
    }
}

/// What the dry run of one host found.
#[derive(Default)]
struct Trial {
    refusal: Option<String>,
    warnings: Vec<String>,
}

/// Adds hosts to the inventory, and what is learnt of them later.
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
    pub async fn plan_import(self, mut inventory: Inventory, running: bool) -> Result<Import> {
        let mut existing = Hosts::new();
        for namespace in inventory.hosts.keys().map(|id| &id.namespace).collect::<BTreeSet<_>>() {
            existing.extend(self.api.hosts(&Scope::Namespace(namespace.clone())).await?);
        }
        let (mut verdicts, mut changed) = (Vec::new(), BTreeMap::new());
        for (id, listed) in &inventory.hosts {
            let wanted = host::parse(&listed.to_import(running));
            let existing = existing.get(id).map(AsRef::as_ref);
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
        let mut import = Import { verdicts, changes: changed, refusals: BTreeMap::new(), inventory, running };
        match self.require_rights(&import).await {
            Ok(()) => self.try_out(&mut import, &existing).await?,
            Err(ApiError::Forbidden(_) | ApiError::ReadOnly(_)) => {
                let warning =
                    "the API may still refuse these hosts: a dry run takes the right to import them";
                import.inventory.warnings.push(warning.into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(import)
    }

    async fn require_rights(self, import: &Import) -> Result<(), ApiError> {
        for namespace in import.having(Verdict::writes).map(|id| &id.namespace).collect::<BTreeSet<_>>() {
            self.api.require(namespace, &RIGHTS).await?;
        }
        Ok(())
    }

    /// Sends every write as a dry run, so that the plan promises nothing that a webhook would refuse.
    async fn try_out(self, import: &mut Import, existing: &Hosts) -> Result<()> {
        let trials = import.verdicts.iter().map(|(id, verdict)| {
            let (import, existing) = (&*import, existing.get(id).map(AsRef::as_ref));
            async move {
                match self.try_host(import, id, *verdict, existing).await {
                    Err(error) if error.is_refusal() => {
                        Ok(Trial { refusal: Some(error.to_string()), warnings: Vec::new() })
                    }
                    other => other,
                }
            }
        });
        let trials = parallel::try_all(PARALLEL_WRITES, trials).await?;
        for ((id, verdict), Trial { refusal, warnings }) in import.verdicts.iter_mut().zip(trials) {
            import.inventory.warnings.extend(warnings);
            if let Some(why) = refusal {
                *verdict = Verdict::Refused;
                import.changes.remove(id);
                import.refusals.insert(id.clone(), why);
            }
        }
        Ok(())
    }

    async fn try_host(
        self,
        import: &Import,
        id: &HostId,
        verdict: Verdict,
        existing: Option<&Host>,
    ) -> Result<Trial, ApiError> {
        let (mut trial, namespace) = (Trial::default(), &id.namespace);
        let Some(listed) = import.inventory.hosts.get(id).filter(|_| verdict != Verdict::LeftAlone) else {
            return Ok(trial);
        };
        let object = listed.to_import(import.running);
        for listed in import.inventory.secrets_for(&object) {
            let name = name_of(&listed);
            match self.api.get(Kind::SECRET, namespace, &name).await {
                Ok(None) if existing.is_none() => match self.api.try_create(Kind::SECRET, namespace, listed).await {
                    Err(ApiError::Exists(_)) => {}
                    other => other?,
                },
                Ok(Some(stored)) if !secret::agrees(&stored, &listed) && existing.is_none() => {
                    trial.refusal = Some(format!(
                        "its Secret {name} exists with other contents than the file's, and an import overwrites no Secret. If nothing uses it, run `kubectl delete secret {name} -n {namespace}`. To keep it, name it in the file without its contents"
                    ));
                }
                Ok(Some(stored)) if !secret::agrees(&stored, &listed) => trial.warnings.push(format!(
                    "{id} keeps its Secret {name}, which differs from the file's: an import overwrites no Secret. Change it with kubectl"
                )),
                Ok(_) => {}
                Err(ApiError::Forbidden(_)) => {
                    trial.warnings.push(format!("you may not read the Secret {name} of {id}. If it exists, it is kept as it is"));
                }
                Err(error) => return Err(error),
            }
        }
        match existing {
            None => self.api.try_create(Kind::HOST, namespace, object).await?,
            Some(existing) if verdict == Verdict::Update => {
                self.api.try_patch(Kind::HOST, &object, &update_patch(&object, existing)).await?;
                if existing.managed
                    && self_signed_change(&host::parse(&object), existing).is_some()
                    && let Some(login) = self.bmc_secret(existing).await?
                {
                    self.api.try_patch(Kind::SECRET, &login, &secret::touch_patch(&object)).await?;
                }
            }
            Some(_) => {}
        }
        Ok(trial)
    }

    /// Gives the hosts that could not be written, with the cause. They do not stop the others.
    pub async fn import(self, import: &Import) -> Result<Vec<(HostId, Error)>> {
        self.require_rights(import).await?;
        let created = &Mutex::default();
        let writes = import.verdicts.iter().filter(|(_, verdict)| verdict.writes());
        let writes = writes.map(|(id, verdict)| async move {
            self.import_host(import, id, *verdict, created).await.err().map(|error| (id.clone(), error))
        });
        let mut failures = Vec::from_iter(parallel::all(PARALLEL_WRITES, writes).await.into_iter().flatten());
        let created = std::mem::take(&mut *lock(created));
        self.delete_unused(import, created, &mut failures).await;
        Ok(failures)
    }

    /// Deletes the Secrets that were `created` only for hosts that the API then refused. A host whose write failed in
    /// any other way may exist, and keeps its Secrets.
    async fn delete_unused(self, import: &Import, created: Vec<Value>, failures: &mut [(HostId, Error)]) {
        let is_refusal = |error: &Error| matches!(error, Error::Api(error) if error.is_refusal());
        let refused = BTreeSet::from_iter(
            failures.iter().filter(|(_, error)| is_refusal(error)).map(|(id, _)| id.clone()),
        );
        if refused.is_empty() {
            return;
        }
        let named_by = |id: &HostId| {
            let object = import.inventory.hosts.get(id).map(|listed| listed.to_import(import.running));
            let secrets = import.inventory.secrets_for(&object.unwrap_or_default());
            Vec::from_iter(secrets.iter().map(|secret| (id.namespace.clone(), name_of(secret))))
        };
        let others = import.having(|verdict| verdict != Verdict::Refused).filter(|id| !refused.contains(id));
        let needed = BTreeSet::from_iter(others.flat_map(named_by));
        for secret in created {
            let key = namespace_and_name(&secret);
            if !needed.contains(&key)
                && let Err(cause) = self.api.delete(Kind::SECRET, &secret).await
                && let Some((_, error)) = failures.iter_mut().find(|(id, _)| named_by(id).contains(&key))
            {
                *error =
                    Error::Failed(format!("{error}. Its Secret {} could not be deleted: {cause}", key.1));
            }
        }
    }

    /// Pins the certificate that was `shown` by the BMC of the host as it was `seen`.
    pub async fn pin_bmc(self, seen: &Switchable, shown: Digest) -> Result<()> {
        let id = &seen.host.id;
        on_conflict(|| async {
            let stored = self.api.get(Kind::HOST, &id.namespace, &id.name).await?;
            let stored = stored.ok_or_else(|| ApiError::Gone(id.to_string()))?;
            let now = host::parse(&stored);
            if (&now.uid, &now.bmc) != (&seen.host.uid, &seen.host.bmc) {
                return Err(Error::Stale(format!("{} was recreated, or has another BMC now", id.name)));
            }
            Ok(self.api.patch(Kind::HOST, &stored, power::pin_patch(shown)).await.map(drop)?)
        })
        .await
    }

    /// Keeps what hosts have reported of their hardware. Gives those that could not be written, with the cause.
    pub async fn keep_hardware(self, reports: &[(&Host, &Hardware)]) -> Vec<(HostId, Error)> {
        let writes = reports.iter().map(|&(seen, reported)| async move {
            let (namespace, name) = (&seen.id.namespace, &seen.id.name);
            let write = on_conflict(|| async {
                let stored = self.api.get(Kind::HOST, namespace, name).await?;
                let stored = stored.ok_or_else(|| ApiError::Gone(seen.id.to_string()))?;
                let now = host::parse(&stored);
                if now.uid != seen.uid {
                    return Err(Error::Stale(format!("{name} was recreated since it was asked")));
                }
                if let Some(patch) = host::hardware_patch(&now, reported) {
                    self.api.patch(Kind::HOST, &stored, patch).await?;
                }
                Ok(())
            });
            write.await.err().map(|error| (seen.id.clone(), error))
        });
        parallel::all(PARALLEL_WRITES, writes).await.into_iter().flatten().collect()
    }

    /// Adds the metadata of each Secret that it makes to `created`.
    async fn import_host(
        self,
        import: &Import,
        id: &HostId,
        verdict: Verdict,
        created: &Mutex<Vec<Value>>,
    ) -> Result<()> {
        let Some(listed) = import.inventory.hosts.get(id) else { return Ok(()) };
        let object = listed.to_import(import.running);
        if verdict != Verdict::Update {
            // Secrets first, so that Metal3 never sees a host without them. None that exists is overwritten.
            for secret in import.inventory.secrets_for(&object) {
                let made = self.api.create_if_absent(Kind::SECRET, &id.namespace, secret).await?;
                lock(created).extend(made.map(|secret| json!({"metadata": secret["metadata"]})));
            }
            return Ok(self.api.create(Kind::HOST, &id.namespace, object).await.map(drop)?);
        }
        let wanted = host::parse(&object);
        let with_other_trust = on_conflict(|| async {
            let stored = self.api.get(Kind::HOST, &id.namespace, &id.name).await?;
            let stored = stored.ok_or_else(|| ApiError::Gone(id.to_string()))?;
            let existing = host::parse(&stored);
            if decide(&wanted, Some(&existing)) != Verdict::Update {
                return Ok(None);
            }
            let updated = self.api.patch(Kind::HOST, &stored, update_patch(&object, &existing)).await?;
            Ok(self_signed_change(&wanted, &existing).filter(|_| existing.managed).and(Some(updated)))
        });
        match with_other_trust.await? {
            Some(updated) => self.touch_bmc_secret(&updated).await,
            None => Ok(()),
        }
    }

    async fn bmc_secret(self, host: &Host) -> Result<Option<Value>, ApiError> {
        let [_, Some(login)] = secret::named_by(host) else { return Ok(None) };
        self.api.get(Kind::SECRET, &login.namespace, &login.name).await
    }

    /// Has Metal3 register the host's BMC again. Another import would find nothing to do, so a failure names the rest.
    async fn touch_bmc_secret(self, host: &Value) -> Result<()> {
        let touched = on_conflict(|| async {
            if let Some(stored) = self.bmc_secret(&host::parse(host)).await? {
                self.api.patch(Kind::SECRET, &stored, secret::touch_patch(host)).await?;
            }
            Ok(())
        });
        touched.await.map_err(|error| {
            let touch = secret::touch_command(host);
            Error::Failed(format!(
                "{error}. The host is updated, but Metal3 applies that only once you run `{touch}`"
            ))
        })
    }
}

/// The merge patch that brings an imported host up to the file's `object`.
fn update_patch(object: &Value, existing: &Host) -> Value {
    let only = |part: &str, keep: &dyn Fn(&str) -> bool| -> Map<String, Value> {
        let all = object["metadata"][part].as_object().into_iter().flatten();
        all.filter(|(key, _)| keep(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let annotations = only("annotations", &|key| [ADDRESS_ANNOTATION, SSH_ANNOTATION].contains(&key));
    let mut patch = json!({"metadata": {"labels": only("labels", &Host::is_inventory_label), "annotations": annotations}});
    if let Some(is_self_signed) = self_signed_change(&host::parse(object), existing) {
        patch["spec"]["bmc"]["disableCertificateVerification"] = is_self_signed.into();
    }
    patch
}
