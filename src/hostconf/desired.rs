//! What one host's services and their files should be.

use std::collections::BTreeSet;

use super::authentication::Authentication;
use super::node::{self, Node};
use super::services::{self, API_SERVER_FILES, ControlPlane};
use super::{balancer, resolver, unit};
use crate::model::etcd::founding::Founding;
use crate::model::host::installed::{Installed, KUBELET_CONFIG, issue_record};
use crate::model::host::machine::{Facts, Service};
use crate::model::host::spec_files::WantedFiles;
use crate::model::ids::HostId;
use crate::model::plan::rollout::HostTarget;
use crate::model::program::{Program, version_in};
use crate::model::spec::ClusterSpec;
use crate::model::spec::setup::Fields;
use crate::parse::certificate;

const FIRST_MEMBERS: &str = "--initial-cluster=";

/// All that is compared as text.
pub fn text_paths() -> Vec<String> {
    let files = [
        KUBELET_CONFIG,
        node::ROUTES_SCRIPT.0,
        balancer::HAPROXY_CONFIG,
        balancer::KEEPALIVED_CONFIG,
        balancer::MAY_HOLD.0,
        resolver::COPY,
    ];
    let of_programs =
        Program::SERVICES.into_iter().flat_map(|program| [unit::path(program), issue_record(Some(program))]);
    let files = files.into_iter().chain(API_SERVER_FILES).map(str::to_owned).chain(of_programs);
    files.chain([issue_record(None)]).chain(unit::kept_definitions(Program::Etcd)).collect()
}

pub struct DesiredHostConfig<'a> {
    /// With the binaries that are wanted.
    pub founding: &'a Founding,
    pub spec: &'a ClusterSpec,
    pub host: &'a HostId,
    pub target: &'a HostTarget,
    pub facts: &'a Facts,
    pub installed: &'a Installed,
    pub spec_files: &'a WantedFiles,
}

impl DesiredHostConfig<'_> {
    fn node<'a>(&'a self, kubelet: &'a Fields) -> Option<Node<'a>> {
        Some(Node {
            kubelet,
            name: &self.host.name,
            address: self.target.address,
            layout: self.founding.layout.as_ref()?,
            setup: &self.spec.setup,
            pins: self.founding.programs.get(&self.facts.architecture())?,
            role: self.target.role,
            system: self.facts.system.as_deref()?,
        })
    }

    /// `None` unless it is a real host with an API server. The error says which extra flag is at fault.
    pub fn authentication(&self) -> Option<Result<Authentication, String>> {
        self.founding.layout.as_ref().and(self.founding.member(self.host))?;
        let version = version_in(&self.founding.programs, Program::KubeApiserver);
        Some(Authentication::of(&self.spec.setup, version, self.installed.authentication_source.as_deref()))
    }

    pub fn unit_path(&self, program: Program) -> String {
        if self.founding.layout.is_some() { unit::path(program) } else { unit::lab_path(program) }
    }

    /// `None` for a program that this host has no part in.
    pub fn service(&self, program: Program) -> Option<Service> {
        if Program::NODE_SERVICES.contains(&program) {
            return self.node(&Fields::new())?.service(program);
        }
        let member = self.founding.member(self.host)?;
        if program.build().is_none() {
            return Some(balancer::service(program));
        }
        let control_plane = ControlPlane {
            root: &self.installed.root,
            founding: self.founding,
            member,
            architecture: self.facts.architecture(),
            setup: &self.spec.setup,
            sealed: true,
        };
        let mut service = control_plane.service(program)?;
        if let (Program::KubeApiserver, Some(Ok(authentication))) = (program, self.authentication()) {
            authentication.apply_to(&mut service);
        }
        // Only a member's first start reads this, so a change of members is no reason to restart the others.
        let is_list = |flag: &str| flag.starts_with(FIRST_MEMBERS);
        let own =
            self.facts.definition(program).and_then(|now| now.arguments.iter().find(|flag| is_list(flag)));
        if let Some((flag, own)) = service.arguments.iter_mut().find(|flag| is_list(flag)).zip(own) {
            flag.clone_from(own);
        }
        Some(service)
    }

    /// The files beside its unit that hold no secret, each with its path.
    pub fn files(&self, program: Program) -> Vec<(&'static str, String)> {
        if program == Program::KubeApiserver {
            return services::api_server_files(&self.spec.setup, self.authentication().and_then(Result::ok));
        }
        let Some(system) = self.facts.system.as_deref() else { return Vec::new() };
        let fixed = |(path, text): (&'static str, &str)| (path, text.to_owned());
        let config = || balancer::config(self.founding, self.host, system, program);
        match program {
            Program::PodRoutes => vec![fixed(node::ROUTES_SCRIPT)],
            Program::Haproxy => Vec::from_iter(config()),
            Program::Keepalived => [fixed(balancer::MAY_HOLD)].into_iter().chain(config()).collect(),
            Program::Kubelet => Vec::from_iter(
                self.kubelet_config().into_iter().chain(resolver::for_pods(&system.resolv_confs).copy()),
            ),
            _ => Vec::new(),
        }
    }

    fn kubelet_config(&self) -> Option<(&'static str, String)> {
        let (group, now) = (self.target.group(), self.installed.texts.get(KUBELET_CONFIG));
        let settings = self.spec.kubelet(&group);
        let node = self.node(&settings)?;
        // The taints here count only as a node registers. Later they are set on the Node, and restart nothing.
        let has_only_other_taints = |text: &&String| {
            node::registered_taints(text).is_some_and(|own| node.kubelet_config(&own) == **text)
        };
        let kept = now.filter(has_only_other_taints).cloned();
        Some((KUBELET_CONFIG, kept.unwrap_or_else(|| node.kubelet_config(&node::taints(self.spec, &group)))))
    }

    /// The names beyond the host's own.
    pub fn api_names(&self) -> Vec<String> {
        services::api_names(&self.founding.layout_or_default(self.target.address), &self.spec.setup)
    }

    pub fn certified_names(&self) -> BTreeSet<String> {
        let names = services::certified_names(&self.host.name, self.target.address, &self.api_names());
        names.iter().map(|name| certificate::canonical(name)).collect()
    }
}
