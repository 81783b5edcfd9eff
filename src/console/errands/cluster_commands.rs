//! `:upgrade`, `:certs`, `:renew`, `:doctor` and `:kubeconfig`, which are all about the cluster that is shown.

use clap::Subcommand;

use super::Outcome;
use super::work::{reading, report, save};
use crate::console::dialog::import_path;
use crate::console::worker::Worker;
use crate::drivers::pki::Person;
use crate::engine::requests::{PersonRequest, RenewalRequest, UpgradeRequest};
use crate::engine::state::new_file;
use crate::engine::{Error, };
use crate::model::ids::ClusterId;
use crate::model::plan::Intent;
use crate::model::text::age;
use crate::render::plan::Tone;
use crate::render::{certificates, findings};

#[derive(Subcommand)]
pub enum Errand {
    Upgrade {
        #[command(flatten)]
        versions: UpgradeRequest,
        #[arg(long)]
        waive_backup: bool,
        #[arg(long)]
        relax_spread: bool,
    },
    Certs,
    Renew(RenewalRequest),
    Doctor {
        #[arg(long)]
        bundle: Option<String>,
    },
    Kubeconfig {
        file: String,
        #[command(flatten)]
        person: PersonRequest,
    },
}

impl Errand {
    pub fn note(&self) -> &'static str {
        match self {
            Self::Upgrade { .. } | Self::Renew(_) => "planning",
            Self::Certs => "reading the certificates",
            Self::Doctor { bundle: None } => "checking the cluster",
            Self::Doctor { .. } => "checking the cluster and saving the bundle",
            Self::Kubeconfig { .. } => "issuing the kubeconfig",
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::Doctor { bundle: Some(_) } | Self::Kubeconfig { .. })
    }
}

pub async fn perform(errand: Errand, id: ClusterId, ticket: u64, worker: &Worker) -> Result<Outcome, Error> {
    let engine = &worker.engine;
    let (target, intent) = match errand {
        Errand::Upgrade { versions, waive_backup, relax_spread } => {
            let mut target = engine.upgrade_target(&id, versions).await?;
            target.options.waive_backup = waive_backup;
            target.options.relax_spread = relax_spread;
            (target, Intent::Apply)
        }
        Errand::Renew(request) => {
            let mut target = Target::named(id, TargetKind::Cluster);
            target.options.valid_for = request.valid_for;
            (target, Intent::Renew)
        }
        Errand::Certs => {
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
        Errand::Doctor { bundle } => {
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
        Errand::Kubeconfig { file, person } => {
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
