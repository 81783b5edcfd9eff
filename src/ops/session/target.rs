//! Finds what a command is about: a stored cluster or set, or files.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Session;
use crate::cli::args::TargetArgs;
use crate::cli::names::SIP_PREFIX;
use crate::engine::import::{read_hosts, read_spec, shown};
use crate::engine::{Engine, Error, check_offline, plan_offline};
use crate::interop::inventory::{Inventory, Reader};
use crate::model::components::set::{self, Site};
use crate::model::ids::ClusterId;
use crate::model::plan::Plan;
use crate::model::text::count;
use crate::spec::spec_file::{self, SpecFile};

impl Session {
    async fn spec_file(&self, path: &Path) -> Result<SpecFile> {
        let file = spec_file::parse(&shown(path), &read_spec(path).await?)?;
        if let (Some(written), Some(flag)) = (&file.namespace, &self.global.namespace)
            && written != flag
        {
            return Err(Error::BadInput(format!(
                "{} is for namespace {written}, but -n says {flag}. Drop one of the two",
                shown(path)
            ))
            .into());
        }
        Ok(file)
    }

    /// A file is checked before any API is looked for.
    pub async fn target(&self, args: &TargetArgs) -> Result<(Engine, Target)> {
        let Some(path) = &args.file else {
            let name = args.name.as_deref().unwrap_or_default();
            self.global.targets.refuse_without_a_set()?;
            if let Some(name) = set::named(name) {
                let (engine, id) = self.cluster(name).await?;
                return Ok((engine, Target::components(&id)));
            }
            let (engine, cluster) = self.cluster(name.strip_prefix(SIP_PREFIX).unwrap_or(name)).await?;
            return Ok((
                engine,
                Target::named(cluster, TargetKind::of_cluster(name.starts_with(SIP_PREFIX))),
            ));
        };
        let (mut file, flags) = (self.spec_file(path).await?, &self.global.targets);
        match &mut file.written.set {
            Some(set) => set.target = flags.site().or(set.target.take()),
            None => flags.refuse_without_a_set()?,
        }
        if let Some(Site::Context(context)) = file.written.set.as_ref().and_then(|set| set.target.as_ref()) {
            self.load_context(context).await?;
        }
        let (engine, mut cluster) = self.cluster(&file.name).await?;
        cluster.namespace = file.namespace.unwrap_or(cluster.namespace);
        let mut target = Target::written(cluster, file.written);
        engine.bring(&mut target, path, flags.karmada_crds.as_deref()).await?;
        Ok((engine, target))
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
            return Err(Error::BadInput("a set of components takes no hosts. Drop --hosts".into()).into());
        }
        let reader = read_hosts(hosts).await?;
        let namespace = file
            .as_ref()
            .and_then(|file| file.namespace.clone())
            .unwrap_or_else(|| self.offline_namespace(&reader));
        Ok((reader.finish(&namespace), namespace, file))
    }

    pub async fn plan_offline(&self, target: &TargetArgs, hosts: &[PathBuf]) -> Result<Plan> {
        let (mut inventory, namespace, file) = self.offline(target.file.as_deref(), hosts).await?;
        let file = file.ok_or_else(|| {
            Error::BadInput("--hosts needs the cluster as a file too. Give it with -f".into())
        })?;
        let elsewhere = inventory.hosts.keys().filter(|id| id.namespace != namespace).count();
        if elsewhere > 0 && file.written.sip.is_none() {
            inventory.warnings.push(format!(
                "the cluster takes hosts only from namespace {namespace}, which leaves out {}",
                count(elsewhere, "host")
            ));
        }
        let sources = file.written.sources.clone();
        let mut plan = plan_offline(ClusterId::new(namespace, file.name), file.written, &inventory);
        check_offline(&mut plan, &sources, target.file.as_deref().unwrap_or(Path::new(""))).await?;
        Ok(plan)
    }
}
