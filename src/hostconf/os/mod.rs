//! What differs between distributions. Each family has a module here and a script in `assets/host/os`.

mod debian;
mod rhel;

use crate::model::host::system::{Family, Package};

pub struct Distribution {
    /// One of these is the `ID` in os-release, or among its `ID_LIKE`.
    ids: &'static [&'static str],
    /// The package manager, as people call it and as it is run.
    pub manager: &'static str,
    command: &'static str,
    /// It defines `install_with_manager` and `update_with_manager`.
    pub script: &'static str,
    /// `None` for what it has no package of.
    pub package: fn(Package) -> Option<&'static str>,
}

pub fn of(family: Family) -> &'static Distribution {
    match family {
        Family::Debian => &debian::DISTRIBUTION,
        Family::Rhel => &rhel::DISTRIBUTION,
    }
}

/// A script that updates every package.
pub fn update_script(family: Family) -> String {
    format!("#!/bin/sh\nset -eu\nexport LC_ALL=C\n{}\nupdate_with_manager\n", of(family).script)
}

/// `ids` are the words of `ID` and `ID_LIKE`. An image-based system has a family's ids without its package manager.
pub fn family(ids: &str, has_command: impl Fn(&str) -> bool) -> Option<Family> {
    [Family::Debian, Family::Rhel].into_iter().find(|family| {
        let Distribution { ids: known, command, .. } = of(*family);
        ids.split_whitespace().any(|id| known.contains(&id)) && has_command(command)
    })
}

/// What the package manager is asked for. Modules must be those of the kernel that runs.
pub fn package_name(family: Family, package: Package, kernel: &str) -> Option<String> {
    let name = (of(family).package)(package)?;
    Some(if package == Package::KernelModules { format!("{name}-{kernel}") } else { name.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_is_known_by_its_own_id_or_by_those_it_is_like() {
        for (ids, expected) in [
            ("debian ", Some(Family::Debian)),
            ("ubuntu debian", Some(Family::Debian)),
            ("rhel fedora", Some(Family::Rhel)),
            ("rocky rhel centos fedora", Some(Family::Rhel)),
            ("almalinux rhel centos fedora", Some(Family::Rhel)),
            ("opensuse-leap suse opensuse", None),
            ("", None),
        ] {
            assert_eq!(family(ids, |_| true), expected, "{ids}");
        }
        assert_eq!(family("rhcos rhel fedora", |command| command == "apt-get"), None);
    }

    #[test]
    fn rhel_gets_the_modules_of_the_running_kernel() {
        let name = |package| package_name(Family::Rhel, package, "6.12.0-55.el10_0.x86_64");
        assert_eq!(name(Package::KernelModules).unwrap(), "kernel-modules-extra-6.12.0-55.el10_0.x86_64");
        assert_eq!(name(Package::Iptables).as_deref(), Some("iptables-nft"));
        assert_eq!(name(Package::Containerd), None);
    }
}
