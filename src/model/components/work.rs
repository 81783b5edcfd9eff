//! What a plan does about components. It holds no value of any Secret.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::part::{Issue, ObjectId};
use super::release::{Hook, ReleaseWork};
use super::set::Site;
use crate::model::ids::Uid;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentWork {
    pub site: Site,
    /// The UID of the target's `kube-system`, where the site alone does not say which cluster it is.
    pub identity: Option<Uid>,
    /// The value of the made-by annotation.
    pub owner: String,
    /// Whether the target was read. One that is not built yet cannot be.
    pub is_seen: bool,
    pub setting: Setting,
    /// Owners that no longer exist, whose objects it takes over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_owners: BTreeSet<String>,
    /// Each after those that it needs.
    pub parts: Vec<PartWork>,
}

/// The facts about the target that rendering rests on. A run uses these, and does not ask again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setting {
    /// Why no pod can run there.
    pub no_pods: Option<String>,
    /// Set for the components of a cluster of real hosts.
    pub addons: Option<Addons>,
    /// As `Kind.group`: the kinds that it serves outside any namespace.
    pub cluster_kinds: BTreeSet<String>,
    /// As `Kind in group/version`: the kinds that it does not serve.
    pub unserved: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addons {
    pub dns_address: IpAddr,
    pub dns_replicas: usize,
    /// Without one, no pod starts until someone brings it.
    pub has_pod_network: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub dns_image: String,
    /// Whether there is a node beyond those that the DNS pods take.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_third_node: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_dns_port: Option<OldDnsPort>,
    /// Whether a disruption budget that someone else made selects the DNS pods.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_other_dns_budget: bool,
}

/// A Service changes its target port for all pods at once, so CoreDNS that was installed on port 1053 gets to 53
/// without a gap only by listening on both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OldDnsPort {
    /// Pods answer there, so the Service follows only once all have been replaced.
    InUse,
    /// Closing it would only restart them once more.
    Kept,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PartWork {
    pub name: String,
    pub after: Vec<String>,
    /// Whether its objects come from Quorate's own templates.
    #[serde(skip_serializing_if = "Not::not")]
    pub built_in: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// Whether it has a DaemonSet, which says nothing of nodes that have not joined yet.
    #[serde(skip_serializing_if = "Not::not")]
    pub on_every_node: bool,
    /// What is to be issued, if anything is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issue: Option<Issue>,
    pub changes: Vec<Change>,
    pub unchanged: usize,
    pub prunes: Vec<Prune>,
    /// The webhook configurations that are relaxed or deleted before any component changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relaxes: Vec<ObjectId>,
    /// The Helm release that it is, if that has to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseWork>,
    /// The Helm releases that it no longer is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uninstalls: Vec<ReleaseWork>,
    /// The stages that are left of installing it.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Skip,
    Relax,
    Certify,
    Deploy,
    Await,
    Register,
    AwaitApis,
    Prune,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Relax => "relax",
            Self::Certify => "certify",
            Self::Deploy => "deploy",
            Self::Await => "await",
            Self::Register => "register",
            Self::AwaitApis => "await-apis",
            Self::Prune => "prune",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub id: ObjectId,
    pub verb: Verb,
    /// Whether it was there before Quorate was, and so is never deleted.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub foreign: bool,
    /// Whether its pods start again and have nowhere to keep their data.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub loses_data: bool,
    /// For a Job, which is deleted and made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<Cascade>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldChange>,
    /// The whole object as YAML. It is text so that no API server respells it.
    pub manifest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Create,
    Update,
    /// Someone changed or deleted it.
    Restore,
    /// What is live could not be read.
    Apply,
    /// A Job that failed.
    Rerun,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldChange {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prune {
    pub id: ObjectId,
    /// Why it is only forgotten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stays: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub loses_data: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<Cascade>,
}

/// The data that the garbage collector takes once an object is deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cascade {
    Takes(BTreeSet<ObjectId>),
    /// What it owns could not be read.
    Unknown,
}

impl Change {
    pub fn deletes_first(&self) -> bool {
        self.id.is_job() && !self.foreign && self.verb != Verb::Create
    }
}

impl PartWork {
    pub fn has_work(&self) -> bool {
        !self.stages.is_empty() || self.removes()
    }

    pub fn removes(&self) -> bool {
        !self.prunes.is_empty() || !self.uninstalls.is_empty()
    }

    pub fn change(&self, id: &ObjectId) -> Option<&Change> {
        self.changes.iter().find(|change| change.id == *id)
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.release.iter().chain(&self.uninstalls).flat_map(|release| &release.hooks)
    }

    /// The objects whose own data would be gone.
    pub fn emptied(&self) -> impl Iterator<Item = &ObjectId> {
        let restarted = self.changes.iter().filter(|change| change.loses_data).map(|change| &change.id);
        let deleted = self.deletes().filter(|prune| prune.loses_data).map(|prune| &prune.id);
        restarted.chain(self.hooks().filter(|hook| hook.loses_data).map(|hook| &hook.id)).chain(deleted)
    }

    pub fn deletes(&self) -> impl Iterator<Item = &Prune> {
        self.prunes.iter().filter(|prune| prune.stays.is_none())
    }

    pub fn may_free_ports(&self) -> bool {
        let changed = self.changes.iter().filter(|change| !change.fields.is_empty()).map(|change| &change.id);
        changed.chain(self.deletes().map(|prune| &prune.id)).any(|id| id.kind == "Service")
    }
}

impl ComponentWork {
    /// Before the target has been read.
    pub fn empty(site: Site, owner: String) -> Self {
        let (setting, former_owners, parts) = Default::default();
        Self { site, identity: None, owner, is_seen: false, setting, former_owners, parts }
    }

    /// Whether an object that `maker` made is this owner's to manage.
    pub fn may_manage(&self, maker: &str) -> bool {
        maker == self.owner || self.former_owners.contains(maker)
    }

    pub fn has_work(&self) -> bool {
        self.parts.iter().any(PartWork::has_work)
    }

    pub fn part(&self, name: &str) -> Option<&PartWork> {
        self.parts.iter().find(|part| part.name == name)
    }

    /// Each object that is deleted, for good or to be made again, with the data that follows it.
    pub fn deletions(&self) -> impl Iterator<Item = (&ObjectId, Option<&Cascade>)> {
        self.parts.iter().flat_map(|part| {
            let jobs = part.changes.iter().filter(|change| change.deletes_first());
            let pruned = part.deletes().map(|prune| (&prune.id, prune.cascade.as_ref()));
            let hooks =
                part.hooks().filter(|hook| hook.replaces).map(|hook| (&hook.id, hook.cascade.as_ref()));
            jobs.map(|change| (&change.id, change.cascade.as_ref())).chain(hooks).chain(pruned)
        })
    }

    pub fn emptied(&self) -> impl Iterator<Item = &ObjectId> {
        self.parts.iter().flat_map(PartWork::emptied)
    }

    /// All whose data would be gone, each in words that can follow "the data of".
    pub fn losses(&self) -> impl Iterator<Item = String> {
        let collected = self.deletions().flat_map(|(owner, cascade)| match cascade {
            None => Vec::new(),
            Some(Cascade::Unknown) => vec![format!("whatever {owner} owns, which cannot be listed,")],
            Some(Cascade::Takes(ids)) => {
                ids.iter().map(|id| format!("{id}, which goes with {owner},")).collect()
            }
        });
        self.emptied().map(ToString::to_string).chain(collected)
    }
}
