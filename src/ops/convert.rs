//! `quorate convert`.

use std::path::Path;

use anyhow::Result;

use super::exit::Exit;
use super::output::{self, note};
use super::session::Session;
use crate::engine::import::{read_spec, shown};
use crate::spec::convert::convert;

pub async fn run(session: &Session, file: &Path, name: Option<&str>) -> Result<Exit> {
    let conversion = convert(&shown(file), &read_spec(file).await?, name)?;
    if session.json() {
        output::json(&conversion.cluster)
    } else {
        output::data(serde_saphyr::to_string(&conversion.cluster)?)
    }
    note("Not carried over, or changed in meaning:");
    conversion.notes.iter().for_each(|line| note(format!("  {line}")));
    Ok(Exit::Done)
}
