//! What must be fixed on a real host's operating system. The planner checks this, and so does each step before it acts.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::hostconf::{containerd, os};
use crate::model::host::firewall::Opening;
use crate::model::host::system::{HostPrep, Package, System};
use crate::model::plan::build::Preparation;
use crate::model::program::{Architecture, Version};
use crate::model::releases::containerd_suits;
use crate::model::runtime::{RuntimePart, Runtimes};
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, PodNetwork, ProxyMode, Setup};
use crate::model::text::list;

const OWN_CNI_CONFIG: &str = "10-quorate.conflist";

/// A host, and the cluster that it is to serve.
pub struct Candidate<'a> {
    pub system: &'a System,
    pub role: Role,
    pub address: IpAddr,
    pub layout: &'a Layout,
    pub setup: &'a Setup,
    /// `None` until the binaries are chosen.
    pub kubernetes: Option<Version>,
}

impl Candidate<'_> {
    fn balances(&self) -> bool {
        self.role == Role::ControlPlane && self.layout.virtual_address().is_some()
    }

    fn has(&self, package: Package) -> bool {
        self.system.packages.contains(&package)
    }

    fn is_packaged(&self, package: Package) -> bool {
        self.system.os.family.is_some_and(|family| (os::of(family).package)(package).is_some())
    }

    fn suits(&self, containerd: Option<Version>) -> bool {
        containerd
            .is_some_and(|own| self.kubernetes.is_none_or(|kubernetes| containerd_suits(own, kubernetes)))
    }

    /// Whether containerd's makers do not list the one that is installed for this Kubernetes.
    pub fn has_unsuited_runtime(&self) -> bool {
        self.has(Package::Containerd) && !self.suits(self.system.runtime.version)
    }

    /// Docker's containerd is Docker's to upgrade.
    pub fn needs_upstream_runtime(&self) -> bool {
        if self.has(Package::Containerd) {
            self.has_unsuited_runtime() && !self.system.runtime.serves_docker
        } else {
            !(self.is_packaged(Package::Containerd) && self.suits(self.system.runtime.offered))
        }
    }

    pub fn missing_packages(&self) -> BTreeSet<Package> {
        let is_needed = |package: &Package| match package {
            Package::Containerd | Package::CniPlugins => {
                !self.needs_upstream_runtime() && self.is_packaged(*package)
            }
            Package::Iptables => true,
            Package::Nftables => self.setup.kube_proxy == ProxyMode::Nftables,
            Package::Tar => self.needs_upstream_runtime() || !self.has(Package::CniPlugins),
            Package::Haproxy | Package::Keepalived => self.balances(),
            Package::ContainerSelinux => {
                self.system.selinux_allows_balancers.is_some() && self.is_packaged(*package)
            }
            Package::KernelModules | Package::Dbus => self.is_packaged(*package),
        };
        Package::ALL.into_iter().filter(is_needed).filter(|package| !self.has(*package)).collect()
    }

    /// As the host's package manager knows them.
    pub fn package_names(&self, packages: &BTreeSet<Package>) -> Vec<String> {
        let name =
            |package: &Package| os::package_name(self.system.os.family?, *package, &self.system.os.kernel);
        packages.iter().filter_map(name).collect()
    }

    /// `None` if there is no firewall, or it is open.
    pub fn opening(&self) -> Option<Opening> {
        let firewall = self.system.firewall.as_ref()?;
        let (link, _) = self.system.addresses.iter().find(|(_, own)| own.addr() == self.address)?;
        Some(firewall.opening(self.role, (link, self.address), self.layout, self.setup))
            .filter(|opening| !firewall.has(opening))
    }

    /// containerd reads only the first by name, so these would take the place of the default pod network.
    pub fn rival_cni_configs(&self) -> Vec<String> {
        if self.layout.pod_network != PodNetwork::Bridge {
            return Vec::new();
        }
        self.system.cni_configs.iter().filter(|name| name.as_str() < OWN_CNI_CONFIG).cloned().collect()
    }

    pub fn runtime_settings(&self) -> Result<containerd::Settings, containerd::ConfigError> {
        let settings = containerd::settings(&self.system.runtime, self.setup.registry_mirror.as_deref())?;
        // Each plan would undo the edit of the last.
        match settings.edits.iter().find(|edit| self.setup.files.iter().any(|file| file.path == edit.path)) {
            Some(edit) => Err(containerd::ConfigError::FromSpec {
                path: edit.path.clone(),
                changes: settings.changes.join("; "),
            }),
            None => Ok(settings),
        }
    }

    /// All but the images, which depend on what is at hand. A host that has been prepared keeps its runtime
    /// unless it `is_upgraded`, as only then is it drained.
    pub fn preparation(&self, is_upgraded: bool) -> Preparation {
        let (system, is_new) = (self.system, !self.system.runtime.is_prepared);
        let (packages, opening) = (self.missing_packages(), self.opening());
        let replaces =
            self.needs_upstream_runtime() && (is_new || is_upgraded || !self.has(Package::Containerd));
        let lacks_plugins = !self.has(Package::CniPlugins) && !packages.contains(&Package::CniPlugins);
        let is_needed =
            |part: &RuntimePart| if *part == RuntimePart::CniPlugins { lacks_plugins } else { replaces };
        let runtime: BTreeSet<RuntimePart> = RuntimePart::ALL.into_iter().filter(is_needed).collect();
        let (settings, rivals) = (self.runtime_settings().ok(), self.rival_cni_configs());
        let is_set = settings.as_ref().is_some_and(|settings| settings.are_in_force(&system.runtime));

        let manager = system.os.family.map_or("", |family| os::of(family).manager);
        let installs = format!("{}, with {manager}", list(self.package_names(&packages)));
        let mut uploads = list(runtime.iter().map(|part| part.name()));
        if replaces && let Some(old) = system.runtime.version {
            uploads += &format!(", in place of containerd {old}");
        }
        let mut changes = match settings {
            Some(settings) if self.has(Package::Containerd) && !replaces => Vec::from_iter(settings.changes),
            // What a containerd that is not installed yet will need cannot be told.
            _ => Vec::new(),
        };
        if system.runtime.settings.is_none() {
            changes.push("pods may open 1048576 files".to_owned());
        }
        if system.runtime.is_stopped {
            changes.push("it is stopped, and is started".to_owned());
        }
        // The details are part of the plan's digest.
        let each = [
            (HostPrep::Unattended, system.restarts_unattended, String::new()),
            (HostPrep::Packages, !packages.is_empty(), installs),
            (
                HostPrep::Selinux,
                self.balances() && system.selinux_allows_balancers == Some(false),
                String::new(),
            ),
            (HostPrep::Firewall, opening.is_some(), opening.map(|open| open.to_string()).unwrap_or_default()),
            (HostPrep::Ports, is_new, String::new()),
            (HostPrep::UpstreamRuntime, !runtime.is_empty(), uploads),
            (HostPrep::Swap, system.swap_is_on, String::new()),
            (HostPrep::Modules, !system.has_modules, String::new()),
            (HostPrep::Sysctls, !system.has_sysctls, String::new()),
            (HostPrep::CniConfigs, is_new && !rivals.is_empty(), list(&rivals)),
            (
                HostPrep::Runtime,
                !is_set || !runtime.is_empty() || system.runtime.is_stopped,
                changes.join("\n"),
            ),
        ];
        let mut preparation = Preparation { packages, runtime, ..Preparation::default() };
        for (prep, _, detail) in each.into_iter().filter(|(_, is_needed, _)| *is_needed) {
            preparation.preps.insert(prep);
            if !detail.is_empty() {
                preparation.details.insert(prep, detail);
            }
        }
        preparation
    }

    /// What a host that is in service gets in a rollout.
    pub fn routine_preparation(&self, is_upgraded: bool) -> Preparation {
        let mut all = self.preparation(is_upgraded);
        // A file that cannot be edited is a warning here, as it holds nothing else up.
        let can_edit = self.runtime_settings().is_ok();
        all.preps.retain(|prep| match prep {
            HostPrep::Runtime => can_edit,
            HostPrep::UpstreamRuntime => can_edit && is_upgraded,
            // A node that works behind its owner's rules needs none that are wider.
            HostPrep::Firewall => {
                self.system.firewall.as_ref().is_some_and(|firewall| firewall.opened.is_some())
            }
            _ => prep.is_rolled(),
        });
        all.details.retain(|prep, _| all.preps.contains(prep));
        all.runtime.retain(|_| all.preps.contains(&HostPrep::UpstreamRuntime));
        Preparation { packages: BTreeSet::new(), ..all }
    }
}

