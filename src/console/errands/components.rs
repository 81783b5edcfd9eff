//! `:components`: how they stand, and plans for sets of them.

use std::path::PathBuf;

use clap::Subcommand;

use super::Outcome;
use crate::console::dialog::import_path;
use crate::console::worker::Worker;
use crate::engine::import::{read_spec, shown};
use crate::engine::state::new_file;
use crate::engine::{Error, };
use crate::model::components::set::{Site, named};
use crate::model::ids::{ClusterId, is_dns_label, is_object_name};
use crate::model::plan::Intent;
use crate::render::components;
use crate::render::plan::Tone;
use crate::spec::spec_file;

#[derive(Subcommand)]
pub enum Action {
    Show {
        #[arg(value_parser = set)]
        set: String,
    },
    Apply {
        target: String,
        #[arg(long, value_parser = name, conflicts_with = "target_secret")]
        target_cluster: Option<String>,
        #[arg(long, value_parser = name)]
        target_secret: Option<String>,
        #[arg(long)]
        karmada_crds: Option<String>,
    },
    Destroy {
        #[arg(value_parser = set)]
        set: String,
        #[arg(long)]
        abandon: bool,
    },
    Kubeconfig {
        #[arg(value_parser = set)]
        set: String,
        file: String,
    },
}

fn set(text: &str) -> Result<String, &'static str> {
    let name = named(text).unwrap_or(text);
    is_dns_label(name).then(|| name.to_owned()).ok_or("that is not a set's name")
}

fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("that is not a name")
}

pub enum Errand {
    /// With the list of sets.
    Show(Option<Target>),
    Plan(Target, Intent),
    PlanFile {
        file: PathBuf,
        namespace: String,
        site: Option<Site>,
        crds: Option<PathBuf>,
    },
    Kubeconfig(ClusterId, PathBuf),
}

impl Action {
    pub fn errand(self, namespace: &str) -> Result<Errand, String> {
        let id = |name: &str| ClusterId::new(namespace, name);
        Ok(match self {
            Self::Show { set } => Errand::Show(Some(Target::components(&id(&set)))),
            Self::Apply { target, target_cluster, target_secret, karmada_crds } => {
                let site = target_cluster.map(Site::Cluster).or(target_secret.map(Site::KubeconfigSecret));
                let crds = karmada_crds.as_deref().map(import_path);
                match named(&target).filter(|name| is_dns_label(name)) {
                    Some(_) if site.is_some() || crds.is_some() => {
                        return Err("Those flags are for a file.".into());
                    }
                    Some(name) => Errand::Plan(Target::components(&id(name)), Intent::Apply),
                    None => Errand::PlanFile {
                        file: import_path(&target),
                        namespace: namespace.to_owned(),
                        site,
                        crds,
                    },
                }
            }
            Self::Destroy { set, abandon } => {
                let mut target = Target::components(&id(&set));
                target.options.abandoned.extend(abandon.then_some(set));
                Errand::Plan(target, Intent::Destroy)
            }
            Self::Kubeconfig { set, file } => Errand::Kubeconfig(id(&set), import_path(&file)),
        })
    }
}

pub async fn perform(errand: Errand, ticket: u64, worker: &Worker) -> Result<Outcome, Error> {
    let engine = &worker.engine;
    let (target, intent) = match errand {
        Errand::Show(target) => {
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
            return Ok(super::work::reading("Components", lines));
        }
        Errand::Kubeconfig(id, file) => {
            let path = new_file(&file, "A kubeconfig")?;
            let (kubeconfig, advice) = engine.karmada_kubeconfig(&id).await?;
            super::work::save(&path, kubeconfig).await?;
            return Ok(super::work::report(
                "Karmada",
                &format!("Its admin's kubeconfig is in {}", path.display()),
                advice,
            ));
        }
        Errand::Plan(target, intent) => (target, intent),
        Errand::PlanFile { file, namespace, site, crds } => {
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
