//! The roles, and the groups of hosts that a spec asks for.

use std::fmt;
use std::sync::Arc;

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
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "control plane",
            Self::Worker => "worker",
        })
    }
}

/// The name of a pool of workers. Its hosts share one copy.
pub type Pool = Arc<str>;

/// The hosts that one entry under `roles` describes: the control planes, the plain workers, or a pool of workers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Group {
    pub role: Role,
    pub pool: Option<Pool>,
}

impl Group {
    pub const CONTROL_PLANE: Self = Self { role: Role::ControlPlane, pool: None };
    pub const WORKER: Self = Self { role: Role::Worker, pool: None };

    pub fn of_pool(name: &str) -> Self {
        Self { role: Role::Worker, pool: Some(name.into()) }
    }

    /// Its key in a spec.
    pub fn name(&self) -> &str {
        match (&self.pool, self.role) {
            (Some(pool), _) => pool,
            (None, Role::ControlPlane) => "controlPlane",
            (None, Role::Worker) => "worker",
        }
    }

    /// Where it is set in a spec.
    pub fn field(&self) -> String {
        format!("roles.{}{}", if self.pool.is_some() { "pools." } else { "" }, self.name())
    }

    /// What one of its hosts is: `control plane`, `worker` or `gpu worker`.
    pub fn rank(&self) -> String {
        self.pool.as_ref().map_or_else(|| self.role.to_string(), |pool| format!("{pool} {}", self.role))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(f, "pool {pool}"),
            None => self.role.fmt(f),
        }
    }
}
