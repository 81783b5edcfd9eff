//! The roles, and the groups of hosts that a spec asks for.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::ControlPlane, Self::Worker];

    /// The role as labels and JSON spell it.
    pub fn label(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::Worker => "worker",
        }
    }

    /// Where the role is set in a spec.
    pub fn field(self) -> &'static str {
        match self {
            Self::ControlPlane => "roles.controlPlane",
            Self::Worker => "roles.worker",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "control plane",
            Self::Worker => "worker",
        })
    }
}

/// The hosts that one entry under `roles` describes: the control planes, the plain workers, or a pool of workers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub role: Role,
    pub pool: Option<String>,
}

impl Group {
    pub const CONTROL_PLANE: Self = Self { role: Role::ControlPlane, pool: None };
    pub const WORKER: Self = Self { role: Role::Worker, pool: None };
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(f, "pool {pool}"),
            None => self.role.fmt(f),
        }
    }
}
