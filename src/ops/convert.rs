//! `quorate convert`.

use super::prelude::*;
use crate::engine::import::{read_spec, shown};
use crate::spec::convert::convert;

/// Turn a SIPCluster or Kairos cloud-config into a QuorateCluster
#[derive(Args)]
pub struct Convert {
    /// The file, or - for standard input
    file: PathBuf,
    /// The new cluster's name
    #[arg(long, value_parser = label)]
    name: Option<String>,
}

impl Op for Convert {
    async fn run(self, session: &Session) -> Result<Exit> {
        let conversion = convert(&shown(&self.file), &read_spec(&self.file).await?, self.name.as_deref())?;
        session.data(serde_saphyr::to_string(&conversion.cluster)?);
        session.json(conversion.cluster);
        session.note("Not carried over, or changed in meaning:");
        for line in conversion.notes {
            session.note(format!("  {line}"));
        }
        Ok(Exit::Done)
    }
}
