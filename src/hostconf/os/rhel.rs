//! RHEL, Rocky, Alma and their derivatives.

use super::Distribution;
use crate::model::host::system::Package;

pub const DISTRIBUTION: Distribution = Distribution {
    ids: &["rhel", "rocky", "almalinux", "centos"],
    manager: "dnf",
    command: "dnf",
    script: include_str!("../../../assets/host/os/rhel.sh"),
    package: |package| match package {
        // Release 10 has dropped the CNI plugins, so upstream's are used on all.
        Package::Containerd | Package::CniPlugins => None,
        Package::Nftables => Some("nftables"),
        Package::Iptables => Some("iptables-nft"),
        Package::Dbus => Some("dbus"),
        Package::Tar => Some("tar"),
        Package::Haproxy => Some("haproxy"),
        Package::Keepalived => Some("keepalived"),
        Package::ContainerSelinux => Some("container-selinux"),
        Package::KernelModules => Some("kernel-modules-extra"),
    },
};
