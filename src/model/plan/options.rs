//! What an operator asks of one plan beyond the spec, and what a blocked plan offers in its place.

use std::collections::BTreeSet;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::Intent;
use crate::model::backup::BackupName;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::ids::HostId;

/// Hosts are given by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlanOptions {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub replaced: BTreeSet<String>,
    /// The host that takes over. If it is the replaced one, that is rebuilt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<String>,
    /// Hosts that leave although they cannot be reset.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub abandoned: BTreeSet<String>,
    /// What to restore, if not the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupName>,
    /// The other cluster whose backup may be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_cluster: Option<String>,
    /// The member whose data a recovery goes on from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survivor: Option<String>,
    #[serde(skip_serializing_if = "Not::not")]
    pub relax_spread: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub waive_backup: bool,
    /// Whether an engine proposed it, and so could take only the hosts that a person has let it contact.
    #[serde(skip_serializing_if = "Not::not")]
    pub unasked: bool,
}

impl PlanOptions {
    pub fn replacing(names: impl IntoIterator<Item = String>) -> Self {
        Self { replaced: names.into_iter().collect(), ..Self::default() }
    }

    /// Whether a plan of this intent, made for `done`, is what these ask for. What is left open may be anything.
    pub fn is_met_by(&self, done: &Self, intent: Intent) -> bool {
        fn allows<T: PartialEq>(asked: &Option<T>, done: &Option<T>) -> bool {
            asked.is_none() || asked == done
        }
        // A restore notes its abandoned members as replaced.
        (intent.restores() || self.replaced == done.replaced)
            && self.abandoned == done.abandoned
            && (self.waive_backup || !done.waive_backup)
            && (self.relax_spread || !done.relax_spread)
            && self.from_cluster == done.from_cluster
            && allows(&self.with, &done.with)
            && allows(&self.backup, &done.backup)
            && allows(&self.survivor, &done.survivor)
    }

    pub fn takes(&self, host: &HostId) -> bool {
        self.with.as_ref() == Some(&host.name)
    }

    pub fn rebuilds(&self, host: &HostId) -> bool {
        self.takes(host) && self.replaced.contains(&host.name)
    }

    pub fn dismisses(&self, host: &HostId) -> bool {
        !self.takes(host) && self.replaced.contains(&host.name)
    }

    /// The command that asks for this replacement.
    pub fn command(&self, cluster: &str) -> String {
        let mut words = vec!["quorate replace", cluster];
        words.extend(self.replaced.iter().map(String::as_str));
        words.extend(self.with.iter().flat_map(|name| ["--with", name]));
        words.extend(self.relax_spread.then_some("--relax-spread"));
        words.join(" ")
    }
}

/// Another way to the same end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Offer {
    pub text: String,
    pub command: String,
    #[serde(skip)]
    pub way: Alternative,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Alternative {
    Power(PowerRequest),
    Replace(PlanOptions),
}

impl Alternative {
    pub fn relaxed_spread(&self) -> Option<&PlanOptions> {
        match self {
            Self::Replace(options) if options.relax_spread && options.with.is_none() => Some(options),
            _ => None,
        }
    }

    pub fn offered(self, cluster: &str, text: String) -> Offer {
        let command = match &self {
            Self::Replace(options) => options.command(cluster),
            Self::Power(PowerRequest { host, action: PowerAction::On, .. }) => {
                format!("quorate power on {}", host.name)
            }
            Self::Power(PowerRequest { host, .. }) => format!("quorate power reboot {} --hard", host.name),
        };
        Offer { text, command, way: self }
    }
}
