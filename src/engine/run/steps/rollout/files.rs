//! Changes the spec's files on a host whose turn it is.

use super::{RolloutContext, RolloutSteps};
use crate::drivers::machine::{Change, FileEdit};
use crate::engine::run::Outcome;
use crate::engine::run::steps::spec_files::{edits, wanted};
use crate::engine::{Error, Result};
use crate::hostconf::spec_files::changes;
use crate::model::host::spec_files::{FileChange, FileTurn, WantedFiles};
use crate::model::ids::HostId;
use crate::model::program::Program;

impl RolloutSteps {
    /// A renewal changes no file, and so must not depend on a Secret.
    pub(super) async fn wanted_files(&self, host: &HostId) -> Result<WantedFiles> {
        if self.renewal.is_some() {
            return Ok(WantedFiles::new());
        }
        let target = &self.host_rollout(host)?.target;
        wanted(&self.cluster, (&self.spec, &self.file_secrets), &target.group(), target.address.is_loopback())
            .await
    }

    pub(super) async fn edit_files(&self, host: &HostId, turn: FileTurn) -> Result<Outcome> {
        let ((founded, machine), files) = tokio::try_join!(self.reach(host), self.wanted_files(host))?;
        let (facts, work) = (machine.facts().await?, self.host_rollout(host)?);
        // A standby of the lab has no mark.
        let is_unmarked = facts.marked_for().is_none() && founded.founding.layout.is_none();
        if !is_unmarked && facts.marked_for() != Some(&founded.founding.cluster_uid) {
            return Err(Error::Stale(format!("{} is no longer marked as this cluster's", host.name)));
        }
        let is_due = |change: &FileChange| {
            work.files.iter().any(|planned| planned.path == change.path && planned.turn() == turn)
        };
        match edits(&files, changes(&files, &facts).into_iter().filter(is_due)) {
            edits if edits.is_empty() => Ok(Outcome::ALREADY_DONE),
            edits => self.hosts.change(host, Change::EditFiles(edits)).await,
        }
    }
}

impl RolloutContext<'_> {
    /// Those that go with the restart of this service.
    pub(super) fn file_edits(&self, program: Program) -> Vec<FileEdit> {
        let is_due = |change: &FileChange| {
            change.services().any(|own| own == program)
                && self.work.files.iter().any(|planned| planned.path == change.path)
        };
        edits(&self.files, changes(&self.files, &self.facts).into_iter().filter(is_due))
    }
}
