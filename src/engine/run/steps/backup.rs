//! Taking a backup as a step of a plan.

use super::Run;
use crate::engine::Error;
use crate::engine::backups::{Order, Taken};
use crate::engine::run::executor::{Notes, Outcome};
use crate::model::backup::Occasion;

impl Run {
    /// The journal's last note says where it went.
    pub(super) async fn back_up(&self, order: Order, notes: &Notes) -> Result<Taken, Error> {
        let cluster = self.subject().await?.cluster;
        self.fence.check()?;
        let taken = self.engine.take_backup(&cluster, order, &|note| notes.say(note)).await?;
        let warning = taken.warning.as_ref().map(|warning| format!("; {warning}")).unwrap_or_default();
        notes.say(format!("saved in {}{warning}", taken.place));
        Ok(taken)
    }

    pub(super) async fn back_up_as_asked(&self, notes: &Notes) -> Result<Outcome, Error> {
        // A resumed plan is not planned again, and this may be another engine than the one that began it.
        let request = self.inputs.backup.clone().unwrap_or_default();
        if let Some(blocker) = self.engine.plan_backup(self.cluster(), &request).await?.blockers.first() {
            return Err(Error::Refused(blocker.to_string()));
        }
        self.back_up(Order::new(Occasion::Asked), notes).await.map(|_| Outcome::Done)
    }
}
