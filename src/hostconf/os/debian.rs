//! Debian, Ubuntu and their derivatives.

use super::Distribution;
use crate::model::host::system::Package;

pub const DISTRIBUTION: Distribution = Distribution {
    ids: &["debian", "ubuntu"],
    manager: "apt",
    command: "apt-get",
    script: include_str!("../../../assets/host/os/debian.sh"),
    package: |package| match package {
        Package::Containerd => Some("containerd"),
        Package::CniPlugins => Some("containernetworking-plugins"),
        Package::Iptables => Some("iptables"),
        Package::Dbus => Some("dbus"),
        Package::Nftables => Some("nftables"),
        Package::Tar => Some("tar"),
        Package::Haproxy => Some("haproxy"),
        Package::Keepalived => Some("keepalived"),
        Package::ContainerSelinux | Package::KernelModules => None,
    },
};
