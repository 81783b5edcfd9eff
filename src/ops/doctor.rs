//! `quorate doctor`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, note, say};
use super::session::Session;
use crate::engine::state::new_file;
use crate::model::finding::are_grave;
use crate::render::findings;

pub async fn run(session: &Session, name: &str, bundle: Option<&Path>) -> Result<Exit> {
    let bundle = bundle.map(|file| new_file(file, "--bundle")).transpose()?;
    let (engine, id) = session.cluster(name).await?;
    let diagnosis = engine.doctor(engine.cluster(&id).await?).await?;
    let is_grave = are_grave(&diagnosis.findings);
    if session.json() {
        output::json(&json!({"cluster": id, "healthy": !is_grave, "findings": diagnosis.findings}));
    } else {
        findings::lines(&diagnosis.findings).iter().for_each(|(_, line)| say(line));
    }
    if let Some(file) = bundle {
        engine
            .save_bundle(&diagnosis, file.clone())
            .await?
            .iter()
            .for_each(|gap| note(format!("warning: {gap}")));
        note(format!(
            "Saved {}. It names your hosts and their addresses, and holds no secret of the cluster's.",
            file.display()
        ));
    }
    Ok(if is_grave { Exit::Failed } else { Exit::Done })
}
