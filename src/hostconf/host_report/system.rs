//! What `assets/host/system.sh` prints.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::Report;
use crate::hostconf::{os, unit};
use crate::model::host::firewall::{Firewall, Manager, Zone};
use crate::model::host::system::{ConfigFile, Os, Package, Runtime, ServiceFault, System};
use crate::model::program::{Program, Version};
use crate::parse::log_cause;

/// A service keeps restarting if it has this often in five minutes, and the last time was this many seconds ago.
const RESTARTS: u32 = 3;
const RECENTLY: i64 = 60;

/// Whether it can stand in a configuration file as it is.
pub(super) fn is_plain(word: &str, marks: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// The first three numbers, from `containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7` or `1.7.24~ds1-6`.
fn version(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| word.parse().ok())
}

impl<'a> Report<'a> {
    pub(super) fn pairs(&self, key: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.all(key).filter_map(|line| line.split_once(' '))
    }

    /// The key and the clock are for the caller to fill in.
    pub fn system(&self) -> System {
        let address = |(link, address): (&str, &str)| {
            Some((is_plain(link, "._-").then(|| link.to_owned())?, address.parse().ok()?))
        };
        let has = |package: &Package| self.all("package").any(|name| name == package.to_string());
        let mut resolv_confs = BTreeMap::<String, Vec<String>>::new();
        for (path, line) in self.pairs("resolv") {
            resolv_confs.entry(path.to_owned()).or_default().push(line.to_owned());
        }
        let cni_configs = self.all("cni-config").filter(|name| !name.contains('/'));
        let has_booleans_on = self.all("selinux").all(|line| line.ends_with("--> on"));
        let trouble = |program| Some((program, self.trouble(program)?));
        let free_kib = self.all("free-kib").filter_map(|kib| kib.parse::<u64>().ok()).min();
        // The kernel counts in sectors of 512 bytes, whatever the disk's own are.
        let sectors = self.all("disk-sectors").filter_map(|sectors| sectors.parse::<u64>().ok()).max();
        System {
            machine: self.text("machine").to_owned(),
            os: self.os(),
            hostname: self.text("hostname").to_owned(),
            machine_id: self.text("machine-id").to_owned(),
            has_systemd: self.says("systemd"),
            bash: self.all("bash").find(|path| is_plain(path, "/._-")).map(str::to_owned),
            packages: Package::ALL.into_iter().filter(has).collect(),
            swap_is_on: self.says("swap"),
            has_modules: self.says("modules"),
            has_sysctls: self.says("sysctls"),
            runtime: self.runtime(),
            cni_configs: cni_configs.map(str::to_owned).collect(),
            firewall: self.firewall(),
            selinux_allows_balancers: self.says("selinux").then_some(has_booleans_on),
            restarts_unattended: self.says("unattended"),
            resolv_confs,
            troubles: Program::SERVICES.into_iter().filter_map(trouble).collect(),
            has_other_kubelet: self.says("other-kubelet"),
            free_bytes: free_kib.unwrap_or(0).saturating_mul(1024),
            memory_bytes: self.text("memory-kib").parse::<u64>().unwrap_or(0).saturating_mul(1024),
            cpus: self.text("cpus").parse().unwrap_or(0),
            disk_bytes: sectors.unwrap_or(0).saturating_mul(512),
            fsync_micros: self.text("fsync-micros").parse().ok(),
            addresses: self.pairs("address").filter_map(address).collect(),
            ..System::default()
        }
    }

    fn os(&self) -> Os {
        let name = self.all("os-name").find(|name| !name.is_empty()).unwrap_or("an unknown system");
        let family = os::family(self.text("os-ids"), |command| self.all("manager").any(|own| own == command));
        Os { name: name.to_owned(), family, kernel: self.text("kernel").to_owned() }
    }

    pub fn runtime_files(&self) -> Vec<ConfigFile> {
        let file = |line: &str| {
            let (path, text) = line.rsplit_once(':')?;
            Some(ConfigFile { path: path.to_owned(), bytes: BASE64_STANDARD.decode(text).ok()? })
        };
        self.all("runtime-file").filter_map(file).collect()
    }

