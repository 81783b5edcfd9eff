//! The work on a host that Metal3 is to install first.

use super::Site;
use crate::model::cluster::ClusterPhase;
use crate::model::host::Host;
use crate::model::host::machine::{Contact, Volume};
use crate::model::host::ssh::Reach;
use crate::model::host::system::HostPrep;
use crate::model::plan::build::{HostWork, Provisioning};
use crate::model::plan::{Blocker, BlockerKind, Placement};
use crate::planner::cluster::founding::phase;
use crate::planner::cluster::{files, host_prep};

impl Site<'_> {
    /// Whether an earlier plan gave the host another image than the spec has now, and nothing would be lost with it.
    pub(super) fn reinstalls(&self, host: &Host) -> bool {
        let is_unused = match host.state_word() {
            "available" | "ready" | "preparing" | "provisioning" | "deprovisioning" => true,
            "provisioned" => {
                // Another cluster may have installed and used it.
                let is_used = matches!(self.observed.contacts.get(&host.id), Some(Contact::Seen(facts)) if facts.volume != Volume::Empty || facts.has_config());
                !is_used
                    && self.observed.founding().is_none()
                    && phase(self.observed) < ClusterPhase::Founding
                    && !self.restores()
            }
            _ => false,
        };
        let wanted = self.goal.subject.spec.setup.image.as_ref();
        is_unused && wanted.is_some_and(|image| host.was_given_other_than(image))
    }

    pub(super) fn provision(
        &self,
        place: &Placement,
        host: &Host,
        reach: Reach,
    ) -> Result<HostWork, Blocker> {
        let (name, state) = (&place.host.name, host.state_word());
        let is_member = self.observed.member(&place.host).is_some();
        if is_member && !self.observed.must_rejoin(self.goal, &place.host) && !self.restores() {
            let cluster = &self.goal.subject.cluster.name;
            let detail = format!("{name} is an etcd member, but Metal3 says that it is {state}");
            let remedy =
                format!("It must not rejoin under its old id. Run `quorate replace {cluster} {name}`");
            return Err(BlockerKind::MemberWiped.blocks(detail, remedy));
        }
        let provisioning = match state {
            _ if self.goal.subject.spec.setup.image.is_none() => None,
            "available" | "ready" if !host.has_image => Some(Provisioning::Start),
            _ if self.reinstalls(host) => Some(Provisioning::Start),
            "available" | "ready" | "preparing" | "provisioning" if reach.host_key.is_some() => {
                Some(Provisioning::Follow)
            }
            // Metal3 is undoing an attempt that failed, and will try again.
            "deprovisioning" if host.was_provisioned_by_quorate() && reach.host_key.is_some() => {
                Some(Provisioning::Follow)
            }
            _ => None,
        };
        if provisioning.is_none() {
            let detail = format!("{name} runs no operating system: it is {state}");
            let remedy = "Wait for Metal3, set image in the spec, or exclude it";
            return Err(BlockerKind::HostUnreachable.blocks(detail, remedy));
        }
        let Some(Ok(architecture)) = host.hardware.architecture.as_deref().map(str::parse) else {
            let detail = format!("{name} has not been inspected as amd64 or arm64");
            let remedy = "Have Metal3 inspect it, or set its spec.architecture";
            return Err(BlockerKind::UnsupportedHost.blocks(detail, remedy));
        };
        let mut preparation = self
            .network
            .map(|(layout, _)| host_prep::for_blank_host(place.role, layout, &self.goal.subject.spec.setup))
            .unwrap_or_default();
        if self.observed.images.contains_key(&architecture) {
            preparation.preps.insert(HostPrep::Images);
        }
        // The host key is made when the image is set, and is then read from the pin.
        let reach = Some(Reach { host_key: None, ..reach });
        let cleans_disks = state == "provisioned" && self.reinstalls(host) && !host.skips_cleaning;
        let files = !files::wanted(self.started, &self.observed.file_secrets, place)?.is_empty();
        Ok(HostWork {
            architecture,
            reach,
            provisioning,
            cleans_disks,
            files,
            preparation,
            ..HostWork::default()
        })
    }
}
