//! The desired configuration of a host: units, flags, balancers and the container runtime.

pub mod authentication;
pub mod balancer;
pub mod containerd;
pub mod desired;
pub mod extra_flags;
pub mod firewall;
pub mod flag_check;
pub mod host_report;
pub mod kubeconfig;
pub mod node;
pub mod node_marks;
pub mod os;
pub mod reservation;
pub mod resolver;
pub mod services;
pub mod spec_files;
pub mod unit;
