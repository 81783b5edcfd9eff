//! `quorate components`, and the flags that say where a set of them goes.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::args::TargetArgs;
use super::exit::Exit;
use super::names::{label, target_name};
use super::output::{self, say};
use super::session::Session;
use crate::engine::Error;
use crate::model::components::set::Site;
use crate::render::components::{self, Standing};

#[derive(Args)]
pub struct TargetFlags {
    /// Install a file's components in this cluster of Quorate's
    #[arg(long, global = true, value_name = "NAME", value_parser = label, hide_short_help = true)]
    #[arg(conflicts_with_all = ["target_secret", "target_context"])]
    target_cluster: Option<String>,
    /// Install them in the cluster whose kubeconfig this Secret holds
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        hide_short_help = true,
        conflicts_with = "target_context"
    )]
    #[arg(value_parser = target_name)]
    target_secret: Option<String>,
    /// Install them in this context of yours. Its credentials are not stored, so whoever runs the plan gives theirs
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    pub target_context: Option<String>,
    /// The kubeconfig that has the target's context [default: --kubeconfig, KUBECONFIG, ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub target_kubeconfig: Option<PathBuf>,
    /// Karmada's crds.tar.gz, in place of a download
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub karmada_crds: Option<PathBuf>,
}

impl TargetFlags {
    pub fn site(&self) -> Option<Site> {
        let stored = self
            .target_cluster
            .clone()
            .map(Site::Cluster)
            .or(self.target_secret.clone().map(Site::KubeconfigSecret));
        stored.or(self.target_context.clone().map(Site::Context))
    }

    /// A flag that was passed over would let someone believe that their components go elsewhere.
    pub fn refuse_without_a_set(&self) -> Result<(), Error> {
        if self.target_cluster.is_none() && self.target_secret.is_none() && self.karmada_crds.is_none() {
            return Ok(());
        }
        let why = "--target-cluster, --target-secret and --karmada-crds are for a QuorateComponents or Karmada file given with -f";
        Err(Error::BadInput(why.into()))
    }
}

pub async fn run(session: &Session, name: Option<String>) -> Result<Exit> {
    if name.is_none() {
        let engine = session.engine().await?;
        let sets = engine.api.sets(&session.scope(&engine)).await?;
        match session.json() {
            true => output::json(&json!({"sets": sets.iter().map(components::set_json).collect::<Vec<_>>()})),
            false => components::set_rows(&sets).into_iter().for_each(say),
        }
        return Ok(Exit::Done);
    }
    let (engine, target) = session.target(&TargetArgs { name, file: None }).await?;
    let survey = engine.components(&target).await?;
    let standings = components::standings(&survey.work, &survey.troubles);
    if session.json() {
        output::json(
            &json!({"target": survey.work.site, "components": standings, "warnings": survey.warnings}),
        );
    } else {
        components::report(&survey.work, &standings).into_iter().for_each(|(_, line)| say(line));
        survey.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
    }
    Ok(if standings.iter().all(Standing::is_well) { Exit::Done } else { Exit::Failed })
}