/// Nothing is known of a system that is not installed yet, so it gets every change. Each step looks before it acts.
pub fn for_blank_host(role: Role, layout: &Layout, setup: &Setup) -> Preparation {
    let balances = role == Role::ControlPlane && layout.virtual_address().is_some();
    let is_needed = |package: &Package| match package {
        Package::Containerd | Package::CniPlugins => false,
        Package::Haproxy | Package::Keepalived => balances,
        Package::Iptables | Package::ContainerSelinux | Package::KernelModules => true,
        Package::Dbus | Package::Tar => true,
        Package::Nftables => setup.kube_proxy == ProxyMode::Nftables,
    };
    let preps = [&HostPrep::FIRST[..], &[HostPrep::UpstreamRuntime], &HostPrep::LAST].concat();
    Preparation {
        preps: preps.into_iter().collect(),
        packages: Package::ALL.into_iter().filter(is_needed).collect(),
        runtime: RuntimePart::ALL.into(),
        ..Preparation::default()
    }
}

/// Those of the binaries at hand that these hosts get.
pub fn pins<'a>(
    at_hand: &Runtimes,
    hosts: impl Iterator<Item = (Architecture, &'a Preparation)>,
) -> Runtimes {
    let needy = hosts.filter(|(_, preparation)| !preparation.runtime.is_empty());
    needy
        .map(|(architecture, _)| (architecture, at_hand.get(&architecture).cloned().unwrap_or_default()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::host::firewall::{Firewall, Manager};
    use crate::model::host::system::{ConfigFile, Family, Os, Runtime};
    use crate::model::ids::Digest;

    fn host(family: Family, installed: Option<&str>, offered: Option<&str>) -> System {
        let version = |text: Option<&str>| text.map(|text| text.parse().unwrap());
        let files = vec![ConfigFile { path: "/etc/containerd/config.toml".into(), bytes: Vec::new() }];
        let runtime =
            Runtime { version: version(installed), offered: version(offered), files, ..Runtime::default() };
        let packages =
            installed.into_iter().flat_map(|_| [Package::Containerd, Package::CniPlugins]).collect();
        System { os: Os { family: Some(family), ..Os::default() }, runtime, packages, ..System::default() }
    }

    fn for_worker<T>(system: &System, kubernetes: &str, ask: impl Fn(&Candidate) -> T) -> T {
        let (setup, address) = (&Setup::default(), [192, 0, 2, 11].into());
        let (layout, kubernetes) = (&setup.layout(address), kubernetes.parse().ok());
        ask(&Candidate { system, role: Role::Worker, address, layout, setup, kubernetes })
    }

    #[test]
    fn upstreams_containerd_is_taken_only_where_the_distributions_does_not_suit() {
        let mut with_docker = host(Family::Debian, Some("1.7.24"), None);
        with_docker.runtime.serves_docker = true;
        for (system, kubernetes, expected) in [
            (host(Family::Debian, None, Some("1.7.24")), "1.33.4", "packaged"),
            (host(Family::Debian, None, Some("1.7.24")), "1.34.3", "upstream"),
            (host(Family::Debian, None, Some("2.2.1")), "1.36.5", "packaged"),
            (host(Family::Debian, None, None), "1.33.4", "upstream"),
            (host(Family::Debian, Some("2.1.9"), None), "1.34.3", "kept"),
            (host(Family::Debian, Some("2.1.9"), None), "1.36.5", "upstream"),
            (host(Family::Rhel, None, None), "1.33.4", "upstream"),
            (with_docker, "1.36.5", "kept"),
        ] {
            let given = for_worker(&system, kubernetes, |host| host.preparation(false));
            let is_packaged = given.packages.contains(&Package::Containerd);
            let source = match (is_packaged, given.runtime.contains(&RuntimePart::Containerd)) {
                (true, true) => "both",
                (true, false) => "packaged",
                (false, true) => "upstream",
                (false, false) => "kept",
            };
            assert_eq!(source, expected, "{kubernetes} on {:?}", system.runtime);
        }
    }

    #[test]
    fn a_rollout_changes_only_a_firewall_that_quorate_opened() {
        let mut system = host(Family::Debian, Some("2.3.0"), None);
        system.addresses = vec![("eno1".into(), "192.0.2.11/24".parse().unwrap())];
        for opened in [None, Some(Digest::of(b"other ports"))] {
            system.firewall = Some(Firewall { manager: Manager::Ufw { has_rule: false }, opened });
            let preps = for_worker(&system, "1.34.3", |host| host.routine_preparation(false)).preps;
            assert_eq!(preps.contains(&HostPrep::Firewall), opened.is_some());
        }
    }

    #[test]
    fn a_node_in_service_gets_another_containerd_only_when_it_is_drained_for_an_upgrade() {
        let mut system = host(Family::Debian, Some("1.6.20"), None);
        (system.runtime.is_prepared, system.swap_is_on) = (true, true);
        let preps = |is_upgraded| {
            Vec::from_iter(for_worker(&system, "1.34.3", |host| host.routine_preparation(is_upgraded)).preps)
        };
        assert_eq!(preps(false), [HostPrep::Runtime]);
        assert_eq!(preps(true), [HostPrep::UpstreamRuntime, HostPrep::Runtime]);
    }
}
