//! Which flags a plan would start each binary with, and what it means if the binary lacks one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use crate::hostconf::extra_flags::Extra;
use crate::hostconf::flag_check::UnknownFlag;
use crate::hostconf::node::Node;
use crate::hostconf::services::ControlPlane;
use crate::model::cluster::ClusterStatus;
use crate::model::etcd::founding::Founding;
use crate::model::host::machine::program_path;
use crate::model::host::system::System;
use crate::model::ids::{HostId, Uid};
use crate::model::plan::{Blocker, BlockerKind, ClusterWork};
use crate::model::program::{Architecture, Pin, Program};
use crate::model::spec::Role;
use crate::model::spec::setup::{Fields, Setup};
use crate::planner::Observed;

/// One binary, and the names of all the flags that it is to be started with.
#[derive(Clone, Debug)]
pub struct FlagUse {
    pub architecture: Architecture,
    pub program: Program,
    pub pin: Pin,
    pub names: BTreeSet<String>,
    /// Those that are to start it.
    pub hosts: Vec<HostId>,
    /// Those of the names that the spec gives.
    extra: BTreeSet<String>,
}

impl FlagUse {
    /// A host of the cluster that has this binary already.
    pub fn holder<'a>(&self, observed: &'a Observed) -> Option<&'a HostId> {
        let path = program_path(self.program, &self.pin);
        observed
            .contacts
            .keys()
            .find(|host| observed.facts(host).is_some_and(|facts| facts.files.contains(&path)))
    }

    pub fn blocker(&self, UnknownFlag { name, nearest }: &UnknownFlag) -> Blocker {
        let (program, product) = (self.program, self.program.product());
        let remedy = match nearest {
            _ if !self.extra.contains(name) => {
                let known = product.known_range();
                format!(
                    "Quorate needs that flag, so it cannot run this binary. Use a release of {product} {known}"
                )
            }
            Some(nearest) => format!("Did you mean {nearest}? Change or remove it in extraFlags.{program}"),
            None => format!("Remove it from extraFlags.{program}"),
        };
        BlockerKind::UnknownFlag
            .blocks(format!("{program} {} has no flag --{name}", self.pin.version), remedy)
    }
}

/// `founding` and `status` are the cluster's, as far as it has them.
pub fn uses(
    planned: &ClusterWork,
    founding: Option<&Founding>,
    status: Option<&ClusterStatus>,
) -> Vec<FlagUse> {
    let (spec, mut uses) = (&planned.subject.spec, Uses::new());
    if let Some(build) = planned.build() {
        // A build starts services with the flags that hosts have run, and leaves new ones to the rollout.
        let setup = status.map_or_else(|| spec.clone(), |status| status.to_build_with(spec)).setup;
        // What is not known yet goes only into values.
        let founding = Founding {
            cluster_uid: Uid::default(),
            incarnation: 1,
            token: String::new(),
            members: build.members.clone(),
            programs: build.programs.clone(),
            layout: build.layout.clone(),
            amendments: 0,
            restored: false,
            first_revision: 0,
            verifies_kubelets: true,
        };
        for place in planned.placements.iter().filter(|place| !place.standby) {
            let Some((work, address)) = build.hosts.get(&place.host).zip(place.address) else { continue };
            let site = Site { founding: &founding, setup: &setup, architecture: work.architecture };
            site.note(&mut uses, &place.host, address, build.uploads(place));
        }
    }
    if let Some((rollout, founding)) = planned.rollout().zip(founding) {
        let founding =
            Founding { programs: rollout.programs.clone(), verifies_kubelets: true, ..founding.clone() };
        for (host, work) in &rollout.hosts {
            let site = Site { founding: &founding, setup: &spec.setup, architecture: work.architecture };
            let restarted =
                work.causes.keys().copied().chain(work.verifies.then_some(Program::KubeApiserver));
            site.note(&mut uses, host, work.target.address, restarted.collect());
        }
    }
    uses.into_values().collect()
}

type Uses = BTreeMap<(Program, Architecture), FlagUse>;

struct Site<'a> {
    founding: &'a Founding,
    setup: &'a Setup,
    architecture: Architecture,
}

impl Site<'_> {
    fn arguments(&self, host: &HostId, address: IpAddr, program: Program) -> Option<Vec<String>> {
        let Self { founding, setup, architecture } = *self;
        let service = if matches!(program, Program::Kubelet | Program::KubeProxy) {
            let (layout, pins) = (founding.layout.as_ref()?, founding.programs.get(&architecture)?);
            let (role, system) = (Role::Worker, &System::default());
            Node { name: &host.name, address, layout, setup, pins, role, system, kubelet: &Fields::new() }
                .service(program)
        } else {
            let (root, member) = (Path::new("/"), founding.member(host)?);
            ControlPlane { root, founding, member, architecture, setup, sealed: true }.service(program)
        };
        Some(service?.arguments)
    }

    fn note(&self, uses: &mut Uses, host: &HostId, address: IpAddr, programs: Vec<Program>) {
        let architecture = self.architecture;
        for program in programs {
            let pin = self.founding.programs.get(&architecture).and_then(|pins| pins.get(&program));
            let Some((&pin, arguments)) = pin.zip(self.arguments(host, address, program)) else { continue };
            let used = uses.entry((program, architecture)).or_insert_with(|| FlagUse {
                architecture,
                program,
                pin,
                names: BTreeSet::new(),
                hosts: Vec::new(),
                extra: Extra::of(self.setup, program).names().map(str::to_owned).collect(),
            });
            let names = arguments.iter().filter_map(|flag| flag.strip_prefix("--")?.split('=').next());
            used.names.extend(names.map(str::to_owned));
            used.hosts.push(host.clone());
        }
    }
}
