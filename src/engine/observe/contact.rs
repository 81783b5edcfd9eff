//! Looks at the hosts that a plan would touch.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Observer;
use crate::drivers::machine::local::Identity;
use crate::drivers::machine::{Machine, MachineError};
use crate::engine::Result;
use crate::hostconf::{authentication, spec_files, unit};
use crate::model::cluster::ClusterPhase;
use crate::model::host::Host;
use crate::model::host::installed::{API_CERTIFICATE, Installed};
use crate::model::host::machine::Contact;
use crate::model::host::spec_files::WantedFiles;
use crate::model::host::ssh::Reach;
use crate::model::plan::{ClusterWork, Intent};
use crate::model::program::Program;
use crate::model::spec::setup::Setup;
use crate::model::spec::{Group, Role};
use crate::planner::cluster::founding::phase;
use crate::planner::cluster::teardown;
use crate::planner::{Goal, Observed};

pub const PARALLEL_SURVEYS: usize = 32;

/// What it takes to look at one host.
enum Approach {
    Known(Contact),
    Ask(Arc<dyn Machine>),
}

pub async fn authentication_source(
    machine: &dyn Machine,
    setup: &Setup,
) -> Result<Option<String>, MachineError> {
    match authentication::source(setup) {
        Some(path) => machine.read(path).await,
        None => Ok(None),
    }
}

/// Everything that a host's desired configuration is made from and compared with.
pub async fn installed_for(
    machine: &dyn Machine,
    setup: &Setup,
    files: &WantedFiles,
) -> Result<Installed, MachineError> {
    let mut installed = machine.installed().await?;
    let has_unit = installed.texts.contains_key(&unit::path(Program::KubeApiserver));
    if has_unit || installed.sums.contains_key(API_CERTIFICATE) {
        installed.authentication_source = match authentication::source(setup).and_then(|path| files.get(path))
        {
            Some(file) => Some(String::from_utf8_lossy(&file.content).into_owned()),
            None => authentication_source(machine, setup).await?,
        };
    }
    Ok(installed)
}

/// The files that flags of these setups name, and that the host does not have.
pub async fn absent_files(
    machine: &dyn Machine,
    setups: &[&Setup],
) -> Result<BTreeSet<String>, MachineError> {
    let named = setups.iter().flat_map(|setup| spec_files::named_by_flags(setup, Role::ControlPlane));
    let paths = BTreeSet::from_iter(named.map(|named| named.path));
    if paths.is_empty() { Ok(paths) } else { machine.absent(&paths).await }
}

impl Observer<'_> {
    pub(super) fn find_in_lab(self, observed: &mut Observed) -> Result<()> {
        for Identity { id, uid, address } in self.engine.connector.lab()? {
            if observed.hosts.get(&id).is_some_and(|host| host.uid == uid) {
                observed.lab_addresses.insert(id, address);
            }
        }
        Ok(())
    }

    /// Looks at the hosts that `draft` places or releases. Unless a person `asked`, only at pinned ones.
    pub(super) async fn contact(
        self,
        goal: Goal<'_>,
        draft: &ClusterWork,
        asked: bool,
        observed: &mut Observed,
    ) -> Result<()> {
        let over_ssh = |host: &Host, reach: Result<Reach, String>| match reach {
            _ if !host.runs_an_os() => Approach::Known(Contact::Blank),
            Ok(reach) if reach.host_key.is_none() && !asked => Approach::Known(Contact::NotAsked),
            Ok(reach) if reach.address.is_loopback() => Approach::Known(Contact::NoDriver),
            Ok(reach) => Approach::Ask(self.engine.connector.over_ssh(&host.id, &reach)),
            Err(why) => Approach::Known(Contact::Unreachable(format!("{}: {why}", host.id.name))),
        };
        let (defaults, mut approaches) = (&draft.subject.spec.setup.ssh, Vec::new());
        for place in draft.placements.iter().filter(|place| !observed.is_bystander(goal, place)) {
            let (Some(address), Some(host)) = (place.address, observed.hosts.get(&place.host)) else {
                continue;
            };
            let approach = match self.engine.connector.in_lab(&place.host, &place.host_uid, address)? {
                Some(_) if place.role == Role::Worker => Approach::Known(Contact::NotNeeded),
                Some(machine) => Approach::Ask(machine),
                None => over_ssh(host, host.reach(address, defaults)),
            };
            approaches.push((place.host.clone(), approach));
        }
        let released =
            draft.releases.iter().filter_map(|release| observed.hosts.get(&release.host)).map(AsRef::as_ref);
        let released = released.filter(|host| {
            !goal.options.abandoned.contains(&host.id.name) && !teardown::is_given_up(goal, observed, host)
        });
        for host in released.chain(teardown::removed(goal, observed)) {
            let in_lab = match observed.lab_addresses.get(&host.id) {
                Some(address) => self.engine.connector.in_lab(&host.id, &host.uid, *address)?,
                None => None,
            };
            let may_have_served =
                (goal.intent.destroys() || observed.is_established()) && host.role() != Some(Role::Worker);
            if let Some(local) = in_lab.filter(|_| may_have_served) {
                approaches.push((host.id.clone(), Approach::Ask(local)));
            } else if let Ok(Some(pin)) = host.pin() {
                approaches.push((host.id.clone(), over_ssh(host, Ok(pin))));
            }
        }
        approaches.retain(|(host, _)| !observed.contacts.contains_key(host));
        let access = self.api.access();
        let may_roll = draft.intent == Intent::Apply && phase(observed) == ClusterPhase::Built;
        let (setup, started) =
            (&*draft.subject.spec.setup, observed.to_build_with(&draft.subject.spec).setup);
        let proven =
            observed.stored.as_ref().and_then(|stored| stored.status.proven_setup()).unwrap_or_default();
        // The planner says so if a Secret is missing.
        let files = spec_files::wanted(setup, &Group::CONTROL_PLANE, &observed.file_secrets, false)
            .unwrap_or_default();
        let survey = async |machine: Arc<dyn Machine>| {
            let facts = machine.survey(access).await?;
            let installed =
                if may_roll { Some(installed_for(machine.as_ref(), setup, &files).await?) } else { None };
            let absent = absent_files(machine.as_ref(), &[setup, &started, &proven]).await?;
            Ok::<_, MachineError>((facts, (installed, absent)))
        };
        let surveys = approaches.into_iter().map(|(host, approach)| async move {
            match approach {
                Approach::Known(contact) => (host, contact, Default::default()),
                Approach::Ask(machine) => match survey(machine).await {
                    Ok((facts, files)) => (host, Contact::Seen(facts.into()), files),
                    Err(error) => (host, error.into(), Default::default()),
                },
            }
        });
        let surveys = stream::iter(surveys.collect::<Vec<_>>()).buffer_unordered(PARALLEL_SURVEYS);
        for (host, contact, (installed, absent)) in surveys.collect::<Vec<_>>().await {
            observed.absent_files.insert(host.clone(), absent);
            observed.installed.extend(installed.map(|installed| (host.clone(), installed)));
            observed.contacts.insert(host, contact);
        }
        Ok(())
    }
}
