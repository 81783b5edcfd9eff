//! `quorate doctor`.

use super::prelude::*;
use crate::engine::state::new_file;
use crate::model::finding::are_grave;
use crate::render::findings;

/// Check a whole cluster, and give a remedy for each finding
///
/// It exits with 1 if there is a problem.
#[derive(Args)]
pub struct Doctor {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// Also save state, journals and service logs, without secrets, as a .tar.gz
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Op for Doctor {
    fn writing(&self) -> Option<&'static str> {
        self.bundle.is_some().then_some("checking the cluster and saving the bundle")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let bundle = self.bundle.map(|file| new_file(&file, "--bundle")).transpose()?;
        let (engine, id) = session.cluster(&self.name).await?;
        let diagnosis = engine.doctor().diagnose(engine.cluster(&id).await?).await?;
        let is_healthy = !are_grave(&diagnosis.findings);
        session.json(json!({"cluster": id, "healthy": is_healthy, "findings": diagnosis.findings}));
        session.show(findings::lines(&diagnosis.findings));
        if let Some(file) = bundle {
            session.warn(engine.doctor().save_bundle(&diagnosis, file.clone()).await?);
            let caution = "It names your hosts and their addresses, and has none of the cluster's secrets.";
            session.print(Text::Announcement, format!("Saved {}. {caution}", file.display()));
        }
        Ok(Exit::of_check(is_healthy))
    }
}
