//! Changes the spec's files on a host whose turn it is.

use super::{RolloutContext, RolloutSteps};
use crate::drivers::machine::{Change, FileEdit};
use crate::engine::run::steps::spec_files::{edits, secrets};
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result};
use crate::hostconf::spec_files::{changes, wanted};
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
        let secrets = secrets(&self.cluster, &self.spec, &self.file_secrets).await?;
        wanted(&self.spec.setup, &target.group(), &secrets, target.address.is_loopback())
            .map_err(Error::Failed)
    }

    pub(super) async fn edit_files(&self, host: &HostId, turn: FileTurn, notes: &Notes) -> Result<Outcome> {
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
        let edits = edits(&files, changes(&files, &facts).into_iter().filter(is_due));
        if edits.is_empty() {
            return Ok(Outcome::ALREADY_DONE);
        }
        if facts.services.is_empty() || edits.iter().all(|edit| edit.change.other_units().next().is_none()) {
            self.hosts.change(host, Change::EditFiles(edits.clone())).await?;
        } else {
            self.context(host).await?.try_files(&edits, notes).await?;
        }
        self.hosts.change(host, Change::RecordFiles(edits)).await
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

    /// Another unit may be the firewall or the network, so the host must be as well afterwards as it was before.
    async fn try_files(&self, edits: &[FileEdit], notes: &Notes) -> Result<()> {
        let server = self.run.cluster.api_server(notes).await;
        let is_member = self.target.member(self.host).is_some();
        if is_member && self.target.members.len() > 1 {
            self.may_stop(true, notes).await?;
        }
        let was_serving = is_member && self.check(Program::KubeApiserver).await.is_ok();
        let was_ready = match &server {
            Ok(server) => server.check_node(&self.host.name, true).await.is_ok(),
            Err(_) => false,
        };
        let is_well = async || {
            // The kubelet's next heartbeat takes seconds, in which a member that is cut off shows it.
            if let Some(server) = server.as_ref().ok().filter(|_| was_ready) {
                self.await_node(&[Program::Kubelet], true, server, notes).await?;
            }
            if was_serving {
                self.await_member(&Default::default(), notes).await?;
                self.await_program(Program::KubeApiserver, notes).await?;
            }
            Ok::<_, Error>(())
        };
        self.change(Change::EditFiles(edits.to_vec())).await?;
        let error = match is_well().await {
            Err(error) if !error.is_fenced() => error,
            other => return other,
        };
        let units = edits.iter().flat_map(|edit| edit.change.other_units()).cloned().collect();
        if let Err(other) = self.change(Change::PutFilesBack(units)).await {
            return Err(Error::Failed(format!("{error}\nThe old files could not be put back: {other}")));
        }
        Err(self.roll_back(&[], error, is_well()).await)
    }
}
