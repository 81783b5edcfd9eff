//! `quorate upgrade`.

use anyhow::Result;

use super::args::ApprovalArgs;
use super::change::change;
use super::exit::Exit;
use super::session::Session;
use crate::engine::requests::UpgradeRequest;
use crate::model::plan::Intent;
use crate::model::wishes::Wishes;

pub async fn run(
    session: &Session,
    name: &str,
    versions: UpgradeRequest,
    wishes: Wishes,
    approval: ApprovalArgs,
) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(name).await?;
    let mut target = engine.upgrade_target(&id, versions).await?;
    target.wishes = wishes;
    change(session, engine, target, Intent::Apply, approval).await
}