    fn runtime(&self) -> Runtime {
        let mut files = self.runtime_files();
        if files.is_empty() {
            files.push(ConfigFile { path: self.text("runtime-config").to_owned(), bytes: Vec::new() });
        }
        Runtime {
            version: version(self.text("containerd")),
            offered: version(self.text("containerd-offered")),
            serves_docker: self.says("docker"),
            has_unified_cgroups: self.says("unified-cgroups"),
            files,
            is_prepared: self.says("runtime-prepared"),
            is_stopped: self.says("runtime-stopped"),
            settings: self.text("runtime-settings").parse().ok(),
        }
    }

    fn firewall(&self) -> Option<Firewall> {
        let is_name = |name: &&str| is_plain(name, "_-+/");
        let manager = match self.all("firewalld").find(is_name) {
            Some(default) => {
                let mut zones = BTreeMap::<&str, Zone>::new();
                for (name, setting) in self.pairs("zone").filter(|(name, _)| is_name(name)) {
                    let zone = zones.entry(name).or_insert(Zone { name: name.to_owned(), ..Zone::default() });
                    match setting.split_once(' ') {
                        Some(("interface", link)) => zone.interfaces.push(link.to_owned()),
                        Some(("source", source)) => zone.sources.extend(source.parse::<ipnet::IpNet>()),
                        Some(("service", "quorate")) => zone.has_service = true,
                        _ => {}
                    }
                }
                Manager::Firewalld { default_zone: default.to_owned(), zones: zones.into_values().collect() }
            }
            None if self.says("ufw") => Manager::Ufw { has_rule: self.says("ufw-allows") },
            None => return None,
        };
        Some(Firewall { manager, opened: self.text("firewall-opened").parse().ok() })
    }

    fn trouble(&self, program: Program) -> Option<ServiceFault> {
        if let Some(said) = self.all("disabled-check").next()
            && program == Program::Keepalived
        {
            return Some(ServiceFault::DisabledCheck(said.to_owned()));
        }
        let unit = unit::name(program);
        Some(ServiceFault::Restarts { times: self.restarts(&unit)?, cause: self.failure_cause(&unit) })
    }

    /// How often a unit has restarted in five minutes, if it keeps doing so.
    pub(super) fn restarts(&self, unit: &str) -> Option<u32> {
        let (times, since) = self.pairs("restarts").find(|(name, _)| *name == unit)?.1.split_once(' ')?;
        let (times, since): (u32, i64) = (times.parse().ok()?, since.parse().ok()?);
        (times >= RESTARTS && since <= RECENTLY).then_some(times)
    }

    pub(super) fn failure_cause(&self, unit: &str) -> String {
        // The indentation says which lines are usage text.
        let prefix = format!("log {unit} ");
        let log = Vec::from_iter(self.0.lines().filter_map(|line| line.strip_prefix(&prefix))).join("\n");
        log_cause::of(&self.secret_words().mask(&log)).unwrap_or_else(|| "its log is empty".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_version_is_read_however_it_was_packaged() {
        for (said, expected) in [
            ("containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+deb12u1", "1.6.20"),
            ("containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7193e4", "2.1.4"),
            ("containerd containerd.io 1.7.27 05044ec0a9a7", "1.7.27"),
            ("2.2.1-0ubuntu1~24.04.2", "2.2.1"),
        ] {
            assert_eq!(version(said), expected.parse().ok());
        }
        assert_eq!(version("(none)"), None);
    }

    #[test]
    fn the_hardware_is_the_largest_disk_and_the_installed_memory_and_what_is_not_said_is_unknown() {
        let said = "machine aarch64\ncpus 16\nmemory-kib 65536000\ndisk-sectors 937703088\ndisk-sectors 7\ndisk-sectors x";
        assert_eq!(Report(said).system().hardware().to_string(), "16 CPUs, 64.0G memory, 447.1G disk, arm64");
        assert_eq!(Report("cpus many\ndisk-sectors 0").system().hardware().to_string(), "");
    }

    #[test]
    fn a_service_that_has_settled_is_no_trouble() {
        let troubles = |counts: &str| {
            let report =
                format!("restarts quorate-kubelet.service {counts}\nlog quorate-kubelet.service Error: no");
            Report(&report).system().troubles
        };
        let cause = "Error: no".to_owned();
        assert_eq!(
            troubles("40 1"),
            [(Program::Kubelet, ServiceFault::Restarts { times: 40, cause })].into()
        );
        assert!(troubles("40 200").is_empty() && troubles("1 1").is_empty());
    }
}
