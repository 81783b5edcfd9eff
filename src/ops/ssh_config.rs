//! `quorate ssh-config`.

use anyhow::Result;

use super::args::TargetArgs;
use super::exit::Exit;
use super::output::{self, note};
use super::session::Session;

pub async fn run(session: &Session, target: &TargetArgs) -> Result<Exit> {
    let (engine, target) = session.target(target).await?;
    let config = engine.ssh_config(&target).await?;
    if session.json() {
        output::json(&config.json())
    } else {
        output::data(config.text())
    }
    let problems = config.problems();
    problems.iter().for_each(|problem| note(format!("warning: {problem}")));
    Ok(if problems.is_empty() { Exit::Done } else { Exit::Failed })
}
