//! Finds what a command is about: a stored cluster or set, or files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Session;
use crate::engine::import::{read_hosts, read_spec, shown};
use crate::engine::{Engine, Error, check_offline, plan_offline};
use crate::interop::inventory::{Inventory, Reader};
use crate::model::components::set::{self, Site};
use crate::model::ids::{ClusterId, SetId};
use crate::model::plan::{Operation, Plan, Request, Subject};
use crate::model::text::count;
use crate::ops::Target;
use crate::ops::flags::names::SIP_PREFIX;
use crate::spec::spec_file::{self, SpecFile};

impl Session {
    async fn spec_file(&self, path: &Path) -> Result<SpecFile> {
        let mut file = spec_file::parse(&shown(path), &read_spec(path).await?)?;
        crate::engine::spec_files::read_sources(&mut file.written.spec, path).await?;
        if let (Some(written), Some(flag)) = (&file.namespace, &self.global.namespace)
            && written != flag
        {
            let path = shown(path);
            let why = format!("{path} is for namespace {written}, but -n says {flag}. Drop one of the two");
            bail!(Error::BadInput(why));
        }
        Ok(file)
    }

    /// A file is checked before any API is looked for.
    pub async fn request(
        &self,
        target: &Target,
        operation: impl Into<Operation>,
    ) -> Result<(Engine, Request)> {
        let Some(path) = &target.file else {
            let given = target.name.as_deref().unwrap_or_default();
            self.refuse_target_flags()?;
            let (set, sip) = (set::named(given), given.strip_prefix(SIP_PREFIX));
            let (engine, id) = self.cluster(set.or(sip).unwrap_or(given)).await?;
            let subject = match set {
                Some(name) => Subject::Components(SetId::new(id.namespace, name)),
                None => Subject::of_cluster(id, sip.is_some()),
            };
            return Ok((engine, Request::new(subject, operation)));
        };
        let (mut file, flags) = (self.spec_file(path).await?, &self.global);
        if let Some(set) = &mut file.written.set {
            let sites = [
                flags.target_cluster.clone().map(Site::Cluster),
                flags.target_secret.clone().map(Site::KubeconfigSecret),
                flags.target_context.clone().map(Site::Context),
                set.target.take(),
            ];
            set.target = sites.into_iter().flatten().next();
            // The console keeps the one context that it was started with, as a login may need the terminal.
            if let Some(Site::Context(context)) = &set.target
                && !self.is_console()
            {
                self.load_context(context).await?;
            }
        } else {
            self.refuse_target_flags()?;
        }
        let (engine, id) = self.cluster(&file.name).await?;
        let namespace = file.namespace.unwrap_or(id.namespace);
        let mut request = Request::written(&namespace, &id.name, file.written, operation);
        engine
            .components()
            .read_local_sources(&mut request, path, flags.karmada_crds.as_deref(), &self.progress())
            .await?;
        Ok((engine, request))
    }

    /// If these were ignored, someone could believe that their components go elsewhere.
    fn refuse_target_flags(&self) -> Result<()> {
        let flags = &self.global;
        if flags.target_cluster.is_some() || flags.target_secret.is_some() || flags.karmada_crds.is_some() {
            let why = "--target-cluster, --target-secret and --karmada-crds are for a QuorateComponents or Karmada file given with -f";
            bail!(Error::BadInput(why.into()));
        }
        Ok(())
    }

    /// With no kubeconfig to ask: the flag, else the one that the hosts agree on, else `default`.
    pub fn offline_namespace(&self, hosts: &Reader) -> String {
        self.global.namespace.clone().or_else(|| hosts.sole_namespace()).unwrap_or_else(|| "default".into())
    }

    /// Saved hosts, the namespace that they are taken to be in, and the cluster file if one is named.
    pub async fn offline(
        &self,
        path: Option<&Path>,
        hosts: &[PathBuf],
    ) -> Result<(Inventory, String, Option<SpecFile>)> {
        let file = match path {
            Some(path) => Some(self.spec_file(path).await?),
            None => None,
        };
        if file.as_ref().is_some_and(|file| file.written.set.is_some()) {
            bail!(Error::BadInput("a set of components takes no hosts. Drop --hosts".into()));
        }
        let reader = read_hosts(hosts).await?;
        let written = file.as_ref().and_then(|file| file.namespace.clone());
        let namespace = written.unwrap_or_else(|| self.offline_namespace(&reader));
        Ok((reader.finish(&namespace), namespace, file))
    }

    pub async fn plan_offline(&self, target: &Target, hosts: &[PathBuf]) -> Result<Plan> {
        let (mut inventory, namespace, file) = self.offline(target.file.as_deref(), hosts).await?;
        let file = file.ok_or_else(|| {
            Error::BadInput("--hosts needs the cluster as a file too. Give it with -f".into())
        })?;
        let elsewhere = inventory.hosts.keys().filter(|id| id.namespace != namespace).count();
        if elsewhere > 0 && file.written.sip.is_none() {
            let limit = format!("the cluster takes hosts only from namespace {namespace}");
            inventory.warnings.push(format!("{limit}, which leaves out {}", count(elsewhere, "host")));
        }
        let sources = file.written.sources.clone();
        let mut plan = plan_offline(ClusterId::new(namespace, file.name), file.written, &inventory);
        check_offline(&mut plan, &sources, target.file.as_deref().unwrap_or(Path::new("")), &self.sources())
            .await?;
        Ok(plan)
    }
}
